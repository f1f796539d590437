//! CPUs that a hypervisor takes away, and CPUs that come online.

use crate::support::*;

#[test]
fn stolen_time_is_not_charged() {
    let scratch = Scratch::new();
    Ran::of(scratch.command("cc", "-O2 -o steal").arg(program_source("steal.c"))).ok();
    for period in [100, 1001, 10_101] {
        for (run, stolen) in [(1000, 0), (300, 100), (3000, 3000), (40_000, 60_000)] {
            let ran = Ran::of(&mut scratch.command("./steal", &format!("{period} {run} {stolen}"))).ok();
            let charged: i64 = ran.stdout.trim().parse().unwrap();
            assert!(
                (9900..=10_100).contains(&charged),
                "{charged} ms of 10,000 with {period}, {run}, {stolen}"
            );
        }
    }
}

/// The second CPU is offline at the start, and later goes and comes back between two looks at the list.
#[test]
#[ignore = "slow: runs in a guest"]
fn a_cpu_that_comes_online_is_sampled_in_a_guest() {
    if !has_guest() {
        return;
    }
    let scratch = Scratch::with_work();
    scratch.write(
        "plug.sh",
        "online=/sys/devices/system/cpu/cpu1/online
         echo 1 >$online; sleep 1; taskset 2 ./work both 100
         kill -STOP $PPID; echo 0 >$online; echo 1 >$online; kill -CONT $PPID; sleep 1; taskset 2 ./work signal",
    );
    let script = "for source in ebpf perf; do
        echo 0 >/sys/devices/system/cpu/cpu1/online
        ./stackreel --source $source --sample-rate 99 -o $source.folded -- sh plug.sh || exit
    done";
    scratch.in_guest(KERNELS[0], script, &[]).ends(0, "a CPU came online");
    for name in ["ebpf.folded", "perf.folded"] {
        let stacks = scratch.stacks(name).whole();
        assert!(
            stacks.under("main;both").total() > 0 && stacks.under("handler").total() > 0,
            "{name}: {stacks}"
        );
    }
}
