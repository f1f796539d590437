//! `--memory` on a program whose pages are known by construction.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use stackreel::Profiler;
use stackreel::sources::{Backend, Live, Mode, Target};

use super::MIB;
use crate::support::*;

fn with_pages() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("pages", "cc", "pages.c", AS_SHIPPED);
    scratch
}

/// Asserts that each path has its MiB, give or take `slack`.
#[track_caller]
fn assert_held(stacks: &Stacks, expected: &[(&str, i64)], slack: i64) {
    for (path, mebibytes) in expected {
        let found = stacks.under(path).total();
        assert!((found - mebibytes * MIB).abs() <= slack * MIB, "{} MiB under {path}: {stacks}", found / MIB);
    }
}

const SCENARIOS: &str = "kept unmapped advised replaced moved broken populated shared huge filled status";
const HELD: [(&str, i64); 10] = [
    ("main;kept", 40),
    ("main;unmapped", 0),
    ("main;advised", 10),
    ("main;replaced", 0),
    ("main;moved", 16),
    ("main;broken", 12),
    ("[unattributed]", 24),
    ("main;shared", 20),
    ("main;huge", 39),
    ("main;filled", 16),
];

#[test]
fn each_way_to_take_and_give_back_pages_is_followed_and_the_capture_replays() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = with_pages();
    let ran = scratch.stackreel(&format!("record --memory -o out.folded -o run.reel -- ./pages {SCENARIOS}"));
    let (kibibytes, stacks) = (ran.ends(0, "of memory in use").stdout, scratch.stacks("out.folded"));
    assert_held(&stacks, &HELD, 5);
    assert_held(&stacks, &[("pages", kibibytes.trim().parse::<i64>().unwrap() >> 10)], 8);
    scratch.stackreel("replay run.reel -o again.folded").ok();
    assert_eq!(scratch.read("again.folded"), scratch.read("out.folded"));
}

#[test]
#[ignore = "slow: runs in a guest"]
fn in_a_guest_whose_kernel_counts_pages_in_another_way_they_are_followed_too() {
    if has_guest() {
        let scratch = with_pages();
        let script =
            format!("./stackreel record --memory --source ebpf -o out.folded -- ./pages {SCENARIOS}");
        scratch.in_guest(KERNELS[0], &script, &[]).ok();
        assert_held(&scratch.stacks("out.folded"), &HELD, 6);
    }
}

#[test]
fn a_fork_adds_only_what_is_copied_and_thread_stacks_are_named() {
    let _lock = TimingLock::acquire();
    if !can_use_ebpf() {
        return;
    }
    let stacks = with_pages().record("--memory -- ./pages spawn kept forks shared forks threads");
    // Two children have copied 10 MiB each, and two more have only touched what they share.
    let expected = [("kept", 40), ("in_child", 20), ("rewritten", 0), ("shared", 20), ("[thread stack]", 13)];
    assert_held(&stacks, &expected, 5);
    assert_held(&stacks, &[("[unattributed]", 0)], 6);
}

#[test]
fn an_attached_program_has_a_row_for_what_it_held_before_with_either_source() {
    let _lock = TimingLock::acquire();
    if !can_use_ebpf() {
        return;
    }
    let scratch = with_pages();
    for backend in [Backend::Ebpf, Backend::Perf] {
        let mut command = scratch.command("./pages", "shared await kept unmapped await");
        let mut target = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(target.0.stdout.take().unwrap()).lines();
        lines.next();
        let live = Live::new().mode(Mode::Resident).backend(backend);
        let source = live.attach(Target::Processes(vec![target.pid()])).unwrap();
        let profiler = Profiler::builder(source).start().unwrap();
        writeln!(target.0.stdin.as_mut().unwrap()).unwrap();
        lines.next();
        profiler.handle().stop();
        let stacks = Stacks::of(&profiler.wait().unwrap());
        assert_held(&stacks, &[("pages", 60)], 3);
        if backend == Backend::Ebpf {
            assert_held(&stacks, &[("[before the run]", 20), ("main;kept", 40), ("unmapped", 0)], 2);
        } else {
            // perf's ring is small, and a reader that is kept waiting loses samples.
            assert!(
                stacks.under("main;kept").total() > 0 && stacks.under("[before the run]").total() > 0,
                "{stacks}"
            );
        }
    }
}

#[test]
fn without_privileges_a_command_has_its_stacks() {
    let _lock = TimingLock::acquire();
    if !can_sample_as_nobody() {
        return;
    }
    let scratch = with_pages();
    scratch.as_nobody("record --memory -o out.folded -- ./pages leak").ends(0, "have exited may be too high");
    let stacks = scratch.stacks("out.folded");
    // perf's ring holds the samples of about 16 MiB, and a reader that is kept waiting loses the rest.
    assert!(stacks.whole().under("main;leak;remember").total() > 4 * MIB, "{stacks}");
    assert!(stacks.total() < 300 * MIB, "{stacks}");
}

#[test]
fn with_a_target_overhead_the_uprobes_of_a_busy_allocator_are_removed() {
    if !can_use_uprobes() {
        return;
    }
    let scratch = with_pages();
    let mut command = scratch.command("./pages", "await churn");
    let mut target = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(target.0.stdout.as_mut().unwrap()).lines().next();
    writeln!(target.0.stdin.as_mut().unwrap()).unwrap();
    let words = format!("record --heap --target-overhead 5 -d forever -o run.reel --pid {}", target.pid());
    let _record = scratch.start(STACKREEL, &words);
    eventually(|| scratch.stackreel("replay run.reel").stderr.contains("uprobes cost it more than 5%"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_page_touched_in_malloc_has_its_callers_in_spite_of_the_return_probe() {
    use stackreel::pipeline::{Selection, View};

    if !can_use_uprobes() {
        return;
    }
    let scratch = with_pages();
    let mut command = scratch.command("./pages", "await leak await");
    let mut target = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(target.0.stdout.take().unwrap()).lines();
    lines.next();
    let (live, output) = (Live::new().mode(Mode::Resident).mode(Mode::Heap), Buffer::default());
    let source = live.attach(Target::Processes(vec![target.pid()])).unwrap();
    let sink = stackreel::sinks::Format::Folded.sink(output.clone(), Selection::of_view(View::RESIDENT));
    let profiler = Profiler::builder(source).sink(sink).start().unwrap();
    writeln!(target.0.stdin.as_mut().unwrap()).unwrap();
    lines.next();
    profiler.handle().stop();
    profiler.wait().unwrap();
    scratch.write("out.folded", output.bytes());
    // Nearly all of its 220 MiB are first touched in malloc.
    let stacks = scratch.stacks("out.folded");
    assert!(stacks.under("main;leak;remember").total() > stacks.total() / 2, "{stacks}");
}
