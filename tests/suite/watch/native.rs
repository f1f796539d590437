//! When a watch of a native program reports, and what.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::*;

/// At this interval each of the program's blocks is sampled, and stands for itself.
const WATCH: &str = "watch --report-dir reports --heap-interval 16KiB";

fn watching(scratch: &Scratch, words: &str) -> Talk {
    let mut talk = Talk::start(scratch.command(STACKREEL, &format!("{WATCH} {words} -- ./greedy begin")));
    talk.hear();
    talk
}

/// A report that is asked for comes after a look at what the program has done so far.
fn ask(scratch: &Scratch, watch: &Talk) -> Report {
    let asked = || triggers(scratch).iter().filter(|it| *it == "request").count();
    let before = asked();
    watch.process.signal(Signal::USR1);
    eventually(|| asked() > before);
    reports(scratch, "reports").pop().unwrap()
}

#[test]
fn a_report_at_the_threshold_has_the_six_profiles_and_the_figures() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = with_greedy();
    let mut watch = watching(&scratch, "--memory-limit 100MiB --threshold 40% --tag build=7");
    watch.say("leak 40");
    let report = await_report(&scratch, 1);
    assert_eq!((watch.finish(), triggers(&scratch)), (Some(0), vec!["threshold".into()]));

    assert_eq!(
        report.files(),
        "allocs block heap mutex report.html report.json resident threadcreate threads"
    );
    assert_mebibytes(report.stacks("heap").whole().under("main;obey;bloat").total(), 36..=40);
    assert_eq!(report.stacks("threadcreate").whole().under("main;start_pool").total(), 3);
    assert_eq!(
        (report.stacks("threads").whole().under("idle").total(), report.stacks("threads").total()),
        (3, 4)
    );
    assert!(report.stacks("block").whole().under("start_pool;nap").total() >= 90_000_000);
    assert!(report.stacks("mutex").whole().under("idle;contend").total() > 0);
    assert_eq!(report.stacks("mutex").under("nap").total(), 0);
    for (view, types) in
        [("block", "contentions delay"), ("mutex", "contentions delay"), ("threads", "threads")]
    {
        let profile = report.profile(view);
        let names: Vec<_> = profile.tables()[0].view.values.iter().map(|it| it.name.as_str()).collect();
        assert_eq!((names.join(" ").as_str(), profile.tags().collect()), (types, vec!["build=7"]));
    }

    let json = report.json();
    assert_eq!((json["limit"].as_i64(), json["limit_source"].as_str()), (Some(100 * MIB), Some("given")));
    assert_eq!(json["command_line"], serde_json::json!(["greedy"]));
    assert_mebibytes(json["used"].as_i64().unwrap(), 40..=45);
    assert_mebibytes(json["processes"][0]["memory"]["RssAnon"].as_i64().unwrap(), 36..=45);
    let history = json["history"].as_array().unwrap();
    assert!(history[0]["used"].as_i64() < Some(10 * MIB) && history.last().unwrap()["used"] == json["used"]);
    let page = std::fs::read_to_string(report.0.join("report.html")).unwrap();
    assert!(page.contains("memory reached the threshold") && page.contains("bloat"));
}

#[test]
fn without_privileges_the_heap_and_the_threads_are_there_and_the_rest_says_why_not() {
    if !can_sample_as_nobody() {
        return;
    }
    let scratch = with_greedy();
    let words = format!("{WATCH} --memory-limit 40MiB --threshold 50 -- ./greedy leak60");
    scratch.as_nobody(&words).ends(0, "warning: the threadcreate profile is unavailable");
    let report = await_report(&scratch, 1);
    assert_mebibytes(report.stacks("heap").whole().under("main;bloat").total(), 15..=60);
    assert_eq!(report.stacks("threads").under("idle").total(), 3);
    report.lacks("threadcreate", "it takes eBPF");
}

#[test]
fn it_reports_again_only_after_a_real_fall_and_each_time_counts_the_threads_anew() {
    if !can_sample() {
        return;
    }
    let scratch = with_greedy();
    let mut watch = watching(&scratch, "--memory-limit 400MiB --threshold 10");
    watch.say("grow 44");
    await_report(&scratch, 1);
    for (fall, rise) in [("shrink 8", "grow 8"), ("shrink 30", "grow 30")] {
        watch.say(fall);
        ask(&scratch, &watch);
        watch.say(rise);
    }
    let last = await_report(&scratch, 4);
    assert_eq!(watch.finish(), Some(0));
    assert_eq!(triggers(&scratch), ["threshold", "request", "request", "threshold"]);
    assert_eq!(last.stacks("threads").total(), 4);
}

#[test]
fn only_the_latest_reports_are_kept_and_a_removed_folder_is_made_again() {
    if !can_sample() {
        return;
    }
    let scratch = with_greedy();
    let mut watch = watching(&scratch, "--max-reports 2");
    std::fs::remove_dir(scratch.path("reports")).unwrap();
    let mut seen = Vec::new();
    for _ in 0..3 {
        watch.say("grow 5");
        watch.process.signal(Signal::USR1);
        eventually(|| reports(&scratch, "reports").pop().is_some_and(|it| !seen.contains(&it.0)));
        seen.extend(reports(&scratch, "reports").pop().map(|it| it.0));
    }
    assert_eq!(watch.finish(), Some(0));
    let kept = reports(&scratch, "reports");
    assert_eq!(
        kept.iter().map(|it| it.stacks("heap").under("bloat").total() / MIB).collect::<Vec<_>>(),
        [10, 15]
    );
}

