//! `--wall`.

use std::collections::BTreeMap;

use super::*;

with_each_source!(running_and_waiting_have_their_true_times, each_thread_adds_up_to_the_run);

fn running_and_waiting_have_their_true_times(source: &str) {
    let run = Recorded::of(&with_waits(""), &format!("{source} --wall --sample-rate 499 -- ./waits naps"));
    for function in ["long_nap", "short_naps", "compute"] {
        run.assert_time("wall", function, "wall", 20);
    }
    assert_eq!(main_label(&run.rows("wall", "long_nap"), "state"), "sleeping");
    assert!(run.rows("wall", "compute").iter().all(|row| label(row, "state").starts_with("runn")));
}

fn each_thread_adds_up_to_the_run(source: &str) {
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
fn a_launched_command_is_looked_at_less_often_than_its_cpu_is_sampled() {
    if can_sample() {
        let run = Recorded::of(&Scratch::new(), "--profile --wall -- true");
        let periods = run.profile.tables().iter().map(|table| 1_000_000_000 / table.view.period);
        assert_eq!(periods.collect::<Vec<_>>(), [999, 99]);
    }
}
