//! All modes at once, when the target, the machine or stackreel itself is in trouble.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const OUTPUTS: &str = "-o run.reel -o {view}.folded --pmu-output pmu.json --stats-json stats.json";

fn record() -> String {
    format!("record {ALL_MODES} {OUTPUTS}")
}

fn total(stats: &Value, view: &str, value: &str) -> f64 {
    stats["views"][view]["totals"][value].as_f64().unwrap_or_else(|| panic!("{view}: {stats}"))
}

#[track_caller]
fn assert_replays_alike(scratch: &Scratch) {
    scratch.stackreel("replay run.reel -o {view}.again --format folded").ok();
    for view in scratch.json("stats.json")["views"].as_object().unwrap().keys() {
        assert!(scratch.read(&format!("{view}.again")) == scratch.read(&format!("{view}.folded")), "{view}");
    }
}

/// Starts a recording of a command that prints its pid and then runs `script`.
fn launch(scratch: &Scratch, script: &str) -> (Background, String) {
    scratch.write("target.sh", format!("echo $$ >pid.new; mv pid.new pid; {script}"));
    let recorder = scratch.start(STACKREEL, &format!("{} -- sh target.sh", record()));
    eventually(|| scratch.path("pid").exists());
    (recorder, scratch.text("pid").trim().into())
}

#[test]
#[ignore = "slow: stress"]
fn a_parallel_build_has_whole_stacks_and_its_times_add_up() {
    let _lock = TimingLock::acquire();
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::new();
    let build = format!("seq 6 | xargs -P4 -I% cc -O2 -c {} -o %.o", program_source("waits.c"));
    scratch.write("build.sh", build);
    scratch.stackreel(&format!("{} -- sh build.sh", record())).ok();
    let stats = scratch.json("stats.json");
    let parts = total(&stats, "on-cpu", "cpu") + total(&stats, "off-cpu", "offcpu");
    assert!((parts / total(&stats, "wall", "wall") - 1.0).abs() < 0.1, "{stats}");
    for stacks in ["on-cpu.folded", "off-cpu.folded"].map(|name| scratch.stacks(name)) {
        stacks.assert_mostly(&stacks.whole());
    }
    assert!(
        ["io", "allocs"]
            .iter()
            .all(|view| scratch.stacks(&format!("{view}.folded")).under("cc1").total() > 0)
    );
    assert_replays_alike(&scratch);
}

#[test]
fn a_target_that_execs_and_is_then_killed_keeps_both_its_programs() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::with_work();
    let script = "n=0; while [ $((n += 1)) -lt 50000 ]; do :; done; exec ./work serve >ready";
    let (mut recorder, pid) = launch(&scratch, script);
    eventually(|| std::fs::read(scratch.path("ready")).is_ok_and(|it| !it.is_empty()));
    scratch.shell(&format!("sleep 0.3; kill -9 {pid}")).ok();
    assert_eq!(recorder.0.wait().unwrap().code(), Some(128 + 9));
    let stacks = scratch.stacks("on-cpu.folded");
    assert!(stacks.under("sh").total() > 0 && stacks.under("first;endless").total() > 0, "{stacks}");
    assert_replays_alike(&scratch);
}

#[test]
#[ignore = "slow: stress"]
fn a_stopped_recorder_holds_no_target_up_and_loses_nothing_uncounted() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::new();
    Ran::of(scratch.command("cc", "-O2 -pthread -o files").arg(program_source("files.c"))).ok();
    let script = "until [ -e go ]; do sleep 0.01; done; ./files bytes 500000; touch done";
    let (mut recorder, _) = launch(&scratch, script);
    recorder.signal(Signal::STOP);
    scratch.write("go", "");
    eventually(|| scratch.path("done").exists());
    recorder.signal(Signal::CONT);
    assert!(recorder.0.wait().unwrap().success());
    let calls = scratch.stacks("io.folded").under("files;read").total();
    assert!((500_000..500_010).contains(&calls), "{calls}");
    assert_replays_alike(&scratch);
}