#[test]
fn shared_pages_count_once_and_an_ended_child_holds_nothing() {
    if !can_sample() {
        return;
    }
    let scratch = with_greedy();
    let mut watch = watching(&scratch, "--memory-limit 1GiB");
    ["grow 40", "child 10", "fork", "fork"].into_iter().for_each(|line| watch.say(line));
    ask(&scratch, &watch);
    let report = ask(&scratch, &watch);
    assert_eq!(report.json()["processes"].as_array().unwrap().len(), 3);
    assert_mebibytes(report.json()["used"].as_i64().unwrap(), 38..=48);
    assert_mebibytes(report.stacks("heap").under("bloat").total(), 40..=40);
    assert_mebibytes(report.stacks("resident").total(), 38..=48);
    assert_mebibytes(report.stacks("allocs").under("in_child").total(), 10..=10);
}

#[test]
fn a_running_process_has_what_it_allocates_from_then_on_and_its_earlier_threads_are_marked() {
    if !can_use_uprobes() {
        return;
    }
    let scratch = with_greedy();
    let mut greedy = Talk::start(scratch.command("./greedy", "grow10"));
    greedy.hear();
    let mut watch =
        attach(&scratch, greedy.process.pid(), "--memory-limit 1GiB --threshold 3 --heap-interval 1");
    greedy.say("leak 21");
    let report = await_report(&scratch, 1);
    assert_mebibytes(report.stacks("heap").whole().under("main;bloat").total(), 19..=21);
    assert_eq!(report.stacks("threadcreate").under("[before the watch]").total(), 3);
    assert_eq!((greedy.finish(), watch.0.wait().unwrap().code()), (Some(0), Some(0)));
    assert_eq!(triggers(&scratch), ["threshold"]);
}

#[test]
fn mistakes_are_found_before_the_command_runs() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    scratch.stackreel("watch --report-dir file/reports -- touch ran").ends(1, "cannot write a report in");
    for wrong in ["--threshold 0.9", "--threshold 101", "--memory-limit 0", "--max-reports 0"] {
        scratch.stackreel(&format!("watch --report-dir reports {wrong} -- touch ran")).ends(2, &wrong[..10]);
    }
    scratch.stackreel("watch -- touch ran").ends(2, "--report-dir");
    assert_eq!(scratch.files(), ["file"]);
}

#[test]
fn a_report_is_private_and_shows_only_the_arguments_that_name_files() {
    if !can_sample() {
        return;
    }
    let scratch = with_greedy();
    scratch.write("shop.conf", "");
    let words = "watch --report-dir reports -- ./greedy --password=s3cret shop.conf pg://a:s3cret@db/shop";
    let mut watch = Talk::start(scratch.command(STACKREEL, words));
    watch.hear();
    let report = ask(&scratch, &watch);
    assert_eq!(report.json()["command_line"], serde_json::json!(["greedy", "shop.conf"]));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&report.0), 0o700);
    for path in std::fs::read_dir(&report.0).unwrap().map(|it| it.unwrap().path()) {
        let bytes = std::fs::read(&path).unwrap();
        let bytes = if path.extension().is_some_and(|it| it == "gz") { unzip(&bytes) } else { bytes };
        assert!(mode(&path) == 0o600 && !String::from_utf8_lossy(&bytes).contains("s3cret"), "{path:?}");
    }
}

#[test]
fn the_workers_of_an_attached_master_count_and_have_their_heaps() {
    if !can_use_uprobes() {
        return;
    }
    let scratch = with_greedy();
    let mut master = Talk::start(scratch.command("./greedy", ""));
    ["worker 20"; 2].into_iter().for_each(|line| master.say(line));
    let watch = attach(&scratch, master.process.pid(), "--heap-interval 16KiB --memory-limit 1GiB");
    scratch.write("go", "");
    (0..2).for_each(|_| master.hear());
    watch.signal(Signal::USR1);
    let report = await_report(&scratch, 1);
    assert_eq!(report.json()["processes"].as_array().unwrap().len(), 3);
    // The workers hold barely more than 40 MiB, and the kernel's counts of resident pages are approximate.
    assert_mebibytes(report.json()["used"].as_i64().unwrap(), 39..=45);
    assert_mebibytes(report.stacks("heap").under("start_worker;bloat").total(), 40..=40);
}

#[test]
fn an_attached_watch_without_privileges_says_what_its_heap_takes() {
    if !(can_sample_as_nobody() && has_program("setpriv")) {
        return;
    }
    let scratch = with_greedy();
    let user = format!("--reuid {NOBODY} --regid {NOBODY} --clear-groups ./greedy begin");
    let mut greedy = Talk::start(scratch.command("setpriv", &user));
    greedy.hear();
    let watch = |limit| {
        let pid = greedy.process.pid();
        scratch.as_nobody(&format!("watch --report-dir reports -d 300ms --memory-limit {limit} --pid {pid}"))
    };
    watch("1GiB").ends(0, "no report was due: the highest reading was");
    let ran = watch("1KiB").ends(0, "a running program takes eBPF, and so root");
    assert!(!ran.stderr.contains("the source is set"), "{ran:?}");
}
