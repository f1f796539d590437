//! How often the gate is wrong on real programs, and how many runs it takes beside hyperfine. It needs zstd,
//! sqlite3, g++, Debian's Python and hyperfine. `docs/diff.md` states the method.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use stackreel::diff::{self, Comparison, Outcome, Side, Usage};
use stackreel::sources::Live;
use stackreel::{Profile, measure};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::bench::Bench;

/// How long the runs of one program are recorded, in each of the two conditions.
const POOL_TIME: Duration = Duration::from_secs(32);
const MIN_ROUNDS: usize = 5;
/// As `stackreel bench` has it.
const MAX_RUNS: usize = 40;

/// Each program's name, a command in which EXTRA adds work in proportion, and a value that adds plenty.
/// zstd gets more input, which slows all of it alike. The others get slower in one part.
const PROGRAMS: [(&str, &str, f64); 4] = [
    ("zstd", "zstd -q --single-thread -c input-EXTRA", 15_000_000.0),
    (
        "sqlite3",
        "sqlite3 :memory: 'select count(distinct value * 7919 % 100003) from generate_series(1, 200000)' \
         'select max(date(value + 2451545)) from generate_series(1, 5000 + EXTRA)'",
        600_000.0,
    ),
    ("g++", "g++ -O2 -DSTEPS=EXTRA -S compile.cc -o /dev/null", 200_000.0),
    ("Python", "/usr/bin/python3 orders.py EXTRA", 1_000_000.0),
];

/// Two runs of the program as it is and one with the regression, close in time.
struct Round {
    /// The base, the base again, and the slower one.
    runs: [(Profile, Usage); 3],
    /// What hyperfine measured for one more run of the base.
    bare_seconds: f64,
}

/// The command line with `extra` work, and the input that it may need.
fn prepare(bench: &Bench, template: &str, extra: f64) -> String {
    let extra = extra as u64;
    if template.contains("input-") {
        bench.run(&format!("head -c {} numbers >input-{extra}", 15_000_000 + extra));
    }
    template.replace("EXTRA", &extra.to_string())
}

/// The seconds that one run takes under hyperfine.
fn hyperfine(bench: &Bench, line: &str) -> f64 {
    bench.run(&format!("hyperfine -N --runs 1 --export-json times.json \"{line}\""));
    let times: serde_json::Value = serde_json::from_str(&bench.run("cat times.json")).unwrap();
    times["results"][0]["mean"].as_f64().unwrap()
}

/// The base's command, and one that takes a tenth longer.
fn plant(bench: &Bench, template: &str, plenty: f64) -> [String; 2] {
    let [base, slow] = [0.0, plenty].map(|extra| prepare(bench, template, extra));
    let mut ratios = [(); 7].map(|()| hyperfine(bench, &slow) / hyperfine(bench, &base));
    ratios.sort_by(f64::total_cmp);
    [base, prepare(bench, template, plenty * 0.1 / (ratios[ratios.len() / 2] - 1.0))]
}

fn record(bench: &Bench, lines: &[String; 2]) -> Vec<Round> {
    let (live, began) = (Live::new().sample_rate(999.try_into().unwrap()), Instant::now());
    let profile = |line: &str| {
        let words = shlex::split(line).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(bench.folder()).stdout(Stdio::null());
        measure::profiled(&live, command, |profiler| profiler).unwrap()
    };
    let mut rounds = Vec::new();
    while rounds.len() < MIN_ROUNDS || began.elapsed() < POOL_TIME && rounds.len() < MAX_RUNS {
        // The base runs in the middle, and the other two swap places, as the sides of `stackreel bench` do.
        let is_even = rounds.len() % 2 == 0;
        let [first, base, last] = if is_even { [0, 0, 1] } else { [1, 0, 0] }.map(|it| profile(&lines[it]));
        let runs = if is_even { [base, first, last] } else { [base, last, first] };
        rounds.push(Round { runs, bare_seconds: hyperfine(bench, &lines[0]) });
    }
    rounds
}

