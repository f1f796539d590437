//! What `--locks` costs, with the stacks of the holders. It needs root.

use serde_json::Value;

use crate::bench::Bench;

/// Four threads take turns at one mutex. Then comes the worst case: two threads that wait at every step.
pub fn contended_loop(bench: &Bench) -> String {
    bench.run("cc -O2 -g -pthread $ROOT/tests/programs/locks/locks.c -o locks");
    let [turns, relay] = ["loop 100000", "relay 50000"].map(|scenario| slowdown(bench, scenario));
    format!(
        "400,000 turns of four threads at a mutex take {turns}; 100,000 hand-overs between two take {relay}"
    )
}

fn slowdown(bench: &Bench, scenario: &str) -> String {
    let ours = "$STACKREEL record --source ebpf --locks -o out.folded --stats-json stats.json --";
    let (mut times, mut lost) = ([Vec::new(), Vec::new()], 0.0);
    for _ in 0..7 {
        for (times, profiler) in times.iter_mut().zip(["", ours]) {
            let truth: Value =
                serde_json::from_str(&bench.run(&format!("{profiler} ./locks {scenario}"))).unwrap();
            times.push(truth["wall"].as_f64().unwrap());
        }
        lost += bench.stats("lost");
    }
    // The median, since the quickest run is one in which the threads happened not to meet.
    let [bare, ours] = times.map(|mut all| {
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    });
    format!("{:.2}× their bare time, {lost} lost", ours / bare)
}
