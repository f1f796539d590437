//! Profiles the process that it runs in, around one piece of work.
//!
//! It takes root, or `kernel.perf_event_paranoid` at 2 or less.

use std::error::Error;
use std::hint::black_box;
use std::num::NonZeroU32;

use stackreel::Profiler;
use stackreel::pipeline::Selection;
use stackreel::sinks::Top;
use stackreel::sources::{Live, Target};

#[inline(never)]
fn collatz_steps(below: u64) -> usize {
    let next = |it: &u64| (*it > 1).then(|| if it.is_multiple_of(2) { it / 2 } else { 3 * it + 1 });
    (1..below).map(|start| std::iter::successors(Some(black_box(start)), next).count()).sum()
}

fn main() -> Result<(), Box<dyn Error>> {
    let live = Live::new().sample_rate(const { NonZeroU32::new(999).unwrap() });
    let source = live.attach(Target::Processes(vec![std::process::id()]))?;
    let profiler = Profiler::builder(source).sink(Top::new(std::io::stdout()).rows(10)).start()?;

    while profiler.handle().is_running() && profiler.handle().progress().samples < 500 {
        black_box(collatz_steps(100_000));
    }

    let profile = profiler.stop()?;
    assert!(profile.costs(&Selection::default())?.of("profile_this_process::collatz_steps").is_some());
    Ok(())
}
