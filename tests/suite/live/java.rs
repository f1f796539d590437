//! Java with no flags for the profiler's sake, on the JVM on the path and on those of `tests/jdks.sh`.
//!
//! When a method is compiled is up to the JVM, so these ask which stacks there are, and little of their times.

use std::sync::OnceLock;

use crate::support::*;

with_each_source!(
    stacks_pass_through_all_kinds_of_frames,
    every_mode_sees_a_running_jvm,
    a_wait_that_lasts_until_the_exit_has_its_names
);

const RECORD: &str = "--by function --sample-rate 199";

/// A folder with the classes of `Scenes.java`.
fn with_scenes() -> Option<Scratch> {
    static ARCHIVE: OnceLock<Vec<u8>> = OnceLock::new();
    let scratch = (has_program("java") && has_program("javac")).then(Scratch::new)?;
    let archive = ARCHIVE.get_or_init(|| {
        let javac = "javac --release 8 -Xlint:all,-options -Werror -d .";
        scratch.shell(&format!("{javac} {} && tar -cf classes.tar shop", program_source("Scenes.java"))).ok();
        scratch.read("classes.tar")
    });
    scratch.write("classes.tar", archive);
    scratch.shell("tar -xf classes.tar").ok();
    Some(scratch)
}

/// Each installed JDK's major version and launcher.
fn jdks() -> Vec<(u32, String)> {
    installed_versions("jdks", "java")
}

/// The stacks with `Scenes`' methods by their bare names, and no frame's file.
fn short(stacks: Stacks) -> Stacks {
    let short =
        |frame: &String| frame.split(" (").next().unwrap().trim_start_matches("shop.Scenes.").to_owned();
    Stacks(stacks.0.iter().map(|(frames, value)| (frames.iter().map(short).collect(), *value)).collect())
}

fn record(scratch: &Scratch, options: &str, java: &str, scene: &str) -> Stacks {
    short(scratch.record(&format!("{RECORD} {options} -- {java} -cp . shop.Scenes {scene}")))
}

/// Asserts that nearly all stacks in `stir` have each of its callers once, and in order.
#[track_caller]
fn assert_no_caller_is_skipped(stacks: &Stacks) {
    let stirring = stacks.under("stir");
    let chain = ["burn", "batch", "relay", "stir"].map(String::from);
    stirring.assert_mostly(&stirring.whole().matching(|frames| frames.windows(4).any(|it| it == chain)));
}

fn assert_calls(stacks: &Stacks) {
    assert_no_caller_is_skipped(stacks);
    let deep = stacks.under("dive;stir");
    deep.assert_mostly(&deep.matching(|frames| frames.iter().filter(|it| *it == "dive").count() == 300));
    stacks.assert_paths(&["main;calls;compress;java.util.zip.Deflater.deflate;deflate"]);
    stacks.assert_paths(&[
        "main;calls;java.lang.Class.forName0;JVM_FindClassFromCaller;shop.Late.<clinit>;burn",
    ]);
    stacks.assert_paths(&["main;calls;handled;burn"]);
    let java = stacks.under("calls");
    java.assert_mostly(
        &java.whole().matching(|frames| frames[0] == "main" && !frames.contains(&"call_stub".into())),
    );
}

fn stacks_pass_through_all_kinds_of_frames(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    assert_calls(&record(&scratch, &format!("{source} -o run.reel"), "java", "calls"));
    scratch
        .shell(
            "rm -r shop && $0 replay --by function run.reel -o again.folded && cmp out.folded again.folded",
        )
        .ok();
}

#[test]
fn each_tier_has_every_caller_and_its_line() {
    let Some(scratch) = with_scenes().filter(|_| can_sample()) else { return };
    let line = line_ending_in("Scenes.java", "the relay's line");
    for tier in ["-Xint", "-Xbatch -XX:TieredStopAtLevel=1", "-Xbatch -XX:-TieredCompilation"] {
        let stacks = scratch.record(&format!("--sample-rate 199 -- java {tier} -cp . shop.Scenes calls"));
        let stirring = stacks.matching(|frames| frames.iter().any(|it| it.starts_with("shop.Scenes.stir ")));
        stirring.assert_mostly(&stirring.under(&format!("shop.Scenes.relay (Scenes.java:{line})")));
        assert_no_caller_is_skipped(&short(stacks));
    }
}

