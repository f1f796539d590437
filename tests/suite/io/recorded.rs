//! What the pipeline and the sinks make of file calls, from made-up recordings and from the fixture.

use proptest::prelude::*;
use stackreel::pipeline::profile::MAX_PATHS;
use stackreel::pipeline::{
    Change, Event, Field, FileCall, FileKey, Filter, Rank, RawSample, Run, Stack, Task, TaskEvent, Time,
    View, ViewId,
};
use stackreel::sinks::{CallRows, Capture, Format};
use stackreel::sources::Replay;
use stackreel::{Profile, Profiler};

use crate::support::*;

/// `calls` of `nanoseconds` each, which move a byte each.
pub fn sample(call: FileCall, calls: i64, nanoseconds: i64) -> Event {
    let mut sample =
        RawSample::new(ViewId(0), Time(1), &[calls, calls * nanoseconds, calls, 0], Stack::Absent);
    (sample.task, sample.count, sample.file_call) =
        (Some(Task::leader(7)), calls as u64, Some(Box::new(call)));
    Event::Sample(sample)
}

pub fn call(name: &str, path: &str) -> FileCall {
    FileCall::new(name.into(), Some(path.into()))
}

pub fn calls(samples: impl IntoIterator<Item = Event>) -> Vec<Event> {
    let opening = [
        Event::Start(Box::new(Run::new("test", Time(0)))),
        Event::View(Box::new(View::io())),
        Event::Task(TaskEvent::new(Time(0), Task::leader(7), Change::Exec("app".into()))),
    ];
    opening.into_iter().chain(samples).chain([Event::End(Time(2))]).collect()
}

fn folded(profile: &Profile, fields: &[Field]) -> String {
    text(&profile.regroup(fields).unwrap(), Format::Folded)
}

#[test]
fn fields_become_frames_in_their_order() {
    let (mut failed, mut renamed) = (call("openat", "/etc/a;b"), call("rename", "/old"));
    (failed.error, failed.flags) = (Some("ENOENT".into()), Some("O_RDONLY".into()));
    renamed.second_path = Some("/var/new".into());
    let profile =
        profile_of(calls([failed, renamed, FileCall::new("sync".into(), None)].map(|it| sample(it, 2, 5))));
    assert_eq!(
        folded(&profile, &[Field::Pid, Field::Path, Field::Call]),
        "7;/etc;/a:b;openat 2\n7;/old;->;/var;/new;rename 2\n7;[no file];sync 2\n"
    );
    assert_eq!(
        folded(&profile, &[Field::Errno, Field::Flags, Field::Comm, Field::Tid, Field::Stack]),
        "ENOENT;O_RDONLY;app;7;[no stack] 2\nOK;[no flags];app;7;[no stack] 4\n"
    );
    assert_eq!(text(&profile, Format::Folded), "app;openat 2\napp;rename 2\napp;sync 2\n");
}

#[test]
fn summaries_have_percentiles_and_count_a_copy_for_both_its_files() {
    let mut copy = call("sendfile", "/a");
    copy.second_path = Some("/b".into());
    let reads = [(50, 1000), (40, 2000), (9, 50_000), (1, 900_000)]
        .map(|(n, time)| sample(call("read", "/a"), n, time));
    let profile = profile_of(calls(reads.into_iter().chain([sample(copy, 1, 9_000_000)])));
    let top = |key, rank| profile.files().top(key, rank, 2);
    let read = &top(FileKey::PathAndCall, Rank::Calls)[0];
    assert_eq!((read.call.as_deref(), read.calls, read.bytes), (Some("read"), 100, 100));
    assert_eq!(read.latency.map(|it| (it + 50) / 100), [10, 20, 500]);
    assert_eq!(top(FileKey::Call, Rank::Duration)[0].call.as_deref(), Some("sendfile"));
    let by_path = top(FileKey::Path, Rank::Bytes);
    assert_eq!(
        by_path.iter().map(|it| (it.path.as_deref().unwrap(), it.bytes)).collect::<Vec<_>>(),
        [("/a", 101), ("/b", 1)]
    );
}

