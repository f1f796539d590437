//! Runs that keep only their latest part, and outputs that are written while a run goes on.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use stackreel::pipeline::code::{Mapping, Module, ModuleStorage, Routine};
use stackreel::pipeline::{
    Answer, BoxError, Change, Event, FileOffset, Flow, Free, LabelValue, Labels, Location, Loss, RawSample,
    Run, RuntimeAddress, Selection, Sink, Source, Stack, Symbol, Task, TaskEvent, Time, ValueType, View,
    ViewId,
};
use stackreel::sinks::{FileSink, Folded, Format};
use stackreel::sources::Replay;
use stackreel::{CpuTrigger, Profile, Profiler, Progress};

use crate::support::*;

const SECOND: u64 = 1_000_000_000;
const MAIN: Task = Task { pid: 1, tid: 1 };

fn change(second: u64, task: Task, change: Change) -> Event {
    Event::Task(TaskEvent::new(Time(second * SECOND), task, change))
}

fn sample(view: u32, second: u64, function: &str, values: &[i64]) -> RawSample {
    let stack = Stack::Named(vec![Arc::new(Location::named(function))]);
    let mut sample = RawSample::new(ViewId(view), Time(second * SECOND), values, stack);
    sample.task = Some(MAIN);
    sample
}

/// No root is among its frames, so its stack is marked as truncated.
fn at_address(mut sample: RawSample, address: u64) -> RawSample {
    sample.stack = Stack::Calls(vec![RuntimeAddress(address)]);
    sample
}

fn of_block(mut sample: RawSample, block: u64) -> Event {
    sample.block = Some(block);
    Event::Sample(sample)
}

/// The profile of the last 10 s of a recording of 100 s.
fn last_ten_seconds(views: Vec<View>, events: Vec<Event>) -> Profile {
    let mut all = vec![Event::Start(Box::new(Run::new("test", Time(0))))];
    all.extend(views.into_iter().map(|view| Event::View(Box::new(view))));
    all.push(change(0, MAIN, Change::Exec("app".into())));
    all.extend(events.into_iter().chain([Event::End(Time(100 * SECOND))]));
    Profiler::builder(all).keep_last(Duration::from_secs(10)).run().unwrap()
}

fn folded(profile: &Profile, view: &str) -> String {
    let mut text = Vec::new();
    Folded::new(&mut text).select(Selection::of_view(view)).profile(profile).unwrap();
    String::from_utf8(text).unwrap()
}

/// The events that map a library at 0x1000, whose only function is `function`.
fn library(second: u64, function: &str) -> [Event; 2] {
    let module = Module::new(&format!("/lib/{function}.so"), &[], ModuleStorage::Recorded);
    let names = Answer::Names(module.clone(), vec![(FileOffset(8), vec![Symbol::new(function)])], None);
    let mapping = Mapping::new(RuntimeAddress(0x1000), 0x1000, FileOffset(0), module);
    [change(second, MAIN, Change::Mapped(mapping)), Event::Answer(names)]
}

#[test]
fn only_the_latest_samples_and_losses_are_kept_with_what_names_them() {
    let labels = Labels::from([("pod".into(), LabelValue::Text("web".into()))]);
    let mut events = Vec::from(library(0, "old"));
    events.extend([
        change(1, MAIN, Change::Named("renamed".into())),
        change(1, MAIN, Change::Labelled(labels.into())),
    ]);
    events.push(Event::Warning("a privilege is missing".into()));
    for second in 1..100 {
        events.extend((second == 97).then(|| library(second, "new")).into_iter().flatten());
        events.push(Event::Sample(at_address(sample(0, second, "", &[5]), 0x1008)));
        events.push(Event::Lost(Loss::new(ViewId(0), 1)));
    }
    let profile = last_ten_seconds(vec![View::new("calls", ValueType::new("calls", "count"))], events);
    assert_eq!(folded(&profile, "calls"), "renamed;[truncated];new 15\nrenamed;[truncated];old 35\n");
    assert_eq!((profile.duration(), profile.quality().lost), (Duration::from_secs(10), 10));
    assert_eq!(profile.warnings().collect::<Vec<_>>(), ["a privilege is missing"]);
    assert!(text(&profile, Format::Stacks).contains("web"));
}

#[test]
fn a_long_wait_counts_only_inside_the_window() {
    let waits = [(94, "long", 90), (99, "short", 2)];
    let waits =
        waits.map(|(end, name, length)| Event::Sample(sample(0, end, name, &[length * SECOND as i64])));
    let profile =
        last_ten_seconds(vec![View::new("off-cpu", ValueType::new("offcpu", "nanoseconds"))], waits.into());
    assert_eq!(folded(&profile, "off-cpu"), "app;long 4000000000\napp;short 2000000000\n");
}

