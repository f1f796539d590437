//! Reads a made-up process.

use std::sync::Arc;

use super::bpf::{RawFrame, SAME_TEXT, UNREAD_TEXT};
use super::build::PhpBuild;
use super::fuzzing::made_up;
use super::offsets::*;
use super::threads::{Globals, ThreadTable};
use super::walk::MAX_FRAMES;
use crate::pipeline::{Anchor, Time};
use crate::runtimes::made_up::{BASE, MadeUpMemory, feed_random};
use crate::runtimes::{Build, Instance, Memory, ThreadFrames, records};

const PID: u32 = 7;
const OBJECT_BYTES: u64 = 1024;

struct Process {
    build: Arc<PhpBuild>,
    /// It begins with the globals.
    memory: MadeUpMemory,
}

impl Process {
    fn new() -> Self {
        Self { build: made_up(3, Globals::Shared(BASE)), memory: MadeUpMemory::up_to(BASE + OBJECT_BYTES) }
    }

    fn object(&mut self, words: &[(u64, u64)]) -> u64 {
        self.memory.object(OBJECT_BYTES, words)
    }

    fn string(&mut self, text: &str) -> u64 {
        let string = self.object(&[(STRING_INFO, IS_STRING), (STRING_LENGTH, text.len() as u64)]);
        self.memory.write(string + STRING_BYTES, text.as_bytes());
        if text.is_empty() { 0 } else { string }
    }

    /// A frame on line 5 of a function in `file`, or with no file of an internal function.
    fn frame(&mut self, name: &str, file: &str, info: u64) -> u64 {
        let (at, opline) = (self.build.offsets, self.object(&[(OPLINE_LINE, 5)]));
        let fields = [
            (FUNCTION_TYPE, if file.is_empty() { INTERNAL_FUNCTION } else { USER_FUNCTION }),
            (FUNCTION_NAME, self.string(name)),
            (at.function_opline_count.into(), 1),
            (at.function_oplines.into(), opline),
            (at.function_file.into(), self.string(file)),
        ];
        let function = self.object(&fields);
        self.object(&[(FRAME_OPLINE, opline), (FRAME_FUNCTION, function), (FRAME_CALL_INFO, info)])
    }

    fn enter(&mut self, frame: u64) -> u64 {
        let current = BASE + u64::from(self.build.offsets.globals_frame);
        self.memory.set(frame + FRAME_PREVIOUS, self.memory.word(current).unwrap());
        self.memory.set(current, frame);
        frame
    }

    fn call(&mut self, name: &str, file: &str, info: u64) -> u64 {
        let frame = self.frame(name, file, info);
        self.enter(frame)
    }

    fn with_script() -> Self {
        let mut process = Self::new();
        process.call("", "a.php", CALL_TOP | CALL_CODE);
        process
    }

    fn instance(&self) -> Box<dyn Instance> {
        self.build.clone().instance(PID, 0)
    }

    fn stack(&self) -> String {
        shown(self.instance().frames(&self.memory, Time(0), PID, false))
    }
}

/// Outermost first. `>` comes before a frame that a loop begins with, and `^` before one on another native stack.
fn shown(frames: Option<ThreadFrames>) -> String {
    let Some(ThreadFrames { stack, .. }) = frames else { return "none".into() };
    let frames = stack.frames.iter().rev().map(|frame| {
        let mark = match frame.anchor {
            Anchor::Caller => "",
            Anchor::Loop => ">",
            Anchor::Stack(_) => "^",
        };
        format!("{mark}{}", String::from_iter(frame.location.names()).replace(" (a.php:5)", ""))
    });
    Vec::from_iter(stack.is_cut.then(|| "cut".into()).into_iter().chain(frames)).join(" ")
}

#[test]
fn only_a_function_in_php_that_native_code_called_has_a_loop() {
    let mut process = Process::with_script();
    process.call("array_map", "", 0);
    process.call("usort", "", CALL_TOP);
    process.call("compare", "b.php", CALL_TOP);
    assert_eq!(process.stack(), ">{main} array_map usort >compare (b.php:5)");
}

#[test]
fn delegating_generators_stand_in_for_their_placeholder() {
    let mut process = Process::with_script();
    let (at, mut generator) = (process.build.offsets, 0);
    let frames = ["inner", "middle", "outer"].map(|name| {
        let frame = process.frame(name, "a.php", CALL_TOP);
        generator =
            process.object(&[(at.generator_frame.into(), frame), (at.generator_delegate.into(), generator)]);
        frame
    });
    let placeholder = process.enter(generator + u64::from(at.generator_placeholder));
    process.memory.set(placeholder + FRAME_OBJECT, generator);
    process.enter(frames[0]);
    assert_eq!(process.stack(), ">{main} outer middle >inner");
}

#[test]
fn the_frames_that_resumed_a_fiber_are_on_another_native_stack() {
    let mut process = Process::with_script();
    process.call("callback", "a.php", CALL_TOP);
    process.call("resume", "", 0);
    process.call("", "", 0);
    process.call("body", "a.php", CALL_TOP);
    assert_eq!(process.stack(), "^{main} callback resume >body");
}

