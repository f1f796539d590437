//! How fast a recording of perf's is opened. It needs perf, samply and g++.

use crate::bench::{Bench, COMPILE, PERF_RECORD};

pub fn perf_data(bench: &Bench) -> String {
    let record = |times, rate| {
        let command = format!("sh -c 'for _ in $(seq {times}); do {COMPILE}; done'");
        bench.run(&format!("{PERF_RECORD} -F {rate} --call-graph dwarf -m 2048 -- {command}"));
        (bench.megabytes("perf.data"), bench.peak_memory("replay perf.data -o out.folded"))
    };
    let (size, memory) = record(1, 3999);
    // None writes to a disk.
    let replay = || bench.seconds(5, "$STACKREEL replay perf.data -o /dev/null --format folded");
    let (ours, read) = (replay(), bench.seconds(5, "cat perf.data >/dev/null"));
    let perf = bench.seconds(1, "perf script --no-inline >/dev/null");
    let samply = bench.seconds(3, "samply import perf.data --save-only -o /dev/null");
    // With few samples, what is left is to read the binaries' unwind tables and names.
    record(1, 49);
    let fixed = replay();
    let (larger, more_memory) = record(10, 3999);
    bench.run("rm perf.data*");
    format!(
        "{size:.0} MB in {ours:.2} s and {memory} MiB; perf script {perf:.1} s ({:.1}×), samply {samply:.2} s \
         ({:.1}×); cat {read:.3} s, at 49 Hz {fixed:.3} s; {larger:.0} MB in {more_memory} MiB",
        perf / ours,
        samply / ours
    )
}