#[test]
fn the_heap_keeps_earlier_blocks_that_are_still_live() {
    let block = |second, name, block| of_block(sample(0, second, name, &[1, 100, 1, 100]), block);
    let freed = |second, block| Event::Freed(Free::new(Time(second * SECOND), 1, block));
    let level = |second, bytes| Event::Sample(sample(0, second, "collected", &[0, 0, 1, bytes]));
    let (worker, mut of_worker) = (Task { pid: 1, tid: 2 }, sample(0, 2, "of_worker", &[1, 100, 1, 100]));
    of_worker.task = Some(worker);
    let events = vec![
        block(1, "leaked", 1),
        change(1, worker, Change::Named("worker".into())),
        of_block(of_worker, 2),
        change(3, worker, Change::Exited),
        block(4, "freed_early", 3),
        block(4, "freed_late", 4),
        freed(5, 3),
        level(6, 70),
        level(7, -30),
        Event::Tick(Time(50 * SECOND)),
        freed(95, 4),
        block(96, "new", 5),
    ];
    let profile = last_ten_seconds(vec![View::allocs(1), View::heap(1)], events);
    assert_eq!(
        folded(&profile, "heap"),
        "app;collected 40\napp;leaked 100\napp;new 100\nworker;of_worker 100\n"
    );
    assert_eq!(folded(&profile, "allocs"), "app;new 100\n");
}

#[test]
fn an_earlier_block_is_not_named_after_code_that_replaced_its_own() {
    let block = |address| of_block(at_address(sample(0, 1, "", &[1, 100, 1, 100]), address), address);
    let routine = |second, name| {
        change(second, MAIN, Change::Compiled([Routine::new(RuntimeAddress(0x5000), 0x100, name)].into()))
    };
    let anonymous = Module::new(Module::ANONYMOUS, &[], ModuleStorage::Unavailable);
    let mut events = Vec::from(library(0, "unloaded"));
    events.push(change(
        0,
        MAIN,
        Change::Mapped(Mapping::new(RuntimeAddress(0x5000), 0x1000, FileOffset(0), anonymous)),
    ));
    events.extend([routine(0, "first"), block(0x1008), block(0x5008), routine(2, "second")]);
    events.extend(library(2, "loaded"));
    let profile = last_ten_seconds(vec![View::allocs(1), View::heap(1)], events);
    assert_eq!(folded(&profile, "heap"), "app;[truncated];[unknown] 100\napp;[truncated];first 100\n");
}

#[test]
fn resident_memory_still_adds_up_to_the_total() {
    let total = |second, bytes| {
        let mut total = sample(0, second, View::UNATTRIBUTED, &[bytes]);
        total.count = 0;
        Event::Sample(total)
    };
    let events = vec![
        of_block(sample(0, 1, "kept", &[400]), 1),
        of_block(sample(0, 1, "released", &[200]), 2),
        total(2, 650),
        Event::Released(Free::new(Time(3 * SECOND), 1, 2)),
        total(4, 470),
    ];
    let profile = last_ten_seconds(vec![View::resident(1)], events);
    assert_eq!(folded(&profile, "resident"), "app;[unattributed] 70\napp;kept 400\n");
}

#[test]
fn a_window_longer_than_the_run_changes_no_output() {
    let outputs = |length: Option<Duration>| {
        let formats = [Format::Pprof, Format::Page, Format::JsonLines];
        let buffers = formats.map(|_| Buffer::default());
        let mut builder = Profiler::builder(Replay::new().file(fixture("demo.reel")).unwrap());
        for (format, buffer) in formats.iter().zip(&buffers) {
            builder = builder.sink(format.sink(buffer.clone(), Selection::default()));
        }
        length.into_iter().fold(builder, stackreel::Builder::keep_last).run().unwrap();
        buffers.map(|it| it.bytes())
    };
    assert!(outputs(Some(Duration::from_secs(60))) == outputs(None));
}

/// Delivers what it is sent, and ends when the sender is dropped.
struct Fed(mpsc::Receiver<Vec<Event>>);

impl Source for Fed {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        match self.0.recv_timeout(Duration::from_millis(5)) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(Flow::Done),
            sent => events.extend(sent.unwrap_or_default()),
        }
        Ok(Flow::More)
    }
}

