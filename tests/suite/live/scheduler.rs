//! The scheduler's metrics and other events than time, against the kernel's own counts.

use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use stackreel::Profiler;
use stackreel::pipeline::profile::Scheduling;
use stackreel::sinks::{Export, Exporter};
use stackreel::sources::{Live, Mode, Target};

use crate::support::*;

with_each_source!(page_faults_go_to_the_stacks_that_took_them);

fn with_crowd() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("crowd", "cc", "crowd.c", "-O2 -pthread");
    scratch
}

/// Asserts that `metrics` have the counts that `crowd` has printed, but for its own start and end.
#[track_caller]
fn assert_true_to_the_kernel(metrics: &Value, printed: &str) {
    let truth: Value = serde_json::from_str(printed).unwrap();
    let seen = metrics["processes"].as_array().unwrap().iter().find(|it| it["pid"] == truth["pid"]).unwrap();
    let number = |path| seen.pointer(path).unwrap().as_f64().unwrap();
    for (name, seen, slack) in [
        ("on_cpu", number("/on_cpu_ns/sum"), 50e6),
        ("queued", number("/runqueue_ns/sum"), 200e6),
        ("sleeps", number("/voluntary") + number("/io_wait"), 15.0),
        ("preempted", number("/preempted"), 15.0),
        ("faults", number("/page_faults"), 100.0),
    ] {
        let truth = truth[name].as_f64().unwrap();
        assert!((seen - truth).abs() <= 0.1 * truth + slack, "{name}: {seen}, not {truth}");
    }
    assert!(number("/on_cpu_ns/p50") <= number("/on_cpu_ns/p99") && number("/on_cpu_ns/min") > 0.0);
    assert_ne!(seen["cycles"], 0, "a counter that is missing is null");
}

#[test]
fn the_metrics_are_the_kernels_and_replay_in_every_format() {
    let _lock = TimingLock::acquire();
    if can_use_ebpf() {
        let scratch = with_crowd();
        let outputs = |name| format!("--pmu-output {name}.json -o {name}.prom -o {name}.pmu.txt --per-pid");
        let words = format!("--pmu --pmu-counter page-faults -o run.reel {} -- ./crowd", outputs("live"));
        let ran = scratch.stackreel(&words).ok();
        assert_true_to_the_kernel(&scratch.json("live.json"), &ran.stdout);

        scratch.stackreel(&format!("replay run.reel {}", outputs("again"))).ok();
        let [_, series, text] = ["json", "prom", "pmu.txt"].map(|ending| {
            let live = scratch.read(&format!("live.{ending}"));
            assert_eq!(live, scratch.read(&format!("again.{ending}")), "{ending}");
            String::from_utf8(live).unwrap()
        });
        assert!(series.contains(r#"comm="a \"b\\ ",reason="preempted"}"#), "{series}");
        assert!(series.contains("# TYPE stackreel_page_faults_total counter"), "{series}");
        assert!(text.contains(", Per-PID) ===") && text.contains(r#"(a "b\ ) ---"#), "{text}");
        assert!(scratch.stackreel("replay run.reel").ok().stdout.contains("Runqueue Latency"));
    }
}

#[test]
#[ignore = "slow: runs in a guest"]
fn the_metrics_are_the_kernels_in_a_guest_too() {
    for kernel in KERNELS.into_iter().filter(|_| has_guest()) {
        let scratch = with_crowd();
        let script =
            "./stackreel --pmu --pmu-counter page-faults --pmu-output pmu.json -o run.reel -- ./crowd";
        let ran = scratch.in_guest(kernel, script, &[]).ok();
        assert_true_to_the_kernel(&scratch.json("pmu.json"), &ran.stdout);
    }
}

#[test]
fn a_full_ring_costs_no_totals() {
    if can_use_ebpf() && has_program("perf") {
        let scratch = Scratch::new();
        // Two threads pass a byte to and fro, which takes at least one switch each way.
        let script = "until [ -e go ]; do sleep 0.01; done; taskset -c 0 perf bench sched pipe -T -l 60000; touch done";
        let mut command =
            scratch.command(STACKREEL, "--pmu --cpus 0 --pmu-output pmu.json -o run.reel -- sh -c");
        let mut recorder =
            Background(command.arg(script).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually(|| scratch.path("run.reel").exists());
        recorder.signal(Signal::STOP);
        scratch.write("go", "");
        eventually(|| scratch.path("done").exists());
        recorder.signal(Signal::CONT);
        assert!(recorder.0.wait().unwrap().success());
        let metrics = scratch.json("pmu.json");
        let number = |path| metrics.pointer(path).unwrap().as_u64().unwrap();
        assert!(number("/averaged") > 0, "the ring was never full");
        assert!(number("/total/on_cpu_ns/count") >= 120_000 && number("/lost") == 0, "{}", metrics["total"]);
    }
}

#[test]
fn an_exporter_and_snapshots_see_the_metrics_grow_but_not_in_a_pause() {
    struct Forward(mpsc::Sender<u64>);
    impl Exporter for Forward {
        fn export(&mut self, metrics: &Scheduling) -> std::io::Result<()> {
            self.0.send(metrics.total().on_cpu.sum()).map_err(std::io::Error::other)
        }
    }
    if can_use_ebpf() {
        let scratch = Scratch::with_work();
        let server = scratch.serve("./work", "serve");
        let source = Live::new().mode(Mode::Scheduler).attach(Target::Processes(vec![server.pid()])).unwrap();
        let (sums, exported) = mpsc::channel();
        let export = Export::new(Forward(sums)).every(Duration::from_millis(100));
        let profiler = Profiler::builder(source).sink(export).start().unwrap();
        let first = exported.iter().find(|sum| *sum > 0).unwrap();
        assert!(exported.iter().any(|sum| sum > first));

        profiler.handle().pause();
        let paused = profiler.handle().snapshot().unwrap().scheduling().unwrap().total();
        std::thread::sleep(Duration::from_millis(200));
        assert!(profiler.stop().unwrap().scheduling().unwrap().total() == paused);
    }
}

#[test]
fn without_privileges_the_metrics_say_what_they_need() {
    if can_switch_user() {
        Scratch::new()
            .as_nobody("--pmu -- true")
            .ends(1, "the scheduler takes eBPF, which cannot be used: it needs root");
    }
}

fn page_faults_go_to_the_stacks_that_took_them(source: &str) {
    let scratch = with_crowd();
    scratch.stackreel(&format!("{source} --profile --event page-faults -o {{view}}.folded -- ./crowd")).ok();
    let faults = scratch.stacks("page-faults.folded").under("main;touch_pages").total();
    assert!((16_000..=24_000).contains(&faults), "{faults}");
    assert!(scratch.stacks("on-cpu.folded").under("contend").total() > 0);
}

#[test]
fn an_unknown_event_is_a_wrong_call_that_lists_the_known() {
    Scratch::new().stackreel("--event page-fault -- true").ends(2, "page-faults, faults");
}
