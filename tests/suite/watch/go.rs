//! Go's profiles from outside, beside those that the same process wrote with `runtime/pprof`.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;
use stackreel::pipeline::LabelValue;

use super::*;

/// Debian's, whose labels are a map and whose mutex profile is unscaled, and a new one.
const TOOLCHAINS: [&str; 2] = ["go", "go1.26"];

fn start(go: &str, flags: &str, words: &str) -> Option<(Scratch, Talk)> {
    if !has_program(go) || !can_sample() {
        return None;
    }
    let scratch = Scratch::new();
    Ran::of(scratch.command(go, &format!("build -o records {flags}")).arg(program_source("records.go"))).ok();
    let mut target = Talk::start(scratch.command("./records", words));
    target.hear();
    Some((scratch, target))
}

fn report_of(scratch: &Scratch, target: &Talk) -> Report {
    let _watch = attach(scratch, target.process.pid(), "--memory-limit 1 --no-auto-labels");
    await_report(scratch, 1)
}

fn dump(scratch: &Scratch, target: &Talk, view: &str) -> Stacks {
    scratch.stackreel(&format!("dump --pid {} --view {view} -o dump.folded", target.process.pid())).ok();
    scratch.stacks("dump.folded")
}

/// Values by labels, and by functions with their lines. Those of `shown` stand for a stack, and the
/// others must be those that Go leaves out: its root, and the wrappers of `go` statements and methods.
fn rows(profile: &Profile, shown: &BTreeSet<&str>) -> BTreeMap<String, Vec<i64>> {
    let mut rows = BTreeMap::<_, Vec<i64>>::new();
    for row in &profile.tables()[0].rows {
        let symbols: Vec<_> = profile.frames(row.stack).flat_map(|it| &it.symbols).collect();
        let is_in = |name| symbols.iter().any(|it| &*it.function == name);
        // The program has moved on since it wrote its profiles.
        if is_in("main.write")
            || is_in("time.Sleep")
            || !symbols.iter().any(|it| it.function.starts_with("main."))
        {
            continue;
        }
        let (kept, hidden): (Vec<_>, Vec<_>) =
            symbols.into_iter().partition(|it| shown.contains(&*it.function));
        let is_plumbing = |name: &str| ["runtime.goexit", ".func", "wrap"].iter().any(|it| name.contains(it));
        assert!(hidden.iter().all(|it| is_plumbing(&it.function)), "{hidden:?}");
        let labels =
            row.origin.labels.iter().filter(|(key, _)| !["bytes", "comm", "pid", "tid"].contains(&&***key));
        let frames = kept.iter().map(|it| format!("{}:{}", it.function, it.line));
        let key =
            frames.chain(labels.map(|(key, value)| format!("{key}={value}"))).collect::<Vec<_>>().join(" ");
        let sums = rows.entry(key).or_insert_with(|| vec![0; row.values.len()]);
        sums.iter_mut().zip(&*row.values).for_each(|(sum, value)| *sum += value);
    }
    rows.retain(|_, values| values.iter().any(|value| *value != 0));
    rows
}

#[track_caller]
fn assert_same(scratch: &Scratch, view: &str, ours: &Profile) {
    let own = read_pprof(scratch.path(format!("own-{view}.pb.gz")));
    let [own_view, our_view] = [&own, ours].map(|it| &it.tables()[0].view);
    assert_eq!(own_view.values, our_view.values);
    let shown = own.locations().iter().flat_map(|it| &it.symbols).map(|it| &*it.function).collect();
    let (own, ours) = (rows(&own, &shown), rows(ours, &shown));
    assert!(own.keys().eq(ours.keys()) && !own.is_empty(), "{view}: {own:#?} {ours:#?}");
    for ((stack, own), ours) in own.iter().zip(ours.values()) {
        // Each side has measured the rate of the processor's clock.
        let slack =
            |index: usize| if own_view.values[index].name == "delay" { 10 + own[index] / 50 } else { 1 };
        let is_near = |index: usize| (own[index] - ours[index]).abs() <= slack(index);
        assert!((0..own.len()).all(is_near), "{view} at {stack}: {ours:?}, not {own:?}");
    }
}

