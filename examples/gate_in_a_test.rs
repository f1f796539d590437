//! Runs two commands in turn, and asserts that the second is no slower than the first.
//!
//! `cargo test --example gate_in_a_test` runs it as a test. It takes root, or `kernel.perf_event_paranoid` at
//! 2 or less.

use std::error::Error;
use std::num::NonZeroU32;
use std::process::Command;

use stackreel::diff::{Bench, Comparison, DiffFormat, Outcome, Side};
use stackreel::measure;
use stackreel::sources::Live;

/// Two ways to sum the numbers up to a million. Yours would be the released build and the new one.
fn command(side: Side) -> Command {
    let mut command = Command::new("awk");
    command.arg(match side {
        Side::Base => "BEGIN { for (n = 1; n <= 1000000; n++) sum += n }",
        Side::New => "BEGIN { n = 1000000; sum = n * (n + 1) / 2 }",
    });
    command
}

fn main() -> Result<(), Box<dyn Error>> {
    let live = Live::new().sample_rate(const { NonZeroU32::new(999).unwrap() });
    let mut bench = Bench::until_sure(Comparison::new().fail_above(20.0), 5);
    while let Some(side) = bench.next_side() {
        let (profile, usage) = measure::profiled(&live, command(side), |profiler| profiler)?;
        bench.add(profile, usage)?;
    }
    let diff = bench.finish()?;
    diff.write(DiffFormat::Table, &mut std::io::stdout())?;
    assert_ne!(diff.outcome(), Some(Outcome::Failed), "{:?}", diff.regressions().next());
    Ok(())
}

#[test]
fn the_new_way_is_no_slower() -> Result<(), Box<dyn Error>> {
    match Live::new().attach(stackreel::sources::Target::Processes(vec![std::process::id()])).map(drop) {
        Ok(()) => return main(),
        Err(error) => eprintln!("skipped: {error}"),
    }
    Ok(())
}
