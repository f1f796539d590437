#!/bin/sh
# Installs the versions of Node.js that the slow tests profile into target/nodes, from conda-forge. It needs
# micromamba. A version that is there already is kept. Others can be given as arguments, and are then tested too.
set -eu
nodes=$(realpath -m "$(dirname "$0")/../target/nodes")
for version in 18 26 "$@"; do
    [ -e "$nodes/$version" ] || micromamba create -q -y -p "$nodes/$version" -c conda-forge "nodejs=$version"
done
