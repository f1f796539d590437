//! `replay --scrub`.

use std::sync::LazyLock;

use regex::bytes::Regex;
use stackreel::pipeline::{
    Answer, Arch, Event, MemoryRange, RawSample, Registers, RuntimeAddress, Snapshot, Stack, Task, Time,
    ViewId,
};

use crate::support::*;

/// The address of an unknown frame in JSON lines, and what follows it.
static UNKNOWN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""address":"0x\w+",("name":"\[unknown\]")"#).unwrap());

/// Scrubs `input`, and asserts that no memory is left and that all outputs are as before, but for
/// the addresses of unknown frames.
#[track_caller]
fn assert_scrubs(scratch: &Scratch, input: &str) {
    let outputs = |name| format!("-o {name}-{{view}}.folded -o {name}-{{view}}.pb.gz -o {name}.jsonl");
    scratch.stackreel(&format!("replay {input} --scrub -o clean.reel {}", outputs("before"))).ok();
    scratch.stackreel(&format!("replay clean.reel {}", outputs("after"))).ok();
    for before in scratch.files().iter().filter(|name| name.starts_with("before")) {
        let expected = UNKNOWN.replace_all(&scratch.read(before), &b"$1"[..]).into_owned();
        assert!(expected == scratch.read(&before.replacen("before", "after", 1)), "{before} of {input}");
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
fn every_mode_and_pythons_frames_come_through() {
    if is_root() && has_program("python3") {
        let scratch = Scratch::new();
        scratch.write(
            "work.py",
            "import time\ndef add(): return sum(range(999_999))\nfor _ in range(30): add(); time.sleep(0.1)",
        );
        scratch
            .stackreel(&format!("record {} --kernel-stacks -o raw.reel -- python3 -S work.py", ALL_MODES))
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
    let has_secret = |name| {
        let records = zstd::decode_all(&scratch.read(name)[..]).unwrap();
        records.windows(SECRET.len()).any(|it| it == SECRET)
    };
    assert!(has_secret("raw.reel") && !has_secret("clean.reel"));
}

#[test]
fn a_frame_outside_every_mapping_loses_its_address() {
    let mut sample = RawSample::new(ViewId(0), Time(1), &[1], Stack::Calls(vec![RuntimeAddress(0x5ec2e7)]));
    sample.task = Some(Task::leader(1));
    let scratch = Scratch::new();
    scratch.write("raw.reel", capture_of(&recording("app", [Event::Sample(sample)])));
    assert_scrubs(&scratch, "raw.reel");
    let has_address = |name| String::from_utf8_lossy(&scratch.read(name)).contains("5ec2e7");
    assert_eq!(["before.jsonl", "after.jsonl"].map(has_address), [true, false]);
}

#[test]
fn a_scrubbed_capture_of_a_stripped_program_can_be_named_later() {
    if !(can_sample() && has_program("objcopy")) {
        return;
    }
    let scratch = Scratch::with_work();
    scratch.shell("mkdir debug; objcopy --only-keep-debug work debug/it; strip work").ok();
    scratch.stackreel("record -o raw.reel -- ./work both 50").ok();
    scratch.shell("rm work; $0 replay raw.reel --scrub -o clean.reel").ok();
    scratch.stackreel("replay clean.reel --symbol-path debug -o named.folded").ok();
    assert!(scratch.stacks("named.folded").under("main").total() > 0);
}

#[test]
fn scrubbing_with_no_capture_to_write_is_a_wrong_call() {
    Scratch::new().stackreel("replay in.reel --scrub -o out.svg").ends(2, "--scrub needs");
}