fn every_mode_sees_a_running_jvm(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    let server = scratch.serve("java", "-cp . shop.Scenes serve");
    let target = format!("--by function {source} --pid {}", server.pid());
    let sleeper =
        "a sleeper with a long name;java.lang.Thread.run;java.util.concurrent.locks.LockSupport.park";
    scratch.stackreel(&format!("record --profile --wall --offcpu {target} -d 1.5 -o {{view}}.folded")).ok();
    let view = |name: &str| short(scratch.stacks(&format!("{name}.folded")));
    view("on-cpu").assert_paths(&["main;serve;burn"]);
    view("wall").assert_paths(&["main;serve;burn"]);
    view("wall").assert_paths(&["счёт;queue"]);
    view("wall").assert_paths(&[sleeper]);
    view("off-cpu").assert_paths(&[sleeper]);
    scratch.stackreel(&format!("dump {target} -o threads.folded")).ok();
    view("threads").assert_paths(&[sleeper]);
    if source.ends_with("ebpf") {
        scratch.stackreel(&format!("record --locks --io {target} -d 1 -o {{view}}.folded")).ok();
        view("mutex").assert_paths(&["счёт;queue"]);
        view("io").assert_paths(&["main;serve;java.io.FileOutputStream.write"]);
    }
}

#[test]
fn no_root_is_needed() {
    let Some(scratch) = with_scenes().filter(|_| can_sample_as_nobody()) else { return };
    scratch.as_nobody(&format!("record {RECORD} -o out.folded -- java -cp . shop.Scenes calls")).ok();
    assert_calls(&short(scratch.stacks("out.folded")));
}

#[test]
fn a_jvm_with_pids_of_its_own_has_its_frames_and_its_threads_names() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf() && can_unshare()) else { return };
    assert_calls(&record(
        &scratch,
        "",
        "unshare --pid --fork --mount-proc java -XX:+PerfDisableSharedMem",
        "calls",
    ));
}

/// The JVM touches all of its heap as it starts.
fn assert_the_heap_is_named(scratch: &Scratch, java: &str) {
    let java = format!("{java} -Xms64m -Xmx64m -XX:+AlwaysPreTouch");
    let server = scratch.serve("env", &format!("{java} -cp . shop.Scenes serve"));
    let stacks = scratch.record(&format!("--memory -d 0.5 --pid {}", server.pid()));
    let heap = stacks.under("[java heap]").total();
    assert!((48 << 20..80 << 20).contains(&heap), "{java}: {heap} bytes: {stacks}");
}

#[test]
fn resident_memory_in_the_heap_is_named() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf()) else { return };
    assert_the_heap_is_named(&scratch, "java");
}

#[test]
#[ignore = "slow: needs other JDKs"]
fn the_heaps_of_other_versions_and_of_zgc_are_named() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf()) else { return };
    for (version, java) in jdks() {
        assert_the_heap_is_named(&scratch, &java);
        if version >= 24 {
            assert_the_heap_is_named(&scratch, &format!("{java} -XX:+UseZGC"));
        }
    }
}

fn assert_no_class_gets_the_name_of_an_unloaded_one(scratch: &Scratch, java: &str) {
    let stacks = record(scratch, "", java, "unload");
    for (caller, other) in [("callA", "B"), ("callB", "A")] {
        let wrong = stacks.under(&format!("{caller};shop.Scenes$Plugin{other}.run"));
        assert_eq!(wrong.total(), 0, "{wrong}");
    }
    stacks.assert_paths(&["unload;callB;shop.Scenes$PluginB.run;batch"]);
}

#[test]
fn no_class_gets_the_name_of_an_unloaded_one() {
    let Some(scratch) = with_scenes().filter(|_| can_sample()) else { return };
    assert_no_class_gets_the_name_of_an_unloaded_one(&scratch, "java");
}

#[test]
#[ignore = "slow: needs other JDKs"]
fn other_versions_have_the_same_stacks() {
    let Some(scratch) = with_scenes().filter(|_| can_sample()) else { return };
    for (_, java) in jdks() {
        assert_calls(&record(&scratch, "", &java, "calls"));
        assert_no_class_gets_the_name_of_an_unloaded_one(&scratch, &java);
    }
}

