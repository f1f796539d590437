//! The user-space half of `python.h`: what its map is given, and how its records are named.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};

use super::frames::{RawFrame, interleave};
use super::objects::{Kinds, Objects};
use super::reader::Reader;
use super::{PythonBuild, gil};
use crate::pipeline::{ManagedStack, MemoryRange};
use crate::runtimes::bounded::memory_at;
use crate::runtimes::program::CodePlace;
use crate::runtimes::records::{FRAMES, SUMMARY};
use crate::runtimes::{BpfRecord, Memory, ThreadFrames};

/// The kind that `enum python_record` has after [`SUMMARY`] and [`FRAMES`].
const OBJECT: u32 = 2;
/// The most reads for one sample: enough to search the largest modules for qualified names.
const MAX_READS: u64 = 1 << 20;

/// `struct python`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct MapValue {
    code: CodePlace,
    interpreters: u64,
    gil: u64,
    build: u32,
    minor: u32,
    offsets: [u32; 32],
    id_fields: [u32; 4],
    indirect_id_fields: [[u32; 2]; 3],
}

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

pub(super) fn map_value(build: &PythonBuild, number: u32, bias: u64) -> Vec<u8> {
    let at = &build.offsets;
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
    let value = MapValue {
        code: CodePlace::new(&build.code, bias),
        interpreters: build.runtime.wrapping_add(at.runtime_interpreters),
        gil: if at.runtime_gil == 0 { 0 } else { build.runtime.wrapping_add(at.runtime_gil) },
        build: number,
        minor: at.minor.into(),
        offsets: offsets.map(narrow),
        id_fields: at.id_fields().map(narrow),
        indirect_id_fields: at.indirect_id_fields().unwrap_or_default().map(|place| place.map(narrow)),
    };
    bytemuck::bytes_of(&value).to_vec()
}

pub(super) fn read_records(
    reader: &mut Reader,
    live: &dyn Memory,
    records: &[BpfRecord],
) -> Option<ThreadFrames> {
    let of_kind = |kind| records.iter().filter(move |it| it.kind == kind).map(|it| &it.data);
    let Summary { holds_gil, is_cut, states, .. } =
        bytemuck::try_pod_read_unaligned(of_kind(SUMMARY).next()?.bytes()).ok()?;
    let raw = of_kind(FRAMES).flat_map(|it| it.bytes().chunks_exact(size_of::<RawFrame>()));
    let mut raw: Vec<RawFrame> = raw.map(bytemuck::pod_read_unaligned).collect();
    if states > 1 {
        raw = interleave(&raw);
    }
    let mut stack = name_frames(reader, &raw, &of_kind(OBJECT).collect::<Vec<_>>(), live);
    stack.is_cut |= is_cut != 0;
    Some(gil::labelled(stack, holds_gil != 0))
}

/// `copied` holds the code objects that BPF met for the first time, with their strings. Anything else
/// is read from `live`, the process as it is now.
pub(super) fn name_frames(
    Reader { interpreter, cache, .. }: &mut Reader,
    raw: &[RawFrame],
    copied: &[&MemoryRange],
    live: &dyn Memory,
) -> ManagedStack {
    let memory = |address: u64, bytes: &mut [u8]| {
        let held =
            copied.iter().find_map(|range| memory_at(range.start().0, range.bytes()).read(address, bytes));
        held.or_else(|| live.read(address, bytes))
    };
    let (kinds, reads_left) = (&Kinds::default(), &Cell::new(MAX_READS));
    let objects = Objects { memory: &memory, at: &interpreter.build.offsets, kinds, reads_left };
    let mut frames = Vec::with_capacity(raw.len());
    let is_whole = cache.codes.name(interpreter, &objects, raw, &mut frames).is_some();
    interpreter.stack(frames, !is_whole)
}
