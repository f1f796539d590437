//! Targets with a root and pids of their own, which end before the recording does.

use super::jit::with_jit;
use crate::support::*;

with_each_source!(
    #[ignore = "slow: long recordings"]
    debug_files_are_found_in_the_root_and_never_outside_it
);

/// Records `command` as process 1 of a container, which `setting` fills in the folder `root`.
fn contained(scratch: &Scratch, source: &str, setting: &str, command: &str) -> Stacks {
    let root = "mkdir -p root; mount -t tmpfs none root; mkdir -p root/bin/.debug root/tmp";
    scratch.write("inside", format!("{root}; {setting}; exec chroot root {command}"));
    scratch.write("outside", "unshare --mount --pid --fork sh -e inside && sleep 0.1");
    scratch.record(&format!("{source} -- sh outside"))
}

fn debug_files_are_found_in_the_root_and_never_outside_it(source: &str) {
    if !(can_use_ebpf() && can_unshare() && can_build("cc -static")) {
        return;
    }
    let scratch = Scratch::new();
    scratch.build("work", "cc -static -Wl,--build-id=0xab1234567890");
    scratch
        .shell("objcopy --only-keep-debug work work.debug; objcopy -S --add-gnu-debuglink=work.debug work")
        .ok();
    let by_id = "root/usr/lib/debug/.build-id/ab";
    for (setting, is_found) in [
        ("cp work.debug root/bin/.debug".into(), true),
        (format!("mkdir -p {by_id}; cp work.debug root/real; ln -s /real {by_id}/1234567890.debug"), true),
        ("ln -s $PWD/work.debug root/bin/work.debug".into(), false),
        ("ln -s ../../work.debug root/bin/work.debug".into(), false),
        (
            "mkdir root/proc; mount -t proc none root/proc; sleep 9 & ln -s /proc/$!/cwd/work.debug root/bin"
                .into(),
            false,
        ),
        ("mkfifo root/bin/work.debug".into(), false),
    ] {
        let stacks =
            contained(&scratch, source, &format!("cp work root/bin; {setting}"), "/bin/work both 50");
        let of_work = stacks.whole().under("work");
        let named = of_work.under("main;both;spend");
        let bare = of_work.matching(|frames| frames.last().unwrap().starts_with("work+0x"));
        let expected = if is_found { named } else { bare };
        assert!(expected.total() > 120_000_000, "{setting}: {stacks}");
    }
}

#[test]
fn a_program_is_found_although_its_main_thread_ended_before_the_profiler_looked() {
    if !(can_use_ebpf() && can_unshare()) {
        return;
    }
    let scratch = Scratch::with_work();
    // The profiler is stopped until the main thread is a zombie.
    let script = "mkdir private; kill -STOP $PPID
        unshare --mount sh -ec 'mount -t tmpfs none private; cp work private; exec private/work serve' &
        until grep -qs '(work) Z' /proc/$!/stat || [ ! -e /proc/$! ]; do sleep 0.05; done
        kill -CONT $PPID; sleep 2; kill $!";
    scratch.write("script", script);
    let stacks = scratch.record("--sample-rate 99 -- sh script");
    assert!(stacks.under("both").total() > 0, "{stacks}");
}

#[test]
#[ignore = "slow: long recordings"]
fn lists_of_generated_code_are_found_by_the_inner_pid_and_never_outside_the_root() {
    if !(can_use_ebpf() && can_unshare() && can_build("cc -static")) {
        return;
    }
    let scratch = with_jit("-static");
    for list in ["map", "dump"] {
        contained(&scratch, "", "cp jit root", &format!("/jit {list}")).assert_time("main;run;other", 200);
    }
    let link = "cp jit root; echo 70000000 100 listed | tee map >root/map; ln -s";
    for (target, is_found) in
        [("/map", true), ("$PWD/map", false), ("../../map", true), ("../../root/map", false)]
    {
        let stacks = contained(&scratch, "", &format!("{link} {target} root/tmp/perf-1.map"), "/jit");
        assert_eq!(stacks.under("listed").total() > 0, is_found, "{target}: {stacks}");
    }
}

#[test]
fn a_running_container_is_named_for_one_who_attaches() {
    if !(can_use_ebpf() && can_unshare() && can_build("cc -static")) {
        return;
    }
    let scratch = Scratch::new();
    scratch.build("work", "cc -static");
    let split =
        "objcopy --only-keep-debug work root/debug; objcopy -S --add-gnu-debuglink=root/debug work root/work";
    scratch.write("inside", format!("mkdir root old; mount -t tmpfs none root; {split}; cd root; mkdir old; pivot_root . old; exec /work serve"));
    let server = scratch.serve("unshare", "--mount sh -e inside");
    let stacks = scratch.record(&format!("--pid {} --sample-rate 999 -d 500ms", server.pid()));
    stacks.assert_mostly(&stacks.whole().under("endless;both;spend"));
}
