//! What the pipeline makes of timed calls, on recordings that are made up.

use std::sync::Arc;
use std::time::Duration;

use stackreel::pipeline::profile::Histogram;
use stackreel::pipeline::{
    Event, Filter, LabelValue, Location, ProbeStatus, RawSample, Run, Sink, Stack, Task, Time, TimedCalls,
    View, ViewId,
};
use stackreel::sinks::{LatencyReport, Stats};
use stackreel::{Profile, Profiler};

use crate::support::*;

const MS: u64 = 1_000_000;

fn sample(view: u32, tid: u32, time: u64, stack: &str, values: &[i64]) -> RawSample {
    let frames = stack.rsplit(';').map(|name| Arc::new(Location::named(name)));
    let mut sample = RawSample::new(ViewId(view), Time(time * MS), values, Stack::Named(frames.collect()));
    sample.task = Some(Task { pid: 1, tid });
    sample
}

fn on_cpu(tid: u32, time: u64, function: &str) -> RawSample {
    sample(0, tid, time, function, &[1])
}

/// Calls of `pay` that took these milliseconds, and of which the last returned at `time`.
fn calls(tid: u32, time: u64, caller: &str, durations: &[u64]) -> RawSample {
    let mut histogram = Histogram::default();
    durations.iter().for_each(|it| histogram.record(it * MS, 1));
    let mut sample = sample(1, tid, time, caller, &[histogram.count() as i64, histogram.sum() as i64]);
    (sample.count, sample.leaf) = (histogram.count(), Some("pay".into()));
    sample.timed_calls = Some(Box::new(TimedCalls::new("pay".into(), histogram)));
    sample
}

fn recording_of(samples: impl IntoIterator<Item = RawSample>) -> Vec<Event> {
    let mut status = ProbeStatus::new("pay");
    status.unfinished = 2;
    let views = [View::on_cpu(1), View::calls()].map(|view| Event::View(Box::new(view)));
    let opening = [Event::Start(Box::new(Run::new("test", Time(0))))].into_iter().chain(views);
    let closing = [Event::Probed(Box::new(status)), Event::End(Time(1000 * MS))];
    opening.chain(samples.into_iter().map(Event::Sample)).chain(closing).collect()
}

fn two_callers() -> Vec<Event> {
    recording_of([
        calls(1, 10, "main;cart", &[1, 1, 3]),
        calls(2, 100, "main;bank", &[60]),
        calls(1, 200, "main;cart", &[4]),
    ])
}

fn stats_of(profile: &Profile) -> serde_json::Value {
    let mut text = Vec::new();
    Stats::new(&mut text).profile(profile).unwrap();
    serde_json::from_slice::<serde_json::Value>(&text).unwrap()["calls"]["pay"].take()
}

fn slower_than(milliseconds: u64, samples: impl IntoIterator<Item = RawSample>) -> Profile {
    Profiler::builder(recording_of(samples)).slower_than(Duration::from_millis(milliseconds)).run().unwrap()
}

/// The functions that have samples in the first view.
fn kept(profile: &Profile) -> String {
    let leaves = Stacks::of(profile).0.into_iter().map(|(mut frames, _)| frames.pop().unwrap());
    leaves.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_report_has_a_histogram_the_callers_and_the_slowest_calls() {
    let mut text = Vec::new();
    LatencyReport::new(&mut text).profile(&profile_of(two_callers())).unwrap();
    let text = String::from_utf8(text).unwrap();
    let lines: Vec<_> = text.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[0], "pay: 5 calls in 69.00 ms, and 2 that did not return");
    let bucket = |start: &str| lines.iter().any(|it| it.trim_end_matches([' ', '#']) == start);
    assert!(["1 ms 2", "2 ms 2", "5 ms 0", "50 ms 1"].into_iter().all(bucket), "{text}");
    assert!(lines.iter().any(|it| it.starts_with("9.00 ms 4 ") && it.ends_with(" 4.00 ms cart")), "{text}");
    assert_eq!(lines[lines.len() - 2..], ["60.00 ms 0.040 s 2 bank < main", "4.00 ms 0.196 s 1 cart < main"]);
}

