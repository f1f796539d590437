#!/bin/sh
# Seeds the fuzz targets and runs them: fuzz/run.sh SECONDS [TARGET...]
# It needs cargo-fuzz, gcc and zstd. No sanitizer is used, so stable Rust will do.
set -eu
cd "$(dirname "$0")"
seconds=$1
shift

mkdir -p corpus/capture corpus/elf corpus/procfs
cp ../fixtures/shapes.reel corpus/capture
zstd -qdc ../fixtures/shapes.reel | head -c 12000 >corpus/capture/records
for flags in -gdwarf-4 -gdwarf-5 -gz; do
    gcc -O2 -g "$flags" -nostdlib -shared -fPIC -Wl,-z,noseparate-code ../fixtures/programs/demo.c -o "corpus/elf/demo$flags"
done
printf '1000-2000 r-xp 00001000 fd:00 7   /a b (deleted)\n' >corpus/procfs/maps
printf '7 (a) S 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 555 0 0 0 0 0 4096 0\n' >corpus/procfs/stat

targets=${*:-$(cargo fuzz list --fuzz-dir .)}
for target in $targets; do
    cargo fuzz run --fuzz-dir . --sanitizer none --codegen-units 16 "$target" -- \
        -max_total_time="$seconds" -timeout=20 -verbosity=0 -print_final_stats=1
done
