//! What tracing waits costs, and whether the times add up. These need root, perf and PostgreSQL.

use serde_json::Value;

use crate::bench::Bench;

const BUILD: &str = "cc -O2 -g -fno-optimize-sibling-calls -pthread $ROOT/tests/programs/waits.c -o waits";

/// Two threads on one CPU pass a byte to and fro, and time themselves.
pub fn switch_storm(bench: &Bench) -> String {
    bench.run(BUILD);
    let ours = "$STACKREEL record --source ebpf --offcpu -o out.folded --stats-json stats.json --";
    let perf = "perf record -q -N -e context-switches -c 1 --call-graph dwarf -o /dev/null --";
    let (mut best, mut lost) = ([f64::INFINITY; 3], 0.0);
    for _ in 0..9 {
        for (best, profiler) in best.iter_mut().zip(["", perf, ours]) {
            let truth: Value =
                serde_json::from_str(&bench.run(&format!("{profiler} ./waits storm 200000"))).unwrap();
            *best = best.min(truth["near"]["wall"].as_f64().unwrap());
        }
        lost += bench.stats("lost");
    }
    let [bare, perf, ours] = best;
    let [short, long] = [200_000, 4_000_000].map(|rounds| {
        bench.peak_memory(&format!("record --offcpu -o run.reel -o out.pb.gz -- ./waits storm {rounds}"))
    });
    format!(
        "400,000 switches take {:.2}× their bare time, {lost} lost; under perf with DWARF stacks {:.2}×; \
         {short} MiB resident, {long} MiB for 20 times as many",
        ours / bare,
        perf / bare
    )
}

pub fn postgres(bench: &Bench) -> String {
    bench.run("$ROOT/benches/postgres.sh \"$STACKREEL\" --profile --offcpu --wall --sample-rate 499 --stats-json stats.json -o run.reel");
    let stats: Value = serde_json::from_str(&bench.run("cat stats.json")).unwrap();
    let [on, off, wall] = [("on-cpu", "cpu"), ("off-cpu", "offcpu"), ("wall", "wall")]
        .map(|(view, value)| stats["views"][view]["totals"][value].as_f64().unwrap() / 1e9);
    format!(
        "under pgbench, {on:.2} s on the CPU and {off:.2} s off it are {:.1}% of {wall:.2} s of wall time; {} lost",
        100.0 * (on + off) / wall,
        stats["lost"]
    )
}
