//! Threads, tasks and greenlets, read from outside.

use std::io::Write;
use std::process::Stdio;

use stackreel::Profiler;
use stackreel::sources::{Live, Mode, Target};

use super::{Python, assert_near, functions};
use crate::support::*;

/// The stacks of `target` once all its threads have got to where they stay.
fn settled(python: &Python, scene: &str, path: &str, count: i64) -> Stacks {
    let (target, mut stacks) = (python.serve(scene), Stacks(Vec::new()));
    eventually(|| {
        stacks = python.dump(&target, "");
        stacks.under(path).total() == count
    });
    stacks
}

with_each_version!(threads_go_by_their_python_names);
fn threads_go_by_their_python_names(python: Python) {
    let stacks = settled(&python, "threads 3", "schläfer;Thread._bootstrap;Thread.run;nap", 3);
    assert_eq!(
        (stacks.whole().under("MainThread;<module>;threads").total(), stacks.total()),
        (1, 4),
        "{stacks}"
    );
}

fn assert_tree(stacks: &Stacks, has_groups: bool) {
    let expected = [
        ("[task directly];directly;[task awaited];leaf;sleep", 1),
        ("[task gathers];gathers;[task gathered];leaf;sleep", 1),
        ("[task gathers];gathers;[task nested];leaf;sleep", 1),
        ("[task waits];waits;wait;[task waited];leaf;sleep", 2),
        ("[task shields];shields;[task shielded];leaf;sleep", 1),
        ("[task limits];limits;wait_for;[task limited];leaf;sleep", 1),
        ("[task iterates];iterates;produce;leaf;sleep", 1),
        ("[task completes];completes;Queue.get;[task completed];leaf;sleep", 2),
        ("[task completes_a_future];completes_a_future;Queue.get", 1),
        ("[task races];races;staggered_race;leaf;sleep", 1),
        ("[task groups];groups;[task grouped];leaf;sleep", has_groups.into()),
        ("[task busy];busy", 1),
    ];
    for (path, count) in expected {
        let found = stacks.whole().under(&format!("MainThread;[task Task-1];tree;{path}"));
        assert_eq!(found.total(), count, "{path} in {stacks}");
    }
    // A task that awaits another has no stack of its own, and the one that runs is on its thread's.
    assert_eq!(stacks.total(), expected.iter().map(|(_, count)| count).sum::<i64>(), "{stacks}");
    assert_eq!(stacks.under("<module>;tasks;[task busy]").total(), 1, "{stacks}");
}

with_each_version!(tasks_are_under_those_that_await_them);
fn tasks_are_under_those_that_await_them(python: Python) {
    let has_groups = !["/3.8/", "/3.9/", "/3.10/"].iter().any(|it| python.path.contains(it));
    assert_tree(&python.dump(&python.serve("tasks"), ""), has_groups);
}

with_each_version!(uvloop_has_the_same_tasks: v3_12 "3.12", v3_14 "3.14");
fn uvloop_has_the_same_tasks(python: Python) {
    assert_tree(&python.dump(&python.serve("tasks uvloop"), ""), true);
}

with_each_version!(anyios_groups_have_their_tasks: v3_12 "3.12");
fn anyios_groups_have_their_tasks(python: Python) {
    let stacks = python.dump(&python.serve("with_anyio"), "");
    let grouped = stacks.whole().under("anyio_tree;TaskGroup.__aexit__;[task grouped];leaf");
    assert_eq!((grouped.total(), stacks.total()), (1, 2), "{stacks}");
}

/// Builds the module `compiled`, unless Cython is missing.
fn builds_cython(python: &Python) -> bool {
    let run = |arguments: &str| python.scratch.command(&python.path, arguments).output().unwrap();
    python.scratch.write("compiled.pyx", std::fs::read(program_source("compiled.pyx")).unwrap());
    if !requires("Cython, from tests/pythons.sh", run("-m cython compiled.pyx").status.success()) {
        return false;
    }
    let headers =
        String::from_utf8(run("-c print(__import__('sysconfig').get_path('include'))").stdout).unwrap();
    let flags = format!("-shared -fPIC -I{} -o compiled.so compiled.c", headers.trim());
    Ran::of(&mut python.scratch.command("cc", &flags)).ok();
    true
}

with_each_version!(cython_s_functions_have_their_source_names: v3_14 "3.14");
fn cython_s_functions_have_their_source_names(python: Python) {
    if builds_cython(&python) {
        let stacks = python.dump(&python.serve("in_cython"), "");
        assert_eq!(stacks.under("in_cython;compiled.pull_data;compiled.rows").total(), 1, "{stacks}");
    }
}

with_each_version!(awaits_go_through_cython_and_are_marked_at_a_proxy: v3_10 "3.10", v3_14 "3.14");
fn awaits_go_through_cython_and_are_marked_at_a_proxy(python: Python) {
    if !builds_cython(&python) {
        return;
    }
    let stacks = python.dump(&python.serve("cython"), "");
    for path in
        ["relays;Relay.relay;produce;leaf;sleep", "[task compiled];Relay.relay;produce;[task inner];leaf"]
    {
        assert_eq!(stacks.whole().under(&format!("cython_tree;{path}")).total(), 1, "{path} in {stacks}");
    }
    assert_eq!((stacks.under("[truncated];cython_tree;proxies").total(), stacks.total()), (1, 4), "{stacks}");
}

#[test]
#[ignore = "slow: one of many interpreters"]
fn a_subinterpreter_has_its_callers_in_the_kernels_walk_and_from_outside() {
    let Some(python) = Python::with_ebpf("3.14") else { return };
    let target = python.serve("interpreters");
    for flags in ["--profile", "--wall --source perf"] {
        let stacks = functions(
            &python.scratch.record(&format!("{flags} --sample-rate 999 -d 0.3 --pid {}", target.pid())),
        );
        let expected =
            stacks.under("<module>;interpreters;Interpreter.exec;<module>;between;<module>;inside");
        assert!(expected.total() > 0 && expected.total() == stacks.under("inside").total(), "{stacks}");
    }
}

