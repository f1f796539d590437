//! Exactly the targets are sampled.

use std::collections::BTreeSet;
use std::fs;

use crate::support::*;

with_each_source!(
    threads_have_their_own_names_and_stacks,
    forks_and_execs_are_followed,
    an_attached_process_brings_its_later_children_and_ends_the_run,
    an_attached_process_brings_the_descendants_that_it_has,
    without_children_neither_present_nor_later_ones_are_sampled,
    one_thread_can_be_singled_out,
    only_the_listed_cpus_are_sampled,
);

fn thread_names(stacks: &Stacks) -> BTreeSet<&str> {
    stacks.0.iter().map(|(frames, _)| frames[0].as_str()).collect()
}

fn threads_have_their_own_names_and_stacks(source: &str) {
    let stacks = Scratch::with_work().record(&format!("{source} -- ./work threads"));
    for name in ["first", "second"] {
        let milliseconds = stacks.under(&format!("{name};nest;larger")).total() / 1_000_000;
        assert!((120..180).contains(&milliseconds), "{name}: {milliseconds} ms");
    }
    // Their stacks are deeper than perf events reach.
    assert_eq!(stacks.whole().under("worker;larger").total() > 0, source.ends_with("ebpf"));
}

fn forks_and_execs_are_followed(source: &str) {
    let scratch = Scratch::with_work();
    scratch.build("next", "cc -no-pie");
    let stacks = scratch.record(&format!("{source} -- ./work family ./next"));
    stacks.assert_time("work;main;run;smaller", 150);
    stacks.assert_time("next;main;both", 200);
}

fn an_attached_process_brings_its_later_children_and_ends_the_run(source: &str) {
    let scratch = Scratch::with_work();
    let (_bystander, parent) = (scratch.serve("./work", "serve"), scratch.serve("./work", "late-child"));
    let stacks = scratch
        .record(&format!("{source} --pid {} --sample-rate 999 --duration forever -o run.reel", parent.pid()));
    stacks.assert_time("main;both", 200);
    assert_eq!(thread_names(&stacks), ["work"].into());
}

fn an_attached_process_brings_the_descendants_that_it_has(source: &str) {
    let scratch = Scratch::with_work();
    let master = scratch.serve("./work", "prefork");
    let stacks = scratch.record(&format!("{source} --pid {} --sample-rate 999 -d 700ms", master.pid()));
    assert_eq!(thread_names(&stacks), ["first", "second"].into());
    stacks.assert_mostly(&stacks.whole().under("endless;both"));
    let threads = |flag| {
        scratch.stackreel(&format!("dump {source} --pid {} {flag} -o out.folded", master.pid())).ok();
        scratch.stacks("out.folded").total()
    };
    assert_eq!([threads(""), threads("--no-children")], [5, 1]);
}

fn without_children_neither_present_nor_later_ones_are_sampled(source: &str) {
    let scratch = Scratch::with_work();
    let (master, parent) = (scratch.serve("./work", "prefork"), scratch.serve("./work", "late-child"));
    let pids = format!("{},{}", master.pid(), parent.pid());
    let stacks = scratch.record(&format!("{source} --pid {pids} --no-children -d 1s -o run.reel"));
    assert_eq!(stacks.under("both").total(), 0);
    scratch.stackreel("record --no-children -- true").ends(2, "--pid");
}

#[test]
fn an_empty_profile_says_what_was_seen_and_why() {
    if !can_sample() {
        return;
    }
    let scratch = Scratch::with_work();
    let master = scratch.serve("./work", "prefork");
    let record = |words: &str| scratch.stackreel(&format!("record -o out.folded {words}"));
    record(&format!("--pid {} --no-children -d 200ms", master.pid()))
        .ends(0, "on-cpu has no samples after 0.20 s of 1 process: the target ran for 0.0 ms")
        .ends(0, "use --wall or --offcpu; of its children, --no-children left out 1");
    record("--delay 10s -- true").ends(0, "the run ended before the delay did");
    assert!(!record("-- ./work both 50").ok().stderr.contains("no samples"));
}

#[test]
fn the_profiler_is_no_target_when_it_descends_from_one() {
    if can_sample() {
        let scratch = Scratch::with_work();
        scratch
            .shell("./work both 300 & $0 record --pid $$ --sample-rate 999 -d 500ms -o out.folded; wait")
            .ok();
        let stacks = scratch.stacks("out.folded");
        assert!(thread_names(&stacks).iter().all(|name| !name.starts_with("stackreel")), "{stacks}");
    }
}

