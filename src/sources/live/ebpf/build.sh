#!/bin/sh
# Compiles each NAME.bpf.c below src into the NAME.MACHINE.o beside it, and some also into NAME.MACHINE.older.o for
# kernels before 6.1. These are committed. With --check, it only fails if one is stale. One version of clang gives the
# same bytes on every machine.
set -eu
cd "$(dirname "$0")/../../../.."
option=${1:-}
scratch=$(mktemp)
trap 'rm -f "$scratch"' EXIT

# Takes an object's path, and clang's arguments.
build() {
    object=$1
    shift
    clang-19 -target bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. \
        -Isrc/sources/live/ebpf/include -Isrc/runtimes -c "$@" -o "$scratch"
    # Loading needs BTF, which stays, but not DWARF.
    llvm-strip-19 --strip-debug "$scratch"
    if [ "$option" = --check ]; then
        cmp "$scratch" "$object"
    else
        # An object that is as it was keeps its time, and so costs no build.
        cmp -s "$scratch" "$object" || cat "$scratch" >"$object"
    fi
}

find src -name '*.bpf.c' | while read -r source; do
    stem=${source%.bpf.c}
    for machine in x86_64 aarch64; do
        build "$stem.$machine.o" -D"FOR_$machine" "$source"
        case ${stem##*/} in
        cpu | waits | threads | scheduler) build "$stem.$machine.older.o" -D"FOR_$machine" -DOLDER_KERNELS "$source" ;;
        esac
    done
done
