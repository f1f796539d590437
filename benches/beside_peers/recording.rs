//! What a live recording costs. These need root, perf and g++.

use crate::bench::{Bench, COMPILE, PERF_RECORD};

/// The workload times itself, so that a profiler's start and end do not count.
pub fn overhead(bench: &Bench) -> String {
    let ours = "$STACKREEL record --source ebpf --sample-rate 9999 -o out.folded --stats-json stats.json --";
    let perf = format!("{PERF_RECORD} -F 9999 -g --");
    let (mut best, mut lost) = ([f64::INFINITY; 3], 0.0);
    for _ in 0..25 {
        for (best, profiler) in best.iter_mut().zip(["", &perf, ours]) {
            *best = best.min(bench.number(&format!("{profiler} ./work timed 300")));
        }
        lost += bench.stats("lost");
    }
    let [bare, perf, ours] = best;
    format!(
        "at 9,999 Hz the target takes {:.3}× its bare time, {:.3}× that under perf -g; {lost} lost",
        ours / bare,
        ours / perf
    )
}

pub fn start_to_answer(bench: &Bench) -> String {
    let ours = bench.seconds(10, "$STACKREEL record --source ebpf -o out.folded -- true");
    let perf = bench.seconds(3, &format!("{PERF_RECORD} --call-graph dwarf true; perf script"));
    format!("{ours:.3} s, perf record and script {perf:.3} s: {:.1}× sooner", perf / ours)
}

pub fn capture_size(bench: &Bench) -> String {
    bench.run(&format!("{PERF_RECORD} -F 3999 --call-graph dwarf -m 2048 -- {COMPILE}"));
    let memory = bench
        .peak_memory(&format!("record --sample-rate 3999 -o run.reel --stats-json stats.json -- {COMPILE}"));
    let (ours, perf, samples) =
        (bench.megabytes("run.reel"), bench.megabytes("perf.data"), bench.stats("samples"));
    format!(
        "{ours:.1} MB for {samples} samples, perf {perf:.0} MB: {:.0}× smaller; {memory} MiB resident",
        perf / ours
    )
}

pub fn memory(bench: &Bench) -> String {
    let [short, long] = [500, 5000].map(|unit| {
        bench
            .peak_memory(&format!("record --sample-rate 9999 -o run.reel -o out.pb.gz -- ./work both {unit}"))
    });
    format!("{short} MiB resident for 2 s at 9,999 Hz, {long} MiB for 20 s")
}

/// At 9,999 Hz, 0.6 s hold as many samples as a minute does at 99 Hz, and 36 s as many as an hour.
pub fn flight_recorder(bench: &Bench) -> String {
    let readings = |flags: &str, seconds: u32, reading: &str| {
        let printed = bench.run(&format!(
            "./work serve >/dev/null & work=$!
            $STACKREEL record --pid $work {flags} -o out.folded 2>/dev/null & recorder=$!
            sleep 3; {reading}; sleep {seconds}; {reading}; kill $recorder; wait $recorder; kill $work"
        ));
        printed.split_whitespace().map(|it| it.parse().unwrap()).collect::<Vec<f64>>()
    };
    let cpu = readings(
        "--keep-last 60s",
        20,
        "cat /proc/$recorder/task/*/schedstat | awk '{ n += $1 } END { print n / 1e9 }'",
    );
    let memory = readings(
        "--keep-last 600ms -F 9999",
        36,
        "awk '/^VmRSS/ { print $2 / 1024 }' /proc/$recorder/status",
    );
    format!(
        "{:.2}% of a core at 99 Hz; {:.0} MiB, and {:.0} MiB after an hour's worth of samples",
        100.0 * (cpu[1] - cpu[0]) / 20.0,
        memory[0],
        memory[1]
    )
}
