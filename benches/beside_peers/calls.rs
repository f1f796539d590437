//! What timing a call costs. This needs root and bpftrace.

use crate::bench::Bench;

const CALLS: f64 = 200_000.0;

/// The kernel emulates a probed `push`, and single-steps most other instructions. So the cost depends on how a
/// function begins, and both kinds are measured.
pub fn overhead(bench: &Bench) -> String {
    let builds = [("sub", "-fomit-frame-pointer"), ("push", "-fno-omit-frame-pointer -fno-shrink-wrap")];
    let each = builds.map(|(first, flags)| {
        bench.run(&format!("cc -O2 -fcf-protection=none {flags} $ROOT/tests/programs/calls.c -o calls -ldl"));
        let workload = format!("./calls recurse {CALLS}");
        let script = "uprobe:./calls:descend { @start[tid] = nsecs } uretprobe:./calls:descend \
                      { @ns = hist(nsecs - @start[tid]); delete(@start[tid]) }";
        let [bare, ours, bpftrace] = [
            workload.clone(),
            format!("$STACKREEL record --calls descend -o out.folded -- {workload}"),
            format!("bpftrace -e '{script}' -c '{workload}'"),
        ]
        .map(|command| {
            let runs = (0..3).map(|_| bench.number(&format!("{command} | grep -x '[0-9][0-9]*'")));
            runs.fold(f64::INFINITY, f64::min) / CALLS / 1e3
        });
        format!(
            "from a `{first}`, a call takes {:.1} µs more; under bpftrace {:.1} µs",
            ours - bare,
            bpftrace - bare
        )
    });
    each.join("; ")
}
