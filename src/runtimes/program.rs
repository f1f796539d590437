//! The user-space half of `program.h`, by which a BPF header finds a process's runtime.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// Marks a key of a map as the size of an executable's code, and no pid.
const BY_PROGRAM: u32 = 1 << 31;

/// `struct code_place`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct CodePlace {
    start: u64,
    file_start: u64,
}

impl CodePlace {
    pub(super) fn new(code: &Range<u64>, bias: u64) -> Self {
        Self { start: code.start.wrapping_add(bias), file_start: code.start }
    }
}

/// The [key](super::Build::bpf_program_key) of an executable whose machine code has the addresses `code`.
pub(super) fn program_key(code: &Range<u64>) -> u32 {
    code.end.wrapping_sub(code.start) as u32 | BY_PROGRAM
}
