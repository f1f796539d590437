#!/bin/sh
# Installs the interpreters that the tests profile into target/pythons, from conda-forge. It needs
# micromamba. A version that is there already is kept.
set -eu
folder=$(dirname "$0")/../target/pythons
mkdir -p "$folder"
folder=$(realpath "$folder")
for version in 3.8 3.9 3.10 3.11 3.12 3.13 3.14 3.13t 3.14t 3.7; do
    case $version in
    *t) package=python-freethreading=${version%t} ;;
    *) package=python=$version ;;
    esac
    [ -e "$folder/$version" ] || micromamba create -q -y -p "$folder/$version" -c conda-forge "$package" pip
    # Each test would else spend seconds on its DWARF. The file may be a link into micromamba's cache.
    program=$(realpath "$folder/$version/bin/python3")
    objcopy --strip-debug "$program" "$program.new"
    mv "$program.new" "$program"
done
for version in 3.10 3.12 3.14; do
    "$folder/$version/bin/python3" -m pip install -q --disable-pip-version-check --root-user-action ignore --only-binary :all: \
        gevent uvloop cython anyio
done
# It reads back the Parquet files that stackreel writes.
"$folder/3.12/bin/python3" -m pip install -q --disable-pip-version-check --root-user-action ignore --only-binary :all: duckdb
