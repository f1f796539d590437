//! Decides when a process's labels are read, and joins those of the enricher with the label `command`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::command::{CommandLines, Commands};
use super::labels::Enricher;
use crate::pipeline::{Change, Labels, Processes, Task, Time};

/// A process can be moved to another cgroup at any time, and the kernel does not report that.
const LABELS_LAST_NANOSECONDS: u64 = 5_000_000_000;

pub(crate) struct Labeller {
    enricher: Arc<dyn Enricher>,
    commands: Commands,
    /// When the enricher was last asked about each process's present program.
    asked: FxHashMap<u32, Time>,
}

impl Labeller {
    pub(crate) fn new(enricher: Arc<dyn Enricher>, command_lines: CommandLines) -> Self {
        Self { enricher, commands: Commands::new(command_lines), asked: FxHashMap::default() }
    }

    /// Takes in a change that `processes` already has.
    pub(super) fn follow(&mut self, task: Task, change: &Change, processes: &Processes) {
        self.commands.follow(task, change, processes);
        if change.is_fork(task) {
            self.outdate(task.pid);
        }
        if self.asked.len() > 2 * processes.len() {
            self.asked.retain(|pid, _| processes.contains(*pid));
        }
    }

    /// Makes the process's labels due at once.
    pub(super) fn outdate(&mut self, pid: u32) {
        self.asked.remove(&pid);
    }

    pub(super) fn has_read(&self, pid: u32) -> bool {
        self.asked.contains_key(&pid)
    }

    /// For a program that `began` lately they are due each time that its age has doubled, since the first
    /// reading may fall within its exec.
    pub(super) fn is_due(&self, pid: u32, began: Option<Time>, now: Time) -> bool {
        self.asked.get(&pid).is_none_or(|asked| {
            let age = began.map_or(u64::MAX, |began| asked.0.saturating_sub(began.0));
            now.0 > asked.0 + age.min(LABELS_LAST_NANOSECONDS)
        })
    }

    /// Reads all of the process's labels, and returns the change if there is one.
    pub(super) fn read(&mut self, pid: u32, now: Time, processes: &Processes) -> Option<Change> {
        self.asked.insert(pid, now);
        self.change(pid, self.enricher.labels(pid), processes)
    }

    /// As [`read`](Self::read), for the label `command` alone.
    pub(super) fn read_command(&mut self, pid: u32, processes: &Processes) -> Option<Change> {
        self.change(pid, None, processes)
    }

    fn change(&mut self, pid: u32, new: Option<Labels>, processes: &Processes) -> Option<Change> {
        let labels = self.commands.label(pid, new, processes)?;
        (processes.labels(pid).map(Arc::as_ref) != Some(&labels)).then(|| Change::Labelled(Arc::new(labels)))
    }
}
