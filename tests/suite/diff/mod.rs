//! Comparing two profiles.

#[cfg(feature = "cli")]
mod bench;
mod causes;
#[cfg(feature = "cli")]
mod command;
mod matching;
mod runs;

use std::sync::Arc;

use stackreel::Profile;
use stackreel::diff::{Comparison, Diff};
use stackreel::pipeline::{Event, Location, RawSample, Run, Stack, Time, View, ViewId};

use crate::support::*;

fn folded(text: &str) -> Profile {
    profile_of(from_bytes(text.as_bytes()).unwrap())
}

/// A profile of `view` with, for each stack, so many samples of such a weight.
fn counted<S: AsRef<str>>(view: View, stacks: impl IntoIterator<Item = (S, u64, i64)>) -> Profile {
    let width = view.values.len();
    let samples = stacks.into_iter().filter(|(_, count, _)| *count > 0).map(|(stack, count, weight)| {
        let frames = stack.as_ref().rsplit(';').map(|name| Arc::new(Location::named(name))).collect();
        let values = vec![count as i64 * weight; width];
        let mut sample = RawSample::new(ViewId(0), Time(0), &values, Stack::Named(frames));
        sample.count = count;
        Event::Sample(sample)
    });
    let opening = [Event::Start(Box::new(Run::new("test", Time(0)))), Event::View(Box::new(view))];
    profile_of(opening.into_iter().chain(samples).chain([Event::End(Time(0))]).collect::<Vec<_>>())
}

fn gate() -> Comparison {
    Comparison::new().fail_above(5.0)
}

fn regressions(diff: &Diff) -> Vec<&str> {
    diff.regressions().map(|change| change.name.as_str()).collect()
}