#[test]
fn a_function_at_the_address_of_an_earlier_one_has_its_own_name() {
    let mut process = Process::new();
    let (frame, mut instance) = (process.call("first", "a.php", CALL_TOP), process.instance());
    assert_eq!(shown(instance.frames(&process.memory, Time(0), PID, false)), ">first");
    let name =
        process.memory.word(process.memory.word(frame + FRAME_FUNCTION).unwrap() + FUNCTION_NAME).unwrap();
    process.memory.write(name + STRING_BYTES, b"other");
    assert_eq!(shown(instance.frames(&process.memory, Time(0), PID, false)), ">other");
}

#[test]
fn an_opline_of_another_function_gives_no_line() {
    let mut process = Process::with_script();
    let (frame, other) = (process.call("work", "a.php", 0), process.object(&[(OPLINE_LINE, 9)]));
    process.memory.set(frame + FRAME_OPLINE, other);
    assert_eq!(process.stack(), ">{main} work (a.php)");
}

#[test]
fn a_chain_that_does_not_hold_together_gives_no_names() {
    for previous in [0, 8, BASE << 8] {
        let mut process = Process::with_script();
        let frame = process.call("work", "a.php", 0);
        process.memory.set(frame + FRAME_PREVIOUS, previous);
        assert_eq!(process.stack(), "cut");
    }
}

#[test]
fn a_chain_without_end_and_a_long_name_are_cut() {
    let mut process = Process::new();
    let frame = process.call(&format!("{}z", "a".repeat(900)), "a.php", 0);
    process.memory.set(frame + FRAME_PREVIOUS, frame);
    let stack = process.instance().frames(&process.memory, Time(0), PID, false).unwrap().stack;
    assert_eq!((stack.is_cut, stack.frames.len()), (true, MAX_FRAMES));
    assert_eq!(*stack.frames[0].location.symbols[0].function, format!("…{}z", "a".repeat(511)));
}

#[test]
fn other_threads_do_not_get_the_first_threads_frames() {
    let process = Process::with_script();
    assert_eq!(shown(process.instance().frames(&process.memory, Time(0), PID + 1, false)), "none");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_thread_of_a_thread_safe_build_has_its_own_frames() {
    let mut process = Process::new();
    let mut entry = 0;
    for (tid, name) in [(8, "eighth"), (9, "ninth")] {
        let (frame, pthread) = (process.frame(name, "a.php", CALL_TOP), process.object(&[(0x30, tid)]));
        entry = process.object(&[
            (16, pthread),
            (24, entry),
            (32 + u64::from(process.build.offsets.globals_frame), frame),
        ]);
    }
    let buckets = process.object(&[(8, entry)]);
    let variables = process.object(&[(0, buckets), (8, 2), (16, 32)]);
    let table =
        ThreadTable { buckets: variables, bucket_count: variables + 8, globals_offset: variables + 16 };
    let mut instance = made_up(3, Globals::PerThread(table)).instance(PID, 0);
    let stacks = [7, 8, 9].map(|tid| shown(instance.frames(&process.memory, Time(0), tid, false)));
    assert_eq!(stacks, ["none", ">eighth", ">ninth"]);
}

#[test]
fn a_name_that_bpf_could_not_copy_is_read_later_only_if_it_outlives_the_request() {
    let mut process = Process::new();
    let name = process.string("caller");
    let frame = |lengths, call_info: u64, texts: &[u8]| {
        let (function_type, call_info) = (USER_FUNCTION as u8, call_info as u32);
        let frame = RawFrame { function_type, is_delegating: 0, lengths, call_info, line: 5, start_line: 1 };
        [bytemuck::bytes_of(&frame), texts].concat()
    };
    let frames = [
        frame([1, 1, 5], 0, b"address:faddress:Caddress:a.php"),
        frame([UNREAD_TEXT, 0, SAME_TEXT], CALL_TOP, &name.to_ne_bytes()),
    ];
    let read = |process: &Process| {
        shown(process.instance().read_records(&process.memory, &records::made_up(&frames.concat())))
    };
    assert_eq!(read(&process), "cut >C::f");
    process.memory.set(name + STRING_INFO, IS_STRING | IS_PERMANENT);
    assert_eq!(read(&process), ">caller C::f");
}

#[test]
fn the_heap_is_its_chunks_its_huge_blocks_and_its_cached_chunks() {
    const CHUNK: u64 = 2 << 20;
    let mut process = Process::new();
    process.memory.0.resize(7 * CHUNK as usize, 0);
    let [first, second, cached, huge] = [1, 2, 3, 5].map(|index| BASE + index * CHUNK);
    let (heap, node) = (first + 64, first + 4096);
    let frames = BASE + u64::from(process.build.offsets.globals_stack);
    let words = [
        [(frames, second + 4096), (first, heap), (second, heap), (node, huge)],
        [(node + 8, CHUNK + 4096), (heap + 296, node), (heap + 304, first), (heap + 312, cached)],
    ];
    words.as_flattened().iter().for_each(|(address, word)| process.memory.set(*address, *word));
    let mut instance = process.instance();
    let mut is_heap = |address| instance.heap_at(&process.memory, address).is_some();
    assert_eq!([first, second + 5000, cached, huge + CHUNK].map(&mut is_heap), [true; 4]);
    assert_eq!([BASE, cached + CHUNK, huge + CHUNK + 4096].map(is_heap), [false; 3]);
}

#[test]
fn any_memory_is_read_to_an_end() {
    feed_random(super::fuzzing::php, 200, 800);
}
