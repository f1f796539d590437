//! Notices when classes are unloaded, since other classes and their code then get their addresses.
//!
//! A sample is read some time after it was taken. If no class was unloaded in between, a method is still the
//! one that ran. The count is one of the JVM's performance counters; see
//! [`perfMemory.hpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/runtime/perfMemory.hpp).

use super::vm_structs::{Field, VmStructs, c_string};
use crate::pipeline::Time;
use crate::runtimes::Memory;

const COUNTER: &str = "java.cls.unloadedClasses";
/// A JVM has about 300.
const MAX_COUNTERS: u64 = 4096;

/// One sample's view of its process.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub memory: &'a dyn Memory,
    /// When the sample was taken, and when it is read.
    pub taken: Time,
    pub now: Time,
    /// When an unloading was last noticed; `None` if the JVM does not count them.
    pub unloaded: Option<Time>,
}

#[derive(Default)]
pub(super) struct Unloading {
    /// `None` with `-XX:-UsePerfData`.
    counter: Option<u64>,
    count: u64,
    noticed: Time,
}

impl Unloading {
    pub(super) fn new(memory: &dyn Memory, vm: &VmStructs) -> Self {
        let counter = find_counter(memory, vm);
        Self { counter, count: counter.and_then(|it| memory.word(it)).unwrap_or(0), ..Self::default() }
    }

    pub(super) fn reading<'a>(&mut self, memory: &'a dyn Memory, taken: Time, now: Time) -> Reading<'a> {
        if let Some(count) = self.counter.and_then(|it| memory.word(it)) {
            if count != self.count {
                self.noticed = now;
            }
            self.count = count;
        }
        Reading { memory, taken, now, unloaded: self.counter.map(|_| self.noticed) }
    }
}

fn find_counter(memory: &dyn Memory, vm: &VmStructs) -> Option<u64> {
    let size = |name, base| vm.field(&[name]).ok().and_then(|it: Field| it.size(memory, base));
    let start = vm.field(&["PerfMemory::_prologue"]).ok()?.pointer(memory, 0)?;
    let mut entry = start + size("PerfDataPrologue::entry_offset", start)?;
    for _ in 0..size("PerfDataPrologue::num_entries", start)?.min(MAX_COUNTERS) {
        if c_string(memory, entry + size("PerfDataEntry::name_offset", entry)?)? == COUNTER {
            return Some(entry + size("PerfDataEntry::data_offset", entry)?);
        }
        entry += size("PerfDataEntry::entry_length", entry)?;
    }
    None
}
