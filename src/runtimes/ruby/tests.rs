//! Reads made-up processes. The live tests and the fixtures check the layouts against real ones.

use super::binary::offsets_of;
use super::frames::RawFrame;
use super::fuzzing::records;
use super::layout::{frame, method};
use super::made_up::{Process, TID};
use super::objects::Objects;
use super::offsets::RELEASES;
use super::reader::FAILURES_BEFORE_WARNING;
use crate::pipeline::{Anchor, RawSample, Stack, Symbol, Time, ViewId};
use crate::runtimes::made_up::{BASE, feed_random};
use crate::runtimes::{BuiltIn, Memory, ThreadFrames};

const LATEST: [u32; 3] = [4, 0, 6];

/// Innermost first, with a `|` after each frame that native code called.
fn shown(frames: Option<ThreadFrames>) -> String {
    let stack = frames.unwrap().stack;
    let frames = stack.frames.iter().map(|frame| {
        let name =
            frame.location.symbols.first().map_or("?".into(), |it| format!("{}:{}", it.function, it.line));
        name + if frame.anchor == Anchor::Loop { " | " } else { ", " }
    });
    String::from_iter(frames)
}

fn read(process: &Process) -> String {
    shown(process.reader().frames(&process.memory, Time(0), TID, false))
}

fn sampled(process: &Process) -> Vec<RawFrame> {
    Objects::new(&process.memory, &process.at).frames_of(process.thread).unwrap().0
}

#[test]
fn every_version_has_classes_blocks_c_methods_and_lines() {
    for release in RELEASES {
        let process = Process::new(*release);
        let expected = "block in Job#perform:24 | Array#each:0, Job#perform:12, Job.create:11 | ";
        assert_eq!(read(&process), expected, "{release:?}");
        assert_eq!(process.reader().thread_name(&process.memory, Time(0), TID).as_deref(), Some("worker"));
    }
}

#[test]
fn a_method_from_define_method_goes_by_its_name() {
    let mut process = Process::new(LATEST);
    let (owner, block) = (process.class("Cart"), process.iseq("block in <class:Cart>", "<class:Cart>", None));
    let entry = process.method(owner, "total", (method::BLOCK, 0));
    process.push(frame::BLOCK | frame::IS_DEFINED_METHOD, (block, 0), [entry, 0]);
    assert!(read(&process).starts_with("Cart#total:11, "), "{}", read(&process));
}

#[test]
fn a_class_without_a_lasting_name_is_left_out() {
    let mut process = Process::new(LATEST);
    let (owner, iseq) = (process.class("#<Class:0x7f00>::Inner"), process.iseq("run", "run", None));
    let entry = process.method(owner, "run", (method::ISEQ, iseq));
    // The program counter is one that an earlier frame left behind.
    process.push(frame::METHOD | frame::IS_LOCAL, (iseq, 9000), [entry, 0]);
    assert!(read(&process).starts_with("run:10, "), "{}", read(&process));
}

#[test]
fn a_path_that_ruby_wrapped_has_a_whole_last_part() {
    for (path, shown) in [
        ("<internal:/lib/ruby/kernel_require.rb>", "kernel_require.rb"),
        ("<internal:array>", "<internal:array>"),
        ("(eval at /srv/shop/cart.rb:3)", "(eval at cart.rb:3)"),
        ("(eval at (eval at lib/cart.rb:3):1)", "(eval at (eval at cart.rb:3):1)"),
    ] {
        let mut process = Process::new(LATEST);
        let (iseq, path) = (process.iseq("run", "run", None), process.string(path));
        let body = process.memory.word(iseq + process.at.iseq_body).unwrap();
        process.memory.set(body + process.at.body_path, path);
        process.push(frame::BLOCK | frame::IS_LOCAL, (iseq, 0), [0, 0]);
        let stack = process.reader().frames(&process.memory, Time(0), TID, false).unwrap().stack;
        assert_eq!(String::from_iter(stack.frames[0].location.names()), format!("run ({shown}:11)"));
    }
}

#[test]
fn a_thread_whose_frames_cannot_be_read_is_marked_as_cut() {
    let mut process = Process::new(LATEST);
    process.memory.set(process.thread + process.at.thread_context, BASE << 8);
    let stack = process.reader().frames(&process.memory, Time(0), TID, false).unwrap().stack;
    assert!(stack.is_cut && stack.frames.is_empty());
}

