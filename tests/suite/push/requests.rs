//! What is sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use stackreel::Profile;
use stackreel::pipeline::{
    Change, Event, LabelValue, RawSample, Run, Sink, Task, TaskEvent, Time, ValueType, View,
};
use stackreel::sinks::{Protocol, PushOptions};

use super::store::Store;
use crate::support::*;

const PROTOCOLS: [Protocol; 2] = [Protocol::Pyroscope, Protocol::Otlp];

fn pushed(profile: &Profile, protocol: Protocol) -> Store {
    let store = Store::start();
    PushOptions::new(&store.url, protocol).open().unwrap().profile(profile).unwrap();
    store
}

/// Of page faults, whose name has a dash.
fn profile_with(events: impl IntoIterator<Item = Event>) -> Profile {
    let mut run = Run::new("test", Time(0));
    run.wall_time = 1_000_000_000;
    let view = View::new("page-faults", ValueType::new("page-faults", "count"));
    let opening = [Event::Start(Box::new(run)), Event::View(Box::new(view))];
    profile_of(opening.into_iter().chain(events).collect::<Vec<_>>())
}

fn faults(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Otlp { "page-faults/count" } else { "page_faults/count" }
}

fn sample_of(pid: u32, frames: &[&str], value: i64) -> RawSample {
    let Event::Sample(mut sample) = named_sample(frames, value) else { panic!() };
    sample.task = Some(Task::leader(pid));
    sample
}

#[test]
fn one_request_has_the_stacks_of_a_recording() {
    let profile = replay_fixture("shapes.reel");
    let sorted =
        |stacks: Stacks| stacks.0.iter().map(|(frames, _)| frames[1..].join(";")).collect::<BTreeSet<_>>();
    for protocol in PROTOCOLS {
        let store = pushed(&profile, protocol);
        let (stacks, [stored]) = (store.stacks("cpu/nanoseconds"), &*store.stored("cpu/nanoseconds")) else {
            panic!()
        };
        assert_eq!(stacks.total(), Stacks::of(&profile).total());
        assert_eq!(sorted(stacks), sorted(Stacks::of(&profile)));
        assert_eq!(
            (Some(stored.time), stored.duration),
            (profile.wall_time(), profile.duration().as_nanos() as u64)
        );
        assert_eq!(store.state().requests.len(), 1);
        assert!(protocol == Protocol::Otlp || stored.labels["__name__"] == "process_cpu");
    }
}

#[test]
fn series_go_by_place_and_their_labels_are_made_to_fit() {
    let text = |it: &str| LabelValue::Text(it.into());
    let process = |(pid, service): (u32, &str)| {
        let places =
            [("service_name", service), ("pod_name", "pod"), ("container_id", "ab12"), ("host", "node")];
        let labels = places.map(|(key, it)| (key.into(), text(it))).into();
        let mut sample = sample_of(pid, &["main"], 10);
        sample
            .labels
            .extend([("0.odd key".into(), text(&"é".repeat(2000))), ("__name__".into(), text("mine"))]);
        sample.labels.extend((0..40).map(|number| (format!("z{number}").into(), text("x"))));
        sample.labels.insert("address".into(), LabelValue::Number(pid.into()));
        let change = |change| Event::Task(TaskEvent::new(Time(0), Task::leader(pid), change));
        [
            change(Change::Exec("same".into())),
            change(Change::Labelled(Arc::new(labels))),
            Event::Sample(sample),
        ]
    };
    let profile = profile_with([(1, "shop"), (2, "shop"), (3, "bank")].into_iter().flat_map(process));
    let keys = [
        ["service_name", "pod_name", "container_id", "host"],
        ["service.name", "k8s.pod.name", "container.id", "host.name"],
    ];
    for (protocol, keys) in PROTOCOLS.into_iter().zip(keys) {
        let stored = pushed(&profile, protocol).stored(faults(protocol));
        let found =
            stored.iter().map(|it| (keys.map(|key| &*it.labels[key]), it.stacks.0.len(), it.stacks.total()));
        let expected = [(["bank", "pod", "ab12", "node"], 1, 10), (["shop", "pod", "ab12", "node"], 1, 20)];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_profile_over_the_limits_is_split_and_keeps_its_total() {
    for (rows, name_bytes) in [(17_000, 1), (500, 10_000)] {
        let sample =
            |number| Event::Sample(sample_of(1, &["main", &format!("{number:0name_bytes$}")], number));
        let profile = profile_with((1..=rows).map(sample));
        for protocol in PROTOCOLS {
            let store = pushed(&profile, protocol);
            assert_eq!(store.stacks(faults(protocol)).total(), rows * (rows + 1) / 2);
            let stored = store.stored(faults(protocol));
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
fn commands_that_differ_only_in_their_files_are_one_series() {
    let compile = |pid: u32| {
        let mut sample = sample_of(pid, &["main"], 10);
        sample.labels.insert("command".into(), LabelValue::Text(format!("cc1 file{pid}.c").into()));
        Event::Sample(sample)
    };
    for protocol in PROTOCOLS {
        let store = pushed(&profile_with((1..4).map(compile)), protocol);
        let [stored] = &*store.stored(faults(protocol)) else { panic!() };
        assert_eq!((stored.stacks.0.len(), stored.stacks.under("command=cc1").total()), (1, 30));
    }
}