#[test]
#[ignore = "slow: builds Go programs"]
fn all_six_profiles_are_those_that_the_process_writes_itself() {
    let builds = TOOLCHAINS.into_iter().zip(["", "-buildmode=pie"]);
    for (scratch, target) in builds.filter_map(|(go, flags)| start(go, flags, "compare")) {
        let pid = target.process.pid();
        scratch.stackreel(&format!("dump --no-auto-labels --pid {pid} -o {{view}}.pb.gz")).ok();
        for view in ["heap", "allocs", "block", "mutex", "goroutine"] {
            assert_same(&scratch, view, &read_pprof(scratch.path(format!("{view}.pb.gz"))));
        }
        let goroutines = read_pprof(scratch.path("goroutine.pb.gz"));
        let has_tenant = |row: &&stackreel::pipeline::profile::Row| {
            row.origin.labels.get("tenant") == Some(&LabelValue::Text("a\nb".into()))
        };
        assert_eq!(
            goroutines.tables()[0].rows.iter().filter(has_tenant).map(|it| it.values[0]).sum::<i64>(),
            7
        );
        assert_eq!(goroutines.quality().truncated, 0);

        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count() as i64;
        let [own, ours] =
            ["own-", ""].map(|it| Stacks::of(&read_pprof(scratch.path(format!("{it}threadcreate.pb.gz")))));
        assert!((own.total()..=threads).contains(&ours.total()), "{own} {ours}");
        assert_eq!(own.under("runtime.allocm").total(), ours.under("runtime.allocm").total());

        scratch
            .stackreel(&format!("record --heap --no-auto-labels -p {pid} -d 200ms -o heap.pprof -o run.reel"))
            .ok();
        assert_same(&scratch, "heap", &read_pprof(scratch.path("heap.pprof")));
        scratch.stackreel("replay run.reel -o again.pprof").ok();
        assert_eq!(scratch.read("again.pprof"), scratch.read("heap.pprof"));

        let report = report_of(&scratch, &target);
        assert_eq!(
            report.files(),
            "allocs block goroutine heap mutex report.html report.json resident threadcreate"
        );
        ["block", "mutex", "goroutine"]
            .into_iter()
            .for_each(|it| assert_same(&scratch, it, &report.profile(it)));
    }
}

#[test]
#[ignore = "slow: builds Go programs"]
fn a_report_has_what_was_allocated_since_the_last_collection_under_a_label() {
    let Some((scratch, target)) = start("go1.26", "", "pending") else { return };
    let collected = dump(&scratch, &target, "heap");
    assert_eq!((collected.under("main.hoard").total() / MIB, collected.under("main.late").total()), (20, 0));
    let heap = report_of(&scratch, &target).profile("heap");
    assert_mebibytes(Stacks::of(&heap).whole().under("main.main;main.hoard").total(), 70..=70);
    let pending = heap.tables()[0].rows.iter().filter(|row| row.origin.labels.contains_key("gc"));
    assert_mebibytes(pending.map(|row| row.values[3]).sum(), 50..=51);
}

#[test]
#[ignore = "slow: builds Go programs"]
fn a_rate_of_0_is_told_as_disabled_and_not_as_empty() {
    let Some((scratch, target)) = start("go1.26", "", "quiet") else { return };
    let report = report_of(&scratch, &target);
    for (view, remedy) in
        [("heap", "MemProfileRate"), ("block", "SetBlockProfileRate"), ("mutex", "SetMutex")]
    {
        report.lacks(view, "disabled");
        report.lacks(view, remedy);
    }
    assert_eq!(report.stacks("goroutine").under("main.waiter").total(), 1);
    let words = format!("record --heap --pid {} -d 200ms -o heap.folded", target.process.pid());
    let ran = scratch.stackreel(&words).ends(0, "is unavailable: it is disabled");
    assert!(ran.stderr.contains("--memory works") && !ran.stderr.contains("--heap-interval"), "{ran:?}");
}

