//! Captures hold no memory of the target, unless `--raw-capture` asks for it.

use stackreel::pipeline::unwinding::{Arch, MemoryRange, Registers, Snapshot};
use stackreel::pipeline::{Answer, Event, RawSample, RuntimeAddress, Stack, Task, Time, ViewId};

use crate::support::*;

/// Scrubs `input`, and asserts that no memory is left and that all outputs are as before.
#[track_caller]
fn assert_scrubs(scratch: &Scratch, input: &str) {
    let outputs = |name| format!("-o {name}-{{view}}.folded -o {name}-{{view}}.pb.gz -o {name}.jsonl");
    scratch.stackreel(&format!("replay {input} -o clean.reel {}", outputs("before"))).ok();
    scratch.stackreel(&format!("replay clean.reel {}", outputs("after"))).ok();
    for before in scratch.files().iter().filter(|name| name.starts_with("before")) {
        assert!(
            scratch.read(before) == scratch.read(&before.replacen("before", "after", 1)),
            "{before} of {input}"
        );
    }
    for event in events_of(from_bytes(&scratch.read("clean.reel")).unwrap()) {
        match event {
            Event::Sample(sample) => assert!(!matches!(sample.stack, Stack::Raw(_)), "{input}"),
            Event::Answer(Answer::Code(..)) => panic!("machine code is left in {input}"),
            Event::Answer(Answer::Tables(_, Some(tables))) => assert!(tables.eh_frame.bytes.is_empty()),
            _ => {}
        }
    }
}

#[test]
fn a_scrubbed_capture_replays_to_the_same_bytes() {
    for name in
        ["demo.reel", "shapes.reel", "stripped.reel", "waiter.reel", "perf/dwarf.data", "expected/demo.pb.gz"]
    {
        let scratch = Scratch::new();
        std::fs::copy(fixture(name), scratch.path("input")).unwrap();
        std::fs::copy(fixture("perf/search"), scratch.path("search")).unwrap();
        assert_scrubs(&scratch, "input --symbol-path .");
        std::fs::rename(scratch.path("clean.reel"), scratch.path("again")).unwrap();
        assert_scrubs(&scratch, "again");
    }
}

#[test]
#[ignore = "slow: stress"]
fn every_mode_and_pythons_frames_come_through() {
    if can_see_kernel_stacks() && has_program("python3") {
        let scratch = Scratch::new();
        scratch.write(
            "work.py",
            "import time\ndef add(): return sum(range(999_999))\nfor _ in range(30): add(); time.sleep(0.1)",
        );
        scratch
            .stackreel(&format!(
                "record {} --kernel-stacks --raw-capture -o raw.reel -- python3 -S work.py",
                ALL_MODES
            ))
            .ok();
        assert_scrubs(&scratch, "raw.reel");
        assert!(scratch.stacks("after-on-cpu.folded").under("add (work.py:2)").total() > 0);
    }
}

#[test]
fn a_secret_on_a_stack_is_gone() {
    const SECRET: &[u8] = b"password=hunter2";
    let registers = Registers::new(Arch::X86_64, RuntimeAddress(1));
    let snapshot = Snapshot::new(registers, vec![MemoryRange::new(RuntimeAddress(0x7000), SECRET.to_vec())]);
    let mut sample = RawSample::new(ViewId(0), Time(1), &[1], Stack::Raw(Box::new(snapshot)));
    sample.task = Some(Task::leader(1));
    let scratch = Scratch::new();
    scratch.write("raw.reel", capture_of(&recording("app", [Event::Sample(sample)])));
    scratch.stackreel("replay raw.reel --scrub -o clean.reel").ok();
    assert!(holds(&scratch, "raw.reel", SECRET) && !holds(&scratch, "clean.reel", SECRET));
}

fn holds(scratch: &Scratch, capture: &str, secret: &[u8]) -> bool {
    let records = zstd::decode_all(&scratch.read(capture)[..]).unwrap();
    records.windows(secret.len()).any(|it| it == secret)
}

/// The frame of a signal handler is unwound by expressions, for which a raw capture keeps the whole sample.
#[test]
fn a_key_beneath_a_signal_handler_is_only_in_a_raw_capture() {
    if !can_sample() {
        return;
    }
    let scratch = Scratch::new();
    scratch.write(
        "signer.c",
        "#include <signal.h>\n#include <stdlib.h>\n#include <string.h>\n#include <time.h>
         static void sign(int number) { while (clock() < CLOCKS_PER_SEC / 5) for (volatile int n = 0; n < 99999; n++); }
         int main(void) { char key[64]; strcpy(key, getenv(\"KEY\")); signal(SIGUSR1, sign); raise(SIGUSR1); return !*key; }",
    );
    let record = "KEY=correct-horse-battery $0 record";
    let script =
        format!("cc signer.c && {record} --raw-capture -o raw.reel -- ./a.out && {record} -- ./a.out");
    scratch.shell(&format!("{script} && mv a.out-*.reel default.reel")).ok();
    assert_eq!(["raw.reel", "default.reel"].map(|it| holds(&scratch, it, b"correct-horse")), [true, false]);
    scratch.stackreel("replay raw.reel --unwind fp").ok();
    scratch.stackreel("replay default.reel --unwind dwarf").ok();
    scratch.stackreel("replay default.reel --unwind fp").ends(1, "record with --raw-capture");
}

#[test]
fn no_output_has_a_word_that_was_taken_for_a_return_address() {
    let stack = Stack::Calls([0xc0de, 0x5ec2e7, 0x5ec2e8].map(RuntimeAddress).into());
    let mut sample = RawSample::new(ViewId(0), Time(1), &[1], stack);
    sample.task = Some(Task::leader(1));
    let scratch = Scratch::new();
    scratch.write("raw.reel", capture_of(&recording("app", [Event::Sample(sample)])));
    assert_scrubs(&scratch, "raw.reel");
    let lines = scratch.text("before.jsonl");
    assert!(lines.contains("0xc0de") && !lines.contains("5ec2e"), "{lines}");
    scratch.stackreel("replay raw.reel -o out.data").ok();
    assert!(!scratch.read("out.data").windows(3).any(|it| it == [0xe7, 0xc2, 0x5e]));
}

#[test]
fn a_scrubbed_capture_of_a_stripped_program_can_be_named_later() {
    if !(can_sample() && has_program("objcopy")) {
        return;
    }
    let scratch = Scratch::with_work();
    scratch.shell("mkdir debug; objcopy --only-keep-debug work debug/it; strip work").ok();
    scratch.shell("$0 record -o clean.reel -- ./work both 50 && rm work").ok();
    scratch.stackreel("replay clean.reel --symbol-path debug -o named.folded").ok();
    assert!(scratch.stacks("named.folded").under("main").total() > 0);
}

#[test]
fn scrubbing_with_no_capture_to_write_is_a_wrong_call() {
    Scratch::new().stackreel("replay in.reel --scrub -o out.svg").ends(2, "--scrub needs");
}
