//! Which labels are sent, and so become series.

use std::collections::BTreeSet;
use std::sync::Arc;

use stackreel::pipeline::{Change, Event, LabelValue, Run, Sink, Task, TaskEvent, Time, View};
use stackreel::sinks::{Protocol, PushOptions};

use super::requests::{FAULTS, profile_with, pushed, sample_of};
use super::store::Store;
use crate::support::*;

fn text(text: &str) -> LabelValue {
    LabelValue::Text(text.into())
}

fn labelled(labels: &[(&str, &str)]) -> Event {
    let mut sample = sample_of(1, &["main"], 1);
    sample.labels.extend(labels.iter().map(|(key, value)| ((*key).into(), text(value))));
    Event::Sample(sample)
}

/// The distinct `key=value` of the samples, apart from their threads.
fn sample_labels(store: &Store, value: &str) -> BTreeSet<String> {
    let frames = store.stacks(value).0.into_iter().flat_map(|(frames, _)| frames);
    frames
        .filter(|it| it.contains('=') && !it.starts_with("comm=") && !it.starts_with("thread.name="))
        .collect()
}

#[test]
fn series_go_by_place_and_their_labels_are_made_to_fit() {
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
    let kept = ["0.odd key", "__name__", "address"].map(String::from);
    let kept: Vec<_> = kept.into_iter().chain((0..40).map(|number| format!("z{number}"))).collect();
    for (protocol, keys) in [Protocol::Pyroscope, Protocol::Otlp].into_iter().zip(keys) {
        let store = Store::start();
        let options = kept.iter().fold(PushOptions::new(&store.url, protocol), |it, key| it.keep_label(key));
        options.open().unwrap().profile(&profile).unwrap();
        let stored = store.stored(FAULTS);
        let found =
            stored.iter().map(|it| (keys.map(|key| &*it.labels[key]), it.stacks.0.len(), it.stacks.total()));
        let expected = [(["bank", "pod", "ab12", "node"], 1, 10), (["shop", "pod", "ab12", "node"], 1, 20)];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn commands_that_differ_only_in_their_files_are_one_series() {
    let compile = |pid: u32| {
        let mut sample = sample_of(pid, &["main"], 10);
        sample.labels.insert("command".into(), LabelValue::Text(format!("cc1 file{pid}.c").into()));
        Event::Sample(sample)
    };
    for protocol in [Protocol::Pyroscope, Protocol::Otlp] {
        let store = pushed(&profile_with((1..4).map(compile)), protocol);
        let [stored] = &*store.stored(FAULTS) else { panic!() };
        assert_eq!((stored.stacks.0.len(), stored.stacks.under("command=cc1").total()), (1, 30));
    }
}

#[test]
fn only_listed_labels_are_sent_with_those_of_the_run_and_those_asked_for() {
    let own =
        [("lock", "0x7f00"), ("task", "Task-9"), ("request_id", "4711"), ("route", "/a"), ("state", "disk")];
    let mut run = Run::new("test", Time(0));
    run.labels.insert("team".into(), text("red"));
    let events = vec![Event::Start(Box::new(run)), Event::View(Box::new(View::on_cpu(1))), labelled(&own)];
    for protocol in [Protocol::Pyroscope, Protocol::Otlp] {
        let store = Store::start();
        let push = PushOptions::new(&store.url, protocol).keep_label("route").open().unwrap();
        stackreel::Profiler::builder(events.clone()).sink(push).run().unwrap();
        assert_eq!(
            Vec::from_iter(sample_labels(&store, "cpu/nanoseconds")),
            ["route=/a", "state=disk", "team=red"]
        );
    }
}

#[test]
fn the_threads_of_a_pool_are_one_series() {
    let names = ["pool-1-thread-7", "pool-2-thread-31", "GC Thread#3", "python3", "7z"];
    let thread = |(name, pid): (&str, u32)| {
        let named = TaskEvent::new(Time(0), Task::leader(pid), Change::Exec(name.into()));
        [Event::Task(named), Event::Sample(sample_of(pid, &["main"], 1))]
    };
    let profile = profile_with(names.into_iter().zip(1..).flat_map(thread));
    let stored = pushed(&profile, Protocol::Parca).stored(FAULTS);
    let found: Vec<_> = stored.iter().map(|it| (&*it.labels["comm"], it.stacks.total())).collect();
    assert_eq!(found, [("7z", 1), ("GC Thread#N", 1), ("pool-N-thread-N", 2), ("python3", 1)]);
}

#[test]
fn a_label_has_a_hundred_values_until_they_are_an_hour_old() {
    let store = Store::start();
    let mut push = PushOptions::new(&store.url, Protocol::Pyroscope).keep_label("user").open().unwrap();
    for (minutes, users, expected) in [(1, 0..80, 80), (2, 80..160, 101), (63, 160..170, 111)] {
        let mut run = Run::new("test", Time(0));
        run.wall_time = minutes * 60_000_000_000;
        let opening = [Event::Start(Box::new(run)), Event::View(Box::new(View::on_cpu(1)))];
        let samples = users.clone().map(|user| labelled(&[("user", &user.to_string())]));
        push.profile(&profile_of(Vec::from_iter(opening.into_iter().chain(samples)))).unwrap();
        assert_eq!(sample_labels(&store, "cpu/nanoseconds").len(), expected);
        assert_eq!(store.stacks("cpu/nanoseconds").total(), users.end);
    }
    assert_eq!(store.stacks("cpu/nanoseconds").under("user=[other]").total(), 60);
}

#[cfg(feature = "cli")]
#[test]
fn served_metrics_have_a_pid_only_for_a_named_target() {
    let mut server = stackreel::sinks::MetricsServer::bind("127.0.0.1:0").unwrap();
    for pid in 1..=500 {
        let mut span = stackreel::pipeline::profile::Scheduling::default();
        span.targets = vec![1];
        let process = span.process(pid, 0);
        process.name = if pid <= 200 { "cc".into() } else { format!("test{pid}").into() };
        process.voluntary = 1;
        server.event(&Event::Scheduled(Box::new(span))).unwrap();
    }
    let metrics = super::agent::get(&server.address().unwrap().to_string(), "/metrics");
    assert_eq!(metrics.matches("voluntary").count(), 101);
    for (pid, name, count) in [(1, "cc", 1), (0, "cc", 199), (0, "[other]", 202)] {
        let line = format!("{{pid=\"{pid}\",comm=\"{name}\",reason=\"voluntary\"}} {count}\n");
        assert!(metrics.contains(&line), "no {line} in {metrics}");
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_kernels_threads_do_not_crowd_a_service_out_of_the_served_metrics() {
    let mut server = stackreel::sinks::MetricsServer::bind("127.0.0.1:0").unwrap();
    let mut span = stackreel::pipeline::profile::Scheduling::default();
    for cpu in 0..128 {
        span.process(2 * cpu + 2, 0).name = format!("ksoftirqd/{cpu}").into();
        span.process(2 * cpu + 3, 0).name = format!("nvme{cpu}").into();
    }
    let shop = span.process(5000, 0);
    shop.name = "shop".into();
    shop.on_cpu.record(1_000_000, 1);
    server.event(&Event::Scheduled(Box::new(span))).unwrap();
    let metrics = super::agent::get(&server.address().unwrap().to_string(), "/metrics");
    assert!(metrics.contains("comm=\"shop\"") && metrics.contains("comm=\"ksoftirqd/N\""), "{metrics}");
}