#[test]
fn a_kernel_that_bpf_can_deadlock_gets_perf_events() {
    if !(can_use_ebpf() && can_unshare()) {
        return;
    }
    let scratch = Scratch::with_work();
    scratch.write("release", "6.2.0-39-generic\n");
    let run = |words: &str| {
        let inside = format!("mount --bind release /proc/sys/kernel/osrelease && $0 {words}");
        scratch.shell(&format!("unshare --mount sh -c '{inside}' $0"))
    };
    run("record --stats-json stats -o out.folded -- ./work both 20").ends(0, "can deadlock Linux 6.2");
    assert_eq!(scratch.json("stats")["source"], "perf");
    run("record --source ebpf -o out.folded -- true").ends(1, "can deadlock");
    run("io -- true").ends(1, "can deadlock");
}

fn one_thread_can_be_singled_out(source: &str) {
    let scratch = Scratch::with_work();
    let server = scratch.serve("./work", "serve 2");
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().map(Result::unwrap);
    let mut second = threads.filter(|it| fs::read(it.path().join("comm")).unwrap() == b"second\n");
    let tid = second.next().unwrap().file_name().into_string().unwrap();
    let stacks = scratch.record(&format!("{source} --tid {tid} --sample-rate 999 -d 500ms"));
    assert_eq!(thread_names(&stacks), ["second"].into());
    scratch.stackreel(&format!("record --pid {tid}")).ends(1, &format!("thread of process {}", server.pid()));
}

fn only_the_listed_cpus_are_sampled(source: &str) {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    if requires("two CPUs", cpus.len() >= 2) {
        let scratch = Scratch::with_work();
        let pinned = |cpu| format!("taskset -c {cpu} ./work");
        scratch.write("two.sh", format!("{} both 50; {} signal", pinned(cpus[0]), pinned(cpus[1])));
        let stacks = scratch.record(&format!("{source} --cpus {},60000 -- sh two.sh", cpus[1]));
        stacks.assert_time("handler", 200);
        assert_eq!(stacks.under("both").total(), 0);
    }
}

#[test]
#[ignore = "slow: hundreds of processes"]
fn processes_that_live_for_less_than_a_period_get_their_share() {
    if can_use_ebpf() {
        // The CPU idles between them, and stolen time is known only from one tick of a busy CPU to the next.
        let (scratch, stolen) = (Scratch::with_work(), StolenTime::start());
        let stacks = scratch.record("--sample-rate 200 -- ./work brief");
        stacks.assert_time_or_more("main;both", 1650, stolen.milliseconds());
    }
}

#[test]
fn all_means_this_pid_namespace_without_the_profiler() {
    if !(can_use_ebpf() && can_unshare()) {
        return;
    }
    let scratch = Scratch::with_work();
    let _outsider = scratch.serve("./work", "serve 2");
    let serve = "rm -f ready; ./work serve >ready & until [ -s ready ]; do sleep 0.1; done";
    for source in ["ebpf", "perf"] {
        let inside =
            format!("{serve}; $0 record --source {source} -a --sample-rate 999 -d 500ms -o out.folded");
        scratch.shell(&format!("unshare --pid --fork --mount-proc sh -c '{inside}' $0")).ok();
        let stacks = scratch.stacks("out.folded");
        stacks.assert_mostly(&stacks.whole().under("first;endless;both"));
        assert!(thread_names(&stacks).iter().all(|name| ["first", "sh"].contains(name)), "{stacks}");
    }
    scratch.shell("unshare --pid --fork $0 record -a").ends(1, "mount -t proc");
}

#[test]
fn a_cgroup_holds_the_groups_below_it_and_nothing_else() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::with_work();
    for cgroup in Cgroup::of_each_version("inner") {
        let path = &cgroup.0;
        let (member, _outsider) = (scratch.serve("./work", "serve"), scratch.serve("./work", "serve 2"));
        fs::write(path.join("inner/cgroup.procs"), member.pid().to_string()).unwrap();
        for source in ["ebpf", "perf"] {
            let stacks = scratch
                .record(&format!("--source {source} --cgroup {} --sample-rate 999 -d 700ms", path.display()));
            stacks.assert_mostly(&stacks.whole().under("endless;both"));
            assert_eq!(thread_names(&stacks), ["first"].into(), "{source}, {path:?}");
        }
    }
}
