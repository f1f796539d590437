//! Gives the tracker made-up reports, mostly of processes that do not exist.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use super::*;
use crate::pipeline::{Labels, RuntimeAddress, ViewId};
use crate::sources::live::{CommandLines, Enricher};

fn tracker_of(task: Task) -> Tracker {
    let (scope, epoch) = (Scope::Launched(task.pid, "a".into()), (Time(0), SystemTime::UNIX_EPOCH));
    let labeller = Labeller::new(Arc::new(()), CommandLines::Omitted);
    Tracker::new(RuntimeTable::default(), scope, labeller, epoch, &mut Vec::new())
}

/// A process that runs until it is waited for, which closes its input.
fn idle_child() -> Child {
    Command::new("cat").stdin(Stdio::piped()).spawn().unwrap()
}

#[test]
fn a_child_whose_fork_was_lost_is_found_after_the_gap() {
    let (mut tracker, mut child) = (tracker_of(Task::leader(std::process::id())), idle_child());
    tracker.release(&mut vec![(Time(1), Report::Gap("lost"))], Time(2), &mut Vec::new());
    child.wait().unwrap();
    assert!(tracker.processes.is_running(child.id()));
}

#[test]
fn each_warning_is_given_once() {
    let (mut tracker, mut events) = (tracker_of(Task::leader(i32::MAX as u32)), Vec::new());
    for texts in [["a", "a"], ["b", "a"]] {
        let mut reports = texts.map(|text| (Time(1), Report::Warning(text.into()))).into();
        tracker.release(&mut reports, Time(2), &mut events);
    }
    assert!(matches!(&events[..], [Event::Warning(a), Event::Warning(b)] if a == "a" && b == "b"));
}

#[test]
fn a_command_is_not_charged_for_tearing_down_its_launcher() {
    let (task, mut events) = (Task::leader(i32::MAX as u32), Vec::new());
    let sample = |time| {
        let sample = RawSample::new(ViewId(0), Time(time), &[1], Stack::Absent);
        (sample.time, Report::Sample(RawSample { task: Some(task), ..sample }))
    };
    let exec = (Time(1), Report::Changed(task, Change::Exec("b".into())));
    let mapped = (Time(3), Report::Mapped(task, MappedFile::default()));
    tracker_of(task).release(&mut vec![exec, sample(2), mapped, sample(4)], Time(5), &mut events);
    let samples = events.iter().filter(|event| matches!(event, Event::Sample(_)));
    assert_eq!(samples.map(Event::time).collect::<Vec<_>>(), [Some(Time(4))]);
}

#[test]
fn lazy_labels_are_read_only_of_programs_that_have_a_sample_or_a_child() {
    #[derive(Default)]
    struct Asked(parking_lot::Mutex<Vec<u32>>);
    impl Enricher for Asked {
        fn labels(&self, pid: u32) -> Option<Labels> {
            self.0.lock().push(pid);
            None
        }
    }
    let [idle, sampled, parent, child] = [1, 2, 3, 4].map(|it| Task::leader(i32::MAX as u32 - it));
    let (asked, epoch) = (Arc::new(Asked::default()), (Time(0), SystemTime::UNIX_EPOCH));
    let labeller = Labeller::new(asked.clone(), CommandLines::Omitted);
    let mut tracker = Tracker::new(RuntimeTable::default(), Scope::All, labeller, epoch, &mut Vec::new());
    tracker.labels_lazily = true;
    let exec = |task| (Time(1), Report::Changed(task, Change::Exec("a".into())));
    let sample = RawSample::new(ViewId(0), Time(2), &[1], Stack::Absent);
    let mut reports = vec![exec(idle), exec(sampled), exec(parent)];
    reports.push((Time(2), Report::Sample(RawSample { task: Some(sampled), ..sample })));
    reports.push((Time(3), Report::Changed(child, Change::BornOf(parent))));
    tracker.release(&mut reports, Time(4), &mut Vec::new());
    assert_eq!(*asked.0.lock(), [sampled.pid, parent.pid]);
}

#[test]
fn no_stack_is_reused_across_an_exec() {
    let (task, mut events) = (Task::leader(i32::MAX as u32), Vec::new());
    let mut tracker = tracker_of(task);
    tracker.launch = Launch::Done;
    let reused = |taken| {
        let sample = RawSample::new(ViewId(0), Time(30), &[1], Stack::Calls(vec![RuntimeAddress(1)]));
        (sample.time, Report::ReusedStack(Time(taken), RawSample { task: Some(task), ..sample }))
    };
    let exec = (Time(20), Report::Changed(task, Change::Exec("b".into())));
    tracker.release(&mut vec![exec, reused(10), reused(25)], Time(40), &mut events);
    let has_stack = events.iter().filter_map(|event| match event {
        Event::Sample(sample) => Some(sample.stack != Stack::Absent),
        _ => None,
    });
    assert_eq!(has_stack.collect::<Vec<_>>(), [false, true]);
}

#[test]
fn only_the_last_gap_of_a_batch_has_the_targets_read_again() {
    let mut events = Vec::new();
    let mut reports =
        [(1, "a"), (2, "b"), (3, "c")].map(|(time, text)| (Time(time), Report::Gap(text))).into();
    tracker_of(Task::leader(i32::MAX as u32)).release(&mut reports, Time(3), &mut events);
    let found = events.iter().filter(|it| matches!(it, Event::Task(TaskEvent { change: Change::Found, .. })));
    assert_eq!(found.map(Event::time).collect::<Vec<_>>(), [Some(Time(2))]);
    assert_eq!(events.iter().filter(|it| matches!(it, Event::Warning(_))).count(), 2);
}

#[test]
fn a_perf_map_is_read_a_last_time_before_an_exec() {
    let (mut child, mut events) = (idle_child(), Vec::new());
    let task = Task::leader(child.id());
    let mut tracker = tracker_of(task);
    tracker.release(
        &mut vec![(Time(1), Report::Mapped(task, MappedFile::default()))],
        Time(2),
        &mut Vec::new(),
    );
    let path = format!("/tmp/perf-{}.map", task.pid);
    std::fs::write(&path, "1000 10 compiled\n").unwrap();
    let exec = (Time(3), Report::Changed(task, Change::Exec("b".into())));
    tracker.release(&mut vec![exec], Time(4), &mut events);
    std::fs::remove_file(path).unwrap();
    child.wait().unwrap();
    assert!(matches!(events[0], Event::Task(TaskEvent { change: Change::Compiled(_), .. })));
}
