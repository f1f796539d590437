#!/bin/sh
# Seeds the fuzz targets and runs them: fuzz/run.sh SECONDS [TARGET...]
# It needs cargo-fuzz, gcc and zstd. No sanitizer is used, so stable Rust will do.
# With FUZZ_BUILD=--dev they are not optimised, which for a brief run is quicker.
# An input fails if it takes FUZZ_TIMEOUT seconds, or by default 20.
set -eu
cd "$(dirname "$0")"
seconds=$1
shift

mkdir -p corpus/capture corpus/elf corpus/procfs corpus/perf_data corpus/pprof corpus/folded
cp ../fixtures/shapes.reel corpus/capture
zstd -qdc ../fixtures/shapes.reel | head -c 12000 >corpus/capture/records
for flags in -gdwarf-4 -gdwarf-5 -gz; do
    gcc -O2 -g "$flags" -nostdlib -shared -fPIC -Wl,-z,noseparate-code ../fixtures/programs/demo.c -o "corpus/elf/demo$flags"
done
mkdir -p corpus/probes
cp corpus/elf/demo-gz corpus/probes
printf '1000-2000 r-xp 00001000 fd:00 7   /a b (deleted)\n' >corpus/procfs/maps
printf '7 (a) S 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 555 0 0 0 0 0 4096 0\n' >corpus/procfs/stat
cp ../fixtures/perf/*.data corpus/perf_data
cp ../fixtures/expected/shapes.pb.gz corpus/pprof
gzip -dc ../fixtures/expected/shapes.pb.gz >corpus/pprof/shapes.pb
cp ../fixtures/expected/shapes.folded corpus/folded
printf '\357\273\277# note\r\n[truncated];a+0x1f;b_[k] 0.5\r\n\r\n[unknown];c d -1e3\n' >corpus/folded/odd

mkdir -p corpus/jit corpus/kallsyms corpus/cgroups
printf '10 f JS:*a b.js:1\n0x20 0x08\tint b()\r\n' >corpus/jit/map
printf 'DTiJ\1\0\0\0(%31s\0\0\0\0<%51sname' '' '' | tr ' ' '\0' >corpus/jit/dump
printf '1000 T _text\n1200 T _etext\n9000 t open\t[ext4]\next4 9 1 - Live 0x9000\n' >corpus/kallsyms/both
printf '2:cpu:/kubepods/pod%036d/crio-%064d.scope\n0::/\n' 0 0 >corpus/cgroups/pod
mkdir -p corpus/symbol
printf '_ZZN1A1fIJiRcEEEDTclsr1BIT_E1gfp_EEDpOT_ENKUlPFvM1CA3_iEE_clES0_.cold' >corpus/symbol/lambda
printf '__pyx_pw_1a_4pull_1data\n\0a.pull.data' >corpus/symbol/cython
mkdir -p corpus/tokio
cp corpus/elf/demo-gdwarf-4 corpus/tokio
# One list with one task, which sleeps.
printf '\20%7s\1%7s(%7s(%7s\1%15s\41%31s\1%23s' '' '' '' '' '' '' '' | tr ' !' '\0 ' >corpus/tokio/memory
mkdir -p corpus/v8
printf '\0{"sourceRoot":"../s","sources":["a.ts",null],"names":["f"],"mappings":"AAAA,SAgBSA,C;;EAfT"}' >corpus/v8/map
mkdir -p corpus/memory_limits
printf '0::/a\n1 1 0:1 / /c\\040d - cgroup2 x rw\nMemTotal: 9 kB\nRssAnon: 1 kB\nPss_Anon: 1 kB\noom_kill 1\n' >corpus/memory_limits/all
mkdir -p corpus/push
printf '200\ngrpc-status:0\0\0\0\0\0\11\n\7\10\2\22\3old' >corpus/push/partial
printf '200\ngrpc-status:8\ngrpc-message:a%%20b\ngrpc-status-details-bin:%s' \
    CAgaMAoodHlwZS5nb29nbGVhcGlzLmNvbS9nb29nbGUucnBjLlJldHJ5SW5mbxIECgIIAQ >corpus/push/exhausted
printf '429\nretry-after:Thu, 01 Jan 1970 00:01:00 GMT\0{"message":"a"}' >corpus/push/busy
printf 'OTEL_RESOURCE_ATTRIBUTES=a=%%2C, service.name=b*\0/c@1.service' >corpus/push/variables

targets=${*:-$(cargo fuzz list --fuzz-dir .)}
for target in $targets; do
    cargo fuzz run "${FUZZ_BUILD:---release}" --debug-assertions --fuzz-dir . --sanitizer none --codegen-units 16 "$target" -- \
        -max_total_time="$seconds" -timeout="${FUZZ_TIMEOUT:-20}" -verbosity=0 -print_final_stats=1
done
