#!/bin/sh
# Compiles each NAME.bpf.c below src into the NAME.MACHINE.o beside it, which are committed. With --check, it
# only fails if one is stale. One version of clang gives the same bytes on every machine.
set -eu
cd "$(dirname "$0")/../../../.."
scratch=$(mktemp)
trap 'rm -f "$scratch"' EXIT
find src -name '*.bpf.c' | while read -r source; do
    for machine in x86_64 aarch64; do
        clang-19 -target bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -D"FOR_$machine" \
            -Isrc/sources/live/ebpf/include -Isrc/runtimes -c "$source" -o "$scratch"
        # Loading needs BTF, which stays, but not DWARF.
        llvm-strip-19 --strip-debug "$scratch"
        object=${source%.bpf.c}.$machine.o
        if [ "${1:-}" = --check ]; then
            cmp "$scratch" "$object"
        else
            # An object that is as it was keeps its time, and so costs no build.
            cmp -s "$scratch" "$object" || cat "$scratch" >"$object"
        fi
    done
done