/// Calls `work` while a thread on every CPU goes through 32 MiB of memory, in bursts of up to 0.4 s.
fn beside_a_neighbour<T>(work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for seed in 0..std::thread::available_parallelism().unwrap().get() {
            let (is_done, mut random) = (&is_done, fastrand::Rng::with_seed(seed as u64));
            scope.spawn(move || {
                let mut memory = vec![0u8; 32 << 20];
                while !is_done.load(Ordering::Relaxed) {
                    let end = Instant::now() + Duration::from_millis(random.u64(..400));
                    while Instant::now() < end {
                        std::hint::black_box(&mut memory).fill(random.u8(..));
                    }
                    std::thread::sleep(Duration::from_millis(random.u64(..200)));
                }
            });
        }
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// What `stackreel bench` would say of the base and the runs at index `new`, had it begun at `start`. Past the
/// pool's end it goes on from its beginning, and it uses no round twice.
fn replay(pool: &[Round], start: usize, new: usize) -> (Outcome, usize) {
    let mut bench = diff::Bench::until_sure(Comparison::new().fail_above(5.0), MAX_RUNS);
    while let Some(side) = bench.next_side().filter(|_| bench.runs() < pool.len()) {
        let (profile, usage) =
            &pool[(start + bench.runs()) % pool.len()].runs[if side == Side::Base { 0 } else { new }];
        bench.add(profile, *usage).unwrap();
    }
    let diff = bench.finish().unwrap();
    (diff.outcome().unwrap(), diff.runs()[0])
}

/// Such as `1 of 30 (0 of 4 disjoint), 2 undecided, 6.5 runs`.
fn rates(pool: &[Round], new: usize) -> String {
    let all: Vec<_> = std::thread::scope(|scope| {
        let half = |starts: std::ops::Range<usize>| {
            scope.spawn(move || Vec::from_iter(starts.map(|it| replay(pool, it, new))))
        };
        [0..pool.len() / 2, pool.len() / 2..pool.len()]
            .map(half)
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    let starts =
        std::iter::successors(Some(0), |start| Some(start + all[*start].1).filter(|it| *it < all.len()));
    let disjoint: Vec<_> =
        starts.filter(|start| start + all[*start].1 <= all.len()).map(|start| all[start]).collect();
    let count = |results: &[(Outcome, usize)], outcome| results.iter().filter(|it| it.0 == outcome).count();
    format!(
        "{} of {} ({} of {} disjoint), {} undecided, {:.1} runs",
        count(&all, Outcome::Failed),
        all.len(),
        count(&disjoint, Outcome::Failed),
        disjoint.len(),
        count(&all, Outcome::Undecided),
        mean(all.iter().map(|it| it.1 as f64)),
    )
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// The runs a side with which a t-test on hyperfine's times finds 10% in 95 of 100 tries, at 1 false alarm in
/// 100. The formula is [Guenther's](https://doi.org/10.1080/00031305.1981.10479363).
fn runs_for_hyperfine(pool: &[Round]) -> f64 {
    let average = mean(pool.iter().map(|it| it.bare_seconds));
    let squares: f64 = pool.iter().map(|it| (it.bare_seconds / average - 1.0).powi(2)).sum();
    let [alarms, misses] = [0.99, 0.95].map(|it| Normal::standard().inverse_cdf(it));
    (2.0 * ((alarms + misses) / 0.1).powi(2) * squares / (pool.len() - 1) as f64 + alarms.powi(2) / 4.0)
        .ceil()
}

fn report(pool: &[Round]) -> String {
    let cpu = |index: usize| mean(pool.iter().map(|it| it.runs[index].1.cpu_time.unwrap().as_secs_f64()));
    let [alarms, caught] = [1, 2].map(|new| {
        let diffs =
            pool.iter().map(|it| Comparison::new().fail_above(5.0).run(&it.runs[0].0, &it.runs[new].0));
        diffs.filter(|diff| diff.as_ref().unwrap().outcome() == Some(Outcome::Failed)).count()
    });
    format!(
        "{:.0} ms of CPU, {:+.1}% planted\n    bench, false alarms: {}\n    bench, caught: {}\n    \
         hyperfine needs {} runs\n    one run a side, of {}: {alarms} false alarms, {caught} caught",
        1000.0 * cpu(0),
        100.0 * (cpu(2) / cpu(0) - 1.0),
        rates(pool, 1),
        rates(pool, 2),
        runs_for_hyperfine(pool),
        pool.len(),
    )
}

pub fn error_rates(bench: &Bench) -> String {
    bench.run("cp $ROOT/benches/gate/* .");
    bench.run(
        "awk 'BEGIN { for (line = 0; line < 6000000; line++) print int(rand() * rand() * 50000) }' >numbers",
    );
    let each = PROGRAMS.map(|(name, template, plenty)| {
        let lines = plant(bench, template, plenty);
        let alone = report(&record(bench, &lines));
        let beside = report(&beside_a_neighbour(|| record(bench, &lines)));
        format!("\n  {name}, alone: {alone}\n  {name}, beside a neighbour: {beside}")
    });
    each.concat()
}
