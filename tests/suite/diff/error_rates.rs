//! Measures the gate on seeded draws from known workloads. `--ignored --nocapture` shows the rates.

use fastrand::Rng;

use super::*;

const SAMPLES: f64 = 2000.0;
const ROUNDS: usize = 200;

/// Stacks with their shares: `first` has one to itself, and the rest is spread by Zipf's law.
fn workload(functions: usize, first: f64) -> Vec<(String, f64)> {
    let sum: f64 = (1..functions).map(|rank| 1.0 / rank as f64).sum();
    let rest = (1..functions)
        .map(|rank| (format!("main;group{};f{rank}", rank % 7), (1.0 - first) / sum / rank as f64));
    [("main;first".into(), first)].into_iter().chain(rest).collect()
}

/// A timer takes a known number of samples of a busy thread. With `is_poisson`, that is random too.
fn draw(random: &mut Rng, workload: &[(String, f64)], rate: f64, is_poisson: bool) -> Profile {
    let ends: Vec<_> =
        workload.iter().scan(0.0, |sum, (_, share)| Some(*sum + share).inspect(|it| *sum = *it)).collect();
    let (whole, mut counts, mut time) = (ends[ends.len() - 1], vec![0; ends.len()], random.f64());
    while time < whole * SAMPLES * rate {
        let place = random.f64() * whole;
        counts[ends.partition_point(|end| *end < place)] += 1;
        time += if is_poisson { -(1.0 - random.f64()).ln() } else { 1.0 };
    }
    counted(
        View::on_cpu(0),
        workload.iter().zip(counts).map(|((stack, _), count)| (stack, count, (1e6 / rate) as i64)),
    )
}

#[test]
#[ignore = "slow: thousands of comparisons"]
fn at_most_1_in_100_comparisons_of_a_workload_with_itself_trip() {
    let mut random = Rng::with_seed(1);
    for (functions, is_poisson, rate) in
        [(2, false, 1.0), (2, true, 1.0), (200, false, 1.0), (200, true, 1.0), (200, true, 0.1)]
    {
        let workload = workload(functions, 0.3);
        let mut runs = |rate| {
            (0..ROUNDS / 4).map(|_| draw(&mut random, &workload, rate, is_poisson)).collect::<Vec<_>>()
        };
        let (bases, news) = (runs(rate), runs(1.0));
        // With no allowance, so that the test alone decides.
        for comparison in [false, true].map(|it| Comparison::new().fail_above(0.0).normalize(it)) {
            let pairs = (0..20).flat_map(|shift| bases.iter().zip(news.iter().cycle().skip(shift)));
            let trips = pairs
                .filter(|(base, new)| comparison.run(base, new).unwrap().regressions().count() > 0)
                .count();
            println!("{functions} functions, Poisson {is_poisson}, rate {rate}: {trips} of {}", 5 * ROUNDS);
            assert!(
                trips * 100 <= 5 * ROUNDS,
                "{trips} false alarms with {functions} functions: {comparison:?}"
            );
        }
    }
}

#[test]
#[ignore = "slow: thousands of comparisons"]
fn a_function_that_grows_by_a_tenth_of_the_whole_is_caught_in_95_of_100() {
    let mut random = Rng::with_seed(2);
    for first in [0.0, 0.1, 0.25, 0.5, 0.75, 0.9] {
        // The run gets longer, or it keeps its length, as under `--duration`.
        for others in [1.0, (0.9 - first) / (1.0 - first)] {
            let base = workload(200, first);
            let mut new: Vec<_> = base.iter().map(|(stack, share)| (stack.clone(), share * others)).collect();
            new[0].1 = first + 0.1;
            let mut is_caught = |_: &usize| {
                let [base, new] = [&base, &new].map(|it| draw(&mut random, it, 1.0, false));
                regressions(&gate().run(&base, &new).unwrap()).contains(&"first")
            };
            let caught = (0..ROUNDS).filter(&mut is_caught).count();
            println!("from {first}, the others times {others:.2}: {caught} of {ROUNDS}");
            assert!(caught * 100 >= 95 * ROUNDS, "{caught} caught of a function with {first} of the whole");
        }
    }
}
