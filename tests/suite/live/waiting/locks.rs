//! `--locks` and `--hide-idle` on the programs in `tests/programs/locks`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use super::*;

with_each_source!(only_locks_count_and_global_ones_have_their_names);

fn with_locks(compiler: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("locks", compiler, "locks/locks.c", &format!("{AS_SHIPPED} {flags}"));
    scratch
}

impl Recorded {
    /// The locks that were waited for long. Threads also meet briefly, as in the allocator.
    fn locks(&self) -> Vec<String> {
        let long = self.rows("mutex", "").into_iter().filter(|row| row.values[1] > 200_000_000);
        long.map(|row| label(row, "lock")).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Asserts that the time of `lock` is the same in both views, and mostly under a frame that begins with `holder`.
    #[track_caller]
    fn assert_holder(&self, lock: &str, holder: &str) {
        let [waits, mut held] = ["mutex", "lock-holders"].map(|view| {
            self.rows(view, "").into_iter().filter(|row| label(row, "lock") == lock).collect::<Vec<_>>()
        });
        assert_eq!(total(&waits), total(&held), "{lock}");
        held.retain(|row| {
            self.profile.frames(row.stack).flat_map(|it| it.names()).any(|it| it.starts_with(holder))
        });
        assert!(total(&held) > total(&waits) / 2, "{lock}: {:?}", self.profile);
    }
}

/// Asserts that the locks are those of `locks.c`, whose array has its third mutex at `stripe`.
fn assert_pthread_locks(run: &Recorded, stripe: &str) {
    let locks = run.locks();
    assert!(locks[0].starts_with("0x") && locks[1..] == ["catalog", "ledger", stripe], "{locks:?}");
}

fn only_locks_count_and_global_ones_have_their_names(source: &str) {
    let _lock = TimingLock::acquire();
    let run = Recorded::of(&with_locks("cc", ""), &format!("{source} --locks -- ./locks"));
    assert_pthread_locks(&run, &format!("stripes+{:#x}", 2 * size_of::<libc::pthread_mutex_t>()));
    assert_eq!(run.locks()[0], run.truth["on_heap"]);
    let is_traced = source.ends_with("ebpf");
    // Three threads queue for it, of which the holder wakes only the first.
    run.assert_holder("ledger", if is_traced { "hold_ledger" } else { "[unknown holder]" });
    run.assert_holder("catalog", if is_traced { "hold_catalog" } else { "[unknown holder]" });
}

#[test]
fn static_programs_and_musl_have_the_same_locks() {
    for (compiler, flags, stripe) in
        [("cc", "-static", "0x50"), ("musl-gcc", "", "0x54"), ("musl-gcc", "-static", "0x54")]
    {
        if cfg!(target_arch = "x86_64") && can_use_ebpf() && can_build(&format!("{compiler} {flags}")) {
            let _lock = TimingLock::acquire();
            let run = Recorded::of(&with_locks(compiler, flags), "--locks -- ./locks");
            assert_pthread_locks(&run, &format!("stripes+{stripe}"));
            run.assert_holder("ledger", "hold_ledger");
        }
    }
}

#[test]
fn with_no_symbols_at_all_the_values_of_futexes_tell_mutexes() {
    if can_use_ebpf() && can_build("musl-gcc -static") {
        let _lock = TimingLock::acquire();
        // musl's conditions and joins wait for the value that glibc's mutexes have.
        let run = Recorded::of(&with_locks("musl-gcc", "-static -s"), "--locks -- ./locks");
        assert_eq!(run.locks().len(), 3, "{:?}", run.locks());
    }
}

#[test]
fn the_mutexes_of_cpp_are_locks() {
    if can_use_ebpf() && has_program("c++") {
        let scratch = Scratch::new();
        scratch.compile("locks", "c++", "locks/locks.cc", "-std=c++17 -O1 -pthread");
        let _lock = TimingLock::acquire();
        let run = Recorded::of(&scratch, "--locks -- ./locks");
        assert_eq!(run.locks(), ["shop::plain", "shop::shared", "shop::timed"]);
        run.locks().iter().for_each(|lock| run.assert_holder(lock, "hold("));
    }
}

#[test]
fn the_locks_of_rust_and_of_parking_lot_are_told_from_their_conditions() {
    if can_use_ebpf() && has_program("rustc") {
        // The program uses the parking_lot that this test was built with.
        let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
        let files = std::fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
        let is_it = |name: &str| name.starts_with("libparking_lot-") && name.ends_with(".rlib");
        let libraries = files.filter(|path| is_it(&path.file_name().unwrap().to_string_lossy()));
        let library = libraries.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();
        let scratch = Scratch::new();
        let mut rustc = scratch.command("rustc", "--edition 2021 -O -Cstrip=debuginfo -o locks -L");
        rustc.arg(folder).arg(format!("--extern=parking_lot={}", library.display()));
        Ran::of(rustc.arg(program_source("locks/locks.rs"))).ok();
        scratch.shell("strip locks -o stripped").ok();

        let _lock = TimingLock::acquire();
        let run = Recorded::of(&scratch, "--locks -- ./locks");
        assert_eq!(
            run.locks(),
            ["LOT_MUTEX", "LOT_RWLOCK", "STD_MUTEX", "STD_RWLOCK"].map(|it| format!("locks::{it}"))
        );
        run.locks().iter().for_each(|lock| run.assert_holder(lock, "locks::hold"));
        // `std`'s mutex and the reader of its `RwLock`, but not the condition whose counter has a mutex's value.
        assert_eq!(Recorded::of(&scratch, "--locks -- ./stripped").locks().len(), 2);
    }
}

#[test]
fn java_s_monitors_and_locks_are_told_from_its_other_waits() {
    if can_use_ebpf() && has_program("java") && has_program("javac") {
        let scratch = Scratch::new();
        Ran::of(
            scratch
                .command("javac", "-J-XX:TieredStopAtLevel=1 -d .")
                .arg(program_source("locks/Locks.java")),
        )
        .ok();
        let _lock = TimingLock::acquire();
        let run = Recorded::of(&scratch, "--locks -- java -cp . Locks");
        let mut locks = run.locks();
        // The JVM's threads also contend for its own mutexes.
        locks.retain(|it| it.starts_with('['));
        assert_eq!(locks, ["[in Locks.waitForLock]", "[in Locks.waitForMonitor]"]);
        locks.iter().for_each(|lock| run.assert_holder(lock, "Locks.hold"));
        let waiters =
            scratch.stackreel("replay run.reel --focus idleIn|CountDownLatch|getTask --format folded").ok();
        assert!(Stacks::parse(&waiters.stdout).total() < 500_000_000, "{}", waiters.stdout);
    }
}

#[test]
fn a_flood_of_contention_has_the_same_time_in_both_views_and_replays_alike() {
    if can_use_ebpf() {
        let _lock = TimingLock::acquire();
        let scratch = with_locks("cc", "");
        scratch
            .stackreel(
                "record --locks --raw-capture -o run.reel -o live-{view}.folded -- ./locks relay 10000",
            )
            .ok();
        scratch.stackreel("replay run.reel -o again-{view}.folded").ok();
        let [waiters, holders] = ["mutex", "lock-holders"].map(|view| {
            assert_eq!(
                scratch.read(&format!("live-{view}.folded")),
                scratch.read(&format!("again-{view}.folded"))
            );
            scratch.stacks(&format!("live-{view}.folded"))
        });
        assert_eq!(waiters.total(), holders.total());
        assert!(holders.under("pass_on_slowly").total() > 0, "{holders}");
    }
}

#[test]
fn a_deadlock_has_no_release_and_is_not_hidden_as_idle() {
    if can_use_ebpf() {
        let _lock = TimingLock::acquire();
        let scratch = with_waits("");
        let server = serve(&scratch, "serve");
        let run = Recorded::of(
            &scratch,
            &format!("--offcpu --wall --locks --duration 500ms --pid {}", server.pid()),
        );
        run.assert_holder("lock", "[not released]");
        scratch.stackreel("replay run.reel --hide-idle -o {view}.folded").ok();
        for view in ["off-cpu", "wall"] {
            let kinds = ["contend", "pause"].map(|it| main_label(&run.rows(view, it), "wait"));
            assert_eq!(kinds, ["lock", "signal"], "{view}");
            let left = scratch.stacks(&format!("{view}.folded"));
            let is_left = ["contend", "parked", "pause"].map(|it| left.under(it).total() > 0);
            assert_eq!(is_left, [true, true, false], "{view}: {left}");
        }
    }
}

#[test]
fn a_flight_recorder_has_a_deadlock_in_both_views_at_each_write() {
    if can_use_ebpf() {
        let scratch = with_waits("");
        let server = serve(&scratch, "serve");
        let mut command = scratch.command(
            STACKREEL,
            &format!("record --locks --keep-last 60s -o {{view}}.folded --pid {}", server.pid()),
        );
        let mut recorder = Background(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut notes = BufReader::new(recorder.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(notes.any(|it| it.contains("kill -USR1")));
        // The first write may come before tracing has begun.
        let mut number = 0;
        eventually(|| {
            recorder.signal(Signal::USR1);
            assert!(notes.any(|it| it.contains("wrote the last")));
            number += 1;
            scratch.path(format!("mutex-{number}.folded")).metadata().is_ok_and(|file| file.len() > 0)
        });
        let [waiters, holders] =
            ["mutex", "lock-holders"].map(|it| scratch.stacks(&format!("{it}-{number}.folded")));
        assert!(holders.under("[not released]").total() > 0 && waiters.total() > 0, "{waiters}{holders}");
    }
}
