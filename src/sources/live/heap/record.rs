//! The records that a recorder writes, as `c/buffer.h` declares them, and what a sample stands for.

use bytemuck::{Pod, Zeroable};

use crate::pipeline::{Arch, MemoryRange, Registers, RuntimeAddress, Snapshot, Stack, Task};
use crate::runtimes::BpfRecord;

/// The DWARF numbers of the registers that a call preserves, in the order of `struct caller`.
const SAVED: &[u16] = if cfg!(target_arch = "aarch64") {
    &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29]
} else {
    &[3, 6, 12, 13, 14, 15]
};

/// A block's number has the pid of its process above this many bits.
const SERIAL_BITS: u32 = 40;

/// The kernel's pids have 22 bits.
const PID_MASK: u32 = (1 << 22) - 1;

/// A record's length and kind, its time and its block.
pub(super) const HEAD_BYTES: u64 = 24;

// `enum kind`.
const FREED: u32 = 0;
const ALLOCATED: u32 = 1;
const EXECUTED: u32 = 2;
const FORKED: u32 = 3;
const FORWARDS: u32 = 4;
const DEEP_BOUND: u32 = 5;
const FREED_AT_ONCE: u32 = 6;
const READS_FRAMES: u32 = 7;

const NAME_BYTES: usize = 16;
const MAX_PATH_BYTES: usize = 512;

pub(super) enum Record {
    /// With whether the block was temporary.
    Freed(u64, bool),
    /// With the records of its managed frames, and its stack.
    Allocated(u64, Allocation, Vec<BpfRecord>, Vec<u8>),
    /// The process began a program of this name, and then had this text in `/proc/self/maps`.
    Executed(u32, Vec<u8>, Vec<u8>),
    Forked {
        pid: u32,
        parent: u32,
    },
    /// The process's own `malloc` forwards its calls to the library.
    Forwards(u32),
    /// A library is about to be loaded that does not bind to `malloc` by the usual search order.
    DeepBound {
        pid: u32,
        library: Vec<u8>,
        /// Whether its calls of the C library's allocator will be seen.
        is_seen: bool,
    },
    /// The library can read the managed frames of this process.
    ReadsFrames(u32),
    /// Its length or its kind is invalid.
    Damaged,
}

impl Record {
    /// The record that has `body` after its head.
    pub(super) fn parse(kind: u32, block: u64, mut body: Vec<u8>) -> Self {
        match (kind, body.len()) {
            (FREED | FREED_AT_ONCE, 0) => Self::Freed(block, kind == FREED_AT_ONCE),
            (ALLOCATED, length) if length >= size_of::<Allocation>() => {
                let (head, rest) = body.split_at(size_of::<Allocation>());
                let allocation: Allocation = bytemuck::pod_read_unaligned(head);
                let Some(managed) = rest.get(..allocation.managed_bytes as usize) else {
                    return Self::Damaged;
                };
                let (records, stack_start) = (managed_records(managed), head.len() + managed.len());
                body.drain(..stack_start);
                Self::Allocated(block, allocation, records, body)
            }
            (EXECUTED, NAME_BYTES..) => {
                let (name, maps) = body.split_at(NAME_BYTES);
                Self::Executed(pid_of(block), text(name).into(), text(maps).into())
            }
            (FORKED, 0) => Self::Forked { pid: pid_of(block), parent: block as u32 & PID_MASK },
            (FORWARDS, 0) => Self::Forwards(pid_of(block)),
            (DEEP_BOUND, ..=MAX_PATH_BYTES) => {
                Self::DeepBound { pid: pid_of(block), library: text(&body).into(), is_seen: block & 1 == 1 }
            }
            (READS_FRAMES, 0) => Self::ReadsFrames(pid_of(block)),
            _ => Self::Damaged,
        }
    }
}

