//! Memory that tests and fuzz targets fill with a runtime's structures.

use super::Memory;
use super::bounded::memory_at;
use crate::pipeline::{MemoryRange, RuntimeAddress};

/// Where the memory begins. It is aligned as the chunks of any runtime's heap are.
pub(super) const BASE: u64 = 1 << 24;

/// The bytes from [`BASE`] on. New objects are added at the end, aligned to words.
pub(super) struct MadeUpMemory(pub Vec<u8>);

impl Memory for MadeUpMemory {
    fn read(&self, address: u64, to: &mut [u8]) -> Option<()> {
        memory_at(BASE, &self.0).read(address, to)
    }
}

impl MadeUpMemory {
    /// Zeros up to the address `end`.
    pub(super) fn up_to(end: u64) -> Self {
        Self(vec![0; (end - BASE) as usize])
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) {
        self.0[(address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub(super) fn set(&mut self, address: u64, word: u64) {
        self.write(address, &word.to_le_bytes());
    }

    pub(super) fn put(&mut self, address: u64, words: &[u64]) {
        (address..).step_by(8).zip(words).for_each(|(address, word)| self.set(address, *word));
    }

    /// Adds an object that has these words at these offsets, and returns its address.
    pub(super) fn object(&mut self, size: u64, fields: &[(u64, u64)]) -> u64 {
        let address = BASE + self.0.len() as u64;
        self.0.resize(self.0.len() + size.next_multiple_of(8) as usize, 0);
        fields.iter().for_each(|(offset, word)| self.set(address + offset, *word));
        address
    }

    pub(super) fn add(&mut self, bytes: &[u8]) -> u64 {
        let address = self.object(bytes.len() as u64, &[]);
        self.write(address, bytes);
        address
    }

    pub(super) fn add_words(&mut self, words: &[u64]) -> u64 {
        self.add(&Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes())))
    }

    pub(super) fn add_c_string(&mut self, text: &str) -> u64 {
        self.add(&[text.as_bytes(), &[0]].concat())
    }

    /// A copy of some of it, as a sample has of a stack.
    pub(super) fn copy(&self, start: u64, length: u64) -> MemoryRange {
        MemoryRange::new(RuntimeAddress(start), self.0[(start - BASE) as usize..][..length as usize].to_vec())
    }
}

/// Memory from [`BASE`] on that repeats `bytes` for ever, so that a fuzzer's pointers lead somewhere.
pub(super) fn repeating(bytes: &[u8]) -> impl Memory {
    move |address: u64, to: &mut [u8]| {
        let start = address.checked_sub(BASE)?.checked_rem(bytes.len() as u64)?;
        let repeated = bytes[start as usize..].iter().chain(bytes.iter().cycle());
        to.iter_mut().zip(repeated).for_each(|(to, from)| *to = *from);
        Some(())
    }
}

/// Gives a fuzz target `count` seeded inputs of less than `max_bytes`.
#[cfg(test)]
pub(super) fn feed_random(target: fn(&[u8]), count: usize, max_bytes: usize) {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..count {
        let mut input = vec![0; random.usize(..max_bytes)];
        random.fill(&mut input);
        target(&input);
    }
}