#[test]
#[ignore = "slow: stress"]
fn threads_that_come_and_go_while_the_recorder_is_stopped_are_charged_their_lives() {
    let _lock = TimingLock::acquire();
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::new();
    scratch.shell("cp /bin/sleep brief; cp /bin/sleep late").ok();
    let script = "until [ -e go ]; do sleep 0.01; done; sleep 2; ./brief 1; touch done; ./late 1";
    let (mut recorder, _) = launch(&scratch, script);
    recorder.signal(Signal::STOP);
    scratch.write("go", "");
    eventually(|| scratch.path("done").exists());
    scratch.shell("sleep 0.2").ok();
    recorder.signal(Signal::CONT);
    assert!(recorder.0.wait().unwrap().success());
    let stacks = scratch.stacks("wall.folded");
    for name in ["brief", "late"] {
        assert!((700..1500).contains(&(stacks.under(name).total() / 1_000_000)), "{name}: {stacks}");
    }
}

#[test]
#[ignore = "slow: stress"]
fn too_few_descriptors_are_named_as_the_cause() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::with_work();
    let mut outcomes = BTreeSet::new();
    for limit in [8, 20, 40, 60, 80, 100, 256] {
        let ran = scratch.shell(&format!("ulimit -n {limit}; $0 {} -- ./work both 20", record()));
        let is_named = ran.stderr.contains("open files");
        let is_whole = ran.status == Some(0) && scratch.stacks("on-cpu.folded").under("main").total() > 0;
        assert!(is_whole || (is_named && matches!(ran.status, Some(0 | 1))), "{limit}: {ran:?}");
        outcomes.insert(is_whole);
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
#[ignore = "slow: stress"]
fn a_disk_that_fills_in_the_middle_leaves_the_capture_so_far_and_the_other_outputs() {
    if !can_use_ebpf() || !can_unshare() {
        return;
    }
    let scratch = Scratch::with_work();
    scratch.write(
        "inside.sh",
        format!(
            "mkdir small; mount -t tmpfs -o size=8m none small
             $1 record {ALL_MODES} -o small/run.reel -o small/page.html -o out.folded -- sh -c \
                 './work both 300; cat /dev/zero >small/rest; ./work both 300; touch ended'
             status=$?; cp small/run.reel .; ls -A small; exit $status"
        ),
    );
    let ran = scratch.shell("unshare --mount sh inside.sh $0").ends(1, "small/run.reel");
    assert!(ran.stderr.contains("No space left") && ran.stdout.ends_with("rest\nrun.reel\n"), "{ran:?}");
    assert!(scratch.path("ended").exists());
    scratch.stackreel("replay run.reel -o part.folded").ok();
    let [part, all] = ["part.folded", "out.folded"].map(|name| scratch.stacks(name).under("work").total());
    assert!(0 < part && part < all, "{part} of {all}");
}

#[test]
fn kill_9_leaves_no_program_and_no_file_and_the_target_runs_on() {
    if !can_use_uprobes() {
        return;
    }
    let scratch = Scratch::with_work();
    let (recorder, _) =
        launch(&scratch, "until [ -e go ]; do sleep 0.01; done; ./work both 20 && touch done");
    let listed = scratch.shell(&format!("cat /proc/{}/fdinfo/* | sed -n 's/^prog_id://p'", recorder.pid()));
    let programs: BTreeSet<u32> = listed.stdout.split_whitespace().map(|id| id.parse().unwrap()).collect();
    let are_loaded = || aya::programs::loaded_programs().flatten().any(|it| programs.contains(&it.id()));
    assert!(programs.len() > 5 && are_loaded());
    eventually(|| scratch.path("run.reel").exists());
    drop(recorder);
    eventually(|| !are_loaded());
    scratch.write("go", "");
    eventually(|| scratch.path("done").exists());
    assert_eq!(scratch.files(), ["done", "go", "pid", "run.reel", "target.sh", "work"]);
}
