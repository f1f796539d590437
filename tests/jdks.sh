#!/bin/sh
# Installs the JDKs that the slow tests profile into target/jdks, from conda-forge. It needs micromamba.
# A version that is there already is kept. Other versions can be given as arguments, and are then tested too.
set -eu
folder=$(dirname "$0")/../target/jdks
mkdir -p "$folder"
folder=$(realpath "$folder")
for version in 8 25 "$@"; do
    [ -e "$folder/$version" ] || micromamba create -q -y -p "$folder/$version" -c conda-forge "openjdk=$version"
done
