//! The sampled blocks that are live, and those that were at the peak.

use rustc_hash::FxHashMap;

use crate::pipeline::{Change, Event, TaskEvent};

#[derive(Clone)]
struct Block<T> {
    /// Its place among all allocations, from 1.
    serial: u64,
    bytes: i64,
    value: T,
}

/// The process whose heap ends with `event`, and whether its blocks still count as live after that.
pub(in crate::pipeline) fn ending(event: &Event) -> Option<(u32, bool)> {
    match event {
        Event::FreedAll(pid) => Some((*pid, false)),
        Event::Task(TaskEvent { task, change, ends_process, .. }) => match change {
            Change::Exec(_) => Some((task.pid, false)),
            _ => (change.is_fork(*task) || *ends_process).then_some((task.pid, true)),
        },
        _ => None,
    }
}

/// Keeps a `T` for each block. A block belongs to the process that allocated it. An exec frees all of
/// them. At an exit they stay live, but no longer count toward a peak.
#[derive(Clone, Default)]
pub(crate) struct Blocks<T> {
    by_pid: FxHashMap<u32, FxHashMap<u64, Block<T>>>,
    of_ended_processes: Vec<T>,
    serial: u64,
    /// How many bytes the running processes hold, and held when that was most.
    bytes: i128,
    peak_bytes: i128,
    /// The allocation that made the peak.
    peak_serial: u64,
    /// The blocks of the peak that no running process holds any more.
    gone_since_peak: Vec<T>,
}

impl<T: Clone> Blocks<T> {
    /// Adds a block that stands for `bytes`. If a live one has its number, that counts as freed.
    pub(crate) fn add(&mut self, pid: u32, number: u64, bytes: i64, value: T) {
        self.serial += 1;
        let block = Block { serial: self.serial, bytes, value };
        if let Some(earlier) = self.by_pid.entry(pid).or_default().insert(number, block) {
            self.release(earlier);
        }
        self.bytes += i128::from(bytes);
        if self.bytes > self.peak_bytes {
            (self.peak_bytes, self.peak_serial) = (self.bytes, self.serial);
            self.gone_since_peak.clear();
        }
    }

    fn release(&mut self, block: Block<T>) {
        self.bytes -= i128::from(block.bytes);
        self.gone_since_peak.extend((block.serial <= self.peak_serial).then_some(block.value));
    }

    /// If `event` frees a temporary block, returns its value.
    pub(crate) fn observe(&mut self, event: &Event) -> Option<T> {
        if let Event::Freed(free) = event
            && let Some(block) = self.by_pid.get_mut(&free.pid).and_then(|it| it.remove(&free.block))
        {
            let temporary = free.is_temporary.then(|| block.value.clone());
            self.release(block);
            return temporary;
        } else if let Some((pid, stays_live)) = ending(event) {
            for block in self.by_pid.remove(&pid).unwrap_or_default().into_values() {
                self.of_ended_processes.extend(stays_live.then(|| block.value.clone()));
                self.release(block);
            }
        }
        None
    }

    /// Forgets the processes that have ended, and seeks the peak from now on.
    /// `carry` sees the blocks that stay.
    pub(crate) fn begin_interval(&mut self, mut carry: impl FnMut(&mut T)) {
        self.by_pid.values_mut().flat_map(FxHashMap::values_mut).for_each(|it| carry(&mut it.value));
        self.of_ended_processes.clear();
        self.gone_since_peak.clear();
        (self.peak_bytes, self.peak_serial) = (self.bytes, self.serial);
    }

    /// How many bytes the running processes hold.
    pub(super) fn bytes(&self) -> i128 {
        self.bytes
    }

    fn held(&self) -> impl Iterator<Item = &Block<T>> {
        self.by_pid.values().flat_map(FxHashMap::values)
    }

    /// In any order.
    pub(crate) fn live(&self) -> impl Iterator<Item = &T> {
        self.held().map(|block| &block.value).chain(&self.of_ended_processes)
    }

    /// In any order.
    pub(crate) fn at_peak(&self) -> impl Iterator<Item = &T> {
        let held = self.held().filter(|block| block.serial <= self.peak_serial);
        held.map(|block| &block.value).chain(&self.gone_since_peak)
    }
}
