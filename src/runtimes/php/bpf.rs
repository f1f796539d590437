//! The user-space half of `php.h`: what its map is given, and how its records are read.

use bytemuck::{Pod, Zeroable};

use super::build::PhpBuild;
use super::layout::Offsets;
use super::names::{MAX_TEXT_BYTES, Source};
use super::offsets::{CLASS_NAME, INTERNAL_FUNCTION};
use super::stack::{Call, StackBuilder};
use super::threads::Globals;
use super::walk::{Strings, read_text};
use crate::pipeline::ManagedStack;
use crate::runtimes::memory::ADDRESSES;
use crate::runtimes::program::CodePlace;
use crate::runtimes::records;
use crate::runtimes::{BpfRecord, Memory};

// In place of a text's length.
pub(super) const SAME_TEXT: u16 = 0xffff;
pub(super) const UNREAD_TEXT: u16 = 0xfffe;

/// `struct php`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct MapValue {
    code: CodePlace,
    globals: u64,
    buckets: u64,
    bucket_count: u64,
    build: u32,
    offsets: Offsets,
}

/// `struct php_frame`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct RawFrame {
    pub function_type: u8,
    pub is_delegating: u8,
    pub lengths: [u16; 3],
    pub call_info: u32,
    pub line: u32,
    pub start_line: u32,
}

pub(super) fn map_value(build: &PhpBuild, number: u32, bias: u64) -> Vec<u8> {
    let (globals, buckets, bucket_count) = match build.globals {
        Globals::Shared(globals) => (globals, 0, 0),
        Globals::PerThread(table) => (table.globals_offset, table.buckets, table.bucket_count),
    };
    let (code, offsets) = (CodePlace::new(&build.code, bias), build.offsets);
    bytemuck::bytes_of(&MapValue { code, globals, buckets, bucket_count, build: number, offsets }).to_vec()
}

/// `live` is the process as it is now.
pub(super) fn read_records(
    build: &PhpBuild,
    live: &dyn Memory,
    records: &[BpfRecord],
) -> Option<ManagedStack> {
    let (summary, mut pieces) = records::split(records)?;
    let (mut stack, mut source) = (StackBuilder::new(build), Source::default());
    let outcome = pieces.try_for_each(|mut bytes| {
        while !bytes.is_empty() {
            take_frame(&mut bytes, live, &mut source, &mut stack)?;
        }
        Some(())
    });
    Some(stack.finish(summary.bias, outcome.is_some() && summary.is_cut == 0))
}

/// `source` has the texts of the frame before.
fn take_frame(
    bytes: &mut &[u8],
    live: &dyn Memory,
    source: &mut Source,
    stack: &mut StackBuilder<'_>,
) -> Option<()> {
    let frame: RawFrame = bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<RawFrame>())?);
    let texts = [(&mut source.function, false), (&mut source.class, true), (&mut source.file, false)];
    for (length, (text, is_class)) in frame.lengths.into_iter().zip(texts) {
        if length == SAME_TEXT {
            continue;
        }
        text.clear();
        if length == 0 {
            continue;
        }
        let owner: u64 = bytemuck::pod_read_unaligned(bytes.split_off(..8)?);
        if length == UNREAD_TEXT {
            // BPF cannot read a page of opcache's shared memory that this process has not touched yet.
            let owner = Some(owner).filter(|it| ADDRESSES.contains(it))?;
            let string = if is_class { live.pointer(owner + CLASS_NAME)? } else { owner };
            read_text(live, string, Strings::Permanent, text)?;
        } else {
            text.extend(bytes.split_off(..usize::from(length).min(MAX_TEXT_BYTES))?);
        }
    }
    (source.line, source.start_line) = (frame.line, frame.start_line);
    let (function_type, info) = (frame.function_type.into(), frame.call_info.into());
    // An internal function has no file, and leaves the latest one for its caller, which often has the same.
    let file = (function_type == INTERNAL_FUNCTION).then(|| std::mem::take(&mut source.file));
    stack.push(Call { function_type, info, is_delegating: frame.is_delegating != 0 }, source)?;
    file.into_iter().for_each(|file| source.file = file);
    Some(())
}
