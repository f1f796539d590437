//! What the pipeline and the sinks make of allocations and frees.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stackreel::pipeline::{
    Change, Event, Filter, Free, Location, Loss, Pipeline, RawSample, Run, Selection, Sink, Stack, Sums,
    Task, TaskEvent, Time, View, ViewId,
};
use stackreel::sinks::Format;
use stackreel::symbolize::NameTable;
use stackreel::unwind::NativeUnwinder;
use stackreel::{Profile, Profiler};

use crate::support::*;

const ALLOCS: ViewId = ViewId(1);

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A pid, a block, which also names its function, and its bytes.
    Allocate(u32, u64, i64),
    Free(u32, u64),
    Exec(u32),
    Exit(u32),
}

fn allocation(time: Time, pid: u32, name: u64, values: [i64; 4]) -> RawSample {
    let stack = Stack::Named(vec![Arc::new(Location::named(&format!("f{name}")))]);
    let mut sample = RawSample::new(ALLOCS, time, &values, stack);
    sample.task = Some(Task::leader(pid));
    sample
}

/// Each step takes a nanosecond.
fn events(steps: &[Step]) -> Vec<Event> {
    let views = [View::heap, View::allocs, View::peak].map(|view| Event::View(Box::new(view(1))));
    let change = |time, pid, change| Event::Task(TaskEvent::new(time, Task::leader(pid), change));
    let steps = steps.iter().zip((1..).map(Time)).map(|(step, time)| match *step {
        Step::Allocate(pid, block, bytes) => {
            let mut sample = allocation(time, pid, block, [1, bytes, 1, bytes]);
            sample.block = Some(block);
            Event::Sample(sample)
        }
        Step::Free(pid, block) => Event::Freed(Free::new(time, pid, block)),
        Step::Exec(pid) => change(time, pid, Change::Exec("p".into())),
        Step::Exit(pid) => change(time, pid, Change::Exited),
    });
    [Event::Start(Box::new(Run::new("test", Time(0))))].into_iter().chain(views).chain(steps).collect()
}

fn selection(view: &str, value: &str) -> Selection {
    let mut selection = Selection::of_view(view);
    selection.value = Some(value.into());
    selection
}

fn written(profile: &Profile, format: Format, selection: Selection) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.sink(&mut bytes, selection).profile(profile).unwrap();
    bytes
}

/// The bytes under `f0` to `f3`, in `heap`, `allocs` and `peak`.
fn bytes_of(profile: &Profile) -> [[i64; 4]; 3] {
    [View::HEAP, View::ALLOCS, View::PEAK].map(|view| {
        let folded = written(profile, Format::Folded, selection(view, "bytes"));
        let stacks = Stacks::parse(str::from_utf8(&folded).unwrap());
        [0, 1, 2, 3].map(|name| stacks.under(&format!("f{name}")).total())
    })
}

