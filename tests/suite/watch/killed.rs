//! The report of a target that was killed all the same.

use rustix::process::Signal;
use serde_json::json;

use super::*;

fn verdict(report: &Report) -> Value {
    let json = report.json();
    json!([json["trigger"], json["killed"][0]["signal"], json["oom_killed"]])
}

#[test]
fn a_killed_command_leaves_a_report_of_what_was_collected() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = with_greedy();
    for source in ["ebpf", "perf"] {
        let watch =
            format!("watch --source {source} --heap-interval 16KiB --memory-limit 500MiB --report-dir");
        let ran =
            scratch.stackreel(&format!("{watch} {source} --full-command-lines -- ./greedy leak30 signal9"));
        let ran = ran.ends(137, "killed by signal 9, not by the OOM killer");
        assert!(!ran.stderr.contains("no report was due"), "{ran:?}");
        let [report] = &reports(&scratch, source)[..] else { panic!("not one report") };
        assert_eq!(verdict(report), json!(["killed", 9, false]));
        assert_eq!(report.json()["command_line"][1], "leak30");
        assert_mebibytes(report.stacks("heap").under("main;bloat").total(), 30..=30);
        report.lacks("threads", "ended before they were read");

        // Being asked to end is no kill.
        scratch.stackreel(&format!("{watch} none -- ./greedy signal15")).ends(143, "no report was due");
        assert!(reports(&scratch, "none").is_empty());
    }
}

#[test]
fn the_kill_of_an_attached_process_is_seen_though_its_parent_waits_for_it_at_once() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = with_greedy();
    let mut greedy = Talk::start(scratch.command("./greedy", "begin"));
    greedy.hear();
    let mut watch = attach(&scratch, greedy.process.pid(), "");
    // A report comes after a reading, so the kill has one before it.
    watch.signal(Signal::USR1);
    await_report(&scratch, 1);
    greedy.process.signal(Signal::KILL);
    assert_eq!((greedy.finish(), watch.0.wait().unwrap().code()), (None, Some(0)));
    let report = await_report(&scratch, 2);
    assert_eq!(verdict(&report), json!(["killed", 9, false]));
    assert!(report.json()["summary"].to_string().contains("in use at the last reading before the kill"));
}

/// The target moves itself into a group whose parent has the limit, and dies as a shell's child.
const OOM: &str = r#"
    mkdir -p $cg/outer/inner
    [ $cg = /tmp/v1 ] || for group in $cg $cg/outer; do echo +memory >$group/cgroup.subtree_control; done
    echo 100M >$cg/outer/$limit
    echo 900M >$cg/outer/inner/$limit
    for source in ebpf perf; do
        ./stackreel watch --source $source --threshold 50 --heap-interval 64KiB --report-dir $source -- \
            sh -c "echo \$\$ >$cg/outer/inner/cgroup.procs; ./greedy leak300; exit 3" >/dev/null || echo $?
    done
"#;

#[test]
#[ignore = "slow: runs in a guest"]
fn in_a_guest_the_oom_killer_strikes_under_the_limit_of_an_ancestor_cgroup() {
    if !has_guest() {
        return;
    }
    let version_1 = "cg=/tmp/v1 limit=memory.limit_in_bytes; mkdir $cg; mount -t cgroup -o memory none $cg";
    for (kernel, cgroups) in KERNELS.into_iter().zip([version_1, "cg=/sys/fs/cgroup limit=memory.max"]) {
        let scratch = with_greedy();
        let ran = scratch.in_guest(kernel, &format!("{cgroups}{OOM}"), &[]).ok();
        assert_eq!(ran.stdout, "3\n3\n", "{ran:?}");
        for source in ["ebpf", "perf"] {
            let [before, after] = &reports(&scratch, source)[..] else { panic!("not two reports: {ran:?}") };
            let json = before.json();
            assert_eq!(
                json!([json["trigger"], json["limit_source"], json["limit"]]),
                json!(["threshold", "cgroup", 100 * MIB])
            );
            assert!(json["cgroup"]["path"].as_str().unwrap().ends_with("/outer"));
            assert_eq!(
                (&after.json()["oom_killed"], &after.json()["command_line"][0]),
                (&json!(true), &json!("greedy"))
            );
            assert_mebibytes(after.stacks("heap").under("main;bloat").total(), 80..=100);
        }
        assert_eq!(reports(&scratch, "ebpf")[1].stacks("threadcreate").under("start_pool").total(), 3);
    }
}

#[test]
#[ignore = "slow: runs in a guest"]
fn in_a_guest_that_refuses_its_users_perf_events_a_command_is_still_watched() {
    if !has_guest() {
        return;
    }
    let scratch = with_greedy();
    let watch = "./stackreel watch --heap-interval 64KiB --report-dir reports -- ./greedy leak30 signal9";
    scratch.in_guest(KERNELS[1], &format!("su nobody -c '{watch}'"), &[]).ends(137, "reading /proc alone");
    let report = await_report(&scratch, 1);
    assert_eq!(verdict(&report), json!(["killed", 9, false]));
    assert_mebibytes(report.stacks("heap").under("main;bloat").total(), 30..=30);
}
