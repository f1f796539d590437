//! Kernels without `sched_exit_tp`, and the limits that stock Debian puts on its users.

use super::*;

#[test]
#[ignore = "slow: runs in a guest"]
fn waits_are_traced_at_the_end_of_system_calls_in_a_guest() {
    for kernel in KERNELS.into_iter().filter(|_| has_guest()) {
        let scratch = with_waits("");
        let script = "echo './waits causes >causes.json; ./waits locks >locks.json' >all.sh
            ./stackreel --source ebpf --offcpu --locks --wall --kernel-stacks -o run.reel -- sh all.sh
            ./waits serve 1 >ready & until [ -s ready ]; do sleep 1; done
            ./stackreel dump --source ebpf --pid $! -o all.folded
            mkdir /sys/fs/cgroup/own; echo $! >/sys/fs/cgroup/own/cgroup.procs
            ./stackreel --source ebpf --offcpu --cgroup /sys/fs/cgroup/own --duration 3s -o group.folded";
        scratch.in_guest(kernel, script, &[]).ok();
        let run = |truth| Recorded::read(&scratch, "run.reel", &scratch.text(truth));
        off_cpu::assert_causes(&run("causes.json"), true);
        off_cpu::assert_locks(&run("locks.json"));
        assert!(!run("locks.json").rows("lock-holders", "holder").is_empty());
        // An emulated machine can take longer over one look than this wait lasts.
        assert!(!run("locks.json").rows("wall", "locks").is_empty());
        assert!(!run("locks.json").rows("off-cpu", "futex_wait_[k]").is_empty());
        let group = scratch.stacks("group.folded");
        assert!(group.under("pause").total() > 1_000_000_000, "{group}");
        assert_eq!(group.matching(|frames| frames[0] == "sh").total(), 0);
        let threads = scratch.stacks("all.folded").whole();
        assert_eq!(
            ["parked", "contend", "busy;burn"].map(|it| threads.under(it).total()),
            [2, 1, 1],
            "{threads}"
        );
    }
}

#[test]
#[ignore = "slow: runs in a guest"]
fn a_user_of_stock_debian_gets_wall_time_and_is_told_how_to_get_more_in_a_guest() {
    if has_guest() {
        let scratch = with_waits("");
        let script = r#"echo 1 >/proc/sys/kernel/yama/ptrace_scope
            user() { su nobody -c "cd /scratch; $1"; }
            user './stackreel --wall -o run.reel -- sh -c "sleep 1; ./waits locks; true"' >locks.json
            ! user './stackreel --offcpu -o off.reel -- true' 2>off-cpu.txt
            user './waits serve >ready & echo $! >pid; until [ -s ready ]; do sleep 1; done'
            ! user './stackreel dump --pid $(cat pid)' 2>yama.txt
            echo 0 >/proc/sys/kernel/yama/ptrace_scope
            user './stackreel dump --pid $(cat pid) -o all.folded'"#;
        scratch.in_guest(KERNELS[0], script, &[]).ends(0, "perf_event_paranoid");
        let text = |name| scratch.text(name);
        assert!(text("off-cpu.txt").starts_with("error: ") && text("off-cpu.txt").contains("paranoid=2"));
        assert!(text("yama.txt").contains("kernel.yama.ptrace_scope=0"), "{}", text("yama.txt"));
        assert_eq!(scratch.stacks("all.folded").whole().under("parked").total(), 2);
        Recorded::read(&scratch, "run.reel", &text("locks.json")).assert_time("wall", "time_out", "wall", 50);
    }
}

#[test]
#[ignore = "slow: runs in a guest"]
fn waits_and_blocked_threads_have_whole_stacks_in_a_guest_with_an_older_kernel() {
    if has_guest() {
        let scratch = with_waits("");
        let script = "echo './waits causes >causes.json; ./waits locks >locks.json
                ./waits serve >ready & until [ -s ready ]; do sleep 0.1; done; sleep 0.5; kill $!' >all.sh
            ./stackreel --source ebpf --offcpu --locks --wall --sample-rate 9 --kernel-stacks -o run.reel -- sh all.sh";
        scratch.in_guest(OLDER_KERNEL, script, &[]).ok();
        let run = |truth| Recorded::read(&scratch, "run.reel", &scratch.text(truth));
        off_cpu::assert_causes(&run("causes.json"), true);
        let locks = run("locks.json");
        assert_eq!(main_label(&locks.rows("mutex", "contend"), "lock"), "lock");
        assert!(!locks.rows("lock-holders", "holder").is_empty());
        assert!(!locks.rows("off-cpu", "futex_wait_[k]").is_empty());
        for view in ["off-cpu", "wall"] {
            let folded =
                scratch.stackreel(&format!("replay run.reel --view {view} -o - --format folded")).ok();
            Stacks::parse(&folded.stdout).assert_paths(&["deep;nest;parked", "interrupted;handler;parked"]);
        }
    }
}