/// Each has a kind, a length and an address, and then its bytes, padded to a multiple of 8.
fn managed_records(mut rest: &[u8]) -> Vec<BpfRecord> {
    let next = || {
        let (head, tail) = rest.split_first_chunk::<16>()?;
        let [kind, length]: [u32; 2] = bytemuck::pod_read_unaligned(&head[..8]);
        let (bytes, tail) = tail.split_at_checked((length as usize).next_multiple_of(8))?;
        rest = tail;
        let address = RuntimeAddress(bytemuck::pod_read_unaligned(&head[8..]));
        Some(BpfRecord { kind, data: MemoryRange::new(address, bytes[..length as usize].to_vec()) })
    };
    std::iter::from_fn(next).collect()
}

fn text(padded: &[u8]) -> &[u8] {
    padded.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// What follows the head of an allocation, before the bytes of its stack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Allocation {
    pub size: u64,
    tid: u64,
    managed_bytes: u64,
    thread_name: [u8; NAME_BYTES],
    sp: u64,
    saved: [u64; SAVED.len()],
    pc: u64,
}

pub(super) fn pid_of(block: u64) -> u32 {
    (block >> SERIAL_BITS) as u32 & PID_MASK
}

impl Allocation {
    pub(super) fn task(&self, block: u64) -> Task {
        Task { pid: pid_of(block), tid: self.tid as u32 }
    }

    /// Empty unless names were asked for.
    pub(super) fn thread_name(&self) -> &[u8] {
        text(&self.thread_name)
    }

    /// The stack of the allocator's caller, of which `bytes` were copied.
    pub(super) fn stack(&self, bytes: Vec<u8>) -> Stack {
        let mut registers = Registers::new(Arch::HOST, RuntimeAddress(self.pc));
        for (number, value) in
            SAVED.iter().copied().zip(self.saved).chain([(Arch::HOST.stack_pointer(), self.sp)])
        {
            registers.set(number, value);
        }
        let snapshot = Snapshot::new(registers, vec![MemoryRange::new(RuntimeAddress(self.sp), bytes)]);
        Stack::Raw(Box::new(snapshot.after_call(true)))
    }
}

/// The four values of a block of `size` bytes that was sampled with a mean distance of `interval`.
///
/// Its weight is the inverse of its chance of being sampled. Always rounding that to the nearest number of
/// objects would be biased, so a hash of the block's number dithers it.
pub(super) fn weigh(size: u64, interval: u64, block: u64) -> [i64; 4] {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    // The recorders round their distances down, and so give an empty block the chance of one byte.
    let chance = if interval > 1 { -(-(size as f64 + 1.0) / interval as f64).exp_m1() } else { 1.0 };
    let dither = (block.wrapping_mul(GOLDEN_RATIO) >> 32) as f64 / 2f64.powi(32);
    let (objects, bytes) = ((1.0 / chance + dither) as i64, (size as f64 / chance).round() as i64);
    [objects, bytes, objects, bytes]
}

/// The values of `bytes` that a collected heap gave out for objects of `size` bytes. None count as live, since
/// no free will be seen.
pub(super) fn weigh_collected(bytes: u64, size: u64, interval: u64) -> [i64; 4] {
    let [_, bytes, ..] = weigh(bytes, interval, 0);
    [(bytes as f64 / size.max(1) as f64).round() as i64, bytes, 0, 0]
}

#[cfg(test)]
mod tests {
    use super::weigh;

    #[test]
    fn at_an_interval_of_one_each_block_stands_for_itself() {
        for size in [0, 1, 7000, 1 << 40] {
            assert_eq!(weigh(size, 1, 77), [1, size as i64, 1, size as i64]);
        }
    }

    #[test]
    fn fractions_of_objects_are_right_on_average() {
        let objects: i64 = (0..10_000).map(|block| weigh(1 << 20, 1 << 19, block)[0]).sum();
        let truth = 10_000.0 / (1.0 - (-2f64).exp());
        assert!((objects as f64 - truth).abs() < 5.0, "{objects}, not {truth}");
    }
}
