//! Go programs, from the oldest and the newest toolchain at hand, as each way of linking makes them.

use crate::support::*;

const MAIN: &str = "runtime.goexit;runtime.main;main.main;main.repeat";

fn built(go: &str, has_c: bool, flags: &[&str]) -> Option<Scratch> {
    (can_use_ebpf() && has_program(go)).then(|| {
        let scratch = Scratch::new();
        let mut build = scratch.command(go, "build -buildvcs=false -o");
        build.arg(scratch.path("stacks")).args(flags).current_dir(program_source("go_stacks"));
        Ran::of(build.env("CGO_ENABLED", if has_c { "1" } else { "0" }).env("CC", "gcc")).ok();
        scratch
    })
}

/// Asserts that nearly all stacks that have `frame` are whole, and pass `path`.
#[track_caller]
fn assert_reached(stacks: &Stacks, frame: &str, path: &str) {
    stacks.under(frame).assert_mostly(&stacks.whole().under(path));
}

/// Asserts that a scenario's time is in whole stacks that pass `path`. It runs until its process has used 200 ms,
/// and the runtime's own threads take an unknown part of those.
#[track_caller]
fn assert_scenario(stacks: &Stacks, scenario: &str, path: &str) {
    assert_reached(stacks, scenario, &format!("{MAIN};{scenario};{path}"));
    assert!(stacks.under(scenario).total() > 100_000_000, "too little under {scenario}: {stacks}");
}

fn has_whole_named_stacks(go: &str, has_c: bool, flags: &[&str]) {
    let Some(scratch) = built(go, has_c, flags) else { return };
    let of_c = if has_c { "c callback nest thread" } else { "" };
    let outputs = "--source ebpf -o run.reel -o out.jsonl";
    let stacks = scratch.record(&format!("{outputs} -- ./stacks compute trace clock grow collect {of_c}"));
    stacks.assert_mostly(&stacks.whole());
    assert_scenario(&stacks, "main.compute", "main.folded;main.inner;main.hot");
    let system = "runtime.Callers;runtime.callers;runtime.systemstack;runtime.callers.func1";
    assert_reached(&stacks, "runtime.callers.func1", &format!("{MAIN};main.trace;{system}"));
    assert_reached(&stacks, "time.now", &format!("{MAIN};main.clock;time.Now;time.now"));
    assert_reached(&stacks, "runtime.copystack", "runtime.goexit;runtime.morestack;runtime.copystack");

    let source = std::fs::read_to_string(program_source("go_stacks/main.go")).unwrap();
    let line = 1 + source.lines().position(|line| line.ends_with("// the inner call")).unwrap();
    let samples = scratch.text("out.jsonl");
    let sample = samples.lines().find(|it| it.contains("main.inner") && it.contains("main.hot")).unwrap();
    let sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let inner = sample["frames"].as_array().unwrap().iter().find(|it| it["name"] == "main.inner").unwrap();
    assert_eq!((&inner["line"], &inner["inlined"]), (&line.into(), &true.into()));
    assert_eq!(inner["file"], program_source("go_stacks/main.go"));

    if has_c {
        let call = "runtime.cgocall;runtime.asmcgocall";
        let back = format!("{call};c_calling_back;runtime.cgocallback;main.calledBack");
        assert_scenario(&stacks, "main.callBack", &format!("{back};main.hot"));
        assert_scenario(&stacks, "main.nest", &format!("{back};main.callC;{call};c_work"));
        assert_reached(&stacks, "c_work", &format!("{MAIN};main.callC;{call};c_work"));
        assert_reached(&stacks, "c_thread;main.hot", "c_thread;c_calling_back;main.calledBack;main.hot");
    }

    std::fs::remove_file(scratch.path("stacks")).unwrap();
    scratch.stackreel("replay run.reel -o again.folded").ok();
    assert_eq!(scratch.read("again.folded"), scratch.read("out.folded"));
}

macro_rules! builds {
    ($($name:ident: $has_c:literal, $flags:expr;)*) => {$(
        mod $name {
            #[test]
            #[ignore = "slow: builds Go programs"]
            fn go_1_19() {
                super::has_whole_named_stacks("go", $has_c, &$flags);
            }

            #[test]
            #[ignore = "slow: builds Go programs"]
            fn go_1_26() {
                super::has_whole_named_stacks("go1.26", $has_c, &$flags);
            }
        }
    )*};
}

builds! {
    stripped: false, ["-ldflags=-s -w"];
    stripped_and_relocatable: false, ["-ldflags=-s -w", "-buildmode=pie"];
    with_c: true, [];
    with_c_and_relocatable: true, ["-ldflags=-w", "-buildmode=pie"];
}

#[test]
fn perf_events_reach_only_one_of_a_threads_stacks_and_say_so() {
    let Some(scratch) = built("go", false, &["-ldflags=-s -w"]) else { return };
    let stacks = scratch.record("--source perf -- ./stacks compute trace");
    assert_scenario(&stacks, "main.compute", "main.folded;main.inner;main.hot");
    let system = stacks.under("runtime.callers.func1");
    system.assert_mostly(&system.under("[truncated];runtime.systemstack"));
}

#[test]
#[ignore = "slow: runs in a guest"]
fn both_stacks_are_copied_in_a_guest_with_the_oldest_kernel() {
    let Some(scratch) = built("go1.26", false, &["-ldflags=-s -w"]).filter(|_| has_guest()) else { return };
    let script = "./stacks $(yes trace | head -n 3000) &
        ./stackreel record --source ebpf --pid $! -d 3s -o out.folded; kill $!";
    scratch.in_guest(KERNELS[0], script, &[]).ok();
    let stacks = scratch.stacks("out.folded");
    assert_reached(&stacks, "runtime.callers.func1", &format!("{MAIN};main.trace;runtime.systemstack"));
}
