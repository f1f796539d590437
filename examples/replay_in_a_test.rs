//! Replays a capture, and asserts on where the time went. It needs no privileges and no binaries, so
//! it gives the same result on every machine.
//!
//! `cargo test --example replay_in_a_test` runs it as a test.

use std::error::Error;

use stackreel::Profiler;
use stackreel::diff::Comparison;
use stackreel::pipeline::Selection;
use stackreel::sources::Replay;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

fn main() -> Result<(), Box<dyn Error>> {
    let profile = Profiler::builder(Replay::new().file(format!("{FIXTURES}/demo.reel"))?).run()?;
    assert_eq!((profile.quality().lost, profile.quality().truncated), (0, 0));

    let costs = profile.costs(&Selection::default())?;
    let index = costs.of("build_index").ok_or("build_index was never sampled")?;
    println!("build_index takes {} of {}", costs.value.amount(index.total), costs.value.amount(costs.whole));
    assert!(index.total * 2 < costs.whole, "building the index takes half of the time");

    // The gate of `stackreel diff`, here against a profile that was stored as pprof.
    let base = Profiler::builder(Replay::new().file(format!("{FIXTURES}/expected/demo.pb.gz"))?).run()?;
    let diff = Comparison::new().fail_above(5.0).run(&base, &profile)?;
    assert_eq!(diff.regressions().next(), None);
    Ok(())
}

#[test]
fn the_index_stays_within_its_budget() -> Result<(), Box<dyn Error>> {
    main()
}