#[test]
#[ignore = "slow: builds Go programs"]
fn without_dwarf_the_sums_can_still_be_read_and_without_symbols_the_goroutines() {
    let Some((scratch, target)) = start("go1.26", "-ldflags=-w", "compare") else { return };
    let report = report_of(&scratch, &target);
    assert_same(&scratch, "mutex", &report.profile("mutex"));
    assert_mebibytes(report.stacks("heap").under("main.hoard").total(), 45..=56);
    assert_same(&scratch, "goroutine", &report.profile("goroutine"));
    report.lacks("threadcreate", "without -w");

    for (scratch, target) in TOOLCHAINS.into_iter().filter_map(|go| start(go, "-ldflags=-s", "compare")) {
        let report = report_of(&scratch, &target);
        assert_same(&scratch, "goroutine", &report.profile("goroutine"));
        for view in ["heap", "allocs", "block", "mutex", "threadcreate"] {
            report.lacks(view, "its binary is stripped");
        }
    }
}

#[test]
#[ignore = "slow: builds Go programs"]
fn running_and_deep_goroutines_are_whole() {
    for (scratch, target) in TOOLCHAINS.into_iter().filter_map(|go| start(go, "", "busy")) {
        let goroutines = dump(&scratch, &target, "goroutine").whole();
        assert_eq!((goroutines.total(), goroutines.under("main.spin").total()), (3, 1), "{goroutines}");
        let depth =
            |(frames, _): &(Vec<String>, i64)| frames.iter().filter(|it| *it == "main.nested").count();
        assert_eq!(goroutines.0.iter().map(depth).max(), Some(5001));
    }
}

#[test]
#[ignore = "slow: builds Go programs"]
fn a_crowd_with_endless_labels_is_counted_whole() {
    let Some((scratch, target)) = start("go1.26", "", "crowd 5000") else { return };
    let profile = report_of(&scratch, &target).profile("goroutine");
    assert_eq!(Stacks::of(&profile).whole().under("main.waiter").total(), 5000);
    assert!(profile.tables()[0].rows.len() < 2100 && profile.quality().pooled > 0);
}

#[test]
#[ignore = "slow: builds Go programs"]
fn what_was_read_outlasts_the_process() {
    let Some((scratch, _)) = start("go1.26", "", "quiet") else { return };
    let mut watch = Talk::start(
        scratch.command(STACKREEL, "watch --no-auto-labels --report-dir reports -- ./records compare"),
    );
    watch.hear();
    watch.process.signal(Signal::USR1);
    let pid = await_report(&scratch, 1).json()["processes"][0]["pid"].to_string();
    scratch.shell(&format!("kill -9 {pid}")).ok();
    assert_eq!(watch.finish(), Some(137));
    let report = await_report(&scratch, 2);
    assert_mebibytes(report.stacks("heap").under("main.hoard").total(), 45..=56);
    assert_eq!(report.stacks("goroutine").under("main.waiter").total(), 10);
    assert_same(&scratch, "block", &report.profile("block"));

    let words = "record --heap -o heap.folded -o run.reel -- ./records brief";
    let mut record = Talk::start(scratch.command(STACKREEL, words));
    record.hear();
    // The capture shows when the heap has been read, and only then may the program end.
    eventually(|| {
        let so_far = scratch.stackreel("replay run.reel --view heap --format folded -o -").stdout;
        Stacks::parse(&so_far).total() >= 20 * MIB
    });
    assert_eq!(record.finish(), Some(0));
    assert_mebibytes(scratch.stacks("heap.folded").under("main.hoard").total(), 20..=20);
}

#[test]
#[ignore = "slow: builds Go programs"]
fn a_program_that_execs_itself_frees_its_heap_and_counts_anew() {
    let _lock = TimingLock::acquire();
    if let Some((scratch, _)) = start("go", "", "quiet") {
        scratch.stackreel("record --heap -o {view}.folded -- ./records twice").ok();
        let hoarded = |view: &str| scratch.stacks(view).under("main.hoard").total();
        assert_mebibytes(hoarded("allocs.folded"), 20..=20);
        assert_mebibytes(hoarded("heap.folded"), 10..=10);
    }
}
