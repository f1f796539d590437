//! What a profile of the heap costs. These need root, g++, heaptrack, and a `python3` that has memray.

use crate::bench::{Bench, COMPILE};

const OURS: &str = "$STACKREEL record --heap -o out.pb.gz --stats-json stats.json --";
const BUILD: &str = "cc -O2 -g -fno-optimize-sibling-calls -pthread $ROOT/tests/programs/heap.c";

/// For each of `profilers`, the least of the nanoseconds that `workload` prints, on a line of their own.
fn best<const N: usize>(bench: &Bench, rounds: usize, profilers: [&str; N], workload: &str) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..rounds {
        for (best, profiler) in best.iter_mut().zip(profilers) {
            *best = best.min(bench.number(&format!("{profiler} {workload} | grep -x '[0-9][0-9]*'")));
        }
    }
    best
}

pub fn malloc_loop(bench: &Bench) -> String {
    const PAIRS: f64 = 30e6;
    const FEWER_PAIRS: f64 = 1e6;
    bench.run(&format!("{BUILD} -o heap; {BUILD} -static -o static"));
    let [bare, ours] = best(bench, 15, ["", OURS], &format!("./heap timed {PAIRS}")).map(|it| it / PAIRS);
    let lost = bench.stats("lost");
    let [heaptrack] = best(bench, 3, ["heaptrack -o heaptrack"], &format!("./heap timed {FEWER_PAIRS}"));
    let [probed] = best(bench, 3, [OURS], &format!("./static timed {FEWER_PAIRS}"));
    format!(
        "{:.2}× the bare {bare:.1} ns for a malloc and a free, {lost} lost; heaptrack {:.0}×; uprobes add {:.1} µs",
        ours / bare,
        heaptrack / FEWER_PAIRS / bare,
        (probed / FEWER_PAIRS - bare) / 1e3,
    )
}

/// The driver starts the compiler, which heaptrack would not follow, so only that is timed.
pub fn compiler(bench: &Bench) -> String {
    bench.run(&format!("{} -o compile.ii", COMPILE.replace(" -c ", " -E ")));
    let script = r#"began=$(date +%s%N); "$@" $(g++ -print-prog-name=cc1plus) -quiet -O2 -fpreprocessed compile.ii -o /dev/null >&2
                    echo $(($(date +%s%N) - began))"#;
    bench.run(&format!("cat >timed <<'END'\n{script}\nEND"));
    let [bare, ours] = best(bench, 7, ["", OURS], "sh timed");
    let [heaptrack] = best(bench, 1, [""], "sh timed heaptrack -o heaptrack");
    format!("g++ takes {:.3}× its bare time; under heaptrack {:.1}×", ours / bare, heaptrack / bare)
}

pub fn python(bench: &Bench) -> String {
    let script = "import json, time\n\
                  began = time.monotonic_ns()\n\
                  for n in range(300_000): json.dumps([n, \"x\" * 1000])\n\
                  print(time.monotonic_ns() - began)";
    bench.run(&format!("echo '{script}' >strings.py"));
    let memray = "python3 -m memray run -q --native -f -o memray.bin";
    let [bare, ours, memray] = best(bench, 7, ["python3", &format!("{OURS} python3"), memray], "strings.py");
    format!("Python takes {:.2}× its bare time; under memray --native {:.1}×", ours / bare, memray / bare)
}

pub fn memory(bench: &Bench) -> String {
    bench.run(&format!("{BUILD} -o heap"));
    let [few, many] = [30_000_000, 900_000_000]
        .map(|pairs| bench.peak_memory(&format!("record --heap -o out.pb.gz -- ./heap timed {pairs}")));
    format!("{few} MiB resident for 30 million allocations, {many} MiB for 900 million")
}

/// The worst case for `--memory` is a program that does nothing but grow.
pub fn resident(bench: &Bench) -> String {
    bench.run(&format!("{BUILD} -o heap; cc -O2 -g -pthread $ROOT/tests/programs/pages.c -o pages"));
    let [ebpf, perf] =
        ["ebpf", "perf"].map(|it| format!("$STACKREEL record --memory --source {it} -o out.pb.gz --"));
    let [bare, with_ebpf, with_perf] = best(bench, 9, ["", &ebpf, &perf], "./pages timed");
    let [level_bare, level] = best(bench, 9, ["", &ebpf], "./heap timed 30000000");
    format!(
        "touching 1 GiB takes {:.3}× its bare time, and {:.3}× without eBPF; a loop of malloc and free {:.3}×",
        with_ebpf / bare,
        with_perf / bare,
        level / level_bare,
    )
}
