//! The gate on seeded, made-up runs of a machine whose speed varies.

use std::time::Duration;

use fastrand::Rng;
use stackreel::diff::{Bench, DiffError, DiffFormat, Outcome, Side, Usage};

use super::*;

struct Machine {
    random: Rng,
    /// The relative standard deviation of its speed.
    spread: f64,
}

impl Machine {
    fn new(spread: f64) -> Self {
        Self { random: Rng::with_seed(1), spread }
    }

    fn normal(&mut self, mean: f64, deviation: f64) -> f64 {
        mean + deviation * ((0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0)
    }

    /// About 3,000 samples in ten functions, times `slowdown`. `step5` gains `growth` of the whole.
    fn run(&mut self, slowdown: f64, growth: f64) -> Profile {
        let speed = slowdown * self.normal(1.0, self.spread);
        let stacks = (1..=10).map(|step| {
            let mean = 1024.0 / f64::from(step) + if step == 5 { 3000.0 * growth } else { 0.0 };
            let mean = mean * speed * self.normal(1.0, 0.04);
            (format!("main;work;step{step}"), self.normal(mean, mean.sqrt()) as u64, 1_000_000)
        });
        counted(View::on_cpu(0), stacks.collect::<Vec<_>>())
    }

    fn diff(&mut self, runs: usize, slowdown: f64, growth: f64) -> Diff {
        let [base, new] = [(1.0, 0.0), (slowdown, growth)]
            .map(|it| Vec::from_iter((0..runs).map(|_| self.run(it.0, it.1))));
        gate().run_many(&base, &new).unwrap()
    }

    fn bench(&mut self, mut bench: Bench, slowdown: f64, growth: f64) -> Diff {
        while let Some(side) = bench.next_side() {
            let run = if side == Side::Base { self.run(1.0, 0.0) } else { self.run(slowdown, growth) };
            bench.add(run, Usage::default()).unwrap();
        }
        bench.finish().unwrap()
    }
}

fn failures(rounds: usize, mut diff: impl FnMut() -> Diff) -> usize {
    (0..rounds).filter(|_| diff().outcome() == Some(Outcome::Failed)).count()
}

#[test]
fn drift_is_no_regression_and_one_function_s_growth_is() {
    let mut machine = Machine::new(0.08);
    for runs in [1, 2, 8] {
        let [same, grown] = [0.0, 0.1].map(|growth| failures(40, || machine.diff(runs, 1.0, growth)));
        assert!(same <= 1 && grown >= 38, "{runs} runs: {same} false alarms, {grown} caught");
    }
}

#[test]
fn one_run_a_side_says_that_it_cannot_tell_an_even_slowdown() {
    let diff = Machine::new(0.0).diff(1, 1.3, 0.0);
    let mut table = Vec::new();
    diff.write(DiffFormat::Table, &mut table).unwrap();
    let table = String::from_utf8(table).unwrap();
    assert_eq!(diff.outcome(), Some(Outcome::Undecided));
    assert!(
        ["machine's drift", "cannot be told", "Undecided"].iter().all(|it| table.contains(it)),
        "{table}"
    );
    assert_eq!(Machine::new(0.0).diff(1, 2.0, 0.0).outcome(), Some(Outcome::Failed));
}

#[test]
fn several_runs_tell_an_even_slowdown() {
    assert_eq!(Machine::new(0.02).diff(8, 1.1, 0.0).outcome(), Some(Outcome::Failed));
}

#[test]
fn bytes_have_no_drift() {
    let view = || View::new("allocs", stackreel::pipeline::ValueType::new("space", "bytes"));
    let [base, new] = [10_000, 11_000].map(|count| counted(view(), [("main;grow", count, 64)]));
    assert_eq!(regressions(&gate().run(&base, &new).unwrap()), ["grow", "main"]);
}

#[test]
fn counts_of_calls_and_of_objects_have_no_drift() {
    let mut calls = View::calls();
    calls.default_value = 0;
    for view in [View::temporary(1), calls] {
        let [base, new] = [10_000, 11_000].map(|count| counted(view.clone(), [("main;grow", count, 1)]));
        assert_eq!(regressions(&gate().run(&base, &new).unwrap()), ["grow", "main"], "{}", view.name);
    }
}

#[test]
fn a_function_that_varies_between_runs_needs_more_than_sampling_noise() {
    let runs = |counts: [u64; 4]| counts.map(|it| folded(&format!("main;gc {it}\nmain;work 10001")));
    let base = runs([1000, 4000, 1500, 3500]);
    let outcome = |new| gate().run_many(&base, &runs(new)).unwrap().outcome();
    assert_eq!(outcome([4500, 1500, 4000, 4000]), Some(Outcome::Undecided));
    assert_eq!(outcome([14_500, 11_500, 14_000, 14_000]), Some(Outcome::Failed));
}

#[test]
fn code_that_got_faster_makes_no_regression_of_the_rest() {
    let base = folded("a 2001\nb 2000\nc 2000\nd 4000");
    let diff = gate().run(&base, &folded("a 2401\nb 2400\nc 2400\nd 1000")).unwrap();
    assert_eq!(regressions(&diff), [""; 0]);
}

#[test]
#[ignore = "slow: a hundred benchmarks"]
fn looking_many_times_keeps_the_rate_of_false_alarms() {
    // With no allowance, so that the test alone decides.
    let (mut machine, strict) = (Machine::new(0.08), Comparison::new().fail_above(0.0));
    assert!(failures(100, || machine.bench(Bench::until_sure(strict.clone(), 12), 1.0, 0.0)) <= 1);
}

#[test]
fn a_benchmark_stops_when_it_is_sure_or_at_its_limit() {
    for (spread, growth, outcome, runs) in [
        (0.08, 0.1, Outcome::Failed, 3..=5),
        (0.0, 0.0, Outcome::Passed, 3..=12),
        (0.2, 0.0, Outcome::Undecided, 14..=14),
    ] {
        let diff = Machine::new(spread).bench(Bench::until_sure(gate(), 14), 1.0, growth);
        assert!(
            diff.outcome() == Some(outcome) && runs.contains(&diff.runs()[0]),
            "{outcome:?}: {:?}",
            diff.runs()
        );
    }
    assert_eq!(Machine::new(0.0).bench(Bench::with_runs(gate(), 7), 1.0, 0.5).runs(), [7, 7]);
}

#[test]
fn sides_take_turns_and_their_times_get_student_s_interval() {
    let (profile, mut bench, mut order) = (folded("a 1"), Bench::with_runs(gate(), 3), Vec::new());
    for seconds in [10, 11, 12, 10, 10, 13] {
        order.extend(bench.next_side().map(|side| side as u8));
        let mut usage = Usage::default();
        usage.wall_time = Some(Duration::from_secs(seconds));
        bench.add(&profile, usage).unwrap();
    }
    assert_eq!((order, bench.next_side()), (vec![0, 1, 1, 0, 0, 1], None));
    // The differences are 1, 2 and 3 s, and t is 4.303 at two degrees of freedom.
    let diff = bench.finish().unwrap();
    let [wall] = diff.usage() else { panic!("{:?}", diff.usage()) };
    assert_eq!(wall.interval.unwrap().map(|it| (it * 10.0).round()), [-48.0, 448.0]);
}

#[test]
fn a_side_with_no_runs_is_an_error() {
    assert!(matches!(gate().run_many([&folded("a 1")], []), Err(DiffError::NoRuns { .. })));
}
