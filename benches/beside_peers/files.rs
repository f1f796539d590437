//! What tracing file calls costs. These need root and strace.

use crate::bench::Bench;

const CALLS: u32 = 2_000_000;
/// strace takes tens of microseconds for each.
const STRACE_CALLS: u32 = 50_000;

fn build(bench: &Bench) {
    bench.run("cc -O2 -g -pthread $ROOT/tests/programs/files.c -o files");
}

/// The nanoseconds for each one-byte read under `tracer`, as the program measures them.
fn per_call(bench: &Bench, tracer: &str, calls: u32) -> f64 {
    bench.number(&format!("{tracer} ./files bytes {calls} 2>said >/dev/null; grep -x '[0-9]*' said"))
        / f64::from(calls)
}

pub fn overhead(bench: &Bench) -> String {
    build(bench);
    let tracers = [
        ("", CALLS),
        ("$STACKREEL io -o out.folded --stats-json stats.json --", CALLS),
        ("$STACKREEL io -fields stack -o out.folded --", CALLS),
        ("strace -c -o strace.txt", STRACE_CALLS),
    ];
    let (mut best, mut lost) = ([f64::INFINITY; 6], 0.0);
    for _ in 0..5 {
        for (best, (tracer, calls)) in best.iter_mut().zip(tracers) {
            *best = best.min(per_call(bench, tracer, calls));
        }
        lost += bench.stats("lost");
        // The command that is traced tells that it runs, and then waits for the program that is not.
        // With a filter that no read passes, what is left is the kernel's cost of calling the programs.
        for (best, filter) in best[4..].iter_mut().zip(["", "-tps syslog"]) {
            let tracer = format!("$STACKREEL io {filter} -o out.folded -- cat gate 2>/dev/null");
            *best = best.min(per_call(
                bench,
                &format!("rm -f gate; mkfifo gate; {tracer} & exec 3>gate;"),
                CALLS,
            ));
        }
    }
    let [bare, sums, stacks, strace, other, floor] = best;
    format!(
        "a read of {bare:.0} ns takes {:.2}× with sums, {:.2}× with stacks, {:.0}× under strace -c; {lost} lost; \
         other processes pay {:.0} ns, and {:.0} ns if the programs return at once",
        sums / bare,
        stacks / bare,
        strace / bare,
        other - bare,
        floor - bare
    )
}

pub fn stream(bench: &Bench) -> String {
    build(bench);
    let memory =
        bench.peak_memory(&format!("io -o rows.csv --stats-json stats.json -- ./files bytes {CALLS}"));
    let (rows, dropped) = (bench.number("wc -l <rows.csv"), bench.stats("dropped_rows"));
    format!("{:.0} rows a second, {dropped} dropped; {memory} MiB resident", rows / bench.stats("seconds"))
}

pub fn many_files(bench: &Bench) -> String {
    build(bench);
    let memory = bench
        .peak_memory("io -tps faccessat -o out.folded --stats-json stats.json -- ./files many_files 1000000");
    format!("{} calls on a million files counted; {memory} MiB resident", bench.stats("samples"))
}
