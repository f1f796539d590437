//! The user-space half of `ruby.h`: what its map is given, and what its records hold.

use bytemuck::{Pod, Zeroable};

use super::binary::RubyBuild;
use super::frames::RawFrame;
use crate::runtimes::program::CodePlace;
use crate::runtimes::{BpfRecord, records};

/// `struct ruby`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct MapValue {
    code: CodePlace,
    vm_pointer: u64,
    build: u32,
    offsets: [u32; 17],
}

pub(super) fn map_value(build: &RubyBuild, number: u32, bias: u64) -> Vec<u8> {
    let at = &build.offsets;
    #[rustfmt::skip]
    let offsets = [
        at.vm_ractors, at.ractor_main_to_node, at.thread_native, at.thread_context, at.native_pthread,
        at.context_native_stack, at.frame_size,
        at.iseq_body, at.body_instructions, at.body_path, at.body_label, at.body_first_line,
        at.method_definition, at.method_owner, at.definition_serial,
        at.string_embedded, at.string_length_mask,
    ];
    let (code, offsets) = (CodePlace::new(&build.code, bias), offsets.map(|it| it as u32));
    bytemuck::bytes_of(&MapValue { code, vm_pointer: build.vm_pointer, build: number, offsets }).to_vec()
}

/// A sample's frames, innermost first, and whether outer ones are missing.
pub(super) fn frames(records: &[BpfRecord]) -> Option<(Vec<RawFrame>, bool)> {
    let (summary, pieces) = records::split(records)?;
    let frames = pieces.flat_map(|it| it.chunks_exact(size_of::<RawFrame>()));
    Some((frames.map(bytemuck::pod_read_unaligned).collect(), summary.is_cut != 0))
}
