//! Finds the executor's globals, of which a thread-safe build has one copy for each thread.
//!
//! [TSRM](https://github.com/php/php-src/blob/master/TSRM/TSRM.c) keeps a hash table of entries by `pthread_t`, and a
//! thread's globals lie at a fixed distance from its entry. Unlike the thread-local pointer to that entry, the table
//! can be read from outside, and is the same with every C library.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use itertools::Itertools;

use crate::formats::elf::Elf;
use crate::pipeline::Arch;
use crate::runtimes::Memory;
use crate::runtimes::pthread::tid_place;

// In a `tsrm_tls_entry`, which is in no header.
const ENTRY_PTHREAD: u64 = 16;
const ENTRY_NEXT: u64 = 24;
const MAX_THREADS: usize = 4096;
const MAX_FUNCTION_BYTES: u64 = 4096;

/// Addresses are those of the file.
#[derive(Clone, Copy, Debug)]
pub(super) enum Globals {
    /// There is one copy, which the process's first thread uses.
    Shared(u64),
    PerThread(ThreadTable),
}

/// The addresses of three variables.
#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadTable {
    /// `tsrm_tls_table`.
    pub buckets: u64,
    /// `tsrm_tls_table_size`.
    pub bucket_count: u64,
    /// `executor_globals_offset`.
    pub globals_offset: u64,
}

/// One thread's entry.
#[derive(Clone, Copy)]
pub(super) struct Entry(u64);

impl ThreadTable {
    /// The table is not exported, but the function `ts_free_thread` is.
    pub(super) fn find(file: &Elf, globals_offset: u64, free_thread: Option<Range<u64>>) -> Option<Self> {
        let function = free_thread.filter(|_| file.arch() == Arch::X86_64)?;
        let zeroed = file.bss_addresses()?;
        let code = file.code_at(function.start, (function.end - function.start).min(MAX_FUNCTION_BYTES))?;
        let is_variable = |address: u64| zeroed.contains(&address);
        let (buckets, bucket_count) = table_variables(&code, function.start, is_variable)?;
        Some(Self { buckets, bucket_count, globals_offset })
    }

    pub(super) fn entries(self, memory: &dyn Memory, bias: u64) -> impl Iterator<Item = Entry> {
        let count = memory.word(self.bucket_count.wrapping_add(bias)).map_or(0, |it| it as u32);
        let first = memory.pointer(self.buckets.wrapping_add(bias));
        let buckets =
            (0..count.into()).take(MAX_THREADS).filter_map(move |index: u64| Some(first? + 8 * index));
        buckets.flat_map(|bucket| memory.list(bucket, ENTRY_NEXT, MAX_THREADS)).take(MAX_THREADS).map(Entry)
    }

    pub(super) fn globals(self, memory: &dyn Memory, bias: u64, Entry(entry): Entry) -> Option<u64> {
        Some(entry + u64::from(u32::try_from(memory.word(self.globals_offset.wrapping_add(bias))?).ok()?))
    }
}

impl Entry {
    pub(super) fn tid(self, memory: &dyn Memory) -> Option<u32> {
        let place = tid_place(memory.pointer(self.0 + ENTRY_PTHREAD)?, |at| memory.word(at))?;
        Some(memory.word(place)? as u32)
    }
}

/// `ts_free_thread` locks a mutex, and then reads the table and its size, in either order. Only the size is an `int`.
fn table_variables(code: &[u8], address: u64, is_variable: impl Fn(u64) -> bool) -> Option<(u64, u64)> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let accesses = instructions.filter(|it| it.is_ip_rel_memory_operand());
    let accesses = accesses.map(|it| (it.ip_rel_memory_address(), it.memory_size().size()));
    match accesses.filter(|(address, _)| is_variable(*address)).unique().next_tuple()? {
        ((_, 8), (table, 8), (size, 4)) | ((_, 8), (size, 4), (table, 8)) => Some((table, size)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_and_its_size_are_the_variables_after_the_mutex() {
        // mov rdi, [0x2000]; call [0x1800]; movsxd rcx, [0x2010]; mov rax, [0x2008]
        let code =
            b"\x48\x8b\x3d\xf9\x0f\0\0\xff\x15\xf3\x07\0\0\x48\x63\x0d\xfc\x0f\0\0\x48\x8b\x05\xed\x0f\0\0";
        assert_eq!(table_variables(code, 0x1000, |it| it >= 0x2000), Some((0x2008, 0x2010)));
        assert_eq!(table_variables(code, 0x1000, |it| it > 0x2000), None);
    }
}
