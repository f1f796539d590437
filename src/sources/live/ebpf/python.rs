//! Tells `bpf/python.h` which processes run Python, and names the frames that it has walked.

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use bytemuck::{Pod, Zeroable};

use super::assemble::split;
use super::layout;
use crate::pipeline::{Interpreted, MemoryRange, RuntimeAddress};
use crate::unwind::python::{Build, Interpreter, Namer, RawFrame, interleave};

/// `BY_PROGRAM`.
const BY_PROGRAM: u32 = 1 << 31;
/// `BPF_NOEXIST`, by which an entry is not replaced while samples use it.
const NO_EXIST: u64 = 1;

/// `struct python`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Described {
    code_start: u64,
    file_code_start: u64,
    interpreters: u64,
    gil: u64,
    build: u32,
    minor: u32,
    offsets: [u32; 32],
    stamped: [u32; 4],
    stamped_indirectly: [[u32; 2]; 3],
}

// SAFETY: it is `bytemuck::Pod`, which asks for more.
unsafe impl aya::Pod for Described {}

/// `struct python_summary`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Summary {
    bias: u64,
    build: u32,
    holds_gil: u8,
    is_cut: u8,
    states: u8,
    padding: u8,
}

/// What has come of one sample's Python frames.
#[derive(Default)]
pub(crate) struct Walked {
    summary: Option<Summary>,
    frames: Vec<RawFrame>,
    objects: Vec<MemoryRange>,
}

impl Walked {
    /// Takes in a piece, if it is of one of Python's kinds.
    pub(crate) fn add(&mut self, kind: u32, address: u64, bytes: &[u8]) -> Option<()> {
        match kind {
            layout::RECORD_PYTHON => self.summary = Some(split(bytes)?.0),
            layout::RECORD_PYTHON_FRAMES => {
                let frames = bytes.chunks_exact(size_of::<RawFrame>());
                self.frames.extend(frames.map(bytemuck::pod_read_unaligned::<RawFrame>));
            }
            layout::RECORD_PYTHON_OBJECT => {
                self.objects.push(MemoryRange::new(RuntimeAddress(address), bytes.into()))
            }
            _ => return None,
        }
        Some(())
    }
}

#[derive(Default)]
pub(crate) struct Pythons {
    /// The program's records name them by index, since a process may be gone before they are read.
    builds: Vec<Arc<Build>>,
    namer: Namer,
}

impl Pythons {
    pub(crate) fn hint(
        &mut self,
        map: &mut HashMap<MapData, u32, Described>,
        pid: u32,
        runs: Option<&Interpreter>,
    ) {
        let Some(interpreter) = runs else { return drop(map.remove(&pid)) };
        // If the map is full, the samples have no frames, and are marked for that.
        self.expect(map, &interpreter.build);
        let _ = map.insert(pid, self.describe(interpreter), 0);
    }

    /// Makes `build` known in every process that has it as its program, wherever that is mapped.
    pub(crate) fn expect(&mut self, map: &mut HashMap<MapData, u32, Described>, build: &Arc<Build>) {
        let (described, code) = (self.describe(&Interpreter { build: build.clone(), bias: 0 }), build.code());
        let _ = map.insert(code.end.wrapping_sub(code.start) as u32 | BY_PROGRAM, described, NO_EXIST);
    }

    fn describe(&mut self, interpreter: &Interpreter) -> Described {
        let build =
            self.builds.iter().position(|it| Arc::ptr_eq(it, &interpreter.build)).unwrap_or_else(|| {
                self.builds.push(interpreter.build.clone());
                self.builds.len() - 1
            });
        describe(interpreter, build as u32)
    }

    /// The frames of a sample of the process `pid`, and whether its thread held the GIL.
    pub(crate) fn name(&mut self, pid: u32, walked: &Walked) -> Option<(Interpreted, bool)> {
        let Summary { bias, build, holds_gil, is_cut, states, .. } = walked.summary?;
        let interpreter = Interpreter { build: self.builds.get(build as usize)?.clone(), bias };
        let live = |address: u64, bytes: &mut [u8]| crate::linux::memory::read_exactly(pid, address, bytes);
        let ordered = (states > 1).then(|| interleave(&walked.frames));
        let raw = ordered.as_ref().unwrap_or(&walked.frames);
        let frames = self.namer.name((pid, &interpreter), (raw, is_cut != 0), &walked.objects, live);
        Some((frames, holds_gil != 0))
    }
}

fn describe(interpreter: &Interpreter, build: u32) -> Described {
    let (at, runtime) = (interpreter.offsets(), interpreter.runtime().wrapping_sub(interpreter.bias));
    let file_code_start = interpreter.build.code().start;
    #[rustfmt::skip]
    let offsets = [
        at.interpreter_next, at.interpreter_threads, at.interpreter_gil, at.gil_locked, at.gil_holder,
        at.thread_previous, at.thread_next, at.thread_pthread, at.thread_frame, at.thread_loop, at.thread_attached,
        at.loop_frame, at.loop_previous,
        at.frame_previous, at.frame_code, at.frame_instruction, at.frame_entry, at.frame_entry_from, at.frame_globals, at.frame_copy,
        at.code_name, at.code_qualified, at.code_file, at.code_lines, at.code_instructions, at.code_copies,
        at.object_length, at.text_state, at.text_kind_bit, at.text_ascii, at.text_wide, at.bytes_data,
    ];
    let narrow = |offset: u64| offset as u32;
    Described {
        code_start: file_code_start.wrapping_add(interpreter.bias),
        file_code_start,
        interpreters: runtime.wrapping_add(at.runtime_interpreters),
        gil: if at.runtime_gil == 0 { 0 } else { runtime.wrapping_add(at.runtime_gil) },
        build,
        minor: at.minor.into(),
        offsets: offsets.map(narrow),
        stamped: at.stamped().map(narrow),
        stamped_indirectly: at.stamped_indirectly().unwrap_or_default().map(|place| place.map(narrow)),
    }
}
