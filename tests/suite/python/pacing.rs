//! The rate moves with the budget, and totals stay true.

use std::time::Duration;

use stackreel::pipeline::Budget;
use stackreel::sources::{Live, Mode, Pacing, Target};
use stackreel::{Pause, Profiler};

use super::{Python, assert_near, functions};
use crate::support::*;

const STINGY: &str = "--target-overhead 0 --overhead-baseline 0.001";

#[test]
#[ignore = "slow: waits for the rate to settle"]
fn the_budget_moves_the_rate_of_wall_time() {
    let _lock = TimingLock::acquire();
    let Some(python) = Python::with_ebpf("debian") else { return };
    let target = python.serve("threads 2");
    let samples = |flags: &str| {
        assert_near(python.wall(&target, &format!("-d 3 {flags}"))("nap"), 2.0);
        python.scratch.json("stats.json")["samples"].as_u64().unwrap()
    };
    // At the rates that they begin with, there would be 1,800 and 18.
    let down = samples(&format!("--sample-rate 200 {STINGY} --longest-period 50ms"));
    let up = samples("--sample-rate 2 --longest-period 1s --target-overhead 50 --overhead-baseline 50");
    assert!(down < 500 && up > 36, "{down} and {up}");
}

#[test]
fn the_budget_moves_the_rate_of_any_program_on_the_cpu() {
    let Some(python) = Python::with_ebpf("debian") else { return };
    let code = "import time\nwhile time.process_time() < 2: pass";
    python.scratch.write("two.py", code);
    let flags = format!("{STINGY} --longest-period 10ms --stats-json stats.json");
    let stacks = python.scratch.record(&format!("{flags} -- {} two.py", python.path));
    // Beside other programs, whether a tick finds it on the CPU is chance. Of 200 expected samples, the
    // bounds are over five standard deviations.
    assert!((1200..2800).contains(&(stacks.total() / 1_000_000)), "{stacks}");
    assert!(python.scratch.json("stats.json")["samples"].as_u64().unwrap() < 1000);
}

#[test]
fn a_pause_is_charged_to_nobody_and_the_rate_can_be_held() {
    let _lock = TimingLock::acquire();
    let Some(python) = Python::with_ebpf("debian") else { return };
    let target = python.serve("threads 1");
    let live = Live::new().mode(Mode::Wall).pacing(Pacing::Outside(Budget::default()));
    let source = live.attach(Target::Processes(vec![target.pid()])).unwrap();
    let profiler = Profiler::builder(source).start().unwrap();
    let (handle, rest) = (profiler.handle(), || std::thread::sleep(Duration::from_millis(700)));
    rest();
    assert_eq!(handle.pause(), Pause::Paused);
    let paused = std::time::Instant::now();
    rest();
    let paused = paused.elapsed();
    handle.resume().unwrap();
    handle.set_adaptive(false).unwrap();
    rest();
    handle.stop();
    let profile = profiler.wait().unwrap();
    let napped = functions(&Stacks::of(&profile)).under("nap").total();
    let bounds = Duration::from_millis(1400)..=profile.duration() - paused;
    assert!(bounds.contains(&Duration::from_nanos(napped as u64)), "{napped} ns, not in {bounds:?}");
}

#[test]
fn a_budget_that_makes_no_sense_is_a_wrong_call() {
    for flags in ["--target-overhead nan", "--stable-percentile 101", "--overhead-baseline=-1"] {
        Scratch::new().stackreel(&format!("record {flags} -- true")).ends(2, "a percentage from 0 to 100");
    }
    Scratch::new().stackreel("record --longest-period 0 -- true").ends(2, "--longest-period");
    if can_use_ebpf() {
        Scratch::new().stackreel("record --target-overhead 2% --stable-window 1m -o out.txt -- true").ok();
    }
}
