//! Calls of every family: how they are chosen, sampled and counted.

use super::traced::{Traced, assert_sums};
use crate::support::*;

#[test]
fn a_wrong_family_call_or_rate_is_named() {
    let scratch = Scratch::new();
    for (words, advice) in [
        ("-trace-families FS,Net", "-trace-families Net: the families are FS, Network,"),
        ("-no-trace-syscalls conect", "the nearest name is connect"),
        ("-no-trace-families FS", "leaves no call"),
        ("-trace-families Time -tps openat", "leaves no call"),
        ("-syscall-sampling-syscalls read", "write NAME=N"),
        ("-syscall-sampling-families Time=-1", "a whole number"),
        ("-trace-familes FS", "--trace-families"),
    ] {
        scratch.stackreel(&format!("io {words} -- true")).ends(2, advice);
    }
}

#[test]
fn families_and_calls_add_up_and_exclusion_wins_live_and_in_a_replay() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let calls = |words: &str| traced.sums(&format!("-fields tracepoint {words}"));
    let by_default = calls("-- ./syscalls tcp4");
    assert!(by_default.contains_key("write") && !by_default.contains_key("connect"), "{by_default:?}");

    traced.io("-trace-families all -o run.reel -- ./syscalls tcp4");
    assert!(calls("-ior run.reel").contains_key("connect"));
    let choice = "-trace-families network,,Time -trace-syscalls WAIT4,exit_group,write -no-trace-families FS \
                  -no-trace-syscalls socket,getsockname -tpsExclude recv";
    let expected =
        [("accept", 1), ("bind", 1), ("connect", 1), ("exit_group", 2), ("listen", 1), ("wait4", 1)];
    assert_sums(&calls(&format!("{choice} -- ./syscalls tcp4")), &expected);
    assert_sums(&calls(&format!("{choice} -ior run.reel")), &expected);
}

#[test]
fn record_traces_the_file_calls_of_other_families_too() {
    let Some(traced) = Traced::new() else { return };
    traced.stackreel("record --io -o run.reel -- ./files basics").ok();
    let sums = traced.sums("-ior run.reel -fields tracepoint,path");
    assert_eq!(sums["sendfile a.log -> b.log"], 1);
    assert!(sums.keys().any(|it| it.starts_with("mmap")) && !sums.contains_key("mmap [no file]"), "{sums:?}");
}

#[test]
fn calls_that_jump_never_return_or_are_refused_are_counted() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let calls = "rt_sigsuspend,rt_sigreturn,getppid,execve,execveat,exit_group";
    let words = format!("-trace-syscalls {calls} -fields stack,tracepoint -o out.folded -o rows.calls.jsonl");
    traced.io(&format!("{words} -- ./syscalls odd_ends"));
    assert_eq!(traced.stacks("out.folded").whole().under("exit;exit_group").total(), 2);
    assert_eq!(
        traced.columns("call errno path", &format!("-trace-syscalls {calls} -- ./syscalls odd_ends")),
        [
            "execve syscalls",
            "rt_sigsuspend ERESTARTNOHAND",
            "rt_sigreturn EINTR",
            "getppid EPERM",
            "execve ENOENT absent",
            "execveat syscalls",
            "exit_group",
            "exit_group",
        ]
    );
}

#[test]
fn a_refusal_counts_when_it_is_its_threads_first_call() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let words = "-trace-syscalls openat,execve,unknown -- ./syscalls refused";
    let mut rows = traced.columns("errno call", words);
    rows.retain(|it| it.starts_with("EPERM"));
    assert_eq!(rows, ["EPERM openat", "EPERM execve", "EPERM syscall_0x270f"]);
}

#[test]
fn a_second_thread_that_execs_ends_its_call_as_the_first() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let rows = traced.columns("comm path tid", "-tps execve -- ./syscalls thread_execs");
    assert!(rows.len() == 2 && rows[0] == rows[1] && rows[0].starts_with("syscalls syscalls "), "{rows:?}");
}

#[test]
fn each_attempt_at_a_restarted_call_counts() {
    let Some(traced) = Traced::with_syscalls() else { return };
    let rows = traced.columns("call result errno", "-comm syscalls -path pipe: -- ./syscalls restart");
    assert_eq!(rows, ["read -512 ERESTARTSYS", "write 1", "read 1"]);
}

#[test]
fn a_number_with_no_name_is_counted_under_that_number() {
    let Some(traced) = Traced::with_syscalls() else { return };
    traced.io("-trace-families Misc,Process -o run.reel -- ./syscalls unusual");
    assert_sums(
        &traced.sums("-ior run.reel -trace-syscalls unknown,exit -fields tracepoint"),
        &[("exit", 1), ("syscall_0x1f4", 1), ("syscall_0x270f", 2), ("syscall_0x2710", 1)],
    );
}

#[test]
fn sampling_thins_the_rows_and_leaves_the_sums_exact() {
    let Some(traced) = Traced::new() else { return };
    let rates = "-syscall-sampling-syscalls read=10 -syscall-sampling-families FS=0";
    let outputs = "-plain -o run.reel --stats-json stats.json";
    let ran = traced.io(&format!("{rates} {outputs} -path /dev/zero -- ./files flood 1000"));
    let rows_of =
        |ran: &Ran| ran.stdout.lines().filter(|it| it.contains("/dev/zero")).map(Into::into).collect();
    let rows: Vec<String> = rows_of(&ran);
    assert!(rows.len() == 100 && rows.iter().all(|row| row.contains(",read,")), "{ran:?}");
    // Every fourth read is a large one, and a fixed stride of ten could miss them all.
    assert!((10..40).contains(&rows.iter().filter(|row| row.contains(",read,4096,")).count()), "{ran:?}");
    assert_eq!(traced.json("stats.json")["lost"], 0);

    assert_sums(&traced.sums("-ior run.reel -fields tracepoint"), &[("openat", 1), ("read", 1000)]);
    assert_sums(&traced.sums("-ior run.reel -fields tracepoint -count bytes"), &[("read", 250 * 4099)]);
    assert_eq!(rows_of(&traced.io("-ior run.reel -plain --stats-json again.json")), rows);
    assert_eq!(traced.json("again.json")["dropped_rows"], 0);
}
