//! How fast a recording of perf's is opened. It needs perf, samply and g++.

use crate::bench::{Bench, COMPILE, PERF_RECORD};

pub fn perf_data(bench: &Bench) -> String {
    let record = |times| {
        let command = format!("sh -c 'for _ in $(seq {times}); do {COMPILE}; done'");
        bench.run(&format!("{PERF_RECORD} -F 3999 --call-graph dwarf -m 2048 -- {command}"));
        (bench.megabytes("perf.data"), bench.peak_memory("replay perf.data -o out.folded"))
    };
    let (size, memory) = record(1);
    // None writes to a disk.
    let ours = bench.seconds(5, "$STACKREEL replay perf.data -o /dev/null --format folded");
    let perf = bench.seconds(1, "perf script --no-inline >/dev/null");
    let samply = bench.seconds(3, "samply import perf.data --save-only -o /dev/null");
    let (larger, more_memory) = record(10);
    bench.run("rm perf.data*");
    format!(
        "{size:.0} MB in {ours:.2} s and {memory} MiB; perf script {perf:.1} s ({:.1}×), samply {samply:.2} s \
         ({:.1}×); {larger:.0} MB in {more_memory} MiB",
        perf / ours,
        samply / ours
    )
}
