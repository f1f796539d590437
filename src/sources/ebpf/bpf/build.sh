#!/bin/sh
# Compiles each NAME.bpf.c into the NAME.bpf.o that is committed, or into the folder that is named.
# One version of clang gives the same bytes on every machine.
set -eu
folder=$(realpath "${1:-$(dirname "$0")}")
cd "$(dirname "$0")"
scratch=$(mktemp)
trap 'rm -f "$scratch"' EXIT
for source in *.bpf.c; do
    clang-19 -target bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -c "$source" -o "$scratch"
    # Loading needs BTF, which stays, but not DWARF.
    llvm-strip-19 --strip-debug "$scratch"
    object=$folder/${source%.c}.o
    # An object that is as it was keeps its time, and so costs no build.
    cmp -s "$scratch" "$object" || cat "$scratch" >"$object"
done
