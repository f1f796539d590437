#!/bin/sh
# Compiles the BPF programs into the object that is committed, or into the file that is named.
# One version of clang gives the same bytes on every machine.
set -eu
output=$(realpath "${1:-$(dirname "$0")/cpu.bpf.o}")
cd "$(dirname "$0")"
clang-19 -target bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -c cpu.bpf.c -o "$output"
# Loading needs BTF, which stays, but not DWARF.
llvm-strip-19 --strip-debug "$output"
