//! `--offcpu` and `--locks`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use stackreel::Profiler;
use stackreel::sources::{Backend, Live, Mode, Target};

use super::*;

with_each_source!(
    waits_have_their_true_times_and_running_is_not_one,
    each_wait_is_labelled_with_its_cause,
    a_wait_that_outlasts_the_run_counts_for_the_run,
    only_the_part_of_a_wait_after_the_delay_counts,
    locks_have_their_contentions_delays_and_names,
    a_snapshot_has_the_waits_that_go_on_and_a_pause_is_in_none,
    one_thread_can_be_singled_out,
);

pub(super) fn assert_naps(run: &Recorded) {
    run.assert_time("off-cpu", "long_nap", "off", 5);
    run.assert_time("off-cpu", "short_naps", "off", 15);
    let preempted = run.truth["compute"]["off"].as_i64().unwrap();
    assert!(total(&run.rows("off-cpu", "compute")) < preempted + 30_000_000, "{}", Stacks::of(&run.profile));
}

fn waits_have_their_true_times_and_running_is_not_one(source: &str) {
    let _lock = TimingLock::acquire();
    let run = Recorded::of(&with_waits(""), &format!("{source} --offcpu -- ./waits naps"));
    assert_naps(&run);
    if source.ends_with("ebpf") {
        let naps =
            run.rows("off-cpu", "short_naps").into_iter().filter(|row| label(row, "state") == "sleeping");
        // A nap can be over before its thread has left the CPU.
        assert!((290..=300).contains(&naps.map(|row| row.count).sum::<u64>()));
    }
}

pub(super) fn assert_causes(run: &Recorded, has_wakers: bool) {
    for (function, state, waker) in [
        ("await_child", "disk", "waits"),
        ("await_writer", "sleeping", "writer"),
        ("compute", "preempted", ""),
    ] {
        let mut rows = run.rows("off-cpu", function);
        // The child of a `vfork` naps under its parent's frames.
        let naps = run.rows("off-cpu", "usleep");
        rows.retain(|row| naps.iter().all(|nap| nap.stack != row.stack));
        assert_eq!(main_label(&rows, "state"), state, "{function}");
        assert_eq!(main_label(&rows, "waker"), if has_wakers { waker } else { "" }, "{function}");
    }
    run.assert_time("off-cpu", "await_writer", "off", 10);
    let rivals = Stacks::of(&run.profile).whole().under("main;causes;compute").total();
    assert!(is_near(rivals, run.truth["compute"]["off"].as_i64().unwrap(), 20), "{rivals} {}", run.truth);

    let writer = run.rows("off-cpu", "writer").into_iter().filter(|row| label(row, "state") == "sleeping");
    let writer: Vec<_> = writer.collect();
    if has_wakers {
        let tid = writer[0].origin.thread.as_ref().unwrap().task.unwrap().tid;
        assert_eq!(main_label(&run.rows("off-cpu", "await_writer"), "waker_tid"), tid.to_string());
        // Not the task that the timer happened to interrupt.
        assert_eq!(main_label(&writer, "waker"), "[interrupt]");
    }
}

fn each_wait_is_labelled_with_its_cause(source: &str) {
    let _lock = TimingLock::acquire();
    let run = Recorded::of(&with_waits(""), &format!("{source} --offcpu -- ./waits causes"));
    assert_causes(&run, source.ends_with("ebpf"));
}

fn a_wait_that_outlasts_the_run_counts_for_the_run(source: &str) {
    let _lock = TimingLock::acquire();
    let scratch = with_waits("");
    let server = serve(&scratch, "serve");
    let run =
        Recorded::of(&scratch, &format!("{source} --offcpu --locks --duration 1s --pid {}", server.pid()));
    let stacks = Stacks::of(&run.profile);
    for path in
        ["main;serve;pause", "deep;nest;parked", "interrupted;raise;handler;parked", "locked_out;contend"]
    {
        stacks.assert_time(path, 1000);
    }
    assert!(stacks.total() <= 4_000_000_000, "{stacks}");
    let [lock] = run.rows("mutex", "")[..] else { panic!("{:?}", run.profile) };
    assert_eq!(*lock.values, [1, stacks.under("contend").total()]);
}

fn only_the_part_of_a_wait_after_the_delay_counts(source: &str) {
    let _lock = TimingLock::acquire();
    let scratch = with_waits("");
    let stacks = scratch.record(&format!("{source} --offcpu --delay 1s --duration 30s -- sleep 2"));
    assert!((700..1500).contains(&(stacks.total() / 1_000_000)), "{stacks}");
}