/// The same, from a list of the blocks that is copied at each peak.
fn model(steps: &[Step]) -> [[i64; 4]; 3] {
    let (mut held, mut left, mut all, mut peak) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let total = |blocks: &[(u32, u64, i64)]| blocks.iter().map(|block| block.2).sum::<i64>();
    for step in steps {
        match *step {
            Step::Allocate(pid, block, _) | Step::Free(pid, block) => {
                held.retain(|it: &(_, _, _)| (it.0, it.1) != (pid, block));
            }
            Step::Exec(pid) => held.retain(|it| it.0 != pid),
            Step::Exit(pid) => left.extend(held.extract_if(.., |it| it.0 == pid)),
        }
        if let Step::Allocate(pid, block, bytes) = *step {
            [&mut held, &mut all].into_iter().for_each(|it| it.push((pid, block, bytes)));
        }
        if total(&held) > total(&peak) {
            peak = held.clone();
        }
    }
    let sums = |blocks: Vec<(u32, u64, i64)>| {
        [0, 1, 2, 3].map(|name| blocks.iter().filter(|it| it.1 == name).map(|it| it.2).sum())
    };
    [[held, left].concat(), all, peak].map(sums)
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (1..3u32, 0..4u64, 0..100i64).prop_map(|(pid, block, bytes)| Step::Allocate(pid, block, bytes)),
        6 => (1..3u32, 0..4u64).prop_map(|(pid, block)| Step::Free(pid, block)),
        1 => (1..3u32).prop_map(Step::Exec),
        1 => (1..3u32).prop_map(Step::Exit),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn profiles_captures_and_lists_of_samples_agree_with_a_model(steps in prop::collection::vec(step(), 0..40)) {
        let (capture, lines) = (Buffer::default(), Buffer::default());
        let profile = Profiler::builder(events(&steps))
            .sink(Format::Capture.sink(capture.clone(), Selection::default()))
            .sink(Format::JsonLines.sink(lines.clone(), Selection::default()))
            .run()
            .unwrap();
        prop_assert_eq!(bytes_of(&profile), model(&steps));
        prop_assert_eq!(&profile_of(from_bytes(&capture.bytes()).unwrap()), &profile);

        let samples: Vec<serde_json::Value> = lines.bytes().split_inclusive(|byte| *byte == b'\n').map(|line| serde_json::from_slice(line).unwrap()).collect();
        let listed = |view: &str, value: &str| [0, 1, 2, 3].map(|name| {
            let own = samples.iter().filter(|it| it["view"] == view && it["frames"][0]["name"] == format!("f{name}"));
            own.map(|it| it["values"][value].as_i64().unwrap()).sum::<i64>()
        });
        let views = [listed("heap", "inuse_space"), listed("allocs", "alloc_space"), listed("peak", "inuse_space")];
        prop_assert_eq!(views, model(&steps));
        prop_assert_eq!(listed("allocs", "inuse_space"), model(&steps)[0]);
    }
}

const STEPS: [Step; 4] =
    [Step::Allocate(1, 0, 10), Step::Allocate(1, 1, 20), Step::Free(1, 1), Step::Allocate(1, 2, 5)];

#[test]
fn pprof_has_exactly_the_four_values_of_go_in_both_views() {
    let profile = profile_of(events(&STEPS));
    for (view, default) in [(View::HEAP, "inuse_space"), (View::ALLOCS, "alloc_space")] {
        let read =
            profile_of(from_bytes(&written(&profile, Format::Pprof, Selection::of_view(view))).unwrap());
        let table = &read.tables()[0];
        assert_eq!((&table.view.values, table.view.counted), (&View::allocs(1).values, false));
        assert_eq!(table.view.values[table.view.default_value].name, default);
        let sums = [0, 1, 2, 3].map(|value| table.rows.iter().map(|row| row.values[value]).sum::<i64>());
        assert_eq!(sums, [3, 35, 2, 15]);
    }
}

#[test]
fn a_sample_or_a_loss_is_counted_once_but_shown_in_each_view() {
    let profile = profile_of([events(&STEPS), vec![Event::Lost(Loss::new(ALLOCS, 7))]].concat());
    assert_eq!((profile.quality().samples, profile.quality().lost), (3, 7));
    let counts = profile.tables().iter().map(|it| (it.rows.iter().map(|row| row.count).sum(), it.lost));
    assert_eq!(counts.collect::<Vec<(u64, _)>>(), [(2, 7), (3, 7), (2, 7)]);
}

