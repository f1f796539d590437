//! Generated code, named by perf maps and jitdumps, live and in perf.data.

use crate::support::*;

with_each_source!(a_function_that_replaces_another_gets_its_own_samples);

pub(super) fn with_jit(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    let source = program_source("jit.c");
    scratch.shell(&format!("cc -O2 -fno-omit-frame-pointer {flags} {source} -o jit")).ok();
    scratch
}

/// Runs `script` with a `/tmp` of its own, in which the scratch folder is `/tmp/here`.
#[track_caller]
pub(super) fn run(scratch: &Scratch, script: &str) -> Ran {
    scratch.write("script", script);
    let setting = "cp $0 stackreel && mkdir -p tmp/here && mount --bind . tmp/here && mount --rbind tmp /tmp";
    let script = "cd /tmp/here && HOME=$PWD exec timeout 200 sh -e script";
    scratch.shell(&format!("unshare --mount sh -c '{setting} && {script}' $0")).ok()
}

#[track_caller]
fn assert_all_three(stacks: &Stacks, stolen: i64) {
    for name in ["first", "second", "other"] {
        stacks.assert_time_or_more(&format!("main;run;{name}"), 200, stolen);
    }
}

fn a_function_that_replaces_another_gets_its_own_samples(source: &str) {
    let _lock = TimingLock::acquire();
    if !(can_unshare() && can_use_ebpf()) {
        return;
    }
    let scratch = with_jit("");
    for list in ["map", "dump"] {
        // Large copies would hold the reader up, and it would then find both functions listed at once.
        let flags = "--stack-bytes 8192 -o out.folded -o run.reel";
        run(&scratch, &format!("./stackreel record {source} {flags} -- ./jit {list}"));
        assert_all_three(&scratch.stacks("out.folded"), 0);
        scratch.stackreel("replay run.reel -o again.folded").ok();
        assert_eq!(scratch.read("again.folded"), scratch.read("out.folded"));
    }
}

#[test]
#[ignore = "slow: long recordings"]
fn a_map_is_not_used_if_it_is_stale_or_another_users() {
    if !(can_use_ebpf() && can_unshare() && can_switch_user()) {
        return;
    }
    let scratch = with_jit("");
    let target =
        |then| format!("map=/tmp/perf-$$.map; echo 70000000 100 listed >$map; {then} $map; exec ./jit");
    for (then, is_used) in [("true", true), ("touch -d yesterday", false), ("chown nobody", false)] {
        let ran = run(&scratch, &format!("./stackreel record -o out.folded -- sh -c '{}'", target(then)));
        assert_eq!(scratch.stacks("out.folded").under("listed").total() > 0, is_used, "{then}");
        assert_eq!(ran.stderr.contains("no perf map or jitdump lists"), !is_used, "{ran:?}");
    }
}

#[test]
#[ignore = "slow: long recordings"]
fn perf_data_has_its_names_from_the_lists_where_they_are_sure() {
    if !(can_record_with_perf() && can_unshare() && can_switch_user()) {
        return;
    }
    let (scratch, stolen) = (with_jit(""), StolenTime::start());
    let record = "perf record -q -N --no-bpf-event -e cpu-clock:u -F 999 --call-graph dwarf -o in";
    run(&scratch, &format!("{record} -k mono -- ./jit dump; ./stackreel replay in -o out.folded"));
    assert_all_three(&scratch.stacks("out.folded"), stolen.milliseconds());

    // Neither a map nor a jitdump on another clock says when an address changed hands.
    let elsewhere = "mkdir -p away; mv in /tmp/perf-*.map away; ./stackreel replay away/in";
    let plain = ["dump", "dump true", "map"].map(|words| format!("{words}; ./stackreel replay in"));
    for rest in plain.into_iter().chain([format!("map; {elsewhere}")]) {
        run(&scratch, &format!("{record} -- ./jit {rest} -o out.folded"))
            .ends(0, "replaced at an unknown time");
        let stacks = scratch.stacks("out.folded");
        stacks.assert_time_or_more("main;run;other", 200, stolen.milliseconds());
        assert_eq!(stacks.under("first").total() + stacks.under("second").total(), 0);
    }
    let script = format!("{record} -- ./jit map; chown nobody /tmp/perf-*.map; ./stackreel replay in");
    assert!(!run(&scratch, &script).ends(0, "belongs to another user").stdout.contains("other"));
}

#[test]
#[ignore = "slow: runs large programs"]
fn a_jvm_that_writes_a_map_has_no_frame_twice() {
    if !can_unshare() || !can_use_ebpf() || !has_program("javac") {
        return;
    }
    let scratch = Scratch::new();
    scratch.shell(&format!("javac -Xlint:all -Werror -d . {}", program_source("Compiled.java"))).ok();
    let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline";
    run(&scratch, &format!("./stackreel record -o out.folded -- java {flags} -Xbatch Compiled"));
    let hot =
        scratch.stacks("out.folded").matching(|frames| frames.iter().any(|it| it.contains("Compiled.hot")));
    let is_once = |frames: &[String]| {
        let java =
            frames.iter().filter(|it| it.contains("Compiled.")).map(|it| it.split(" (Compiled.java").next());
        java.eq([Some("Compiled.main"), Some("Compiled.outer"), Some("Compiled.hot")])
    };
    assert!(hot.whole().total() > 0 && hot.whole().matching(is_once).total() == hot.whole().total(), "{hot}");
    assert!(scratch.shell("cat tmp/perf-*.map").ok().stdout.contains("Compiled.hot"));
}