#[test]
fn code_that_was_replaced_at_the_same_addresses_gives_no_name() {
    let mut process = Process::new(LATEST);
    let iseq = process.iseq("a_generated_method_number_1", "", None);
    process.push(frame::BLOCK | frame::IS_LOCAL, (iseq, 0), [0, 0]);
    let (before, mut knowing) = (records(&sampled(&process)), process.reader());
    let first = shown(knowing.read_records(&process.memory, &before));

    let digit = process.memory.0.windows(8).position(|it| it == b"number_1").unwrap() + 7;
    process.memory.0[digit] = b'2';
    assert!(
        shown(process.reader().read_records(&process.memory, &before)).starts_with("?, block in Job#perform")
    );
    assert_eq!(shown(knowing.read_records(&process.memory, &before)), first);
    let after = shown(knowing.read_records(&process.memory, &records(&sampled(&process))));
    assert_eq!(after, first.replace("number_1", "number_2"));
}

#[test]
fn a_method_entry_that_was_replaced_gives_no_name() {
    let mut process = Process::new(LATEST);
    let before = sampled(&process);
    let definition = process.memory.word(before[1].method + process.at.method_definition).unwrap();
    process.memory.set(definition + process.at.definition_serial, 99);
    assert!(
        shown(process.reader().read_records(&process.memory, &records(&before)))
            .contains(" | ?, Job#perform")
    );
}

#[test]
fn a_process_that_cannot_be_read_gets_cut_stacks_and_a_warning() {
    let (process, denied) = (Process::new(LATEST), |_: u64, _: &mut [u8]| None);
    let mut reader = process.reader();
    let stack = reader.read_records(&denied, &records(&sampled(&process))).unwrap().stack;
    assert!(stack.is_cut && stack.frames.is_empty());
    let warnings = (0..FAILURES_BEFORE_WARNING).map(|_| {
        let mut sample = RawSample::new(ViewId(0), Time(0), &[1], Stack::Calls(Vec::new()));
        sample.managed = Some(stack.clone());
        reader.complete(&denied, Time(0), Some(TID), &mut sample);
        assert!(sample.managed.unwrap().is_cut);
        reader.warning()
    });
    assert_eq!(warnings.take_while(Option::is_none).count() + 1, FAILURES_BEFORE_WARNING as usize);
}

#[test]
fn a_thread_that_has_ended_has_no_frames() {
    let mut process = Process::new(LATEST);
    let mut reader = process.reader();
    assert!(reader.frames(&process.memory, Time(0), TID, false).is_some());
    let [next, previous] = [0, 8].map(|it| process.memory.word(process.thread + it).unwrap());
    process.memory.set(previous, next);
    assert!(reader.frames(&process.memory, Time(0), TID, false).is_none());
}

#[test]
fn only_the_pages_of_the_collector_are_its_heap_and_they_are_remembered() {
    let mut process = Process::new(LATEST);
    let page = BASE + (64 << 10);
    let description = process.memory.object(128 << 10, &[(0, 40 | 1638 << 16), (24, page + 16)]);
    process.memory.set(page, description);
    let mut reader = process.reader();
    let addresses = [page - 8, page + 5000, page + (64 << 10)];
    assert_eq!(addresses.map(|it| reader.heap_at(&process.memory, it)), [None, Some("[ruby heap]"), None]);
    let gone = |_: u64, _: &mut [u8]| None;
    assert_eq!(addresses.map(|it| reader.heap_at(&gone, it)), [None, Some("[ruby heap]"), None]);
}

#[test]
fn a_folded_frame_is_split_after_the_parentheses_of_its_name() {
    for (function, file) in [
        ("block (2 levels) in Job#run", "a (copy).rb"),
        ("<top (required)>", "a.rb"),
        ("run", "(eval at a.rb:3)"),
    ] {
        let mut symbol = Symbol::new(&format!("{function} ({file}:7)"));
        assert!(super::Ruby.parse_frame(&mut symbol).is_some());
        assert_eq!((&*symbol.function, symbol.file.as_deref(), symbol.line), (function, Some(file), 7));
    }
}

#[test]
fn a_release_has_the_latest_column_before_it_and_other_versions_have_none() {
    let name = |version| offsets_of(version, 0).unwrap().thread_name;
    assert!(
        name("4.0.5") == name("4.0.0") && name("4.0.12") == name("4.0.6") && name("4.0.5") != name("4.0.6")
    );
    let refusals = [("3.0.7", 0), ("4.1.0", 0), ("3.4.0", -1), ("\x1b[2J", 0)];
    assert_eq!(
        refusals.map(|(version, level)| offsets_of(version, level).unwrap_err()),
        ["Ruby 3.0.7", "Ruby 4.1.0", "a pre-release of Ruby 3.4.0", "a Ruby of an unknown version"]
    );
}

#[test]
fn damaged_memory_is_read_to_an_end() {
    feed_random(super::fuzzing::ruby, 300, 80);
}
