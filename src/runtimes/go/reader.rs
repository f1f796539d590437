//! Reads the variables and records of one Go process, whose memory changes meanwhile.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Unavailable;
use super::program::{Instruction, Layouts, SYMBOLS};
use crate::pipeline::{ElfAddress, Values};
use crate::runtimes::{Memory, RecordedStack, RunningTask};

/// The most frames that are read for one profile, in all its distinct stacks.
const MAX_FRAMES: usize = 8 << 20;
const MAX_INSTRUCTIONS: usize = 1 << 16;

/// One profile: for each stack, a number of observations and their values.
#[derive(Debug, Default)]
pub(super) struct StackSums {
    pub rows: IndexMap<RecordedStack, (u64, Values), FxBuildHasher>,
    /// In the profile of goroutines, those that are on a thread.
    pub running: Vec<RunningTask>,
    frames: usize,
}

impl StackSums {
    pub(super) fn add(&mut self, key: RecordedStack, count: u64, values: &[i64]) -> Result<(), Unavailable> {
        let (frames, known) = (key.calls.len(), self.rows.len());
        let row = self.rows.entry(key).or_default();
        row.0 = row.0.saturating_add(count);
        row.1.add(values);
        self.frames += if self.rows.len() > known { frames } else { 0 };
        if self.frames > MAX_FRAMES { Err(Unavailable::TooLarge) } else { Ok(()) }
    }
}

/// The little-endian word at `offset`; 0 past the end.
pub(super) fn word_at(bytes: &[u8], offset: usize) -> u64 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().map_or(0, u64::from_le_bytes)
}

/// By address, what is known of the instructions that have been met.
pub(super) type Instructions = FxHashMap<u64, Option<Arc<Instruction>>>;

pub(super) fn bytes(memory: &dyn Memory, address: u64, length: usize) -> Result<Vec<u8>, Unavailable> {
    memory.bytes(address, length as u64, length as u64).ok_or(Unavailable::Inconsistent)
}

pub(super) fn words(memory: &dyn Memory, address: u64, count: usize) -> Result<Vec<u64>, Unavailable> {
    Ok(bytes(memory, address, 8 * count)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

pub(super) struct Reader<'a> {
    pub(super) layouts: &'a Layouts,
    /// The load bias: what is added to the binary's addresses in this process.
    bias: u64,
    pub(super) memory: &'a dyn Memory,
    code: &'a dyn Fn(ElfAddress) -> Option<Instruction>,
    instructions: &'a mut Instructions,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        layouts: &'a Layouts,
        bias: u64,
        memory: &'a dyn Memory,
        code: &'a dyn Fn(ElfAddress) -> Option<Instruction>,
        instructions: &'a mut Instructions,
    ) -> Self {
        // Stacks that changed while they were read bring ever new addresses.
        if instructions.len() > MAX_INSTRUCTIONS {
            instructions.clear();
        }
        Self { layouts, bias, memory, code, instructions }
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>, Unavailable> {
        bytes(self.memory, address, length)
    }

    pub(super) fn words(&self, address: u64, count: usize) -> Result<Vec<u64>, Unavailable> {
        words(self.memory, address, count)
    }

    pub(super) fn word(&self, address: u64) -> Result<u64, Unavailable> {
        self.memory.word(address).ok_or(Unavailable::Inconsistent)
    }

    /// The value of one of [`SYMBOLS`].
    pub(super) fn variable(&self, name: &str) -> Result<u64, Unavailable> {
        let address = SYMBOLS.iter().position(|it| *it == name).and_then(|it| self.layouts.variables[it]);
        let is_stripped = self.layouts.variables.iter().all(Option::is_none);
        let address = address.ok_or(if is_stripped {
            Unavailable::Stripped
        } else {
            Unavailable::Unknown(self.layouts.version)
        })?;
        // Cached pages may be older than the record that the variable points to, so they are dropped.
        self.word(self.loaded(address)).inspect(|_| self.memory.refresh())
    }

    pub(super) fn loaded(&self, address: ElfAddress) -> u64 {
        address.0.wrapping_add(self.bias)
    }

    pub(super) fn instruction_at(&mut self, address: u64) -> Option<Arc<Instruction>> {
        let find = || (self.code)(ElfAddress(address.wrapping_sub(self.bias))).map(Arc::new);
        self.instructions.entry(address).or_insert_with(find).clone()
    }

    /// The call instruction before the return address `address`.
    pub(super) fn call(&mut self, address: u64) -> Option<Arc<Instruction>> {
        self.instruction_at(address.wrapping_sub(1))
    }

    /// Removes the addresses that the runtime records for inlined calls, since the symbolizer expands each
    /// physical frame into those again.
    pub(super) fn physical(&mut self, recorded: &[u64]) -> Vec<u64> {
        // The runtime's `logicalStackSentinel`, a first word of all ones, is no address.
        let mut rest = recorded.strip_prefix(&[u64::MAX]).unwrap_or(recorded);
        let mut calls = Vec::new();
        while let Some((&address, outer)) = rest.split_first().filter(|(address, _)| **address != 0) {
            calls.push(address);
            rest = outer;
            for site in self.call(address).iter().flat_map(|call| &call.inlined_at) {
                rest = rest.strip_prefix(&[self.loaded(*site).wrapping_add(1)]).unwrap_or(rest);
            }
        }
        calls
    }
}
