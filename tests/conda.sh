#!/bin/sh
# Installs packages from conda-forge into target/FOLDER, unless it is there already: conda.sh FOLDER PACKAGE...
# It needs micromamba, which also gets any words that begin with a dash.
set -eu
prefix=$(realpath -m "$(dirname "$0")/../target/$1")
shift
[ -e "$prefix" ] || micromamba create -q -y -p "$prefix" -c conda-forge "$@"
