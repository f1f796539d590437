#!/bin/sh
# Compiles each NAME.bpf.c into the MACHINE/NAME.bpf.o that are committed, or below the folder that is named.
# One version of clang gives the same bytes on every machine.
set -eu
folder=$(realpath "${1:-$(dirname "$0")}")
cd "$(dirname "$0")"
scratch=$(mktemp)
trap 'rm -f "$scratch"' EXIT
for machine in x86_64 aarch64; do
    mkdir -p "$folder/$machine"
    for source in *.bpf.c; do
        clang-19 -target bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -D"FOR_$machine" \
            -c "$source" -o "$scratch"
        # Loading needs BTF, which stays, but not DWARF.
        llvm-strip-19 --strip-debug "$scratch"
        object=$folder/$machine/${source%.c}.o
        # An object that is as it was keeps its time, and so costs no build.
        cmp -s "$scratch" "$object" || cat "$scratch" >"$object"
    done
done