#[test]
fn latencies_survive_a_capture_add_up_in_a_merge_and_follow_filters() {
    let profile = profile_of(two_callers());
    assert_eq!(profile_of(from_bytes(&capture_of(&two_callers())).unwrap()), profile);
    let merged = stats_of(&profile.merge(&profile).unwrap());
    let figures = ["count", "sum", "min", "max", "unfinished"].map(|it| merged[it].as_u64().unwrap());
    assert_eq!(figures, [10, 138 * MS, MS, 60 * MS, 4]);
    for filter in [Filter::new().ignore("bank").unwrap(), Filter::new().tid(1)] {
        let stats = stats_of(&Profiler::builder(two_callers()).filter(filter).run().unwrap());
        assert_eq!([&stats["count"], &stats["callers"]["cart"]["count"]], [4, 4]);
        assert_eq!(stats["slowest"][0]["duration"], 4 * MS);
    }
}

#[test]
fn only_what_a_thread_did_inside_its_slow_calls_is_kept() {
    let profile = slower_than(
        20,
        [
            on_cpu(1, 5, "before"),
            on_cpu(1, 15, "outer"),
            on_cpu(2, 30, "other_thread"),
            on_cpu(1, 40, "inner"),
            calls(1, 55, "pay", &[25]),
            calls(1, 60, "main", &[50]),
            on_cpu(1, 65, "between"),
            on_cpu(1, 75, "quick"),
            calls(1, 90, "main", &[20]),
            on_cpu(1, 95, "unfinished"),
        ],
    );
    assert_eq!(kept(&profile), "inner outer");
    assert_eq!(stats_of(&profile)["count"], 2);
    assert_eq!(profile.warnings().count(), 0);
}

#[test]
fn a_goroutine_is_followed_from_thread_to_thread_and_a_lock_to_its_holder() {
    let of = |goroutine, mut sample: RawSample| {
        sample.goroutine = Some(goroutine);
        sample
    };
    let mut holder = on_cpu(9, 70, "holder");
    holder.labels.insert("waiter_tid".into(), LabelValue::Number(3));
    let profile = slower_than(
        20,
        [
            of(7, on_cpu(1, 20, "first_thread")),
            of(8, on_cpu(2, 30, "other_goroutine")),
            on_cpu(2, 35, "scheduler"),
            of(7, on_cpu(2, 40, "second_thread")),
            of(7, calls(2, 50, "main", &[40])),
            holder,
            calls(3, 90, "main", &[30]),
        ],
    );
    assert_eq!(kept(&profile), "first_thread holder second_thread");
}

#[test]
fn a_parked_task_is_no_part_of_the_calls_of_the_thread_that_it_is_listed_under() {
    let parked = |goroutine, function| {
        let mut sample = on_cpu(1, 30, function);
        sample.labels.insert("state".into(), LabelValue::Text("suspended".into()));
        sample.goroutine = goroutine;
        sample
    };
    let mut of_goroutine = calls(2, 50, "main", &[40]);
    of_goroutine.goroutine = Some(7);
    let tasks = [parked(None, "task"), parked(Some(7), "caller"), parked(Some(8), "other_goroutine")];
    let profile = slower_than(20, tasks.into_iter().chain([calls(1, 50, "main", &[40]), of_goroutine]));
    assert_eq!(kept(&profile), "caller");
}

#[test]
fn slow_calls_that_were_summed_get_a_warning_and_a_recording_without_calls_an_error() {
    let summed = slower_than(2, [calls(1, 10, "main", &[1, 3])]);
    assert!(summed.warnings().any(|it| it.contains("recorded as sums")));
    let plain = Profiler::builder(recording("app", [named_sample(&["main"], 1)]));
    let causes = plain.slower_than(Duration::ZERO).run().unwrap_err().causes;
    assert!(causes[0].to_string().contains("record with --calls"), "{causes:?}");
}
