//! Notices when classes are unloaded, since other classes and their code then get their addresses.
//!
//! A sample is read some time after it was taken. Each unloading begins a new *epoch*, and what is first read
//! in one epoch says nothing of a sample from an earlier one. The count of unloaded classes is one of the JVM's
//! performance counters; see
//! [`perfMemory.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/runtime/perfMemory.hpp).
//! With `-XX:-UsePerfData` there are none. An epoch then begins when one of the `loaders` leaves, and with each full
//! collection, since that can unload a loader that was never seen.

use std::collections::VecDeque;
use std::time::Duration;

use super::loaders::Loaders;
use super::vm_structs::{Field, MAX_C_STRING_BYTES, VmStructs};
use crate::pipeline::Time;
use crate::runtimes::Memory;

const COUNTER: &str = "java.cls.unloadedClasses";
/// A JVM has about 300.
const MAX_COUNTERS: u64 = 4096;
const MAX_EPOCHS: usize = 256;
/// For this long after an unloading, stacks may hold the remains of frames of its classes.
const CALM_AFTER: Duration = Duration::from_secs(10);

/// One sample's view of its process.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub memory: &'a dyn Memory,
    /// When the sample was taken, and when it is read.
    pub taken: Time,
    pub now: Time,
    /// The earliest epoch that the sample can be of, and the present one.
    pub epoch_taken: u64,
    pub epoch: u64,
    /// Whether no class has been unloaded lately. With `-XX:-UsePerfData` that is never known.
    pub is_calm: bool,
}

#[derive(Default)]
pub(super) struct Unloading {
    counter: Option<u64>,
    /// Only if there is no `counter`.
    loaders: Option<Loaders>,
    /// The static pointer to the heap, and its count of garbage collections.
    collections: Option<(Field, Field)>,
    /// When they were last read: the unloaded classes or else the full collections, and all collections.
    counts: (u64, u64),
    epoch: u64,
    /// The latest epochs, each with a time by which it had begun.
    began: VecDeque<(u64, Time)>,
}

impl Unloading {
    pub(super) fn new(memory: &dyn Memory, vm: &VmStructs) -> Self {
        let field = |name| vm.field(&[name]).ok();
        let collections = field("Universe::_collectedHeap").zip(field("CollectedHeap::_total_collections"));
        let counter = find_counter(memory, vm);
        let loaders = counter.is_none().then(|| Loaders::new(memory, vm)).flatten();
        let new = Self { counter, loaders, collections, ..Self::default() };
        Self { counts: new.counts(memory).unwrap_or_default(), ..new }
    }

    fn counts(&self, memory: &dyn Memory) -> Option<(u64, u64)> {
        // `_total_full_collections` is not in the tables of fields, but it follows `_total_collections`.
        let [all, full] = [0, 1].map(|index| {
            let (heap, count) = self.collections?;
            count.number(memory, heap.pointer(memory, 0)? + index * count.bytes as u64)
        });
        Some((self.counter.map_or(full, |it| memory.word(it))?, all.unwrap_or(0)))
    }

    /// Notes that every unloading that has been noticed was before `now`.
    pub(super) fn catch_up(&mut self, now: Time) {
        if self.began.back().map_or(0, |(epoch, _)| *epoch) != self.epoch {
            self.began.push_back((self.epoch, now));
            self.began.drain(..self.began.len().saturating_sub(MAX_EPOCHS));
        }
    }

    pub(super) fn reading<'a>(&self, memory: &'a dyn Memory, taken: Time, now: Time) -> Reading<'a> {
        let epoch_taken =
            self.began.iter().rfind(|(_, began)| *began <= taken).map_or(0, |(epoch, _)| *epoch);
        let is_calm = self.counter.is_some()
            && epoch_taken == self.epoch
            && self.began.back().is_none_or(|(_, began)| began.after(CALM_AFTER) < taken);
        Reading { memory, taken, now, epoch_taken, epoch: self.epoch, is_calm }
    }

    /// Whether classes were unloaded since the last call, or may have been.
    pub(super) fn has_happened(&mut self, memory: &dyn Memory, now: Time) -> bool {
        memory.refresh();
        let Some((count, collections)) = self.counts(memory) else { return false };
        let earlier = std::mem::replace(&mut self.counts, (count, collections));
        let has_happened = self.loaders.as_mut().is_some_and(|it| it.has_lost_any(memory, collections, now))
            || count != earlier.0;
        // Two collections may have been two unloadings, between which another class came and went.
        let chances = match self.counter {
            Some(_) => collections.wrapping_sub(earlier.1),
            None => count.wrapping_sub(earlier.0),
        };
        if has_happened {
            self.epoch += chances.clamp(1, 2);
        }
        has_happened
    }
}

fn find_counter(memory: &dyn Memory, vm: &VmStructs) -> Option<u64> {
    let size = |name, base| vm.field(&[name]).ok().and_then(|it: Field| it.size(memory, base));
    let start = vm.field(&["PerfMemory::_prologue"]).ok()?.pointer(memory, 0)?;
    let mut entry = start + size("PerfDataPrologue::entry_offset", start)?;
    for _ in 0..size("PerfDataPrologue::num_entries", start)?.min(MAX_COUNTERS) {
        if memory.c_string(entry + size("PerfDataEntry::name_offset", entry)?, MAX_C_STRING_BYTES)? == COUNTER
        {
            return Some(entry + size("PerfDataEntry::data_offset", entry)?);
        }
        entry += size("PerfDataEntry::entry_length", entry)?;
    }
    None
}
