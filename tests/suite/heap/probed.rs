//! Static and running programs, which take uprobes.

use std::process::Command;

use stackreel::Profiler;
use stackreel::pipeline::Selection;
use stackreel::sinks::{FileSink, Format};
use stackreel::sources::{Live, Mode, Target};

use super::programs::*;
use crate::support::*;

#[test]
fn a_static_program_has_every_function_counted_once_and_no_failed_call() {
    if can_use_uprobes() && can_build("cc -static") {
        let scratch = built("cc", "-static");
        scratch.stackreel(&format!("{RECORD_ALL} -- ./heap family")).ends(0, "watched by uprobes");
        assert_family(&scratch);
        scratch.stackreel(&format!("{RECORD_ALL} -- ./heap temporaries 0")).ok();
        assert_temporaries(&scratch);
        // So few that the ring holds them all, however slow its reader is.
        scratch.stackreel(&format!("{RECORD_ALL} -- ./heap threads 500")).ends(0, " 0 lost");
        assert_eq!(scratch.stacks("heap.folded").under("swapping").total(), 0);
    }
}

#[test]
fn children_that_may_have_been_probed_too_late_are_warned_of() {
    if can_use_uprobes() && can_build("cc -static") {
        let scratch = built("cc", "-static");
        scratch.stackreel(&format!("{RECORD_ALL} -- ./heap forks")).ends(0, "first allocations are missing");
        assert_bytes(&scratch, &[("inherited", 1111, 1111)]);
    }
}

#[test]
fn static_new_still_throws() {
    if can_use_uprobes() && can_build("g++ -static") {
        let scratch = built("g++", "-static");
        scratch.stackreel(&format!("{RECORD_ALL} -- ./heap")).ok();
        assert_news(&scratch);
    }
}

#[test]
fn jemalloc_is_seen_when_it_is_linked_in() {
    if can_use_uprobes() && has_library("libjemalloc_pic.a") {
        let scratch = built("cc", "-l:libjemalloc_pic.a -lm");
        scratch.stackreel(&format!("{RECORD_ALL} -- ./heap family")).ends(0, "watched by uprobes");
        assert_family(&scratch);
    }
}

#[test]
fn probes_sample_without_bias() {
    if can_use_uprobes() && can_build("cc -static") {
        let scratch = built("cc", "-static");
        let heap = scratch.record("--heap --heap-interval 4096 -- ./heap leak 40000 200");
        assert_near(heap.under("main;by_malloc").total(), 8_000_000, 10);
    }
}

#[test]
fn a_running_program_is_seen_from_the_attach_on() {
    if can_use_uprobes() {
        let scratch = built("cc", "");
        let target = scratch.serve("./heap", "served");
        let live = Live::new().mode(Mode::Heap).heap_interval(1.try_into().unwrap());
        let source = live.attach(Target::Processes(vec![target.pid()])).unwrap();
        scratch.write("go", "");
        let sink = FileSink::new(scratch.path("{view}.folded"), Format::Folded).unwrap();
        Profiler::builder(source).sink(sink.select(Selection::default())).run().unwrap();
        assert_family(&scratch);
        assert_bytes(&scratch, &[("inherited", 0, 0)]);
    }
}

#[test]
fn nothing_stays_in_the_target_when_the_profiler_is_killed() {
    if can_use_uprobes() && can_build("cc -static") {
        let scratch = built("cc", "-static");
        let mut target = scratch.serve("./heap", "served");
        let code = |pid: u32| {
            let script =
                "set -- $(nm heap | grep ' malloc$'); dd if=/proc/$0/mem bs=1 skip=$((0x$1)) count=1 | od";
            Ran::of(Command::new("sh").args(["-c", script, &pid.to_string()]).current_dir(scratch.path("")))
                .stdout
        };
        let original = code(target.pid());
        let profiler =
            scratch.start(STACKREEL, &format!("--heap -o out.folded -d 100 --pid {}", target.pid()));
        eventually(|| code(target.pid()) != original);
        drop(profiler);
        eventually(|| code(target.pid()) == original);
        scratch.write("go", "");
        assert!(target.0.wait().unwrap().success());
    }
}

#[test]
fn attaching_without_privileges_says_what_it_takes() {
    if can_sample() && can_switch_user() && has_program("setpriv") {
        let scratch = built("cc", "");
        let user = format!("--reuid {NOBODY} --regid {NOBODY} --clear-groups ./heap served");
        let target = scratch.serve("setpriv", &user);
        scratch
            .as_nobody(&format!("--heap -o out.folded --pid {}", target.pid()))
            .ends(1, "needs root")
            .ends(1, "--memory works without it");
    }
}

/// Stock Debian refuses perf events to users, so the library also tells of processes and their code.
#[test]
#[ignore = "slow: runs in a guest"]
fn in_a_guest_probes_work_and_a_user_needs_no_perf_events() {
    if has_guest() && can_build("cc -static") {
        for kernel in KERNELS {
            let scratch = built("cc", "-static");
            scratch.in_guest(kernel, &format!("./stackreel {RECORD_ALL} -- ./heap family"), &[]).ok();
            assert_family(&scratch);
        }
        let scratch = built("cc", "");
        let script = format!("su nobody -c './stackreel {RECORD_ALL} -- ./heap forks'");
        scratch.in_guest(KERNELS[0], &script, &[]).ends(0, "without perf events");
        assert_forks(&scratch);
    }
}
