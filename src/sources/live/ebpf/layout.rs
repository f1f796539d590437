//! The structures of `include/shared.h`.

use bytemuck::{Pod, Zeroable};

pub(crate) const SCOPE_PROCESSES: u32 = 0;
pub(crate) const SCOPE_THREAD: u32 = 1;
pub(crate) const SCOPE_CGROUP: u32 = 2;
pub(crate) const SCOPE_ALL: u32 = 3;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Config {
    pub cgroup_id: u64,
    pub cgroup_hierarchy: u32,
    pub scope: u32,
    pub pid_namespace: u32,
    pub own_pid: u32,
    pub tid: u32,
    pub stack_bytes: u32,
    pub ring_bytes: u64,
    pub kernel_stacks: u64,
}

pub(crate) const RECORD_SAMPLE: u32 = 1;
pub(crate) const RECORD_PIECE: u32 = 2;
pub(crate) const RECORD_KERNEL_STACK: u32 = 3;
pub(crate) const RECORD_COROUTINE: u32 = 4;
pub(crate) const RECORD_NOTE: u32 = 5;
pub(crate) const RECORD_LABEL: u32 = 6;
pub(crate) const RECORD_RUNTIME: u32 = 16;
pub(crate) const RECORD_OWN: u32 = 64;

pub(crate) const MAX_CATEGORIES: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Sample {
    pub kind: u32,
    pub writer: u32,
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub category: u32,
    pub payload: [u64; 6],
    pub pieces: u32,
    pub has_registers: u32,
    pub registers: super::machine::SavedRegisters,
}

/// The bytes follow it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Piece {
    pub kind: u32,
    pub writer: u32,
    pub address: u64,
    pub length: u64,
}
