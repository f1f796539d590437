//! `stackreel dump`.

use rustix::process::Signal;

use super::*;

with_each_source!(
    every_thread_has_its_whole_stack_and_its_state,
    frame_pointers_do_not_cut_stacks,
    a_stopped_process_stays_stopped,
);

const PATHS: [&str; 5] = [
    "waits;_start;main;serve;pause",
    "deep;start_thread;deep;nest;parked",
    "start_thread;interrupted;raise;handler;parked",
    "locked-out;start_thread;locked_out;contend",
    "busy;start_thread;busy;burn",
];

pub(super) fn assert_all_threads(stacks: &Stacks) {
    assert_eq!(PATHS.map(|path| stacks.whole().under(path).total()), [1; 5], "{stacks}");
    assert_eq!(stacks.total(), 5);
    assert_eq!(stacks.under("deep").0[0].0.iter().filter(|frame| *frame == "nest").count(), 201);
}

fn every_thread_has_its_whole_stack_and_its_state(source: &str) {
    let scratch = with_waits("");
    let server = serve(&scratch, "serve 1");
    let pid = server.pid();
    let switches = || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    let before = switches();
    let words = format!("dump {source} --pid {pid} -o - -o all.folded -o run.reel");
    let text = scratch.stackreel(&words).ok().stdout;
    assert_all_threads(&scratch.stacks("all.folded"));
    assert_eq!(switches(), before, "the target was woken");

    let heading = format!("thread {pid} \"waits\" of process {pid}: sleeping\n");
    assert!(text.contains(&heading) && text.contains(&format!("\"busy\" of process {pid}: runn")), "{text}");
    assert!(text.contains("\n    serve  ") && text.contains("waits.c:") && !text.contains('\x1b'), "{text}");
    assert_eq!(scratch.stackreel("replay run.reel --format stacks").ok().stdout, text);
}

/// `/proc` does not have the frame pointer.
fn frame_pointers_do_not_cut_stacks(source: &str) {
    for flags in ["-O0 -fno-omit-frame-pointer", "-fno-omit-frame-pointer"] {
        let scratch = with_waits(flags);
        let server = serve(&scratch, "serve 1");
        scratch.stackreel(&format!("dump {source} --pid {} -o all.folded", server.pid())).ok();
        assert_all_threads(&scratch.stacks("all.folded"));
    }
}

fn a_stopped_process_stays_stopped(source: &str) {
    let scratch = with_waits("");
    let server = serve(&scratch, "serve 1");
    server.signal(Signal::STOP);
    let dump = || scratch.stackreel(&format!("dump {source} --pid {} -o - -o all.folded", server.pid())).ok();
    eventually(|| dump().stdout.matches(": stopped\n").count() == 5);
    assert_eq!(dump().stdout.matches(": stopped\n").count(), 5);
    assert_all_threads(&scratch.stacks("all.folded"));
}

#[test]
fn a_thread_of_go_has_its_goroutine() {
    if can_use_ebpf() && has_program("go") {
        let scratch = Scratch::new();
        let program = "package main\nimport \"syscall\"\n//go:noinline\n\
                       func doze() { syscall.Nanosleep(&syscall.Timespec{Sec: 600}, nil) }\n\
                       func main() { println(); syscall.Write(1, []byte{10}); for { doze() } }\n";
        scratch.write("doze.go", program);
        Ran::of(&mut scratch.command("go", "build doze.go")).ok();
        let server = scratch.serve("./doze", "");
        eventually(|| {
            scratch.stackreel(&format!("dump --pid {} -o all.folded", server.pid())).ok();
            let stacks = scratch.stacks("all.folded");
            stacks.whole().total() == stacks.total() && stacks.under("main.main;main.doze").total() == 1
        });
    }
}

#[test]
fn what_cannot_be_dumped_is_refused_with_its_cause() {
    let scratch = with_waits("");
    scratch.stackreel("dump").ends(2, "--pid");
    scratch.stackreel("dump --pid 4194303").ends(1, "there is no process or thread 4194303");
    scratch.stackreel("dump --pid 1 --view wall").ends(2, "only threads");
    if can_sample() && can_switch_user() {
        let server = serve(&scratch, "serve");
        scratch.as_nobody(&format!("dump --pid {}", server.pid())).ends(1, "CAP_SYS_PTRACE");
    }
}
