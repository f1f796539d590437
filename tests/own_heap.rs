//! A program that profiles its own heap. It has an allocator of its own, and so is a test of its own.
#![expect(clippy::disallowed_methods, reason = "tests are at the edge")]

use std::alloc::System;
use std::hint::black_box;

use stackreel::pipeline::View;
use stackreel::sources::Live;
use stackreel::{Pause, Profile, Profiler, SamplingAllocator};

#[global_allocator]
static ALLOCATOR: SamplingAllocator = SamplingAllocator::new(System);

#[inline(never)]
fn kept(bytes: usize) -> Vec<u8> {
    black_box(vec![1; bytes])
}

#[inline(never)]
fn grown() -> Vec<u8> {
    let mut bytes = black_box(vec![0; 10]);
    bytes.reserve_exact(4990);
    assert!(bytes.try_reserve_exact(usize::MAX / 4).is_err());
    black_box(bytes)
}

#[inline(never)]
fn churned(times: usize) {
    (0..times).for_each(|_| drop(black_box(Box::new([0u8; 200]))));
}

fn start(interval: u32) -> Profiler {
    let source = Live::new().heap_interval(interval.try_into().unwrap()).own_heap().unwrap();
    Profiler::builder(source).start().unwrap()
}

/// The bytes that were allocated under `function`, and those that are live.
fn bytes(profile: &Profile, function: &str) -> (i64, i64) {
    let table = profile.tables().iter().find(|it| it.view.name == View::HEAP).unwrap();
    let is_under = |name: std::borrow::Cow<'_, str>| name == format!("own_heap::{function}");
    let rows =
        table.rows.iter().filter(|row| profile.frames(row.stack).flat_map(|it| it.names()).any(is_under));
    rows.fold((0, 0), |(all, live), row| (all + row.values[1], live + row.values[3]))
}

fn every_block_is_seen_while_the_run_goes_on() {
    let earlier = kept(999);
    let profiler = start(1);
    assert!(Live::new().own_heap().err().unwrap().to_string().contains("another source"));
    let helper = std::thread::Builder::new().name("helper".into()).spawn(|| kept(1000)).unwrap();
    let blocks = (helper.join().unwrap(), grown());
    drop(earlier);
    churned(100);

    assert_eq!(profiler.handle().pause(), Pause::Paused);
    let profile = profiler.handle().snapshot().unwrap();
    assert_eq!(
        ["kept", "grown", "churned"].map(|it| bytes(&profile, it)),
        [(1000, 1000), (5010, 5000), (20_000, 0)]
    );
    let threads: Vec<_> =
        profile.tables()[0].rows.iter().filter_map(|it| it.origin.thread.as_ref()).collect();
    assert!(threads.iter().any(|it| &*it.name == "helper"));
    assert!(!threads.iter().any(|it| it.name.starts_with("stackreel-")));

    drop(blocks);
    let _unseen = kept(7);
    let profile = profiler.stop().unwrap();
    assert_eq!(bytes(&profile, "kept"), (1000, 0));
    assert_eq!((profile.quality().lost, profile.quality().truncated, profile.warnings().count()), (0, 0, 0));
}

fn a_later_run_has_its_own_interval() {
    let profiler = start(64 << 10);
    churned(500_000);
    let (all, live) = bytes(&profiler.stop().unwrap(), "churned");
    assert!((88_000_000..112_000_000).contains(&all) && live == 0, "{all}, {live}");
}

fn a_forked_child_profiles_itself_and_leaves_its_parents_run_alone() {
    let profiler = start(1);
    let inherited = kept(1111);
    // SAFETY: glibc's allocator is fit for use after a fork, and the child ends without unwinding.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let holds = std::panic::catch_unwind(|| {
            drop((inherited, kept(5)));
            let (profiler, _block) = (start(1), kept(2222));
            assert_eq!(bytes(&profiler.stop().unwrap(), "kept"), (2222, 2222));
        });
        // SAFETY: it has no conditions.
        unsafe { libc::_exit(holds.is_err().into()) };
    }
    let mut status = -1;
    // SAFETY: the status outlives the call.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    assert_eq!(bytes(&profiler.stop().unwrap(), "kept"), (1111, 1111));
}

/// The stacks take more room than the buffer has.
fn a_source_that_nobody_reads_is_waited_for_but_not_for_ever() {
    let _unread = Live::new().heap_interval(1.try_into().unwrap()).own_heap().unwrap();
    let (began, ballast) = (std::time::Instant::now(), [0u8; 256 << 10]);
    churned(1000);
    black_box(&ballast);
    assert!(began.elapsed().as_secs() >= 1);
}

/// One after the other, since a process has one such source at a time.
#[test]
fn a_program_profiles_its_own_heap() {
    every_block_is_seen_while_the_run_goes_on();
    a_later_run_has_its_own_interval();
    a_forked_child_profiles_itself_and_leaves_its_parents_run_alone();
    a_source_that_nobody_reads_is_waited_for_but_not_for_ever();
}
