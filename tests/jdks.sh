#!/bin/sh
# Installs the JDKs that the slow tests profile into target/jdks. Versions that are given are then tested too.
set -eu
for version in 8 25 "$@"; do "$(dirname "$0")/conda.sh" "jdks/$version" "openjdk=$version"; done
