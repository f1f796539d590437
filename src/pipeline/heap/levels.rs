//! What is in use of heaps whose runtimes count it themselves. Their samples have no
//! blocks, and are changes to a level.

use rustc_hash::FxHashMap;

use super::RowKey;
use super::blocks::ending;
use crate::pipeline::{Event, Values};

type ByKey = FxHashMap<RowKey, Values>;

/// As with blocks, an exec frees a process's heap, and after an exit it stays live until the interval ends.
#[derive(Default)]
pub(super) struct Levels {
    by_pid: FxHashMap<u32, ByKey>,
    of_ended_processes: ByKey,
}

impl Levels {
    pub(super) fn add(&mut self, pid: u32, key: RowKey, change: &[i64]) {
        self.by_pid.entry(pid).or_default().entry(key).or_default().add(change);
    }

    pub(super) fn observe(&mut self, event: &Event) {
        if let Some((pid, stays_live)) = ending(event) {
            for (key, live) in self.by_pid.remove(&pid).into_iter().flatten().filter(|_| stays_live) {
                self.of_ended_processes.entry(key).or_default().add(&live);
            }
        }
    }

    /// Forgets the processes that have ended. `carry` gives what stays its new ids.
    pub(super) fn begin_interval(&mut self, mut carry: impl FnMut(RowKey) -> RowKey) {
        for (pid, levels) in std::mem::take(self).by_pid {
            for (key, live) in levels.into_iter().filter(|(_, live)| live.iter().any(|value| *value != 0)) {
                self.add(pid, carry(key), &live);
            }
        }
    }

    /// Objects and bytes, in any order.
    pub(super) fn live(&self) -> impl Iterator<Item = (RowKey, [i64; 2])> {
        let all = self.by_pid.values().flatten().chain(&self.of_ended_processes);
        all.map(|(key, live)| (*key, [live[0], live[1]]))
    }
}