#[test]
fn too_many_files_are_pooled_by_folder_and_then_altogether() {
    let files = MAX_PATHS + MAX_PATHS / 4;
    let path = |file| if file < MAX_PATHS + 100 { format!("/one/{file}") } else { format!("/{file}/own") };
    let profile =
        profile_of(calls((0..files).chain([0]).map(|file| sample(call("stat", &path(file)), 1, 5))));
    let top = profile.files().top(FileKey::Path, Rank::Calls, 3);
    let top: Vec<_> = top.iter().map(|it| (it.path.as_deref().unwrap(), it.calls as usize)).collect();
    assert_eq!(top, [("[other]", MAX_PATHS / 8 - 99), ("/one/[other]", 100), ("/one/0", 2)]);
    assert_eq!(
        (profile.files().pooled(), profile.quality().samples),
        (MAX_PATHS as u64 / 4, files as u64 + 1)
    );
}

#[test]
fn the_fixture_has_its_programs_calls_by_stack_and_by_file() {
    let profile = replay_fixture("journal.reel");
    assert_eq!(
        text(&profile, Format::Top),
        std::fs::read_to_string(fixture("expected/journal.txt")).unwrap()
    );
    assert_eq!(
        folded(&profile, &[Field::Stack, Field::Call, Field::Path, Field::Errno]),
        "_start;main;append;system_call;fsync;/tmp;/fixtures;/log.new;OK 3\n\
         _start;main;append;system_call;write;/tmp;/fixtures;/log.new;OK 12\n\
         _start;main;load_settings;system_call;openat;/tmp;/fixtures;/settings;ENOENT 1\n\
         _start;main;publish;system_call;renameat;/tmp;/fixtures;/log.new;->;/tmp;/fixtures;/log;OK 1\n\
         _start;main;system_call;openat;/tmp;/fixtures;/log.new;OK 1\n"
    );
}

#[test]
fn frame_filters_and_scrubbing_keep_files_and_stacks_together() {
    let source = || Replay::new().file(fixture("journal.reel")).unwrap();
    let focused =
        Profiler::builder(source()).filter(Filter::new().focus("load_settings").unwrap()).run().unwrap();
    assert_eq!(folded(&focused, &[Field::Path]), "/tmp;/fixtures;/settings 1\n");

    let copy = Buffer::default();
    let first = Profiler::builder(source()).sink(Capture::new(copy.clone())).run().unwrap();
    assert_eq!(profile_of(from_bytes(&copy.bytes()).unwrap()), first);
}

fn any_call() -> impl Strategy<Value = Event> {
    let text = || proptest::option::of("(?s)[-=/,\"\n\x1b;a]{0,4}|.{0,3}");
    ("read|write", [text(), text(), text()], proptest::option::of(-3..3i64), 1..1000i64).prop_map(
        |(name, [path, second, error], result, time)| {
            let mut call = FileCall::new(name.into(), path.map(Into::into));
            (call.second_path, call.error, call.result) =
                (second.map(Into::into), error.map(Into::into), result);
            sample(call, 1, time)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_calls_survive_a_capture_and_merge_in_any_order(
        one in proptest::collection::vec(any_call(), 0..8),
        other in proptest::collection::vec(any_call(), 0..8),
    ) {
        let total = (one.len() + other.len()) as i64;
        let (one, other) = (calls(one), calls(other));
        let (first, second) = (profile_of(one.clone()), profile_of(other));
        prop_assert_eq!(&profile_of(from_bytes(&capture_of(&one)).unwrap()), &first);
        let merged = first.merge(&second).unwrap();
        prop_assert_eq!(&merged, &second.merge(&first).unwrap());
        prop_assert_eq!(Stacks::parse(&folded(&merged, &[Field::Path, Field::Errno])).total(), total);
    }

    #[test]
    fn any_calls_give_csv_that_is_valid_and_inert(samples in proptest::collection::vec(any_call(), 0..8)) {
        let (output, all) = (Buffer::default(), samples.len() as u64);
        let profile = Profiler::builder(calls(samples)).sink(CallRows::csv(output.clone())).run().unwrap();
        let bytes = output.bytes();
        let rows: Vec<_> = csv::Reader::from_reader(&bytes[..]).into_records().map(Result::unwrap).collect();
        prop_assert!(rows.is_empty() || rows.len() as u64 + profile.files().dropped_rows() == all);
        for cell in rows.iter().flatten().filter(|cell| cell.parse::<i64>().is_err()) {
            prop_assert!(!cell.starts_with(['=', '+', '-', '@']) && !cell.contains(char::is_control), "{cell:?}");
        }
    }
}
