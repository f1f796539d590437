#!/bin/sh
# Installs the interpreters that the tests profile into target/pythons.
set -eu
here=$(dirname "$0")
pythons=$here/../target/pythons
for version in 3.7 3.8 3.9 3.10 3.11 3.12 3.13 3.14 3.13t 3.14t; do
    case $version in
    *t) package=python-freethreading=${version%t} ;;
    *) package=python=$version ;;
    esac
    "$here/conda.sh" "pythons/$version" "$package" pip
    # Each test would else spend seconds on its DWARF. The file may be a link into micromamba's cache.
    program=$(realpath "$pythons/$version/bin/python3")
    objcopy --strip-debug "$program" "$program.new"
    mv "$program.new" "$program"
done

pip_install() {
    python=$pythons/$1/bin/python3
    shift
    "$python" -m pip install -q --disable-pip-version-check --root-user-action ignore --only-binary :all: "$@"
}
for version in 3.10 3.12 3.14; do pip_install $version gevent uvloop cython anyio; done
# It reads back the Parquet files that stackreel writes.
pip_install 3.12 duckdb
