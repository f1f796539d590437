//! The two kinds of record that an interpreter's BPF header writes for a sample: one summary, and pieces of frames.

use bytemuck::{Pod, Zeroable};

use super::BpfRecord;

// Counted from `RECORD_RUNTIME`.
pub(super) const SUMMARY: u32 = 0;
pub(super) const FRAMES: u32 = 1;

/// The end of `struct php_summary` and of `struct ruby_summary`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Summary {
    pub bias: u64,
    build: u32,
    /// Whether outer frames are missing.
    pub is_cut: u32,
}

/// A sample's summary, and the bytes of its pieces, innermost first.
pub(super) fn split(records: &[BpfRecord]) -> Option<(Summary, impl Iterator<Item = &[u8]>)> {
    let of_kind = |kind| records.iter().filter(move |it| it.kind == kind).map(|it| it.data.bytes());
    Some((bytemuck::try_pod_read_unaligned(of_kind(SUMMARY).next()?).ok()?, of_kind(FRAMES)))
}

/// The records of a whole stack that has these `frames`.
#[cfg(any(fuzzing, test))]
pub(super) fn made_up(frames: &[u8]) -> [BpfRecord; 2] {
    use crate::pipeline::{MemoryRange, RuntimeAddress};
    [(SUMMARY, &[0; size_of::<Summary>()][..]), (FRAMES, frames)]
        .map(|(kind, bytes)| BpfRecord { kind, data: MemoryRange::new(RuntimeAddress(0), bytes.to_vec()) })
}