#[test]
fn numbered_outputs_hold_the_run_so_far_and_leave_it_whole() {
    for (length, in_the_end) in [(None, "app;first 5\napp;second 7\n"), (Some(10), "app;second 7\n")] {
        let (scratch, (feed, fed)) = (Scratch::new(), mpsc::channel());
        let mut builder = Profiler::builder(Fed(fed)).sink(Folded::new(Vec::new()));
        for name in ["out.folded", "out.reel", "out.jsonl", "{view}.pb.gz"] {
            builder = builder
                .sink(FileSink::new(scratch.path(name), Format::of_path(name.as_ref()).unwrap()).unwrap());
        }
        let profiler =
            length.map(Duration::from_secs).into_iter().fold(builder, stackreel::Builder::keep_last);
        let profiler = profiler.start().unwrap();
        let mut opening = recording("app", [Event::Sample(sample(0, 1, "first", &[5]))]);
        opening.pop();
        feed.send(opening).unwrap();
        eventually(|| profiler.handle().progress().samples == 1);

        let written = profiler.handle().write_outputs().unwrap();
        assert_eq!((written.number, written.completed_sinks), (1, vec![1, 2, 3, 4]));
        feed.send(vec![Event::Tick(Time(40 * SECOND)), Event::Sample(sample(0, 41, "second", &[7]))])
            .unwrap();
        drop(feed);
        profiler.wait().unwrap();

        let replayed = |name| profile_of(Replay::new().file(scratch.path(name)).unwrap());
        assert_eq!(scratch.read("out-1.folded"), b"app;first 5\n");
        assert_eq!(text(&replayed("out-1.reel"), Format::Folded), "app;first 5\n");
        assert_eq!(replayed("out-1.reel").warnings().count(), 0);
        assert_eq!(Stacks::of(&replayed("on-cpu-1.pb.gz")).total(), 5);
        assert_eq!(scratch.read("out-1.jsonl").iter().filter(|it| **it == b'\n').count(), 1);
        assert_eq!(scratch.read("out.folded"), in_the_end.as_bytes());
        assert_eq!(text(&replayed("out.reel"), Format::Folded), in_the_end);
    }
}

#[test]
#[cfg(feature = "parquet")]
fn a_write_leaves_a_parquet_file_open_for_later_rows() {
    let [disturbed, undisturbed] = [true, false].map(|is_written| {
        let mut row = sample(0, 1, "", &[1, 5, 1, 0]);
        let mut call = stackreel::pipeline::FileCall::new("read".into(), None);
        call.result = Some(1);
        row.file_call = Some(Box::new(call));
        let (scratch, (feed, fed)) = (Scratch::new(), mpsc::channel());
        let sink = FileSink::new(scratch.path("out.parquet"), Format::CallsParquet).unwrap();
        let profiler = Profiler::builder(Fed(fed)).sink(sink).start().unwrap();
        let start = Event::Start(Box::new(Run::new("test", Time(0))));
        feed.send(vec![start, Event::View(Box::new(View::io())), Event::Sample(row.clone())]).unwrap();
        eventually(|| profiler.handle().progress().samples == 1);
        assert!(!is_written || profiler.handle().write_outputs().unwrap().completed_sinks.is_empty());
        feed.send(vec![Event::Sample(row)]).unwrap();
        drop(feed);
        profiler.wait().unwrap();
        scratch.read("out.parquet")
    });
    assert!(disturbed == undisturbed);
}

#[test]
fn a_recorder_that_was_restarted_keeps_its_earlier_files() {
    let (scratch, (feed, fed)) = (Scratch::new(), mpsc::channel());
    ["out-1.txt", "on-cpu-2.folded"].iter().for_each(|name| scratch.write(name, "earlier"));
    let sink = |name, format| FileSink::new(scratch.path(name), format).unwrap();
    let builder = Profiler::builder(Fed(fed)).sink(sink("out.txt", Format::Top));
    let profiler = builder.sink(sink("{view}.folded", Format::Folded)).start().unwrap();
    feed.send(recording("app", [named_sample(&["main"], 5)])).unwrap();
    eventually(|| profiler.handle().progress().samples == 1);
    assert_eq!(profiler.handle().write_outputs().unwrap().number, 3);
    assert_eq!(scratch.files(), ["on-cpu-2.folded", "on-cpu-3.folded", "out-1.txt", "out-3.txt"]);
    assert_eq!(["out-1.txt", "on-cpu-2.folded"].map(|it| scratch.read(it)), [b"earlier"; 2]);
}

#[test]
fn the_number_goes_before_the_whole_ending() {
    for (path, numbered) in [
        ("a/out.pb.gz", "a/out-3.pb.gz"),
        ("python3.11-2026.speedscope.json", "python3.11-2026-3.speedscope.json"),
        ("stats.v2.json", "stats.v2-3.json"),
        (".hidden", ".hidden-3"),
    ] {
        assert_eq!(FileSink::numbered_path(path.as_ref(), 3), Some(numbered.into()));
    }
    assert_eq!(FileSink::numbered_path("/dev/null".as_ref(), 3), None);
}

#[test]
fn a_trigger_needs_a_busy_second_pauses_and_gives_up() {
    let mut trigger = CpuTrigger::above(80.0).pause(Duration::from_secs(5)).max_writes(3);
    let (mut progress, mut fired) = (Progress::default(), Vec::new());
    for tenth in 0..400 {
        // A burst of half a second, and then a busy core from 10 s on.
        let is_busy = (20..25).contains(&tenth) || tenth > 100;
        progress.recorded = Duration::from_millis(100 * tenth);
        progress.cpu_time += Duration::from_millis(if is_busy { 100 } else { 0 });
        fired.extend(trigger.check(progress).map(|percent| (tenth, percent.round())));
    }
    assert_eq!(fired, [(109, 90.0), (159, 100.0), (209, 100.0)]);
}
