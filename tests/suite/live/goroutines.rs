//! Go's pprof labels on samples, and parked goroutines in the view `wall`.

use serde_json::Value;

use crate::support::*;

const IDLE: i64 = 500;

fn built(go: &str, has_c: bool, flags: &[&str]) -> Option<Scratch> {
    (can_use_ebpf() && has_program(go)).then(|| {
        let scratch = Scratch::new();
        let mut build = scratch.command(go, "build -o requests");
        build.args(flags).arg(program_source("requests.go"));
        Ran::of(build.env("CGO_ENABLED", if has_c { "1" } else { "0" }).env("CC", "gcc")).ok();
        scratch
    })
}

/// The labels of the samples that pass `function` and have a route, of which there must be some. A program's first
/// samples may have none.
#[track_caller]
fn labels_under(scratch: &Scratch, view: &str, function: &str) -> Vec<Value> {
    let text = scratch.stackreel(&format!("replay run.reel --view {view} --format jsonl -o -")).ok().stdout;
    let samples = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let passes = |it: &Value| it["frames"].as_array().unwrap().iter().any(|it| it["name"] == function);
    let labels = samples.filter(passes).map(|it| it["labels"].clone());
    let found: Vec<_> = labels.filter(|it| it["route"].is_string()).collect();
    assert!(!found.is_empty(), "no sample of {view} passes {function}");
    found
}

fn has_labels_and_parked_goroutines(go: &str, has_c: bool, flags: &[&str]) {
    let Some(scratch) = built(go, has_c, flags) else { return };
    let modes = "--profile --offcpu --wall --sample-rate 299";
    let live = scratch.record(&format!("{modes} --view wall -o run.reel -- ./requests {IDLE} 10000"));
    let replay = |words: &str| {
        scratch.stackreel(&format!("replay run.reel -o out.folded {words}")).ok();
        scratch.stacks("out.folded")
    };
    assert_eq!(replay("--view wall").0, live.0);

    for (function, route) in [("main.pay", "/pay"), ("main.browse", "/browse")] {
        assert!(labels_under(&scratch, "on-cpu", function).iter().all(|it| it["route"] == route));
    }
    let paying = replay("--view on-cpu --where route=/pay");
    assert!(paying.under("main.pay").total() > 0 && paying.under("main.browse").total() == 0, "{paying}");

    for labels in labels_under(&scratch, "off-cpu", "main.napping") {
        assert!((0..12).all(|it| labels[format!("key{it}")] == *it.to_string()), "{labels}");
        assert_eq!(labels["long"], *"x".repeat(1024));
    }
    for view in ["off-cpu", "wall"] {
        for labels in labels_under(&scratch, view, "main.blocked") {
            assert!(
                labels["state"] != "a;\n\x1b[2J" && labels["exported_state"] == "a;\n\x1b[2J",
                "{labels}"
            );
        }
    }
    let shown = scratch.stackreel("replay run.reel --view wall --format stacks -o -").ok().stdout;
    assert!(shown.contains("exported_state=a;") && !shown.contains('\x1b'));

    // The blocked goroutine lives about as long as the idle ones, and counts only under its thread.
    assert_eq!(replay("--view wall --where state=suspended").under("main.blocked;syscall.Read").total(), 0);
    let elapsed = live.under("main.blocked").total();
    let idle = replay("--view wall --where route=/idle --where state=suspended");
    let idle = idle.whole().under("runtime.goexit;main.under;main.idle;runtime.gopark").total();
    assert!((IDLE / 3..IDLE * 3).contains(&(idle / elapsed)), "{idle} ns in {elapsed} ns");
    assert_eq!(live.under("runtime.forcegchelper").total(), 0);
}

#[test]
fn go_1_19_stripped() {
    has_labels_and_parked_goroutines("go", false, &["-ldflags=-s -w"]);
}

#[test]
#[ignore = "slow: builds Go programs"]
fn go_1_26_stripped() {
    has_labels_and_parked_goroutines("go1.26", false, &["-ldflags=-s -w"]);
}

#[test]
#[ignore = "slow: builds Go programs"]
fn go_1_26_with_c() {
    has_labels_and_parked_goroutines("go1.26", true, &["-ldflags=-linkmode=external", "-buildmode=pie"]);
}
