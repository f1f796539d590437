//! Reads memory that may hold anything as a process of PHP, and bytes as BPF's records.

use std::sync::Arc;

use super::build::PhpBuild;
use super::offsets::VERSIONS;
use super::threads::{Globals, ThreadTable};
use super::walk::MAX_FRAMES;
use crate::pipeline::Time;
use crate::runtimes::made_up::{BASE, repeating};
use crate::runtimes::{Build, records};

/// An interpreter without a binary.
pub(super) fn made_up(version: usize, globals: Globals) -> Arc<PhpBuild> {
    let offsets = VERSIONS[version % VERSIONS.len()].2.into();
    Arc::new(PhpBuild { offsets, globals, code: 0..0, loops: [0..0, 0..0], names: Default::default() })
}

/// Random bytes would never be a pointer, so each pair of them says what one word is.
fn word([sort, value]: [u8; 2]) -> u64 {
    let value = u64::from(value);
    match sort % 8 {
        0 => value % 8,
        1 => (value % 8) << 32 | (value / 8) << 16,
        2 => (value ^ u64::from(sort)).wrapping_mul(0x0101_0101_0101_0101),
        3 => 0,
        _ => BASE + 8 * value,
    }
}

/// The first byte picks the version and whether it is thread-safe. The rest is the memory and the records at once.
pub fn php(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else { return };
    let table = ThreadTable { buckets: BASE, bucket_count: BASE + 8, globals_offset: BASE + 16 };
    let globals = if choice < 128 { Globals::Shared(BASE) } else { Globals::PerThread(table) };
    let words: Vec<_> = rest.as_chunks().0.iter().flat_map(|pair| word(*pair).to_le_bytes()).collect();
    let memory = repeating(&words);
    let mut instance = made_up(choice.into(), globals).instance(1, 0);
    assert!(instance.frames(&memory, Time(0), 1, false).is_none_or(|it| it.stack.frames.len() <= MAX_FRAMES));
    instance.heap_at(&memory, BASE << (choice % 40));
    let read = instance.read_records(&memory, &records::made_up(rest));
    assert!(read.is_none_or(|it| it.stack.frames.iter().all(|frame| frame.location.symbols.len() == 1)));
}
