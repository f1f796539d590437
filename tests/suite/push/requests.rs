//! What is sent.

use std::collections::BTreeSet;

use stackreel::Profile;
use stackreel::pipeline::{Event, RawSample, Run, Sink, Task, Time, ValueType, View};
use stackreel::sinks::{Protocol, PushOptions};

use super::store::Store;
use crate::support::*;

const PROTOCOLS: [Protocol; 4] = [Protocol::Pyroscope, Protocol::Otlp, Protocol::OtlpGrpc, Protocol::Parca];
pub const FAULTS: &str = "page_faults/count";

pub fn pushed(profile: &Profile, protocol: Protocol) -> Store {
    let store = Store::speaking(protocol);
    PushOptions::new(&store.url, protocol).open().unwrap().profile(profile).unwrap();
    store
}

/// Of page faults, whose name has a dash.
pub fn profile_with(events: impl IntoIterator<Item = Event>) -> Profile {
    let mut run = Run::new("test", Time(0));
    run.wall_time = 1_000_000_000;
    let view = View::new("page-faults", ValueType::new("page-faults", "count"));
    let opening = [Event::Start(Box::new(run)), Event::View(Box::new(view))];
    profile_of(opening.into_iter().chain(events).collect::<Vec<_>>())
}

pub fn sample_of(pid: u32, frames: &[&str], value: i64) -> RawSample {
    let Event::Sample(mut sample) = named_sample(frames, value) else { panic!() };
    sample.task = Some(Task::leader(pid));
    sample
}

#[test]
fn one_request_has_the_stacks_of_a_recording() {
    let profile = replay_fixture("shapes.reel");
    // The first frame is the thread, which Parca has in the series.
    let sorted = |stacks: Stacks, first: usize| {
        stacks.0.iter().map(|(frames, _)| frames[first..].join(";")).collect::<BTreeSet<_>>()
    };
    for protocol in PROTOCOLS {
        let store = pushed(&profile, protocol);
        let (stacks, stored) = (store.stacks("cpu/nanoseconds"), store.stored("cpu/nanoseconds").remove(0));
        assert_eq!(stacks.total(), Stacks::of(&profile).total());
        assert_eq!(sorted(stacks, usize::from(protocol != Protocol::Parca)), sorted(Stacks::of(&profile), 1));
        assert_eq!(
            (Some(stored.time), stored.duration),
            (profile.wall_time(), profile.duration().as_nanos() as u64)
        );
        assert_eq!(store.state().requests.len(), 1);
        assert_eq!(stored.labels["__name__"], "process_cpu");
    }
}

#[test]
fn a_profile_over_the_limits_is_split_and_keeps_its_total() {
    for (rows, name_bytes) in [(17_000, 1), (500, 10_000)] {
        let sample =
            |number| Event::Sample(sample_of(1, &["main", &format!("{number:0name_bytes$}")], number));
        let profile = profile_with((1..=rows).map(sample));
        for protocol in [Protocol::Pyroscope, Protocol::OtlpGrpc] {
            let store = pushed(&profile, protocol);
            assert_eq!(store.stacks(FAULTS).total(), rows * (rows + 1) / 2);
            let stored = store.stored(FAULTS);
            let milliseconds: BTreeSet<_> = stored.iter().map(|it| it.time / 1_000_000).collect();
            assert_eq!(milliseconds.len(), stored.len(), "parts would be taken for copies");
        }
    }
}

#[test]
fn an_empty_profile_makes_no_request() {
    for protocol in PROTOCOLS {
        assert!(pushed(&profile_with([]), protocol).state().requests.is_empty());
    }
}

#[test]
fn each_view_gets_a_name_of_its_own_in_every_protocol() {
    let names = |fixture: &str, protocol| {
        let store = pushed(&replay_fixture(fixture), protocol);
        BTreeSet::from_iter(store.state().stored.iter().map(|it| it.labels["__name__"].clone()))
    };
    for (fixture, name) in [("hoard.reel", "memory"), ("waiter.reel", "off_cpu")] {
        let expected = names(fixture, Protocol::Pyroscope);
        assert!(expected.contains(name), "{expected:?}");
        assert_eq!(
            [names(fixture, Protocol::Otlp), names(fixture, Protocol::Parca)],
            [0; 2].map(|_| expected.clone())
        );
    }
}

#[test]
fn otlp_counts_time_on_the_cpu_in_periods_and_keeps_the_total() {
    let samples = (0..100).map(|number| named_sample(&[&format!("f{number}")], 1400));
    let store = pushed(&profile_of(recording("t", samples)), Protocol::Otlp);
    let stacks = store.stacks("cpu/nanoseconds");
    assert_eq!((stacks.0.len(), stacks.total()), (100, 140_000));
}

#[test]
fn parca_gets_a_duration_only_for_what_adds_up() {
    let store = pushed(&replay_fixture("hoard.reel"), Protocol::Parca);
    let has_duration = |value| BTreeSet::from_iter(store.stored(value).iter().map(|it| it.duration > 0));
    assert_eq!(["alloc_space/bytes", "inuse_space/bytes"].map(has_duration), [[true].into(), [false].into()]);
}
