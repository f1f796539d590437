//! `--wall`.

use std::collections::BTreeMap;

use super::*;

with_each_source!(running_and_waiting_have_their_true_times, each_thread_adds_up_to_the_run);

fn running_and_waiting_have_their_true_times(source: &str) {
    let _lock = TimingLock::acquire();
    let run = Recorded::of(&with_waits(""), &format!("{source} --wall --sample-rate 499 -- ./waits naps"));
    for function in ["long_nap", "short_naps", "compute"] {
        run.assert_time("wall", function, "wall", 20);
    }
    assert_eq!(main_label(&run.rows("wall", "long_nap"), "state"), "sleeping");
    assert!(run.rows("wall", "compute").iter().all(|row| label(row, "state").starts_with("runn")));
}

fn each_thread_adds_up_to_the_run(source: &str) {
    let _lock = TimingLock::acquire();
    let scratch = with_waits("");
    let server = serve(&scratch, "serve 1");
    let run = Recorded::of(&scratch, &format!("{source} --wall --duration 1s --pid {}", server.pid()));
    let mut by_thread = BTreeMap::<_, i64>::new();
    for row in run.rows("wall", "") {
        *by_thread.entry(&row.origin.thread).or_default() += row.values[0];
    }
    let sums: Vec<_> = by_thread.into_values().collect();
    assert_eq!(sums, [sums[0]; 5]);
    assert!(is_near(sums[0], 1_000_000_000, 10), "{sums:?}");
    Stacks::of(&run.profile).assert_time("start_thread;busy;burn", 1000);
}

#[test]
fn looks_are_unevenly_spaced_and_counted_also_in_a_replay() {
    let _lock = TimingLock::acquire();
    if !can_sample() {
        return;
    }
    let scratch = with_waits("");
    let server = serve(&scratch, "serve 1");
    let outputs = "-o run.reel -o run.jsonl --stats-json live.json";
    let ran =
        scratch.stackreel(&format!("record --wall --sample-rate 50 -d 1 --pid {} {outputs}", server.pid()));
    let lines = scratch.text("run.jsonl");
    let samples = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let of_main = samples.filter(|sample| sample["tid"] == server.pid());
    let gaps: Vec<_> = of_main.map(|sample| sample["values"]["wall"].as_u64().unwrap()).collect();
    assert!(gaps.iter().filter(|gap| **gap < 16_000_000).count() > 2, "{gaps:?}");
    assert!(ran.ok().stderr.contains(&format!(", {} looks", gaps.len())));

    let replayed = |flags: &str| {
        scratch.stackreel(&format!("replay run.reel --stats-json again.json {flags}")).ok();
        scratch.json("again.json")["looks"].as_u64().unwrap() as usize
    };
    assert_eq!((&scratch.json("live.json")["looks"], replayed("")), (&gaps.len().into(), gaps.len()));
    assert_eq!(replayed("--until 500ms") + replayed("--from 500ms"), gaps.len());
}

#[test]
fn a_launched_command_is_looked_at_less_often_than_its_cpu_is_sampled() {
    if can_sample() {
        let run = Recorded::of(&Scratch::new(), "--profile --wall -- true");
        let periods = run.profile.tables().iter().map(|table| 1_000_000_000 / table.view.period);
        assert_eq!(periods.collect::<Vec<_>>(), [999, 99]);
    }
}