#[test]
fn temporary_blocks_are_in_their_view_in_a_capture_and_in_a_list_of_samples() {
    let mut events = events(&[STEPS.as_slice(), &[Step::Free(1, 0)]].concat());
    events.insert(4, Event::View(Box::new(View::temporary(1))));
    for event in &mut events {
        if let Event::Freed(free) = event {
            free.is_temporary = free.block == 1;
        }
    }
    let (capture, lines) = (Buffer::default(), Buffer::default());
    let profile = Profiler::builder(events)
        .sink(Format::Capture.sink(capture.clone(), Selection::default()))
        .sink(Format::JsonLines.sink(lines.clone(), Selection::of_view(View::TEMPORARY)))
        .run()
        .unwrap();
    assert_eq!(written(&profile, Format::Folded, selection(View::TEMPORARY, "bytes")), b"[unknown];f1 20\n");
    assert_eq!(profile_of(from_bytes(&capture.bytes()).unwrap()), profile);
    let listed: serde_json::Value = serde_json::from_slice(&lines.bytes()).unwrap();
    assert_eq!(listed["values"]["temporary_space"], 20);
    assert_eq!(profile.quality().samples, 3);
}

#[test]
fn a_filter_that_ends_early_shows_the_heap_as_it_was_then() {
    let filter = Filter::new().until(Duration::from_nanos(3));
    let profile = Profiler::builder(events(&STEPS)).filter(filter).run().unwrap();
    assert_eq!(bytes_of(&profile)[0], [10, 20, 0, 0]);
}

#[test]
fn an_exec_after_the_end_of_the_filter_frees_nothing() {
    let mut events = events(&[Step::Allocate(1, 0, 10), Step::Exec(1)]);
    events.push(Event::FreedAll(1));
    let filter = Filter::new().until(Duration::from_nanos(2));
    assert_eq!(bytes_of(&Profiler::builder(events).filter(filter).run().unwrap())[0], [10, 0, 0, 0]);
}

#[test]
fn changes_without_blocks_add_up_in_both_views() {
    let changes = [[3, 30, 3, 30], [1, 10, -2, -20]].map(|it| Event::Sample(allocation(Time(1), 1, 0, it)));
    let profile = profile_of([events(&[]), changes.into()].concat());
    assert_eq!(bytes_of(&profile).map(|it| it[0]), [10, 40, 0]);
}

/// A Go process has such samples.
#[test]
fn a_level_without_blocks_ends_at_an_exec_or_with_the_interval_in_which_its_process_did() {
    let hold = |pid: u32| Event::Sample(allocation(Time(1), pid, pid.into(), [1, 10, 1, 10]));
    let change = |pid, change| Event::Task(TaskEvent::new(Time(2), Task::leader(pid), change));
    let mut first = [events(&[]), [0, 1, 2].map(hold).into()].concat();
    first.extend([change(1, Change::Exited), change(2, Change::Exec("p".into()))]);
    let mut pipeline = Pipeline::new(
        Box::new(NativeUnwinder::default()),
        Box::new(NameTable::default()),
        Box::new(Sums::default()),
    );
    first.into_iter().for_each(|event| pipeline.handle(event, &mut ()).unwrap());
    assert_eq!([pipeline.cut(), pipeline.cut()].map(|it| bytes_of(&it)[0]), [[10, 10, 0, 0], [10, 0, 0, 0]]);
}

#[test]
fn the_committed_capture_replays_to_what_its_program_allocated() {
    let profile = replay_fixture("hoard.reel");
    let found = [View::HEAP, View::ALLOCS, View::PEAK].map(|view| {
        let stacks = Stacks::parse(
            str::from_utf8(&written(&profile, Format::Folded, Selection::of_view(view))).unwrap(),
        );
        ["remember", "scratch", "load"].map(|it| stacks.whole().under(&format!("_start;main;{it}")).total())
    });
    assert_eq!(found, [[6400, 0, 0], [6400, 20_000, 50_000], [3200, 0, 50_000]]);
    assert_eq!(
        text(&profile, Format::Folded).as_bytes(),
        std::fs::read(fixture("expected/hoard.folded")).unwrap()
    );
}

#[test]
fn a_program_without_the_sampling_allocator_is_told_so() {
    let error = stackreel::sources::Live::new().own_heap().err().unwrap();
    assert!(error.to_string().contains("#[global_allocator]"), "{error}");
}