with_each_version!(parked_greenlets_have_their_stacks: v3_10 "3.10", v3_12 "3.12", v3_14 "3.14");
fn parked_greenlets_have_their_stacks(python: Python) {
    let stacks = python.dump(&python.serve("greenlets"), "");
    for path in [
        "[greenlet named];greenlets.<locals>.parked;greenlets.<locals>.parked.<locals>.<lambda>;sleep",
        "[greenlet Greenlet];greenlets.<locals>.parked;sleep",
        "[greenlet Greenlet];greenlets.<locals>.runs",
        "[greenlet Hub];Hub.run",
        "[greenlet main];<module>;greenlets",
    ] {
        assert_eq!(stacks.whole().under(&format!("MainThread;{path}")).total(), 1, "{path} in {stacks}");
    }
    assert_eq!(stacks.total(), 5, "{stacks}");
}

#[test]
#[ignore = "slow: one of many interpreters"]
fn a_process_in_a_namespace_of_its_own_is_read_alike() {
    let Some(python) = Python::with_ebpf("3.10").filter(|_| can_unshare()) else { return };
    let outer =
        python.scratch.serve("unshare", &format!("--pid --kill-child {} scenes.py tasks", python.path));
    let inner = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.pid())).unwrap();
    python.scratch.stackreel(&format!("dump --pid {inner} -o dump.folded")).ok();
    assert_tree(&functions(&python.scratch.stacks("dump.folded")), false);
}

#[test]
fn wall_time_is_true_with_either_source_and_the_gil_tells_who_ran() {
    let _lock = TimingLock::acquire();
    let Some(python) = Python::with_ebpf("debian") else { return };
    let target = python.serve("threads 2");
    for source in ["ebpf", "perf"] {
        let share = python.wall(&target, &format!("-d 1 --source {source} -o run.reel"));
        assert_near(share("schläfer;nap"), 2.0);
        assert_near(share("MainThread;<module>;threads;spin"), 1.0);
        // Without eBPF, the native root comes with the timer's first sample.
        assert!(share("MainThread;__libc_start_main;<module>;threads;spin") > 0.3);

        python.scratch.stackreel("replay run.reel -o again.folded").ok();
        assert_eq!(python.scratch.read("again.folded"), python.scratch.read("out.folded"));
        python.scratch.stackreel("replay run.reel --gil -o gil.folded").ok();
        let held = functions(&python.scratch.stacks("gil.folded"));
        assert!(held.under("spin").total() > 900_000_000 && held.under("nap").total() == 0, "{held}");
    }
}

#[test]
fn random_subsets_keep_the_totals_of_threads_and_tasks() {
    let _lock = TimingLock::acquire();
    let Some(python) = Python::with_ebpf("debian") else { return };
    let count = |key: &str| python.scratch.json("stats.json")[key].as_u64().unwrap();
    let share = python.wall(&python.serve("threads 100"), "-d 1 --sample-rate 50 --max-threads-per-sample 4");
    assert_near(share("schläfer;nap"), 100.0);
    assert!(count("samples") <= 4 * count("looks"));

    let share = python.wall(&python.serve("crowd 3000"), "-d 1 --sample-rate 50");
    assert_near(share("[task Task-1];many;leaf"), 3000.0);
    // Numbered names would make as many stacks as there are tasks.
    assert_near(share("[task Task-N];leaf"), 2900.0);
    assert!(count("samples") <= 51 * count("looks"));
}

with_each_version!(frames_that_change_make_no_stack_that_never_was: v3_9 "3.9", v3_11 "3.11", v3_13 "3.13", v3_14 "3.14");
fn frames_that_change_make_no_stack_that_never_was(python: Python) {
    let target = python.serve("restless");
    let flags = format!("--wall --source perf --sample-rate 499 -d 1 --pid {}", target.pid());
    let stacks = functions(&python.scratch.record(&flags));
    stacks.assert_mostly(&stacks.under("restless;Restless.__init__"));
    // Only a change during the copy of one page can still do it.
    let mixed_up = stacks.under("left;right_leaf").total() + stacks.under("right;left_leaf").total();
    assert!(mixed_up * 50 < stacks.total() && stacks.under("__init__").total() == 0, "{stacks}");
}

#[test]
fn a_sleeping_thread_gets_the_name_that_another_gives_it() {
    let Some(python) = Python::with_ebpf("debian") else { return };
    let mut command = python.scratch.command(&python.path, "scenes.py rename");
    let mut target = Background(command.stdin(Stdio::piped()).spawn().unwrap());
    let source = Live::new().mode(Mode::Wall).attach(Target::Processes(vec![target.pid()])).unwrap();
    let profiler = Profiler::builder(source).start().unwrap();
    let has =
        |path: &str| functions(&Stacks::of(&profiler.handle().snapshot().unwrap())).under(path).total() > 0;
    eventually(|| has("before;nap"));
    writeln!(target.0.stdin.as_mut().unwrap()).unwrap();
    eventually(|| has("after;nap"));
    profiler.handle().stop();
    profiler.wait().unwrap();
}

#[test]
fn a_thread_in_the_place_of_an_earlier_one_is_itself() {
    let Some(python) = Python::with_ebpf("debian") else { return };
    let stacks = functions(&python.record("--wall --sample-rate 50", "relay"));
    assert!((0..4).all(|it| stacks.under(&format!("leg{it};Thread.run")).total() > 0), "{stacks}");
}
