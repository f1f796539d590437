#!/bin/sh
# Installs the Node.js that the slow tests profile into target/nodes. Versions that are given are then tested too.
set -eu
for version in 18 26 "$@"; do "$(dirname "$0")/conda.sh" "nodes/$version" "nodejs=$version"; done