pub(super) fn assert_locks(run: &Recorded) {
    run.assert_time("mutex", "contend", "off", 10);
    assert_eq!(main_label(&run.rows("mutex", "contend"), "lock"), "lock");
    assert_eq!(total(&run.rows("mutex", "time_out")), 0);
    assert_eq!(total(&run.rows("mutex", "long_nap")), 0);
}

fn locks_have_their_contentions_delays_and_names(source: &str) {
    let _lock = TimingLock::acquire();
    let scratch = with_waits("");
    let run = Recorded::of(&scratch, &format!("{source} --locks -- ./waits locks"));
    assert_locks(&run);
    let counted = scratch.stackreel("replay run.reel --value contentions -o - --format folded").ok().stdout;
    assert_eq!(["contend", "time_out"].map(|it| Stacks::parse(&counted).under(it).total()), [1, 0]);
}

fn a_snapshot_has_the_waits_that_go_on_and_a_pause_is_in_none(source: &str) {
    let _lock = TimingLock::acquire();
    let scratch = with_waits("");
    let server = serve(&scratch, "serve");
    let backend = if source.ends_with("ebpf") { Backend::Ebpf } else { Backend::Perf };
    let live = Live::new().backend(backend).mode(Mode::OffCpu).mode(Mode::Wall);
    let profiler =
        Profiler::builder(live.attach(Target::Processes(vec![server.pid()])).unwrap()).start().unwrap();
    let (began, step) = (Instant::now(), Duration::from_millis(500));
    sleep(step);
    let early = total(&rows(&profiler.handle().snapshot().unwrap(), "off-cpu", "pause"));
    assert!(early >= 500_000_000, "{early}");

    assert_eq!(profiler.handle().pause(), stackreel::Pause::Paused);
    let first = began.elapsed();
    sleep(2 * step);
    profiler.handle().resume().unwrap();
    let resumed = Instant::now();
    sleep(step);
    let recorded = (first + resumed.elapsed()).as_nanos() as i64;
    let profile = profiler.stop().unwrap();
    for view in ["off-cpu", "wall"] {
        let found = total(&rows(&profile, view, "pause"));
        assert!((found - recorded).abs() < 300_000_000, "{view}: {found}, not {recorded}");
    }
    assert_eq!(rows(&profile, "off-cpu", "pause").iter().map(|row| row.count).sum::<u64>().min(2), {
        // Without eBPF, nothing tells that it is the same wait after the pause.
        if backend == Backend::Ebpf { 1 } else { 2 }
    });
}

fn one_thread_can_be_singled_out(source: &str) {
    let scratch = with_waits("");
    let server = serve(&scratch, "serve");
    let run =
        Recorded::of(&scratch, &format!("{source} --offcpu --wall --duration 500ms --tid {}", server.pid()));
    for view in ["off-cpu", "wall"] {
        assert!(is_near(total(&run.rows(view, "pause")), 500_000_000, 20), "{view}");
        assert_eq!(run.rows(view, "pause").len(), run.rows(view, "").len(), "{view}");
    }
}

#[test]
fn kernel_stacks_show_where_a_thread_blocked() {
    if can_see_kernel_stacks() {
        let scratch = with_waits("");
        let server = serve(&scratch, "serve");
        for target in ["-- ./waits locks", &format!("--duration 300ms --pid {}", server.pid())] {
            let waits = scratch.record(&format!("--offcpu --kernel-stacks {target}")).under("contend");
            waits.assert_mostly(&waits.under("contend;do_syscall_64_[k];futex_wait_[k]"));
            assert!(!waits.to_string().contains("bpf_"), "{waits}");
        }
    }
}

#[test]
fn a_user_without_privileges_gets_waits_and_is_told_what_they_lack() {
    let _lock = TimingLock::acquire();
    if can_sample_as_nobody() {
        let scratch = with_waits("");
        let ran = scratch
            .as_nobody("--profile --offcpu --wall --locks -o run.reel -- ./waits naps")
            .ends(0, "CAP_BPF");
        let run = Recorded::read(&scratch, "run.reel", &ran.stdout);
        assert_naps(&run);
        run.assert_time("wall", "long_nap", "wall", 20);
        run.assert_time("wall", "compute", "wall", 30);
    }
}