#[test]
#[ignore = "slow: needs other JDKs"]
fn threads_are_named_however_objects_are_laid_out() {
    let Some(scratch) = with_scenes().filter(|_| can_sample()) else { return };
    let layouts =
        [(8, "-XX:-UseCompressedOops"), (17, "-XX:+UseZGC -Xmx64m"), (25, "-XX:+UseCompactObjectHeaders")];
    for (version, java) in jdks() {
        for (_, layout) in layouts.into_iter().filter(|(since, _)| version >= *since) {
            let server = scratch.serve(&java, &format!("{layout} -cp . shop.Scenes serve"));
            scratch.stackreel(&format!("dump --pid {} -o out.folded", server.pid())).ok();
            let stacks = scratch.stacks("out.folded");
            for name in ["main", "счёт", "a sleeper with a long name"] {
                assert_eq!(stacks.matching(|it| it[0] == name).total(), 1, "{version} {layout}: {stacks}");
            }
        }
    }
}

#[test]
#[ignore = "slow: needs other JDKs"]
fn a_virtual_thread_is_on_its_carrier_and_is_cut_where_its_frames_are_in_the_heap() {
    let Some(scratch) = with_scenes().filter(|_| can_sample()) else { return };
    for (_, java) in jdks().into_iter().filter(|(version, _)| *version >= 21) {
        let stacks = record(&scratch, "", &java, "virtual");
        stacks.assert_paths(&[
            "java.util.concurrent.ForkJoinPool.runWorker;java.lang.VirtualThread.run;spin;batch",
        ]);
        let resumed = stacks
            .under("spin")
            .matching(|frames| frames.iter().any(|it| it == "resumed" || it == "[truncated]"));
        let may_be_caller = |frame: &&String| *frame == "resumed" || *frame == "[unknown]";
        let lacks_callers =
            resumed.whole().matching(|frames| frames.iter().filter(may_be_caller).count() < 301);
        assert!(resumed.total() > 0 && lacks_callers.total() == 0, "{stacks}");
    }
}

#[test]
#[ignore = "slow: runs large programs"]
fn javac_has_whole_stacks() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf()) else { return };
    // The command `javac` would end at once, before its last samples are read.
    let stacks = record(&scratch, "", "java", &format!("compile {}", program_source("Scenes.java")));
    let compiling = stacks.matching(|frames| frames.iter().any(|it| it.starts_with("com.sun.tools.javac.")));
    compiling.assert_mostly(&compiling.whole().under("main;main;compile"));
}

fn assert_allocations(scratch: &Scratch, java: &str) {
    // In JDK 8, C1's code takes new buffers by itself until C2 has replaced it, which may be late.
    let java = format!("{java} -Xmx64m -XX:+IgnoreUnrecognizedVMOptions -XX:-FastTLABRefill");
    let allocs = record(scratch, "--heap --view allocs", &java, "allocate");
    for method in ["small", "large"] {
        let own = allocs.matching(|frames| frames.last().is_some_and(|it| it == method));
        let bytes = own.under("main;allocate").total();
        assert!((420_000_000..780_000_000).contains(&bytes), "{bytes} in {method}: {allocs}");
    }
}

#[test]
fn allocations_are_charged_to_their_methods_inside_and_outside_of_buffers() {
    with_scenes().filter(|_| can_use_uprobes()).inspect(|scratch| assert_allocations(scratch, "java"));
}

#[test]
#[ignore = "slow: needs other JDKs"]
fn allocations_are_seen_on_each_jdk() {
    let Some(scratch) = with_scenes().filter(|_| can_use_uprobes()) else { return };
    jdks().iter().for_each(|(_, java)| assert_allocations(&scratch, java));
}

fn a_wait_that_lasts_until_the_exit_has_its_names(source: &str) {
    let Some(scratch) = (has_program("java") && has_program("javac")).then(Scratch::new) else { return };
    let program = "public class Stuck extends Thread {
        public void run() { while (true) java.util.concurrent.locks.LockSupport.park(); }
        public static void main(String[] arguments) throws Exception {
            Thread thread = new Stuck();
            thread.setDaemon(true);
            thread.start();
            while (thread.getState() != State.WAITING) sleep(10);
            sleep(3000);
        } }";
    scratch.write("Stuck.java", program);
    scratch.shell("javac Stuck.java").ok();
    let stacks = short(scratch.record(&format!("{source} --offcpu -- java -cp . Stuck")));
    assert!(stacks.under("Stuck.run").total() > 1_000_000_000, "{stacks}");
}
