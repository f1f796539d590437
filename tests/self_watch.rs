//! A process that watches itself. It has its own allocator and forks, so it is a program of its own,
//! with one test.
#![expect(clippy::disallowed_methods, reason = "tests are at the edge")]

use std::alloc::System;
use std::hint::black_box;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, waitpid};
use stackreel::sources::{Live, Replay};
use stackreel::watch::{Cause, Report, Watch, WatchError, Watcher};
use stackreel::{Profiler, SamplingAllocator};

#[global_allocator]
static ALLOCATOR: SamplingAllocator = SamplingAllocator::new(System);

const MIB: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(120);

/// It reports at 400 MiB.
fn start(folder: &Path) -> (Watcher, Receiver<Report>) {
    let (sender, reports) = mpsc::channel();
    let watch = Watch::new(folder).memory_limit(NonZeroU64::new(4000 << 20).unwrap()).threshold(0.1);
    let watch = watch.live(Live::new().heap_interval(NonZeroU32::new(256 << 10).unwrap()));
    (watch.on_report(move |report| sender.send(report.unwrap()).unwrap()).this_process().unwrap(), reports)
}

#[inline(never)]
fn grow_in_parent() -> Vec<u8> {
    black_box(vec![1; 400 * MIB])
}

#[inline(never)]
fn grow_in_child() -> Vec<u8> {
    black_box(vec![2; 30 * MIB])
}

#[inline(never)]
fn wait_for(reports: &Receiver<Report>) -> Report {
    black_box(reports.recv_timeout(PATIENCE).unwrap())
}

/// The last value of the stacks in the report's `view` that have `function`.
fn total(report: &Report, view: &str, function: &str) -> usize {
    let source = Replay::new().file(report.path.join(format!("{view}.pb.gz"))).unwrap();
    let profile = Profiler::builder(source).run().unwrap();
    let has_it = |stack| profile.frames(stack).flat_map(|it| it.names()).any(|name| name.ends_with(function));
    let rows = profile.tables()[0].rows.iter().filter(|row| has_it(row.stack));
    rows.map(|row| *row.values.last().unwrap() as usize).sum()
}

fn in_child(inherited: Watcher, folder: &Path) {
    inherited.report();
    assert!(matches!(inherited.stop(), Err(WatchError::NotRunning)));
    let (watcher, reports) = start(folder);
    let _held = grow_in_child();
    watcher.report();
    let report = wait_for(&reports);
    assert_eq!((report.cause, total(&report, "heap", "grow_in_child")), (Cause::Request, 30 * MIB));
    assert!(report.path.to_str().unwrap().ends_with(&format!("-{}", std::process::id())));
    watcher.stop().unwrap();
}

#[test]
fn a_process_reports_on_itself_and_so_does_its_forked_child() {
    let folder = tempfile::tempdir().unwrap();
    let (watcher, reports) = start(folder.path());
    let held = grow_in_parent();
    let report = wait_for(&reports);
    assert_eq!((report.cause, total(&report, "heap", "grow_in_parent")), (Cause::Threshold, 400 * MIB));
    assert!(report.notes.iter().any(|note| note.contains("block profile is unavailable")));
    drop(held);

    // SAFETY: glibc's allocator is ready for a fork, and the child ends without returning.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let has_failed =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| in_child(watcher, folder.path())));
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(has_failed.is_err().into()) };
    }
    let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));

    watcher.report();
    let report = wait_for(&reports);
    assert_eq!((report.cause, total(&report, "heap", "grow_in_parent")), (Cause::Request, 0));
    assert_eq!((total(&report, "allocs", "grow_in_child"), total(&report, "threads", "wait_for")), (0, 1));
    watcher.stop().unwrap();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 3);
}
