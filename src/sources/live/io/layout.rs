//! The structures of `bpf/io_shared.h` and `bpf/io_sockets.h`.

use bytemuck::{Pod, Zeroable};

use crate::sources::live::ebpf::layout::RECORD_OWN;

pub(super) const CALLS_PER_ABI: usize = 512;
pub(super) const OTHER_NUMBERS: usize = CALLS_PER_ABI - 1;
pub(super) const MAX_CALLS: usize = 2 * CALLS_PER_ABI;
pub(super) const MAX_CPUS: usize = 8192;
pub(super) const PATH_MAX: usize = 4096;
pub(super) const SMALL_NUMBERS: usize = 1024;
pub(super) const SETS: usize = 16384;
pub(super) const WAYS: usize = 4;

pub(super) const WORKING_FOLDER: u8 = 6;
pub(super) const NO_ARGUMENT: u8 = 7;

pub(super) const IS_TRACED: u16 = 1;
pub(super) const MOVES_FILES: u16 = 2;
pub(super) const RETURNS_BYTES: u16 = 4;
pub(super) const RETURNS_MESSAGES: u16 = 8;
pub(super) const RETURNS_FILE: u16 = 16;
pub(super) const POINTS_TO_FLAGS: u16 = 32;
pub(super) const SKIPS_ANONYMOUS: u16 = 64;
pub(super) const HAS_MESSAGE_HEADER: u16 = 128;
pub(super) const NEVER_RETURNS: u16 = 256;
pub(super) const JUMPS: u16 = 512;
pub(super) const ENDS_JUMPS: u16 = 1024;
pub(super) const EXECUTES: u16 = 2048;

pub(super) const NO_ADDRESS: u8 = 0;
pub(super) const CONNECTS: u8 = 1;
pub(super) const BINDS: u8 = 2;
pub(super) const SENDS: u8 = 3;
pub(super) const RECEIVES: u8 = 4;

/// The category under which calls are counted that the kernel had no memory to follow.
pub(super) const CATEGORY_UNFOLLOWED: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Operand {
    pub base: u8,
    pub name: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Call {
    pub traits: u16,
    pub flags: u8,
    pub numbering_argument: u8,
    pub numbering_bit: u8,
    pub address_use: u8,
    pub address: u8,
    pub unused: u8,
    pub operands: [Operand; 2],
    pub rate: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Needle {
    pub masks: [u64; 256],
    pub last: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Config {
    pub calls: [Call; MAX_CALLS],
    pub comm: Needle,
    pub path: Needle,
    pub skipped_cpus: [u64; MAX_CPUS / 64],
    pub classes: [u8; SMALL_NUMBERS],
    pub sets_per_cpu: u32,
    pub takes_stacks: u8,
    pub lists_calls: u8,
    pub wants_addresses: u8,
    pub unused: u8,
}

/// Calls, nanoseconds, bytes and gaps: the values of the view.
pub(super) type Sums = [u64; 4];

/// Of a call's overflow counters, bit 0 of the index tells failures, and bit 1 what sampling left out.
pub(super) const OVERFLOWS_PER_CALL: usize = 4;

/// Where things are in a `struct set` and in the `struct globals`, in words.
pub(super) mod word {
    use super::{MAX_CALLS, OVERFLOWS_PER_CALL, SETS, WAYS};

    pub const PER_SET: usize = 32;
    pub const FIRST_BATCH: usize = WAYS;
    pub const PER_BATCH: usize = 6;
    pub const SUMS_IN_BATCH: usize = 2;

    pub const EPOCH: usize = 0;
    pub const OVERFLOW: usize = 8;
    pub const TURNS: usize = OVERFLOW + MAX_CALLS * OVERFLOWS_PER_CALL * 4;
    pub const HAS_GROWN: usize = TURNS + MAX_CALLS;
    pub const OF_GLOBALS: usize = HAS_GROWN + SETS / 8;
}

pub(super) const RECORD_PATH: u32 = RECORD_OWN;
pub(super) const RECORD_CALL: u32 = RECORD_OWN + 1;
pub(super) const RECORD_THREAD_END: u32 = RECORD_OWN + 2;
pub(super) const RECORD_SOCKET: u32 = RECORD_OWN + 3;

pub(super) const FOLDER_SLOT: u8 = 32;
pub(super) const SLOTS: usize = 34;
pub(super) const BAD_DESCRIPTOR: u8 = 254;
pub(super) const NO_SLOT: u8 = 255;
pub(super) const UNREADABLE_NAME: u16 = u16::MAX;
pub(super) const NO_FLAGS: u32 = u32::MAX;
pub(super) const NO_BATCH: u32 = u32::MAX;

pub(super) const TCP: u16 = 1;
pub(super) const UDP: u16 = 2;

/// The start of a `struct socket_name`. The rest of a `sockaddr` follows it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct SocketName {
    pub protocol: u16,
    pub is_local: u16,
    pub family: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct PathRecord {
    pub kind: u32,
    pub tid: u32,
    pub slot: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct CallRecord {
    pub kind: u32,
    pub call: u32,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub result: i64,
    pub own: Sums,
    pub closed: Sums,
    pub serial: u64,
    pub identity: u64,
    pub batch: u32,
    pub cpu: u32,
    pub flags: u32,
    pub classes: u32,
    pub name_lengths: [u16; 2],
    pub slots: [u8; 2],
    pub has_stack: u8,
    pub is_listed: u8,
    pub number: u32,
    pub is_sampled_out: u32,
}
