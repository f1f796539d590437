//! Stands in for the kernel's side band, which takes perf events, by looking at `/proc`.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::pipeline::{Task, Time};
use crate::sources::live::{Report, Reports};
use crate::sources::procfs;

/// Follows this process's threads and code, as far as its samples need them.
pub(super) struct Poller {
    names: FxHashMap<Task, Arc<str>>,
    /// The start, the length and the inode of each executable mapping.
    mappings: FxHashSet<[u64; 3]>,
}

impl Poller {
    /// What is mapped by now is not reported, since a recording begins with that.
    pub(super) fn new() -> Self {
        let mut poller = Self { names: FxHashMap::default(), mappings: FxHashSet::default() };
        poller.look_at_code(Time(0), &mut Reports::new());
        poller
    }

    pub(super) fn name(&mut self, time: Time, task: Task, name: &[u8], reports: &mut Reports) {
        let name = String::from_utf8_lossy(name);
        if self.names.get(&task).is_none_or(|known| **known != *name) {
            let name = self.names.entry(task).insert_entry(name.into()).get().clone();
            reports.push((time, Report::Named { task, name, by_exec: false }));
        }
    }

    /// Reports the code that is new, as mapped at `time`.
    pub(super) fn look_at_code(&mut self, time: Time, reports: &mut Reports) {
        // The first thread may have ended, and would then show none.
        let task = Task { pid: std::process::id(), tid: rustix::thread::gettid().as_raw_pid() as u32 };
        let known = std::mem::take(&mut self.mappings);
        for file in procfs::mappings(task).unwrap_or_default() {
            let key = [file.start.0, file.length, file.inode];
            self.mappings.insert(key);
            reports.extend((!known.contains(&key)).then(|| (time, Report::Mapped(task, file))));
        }
    }

    pub(super) fn look_for_exits(&mut self, time: Time, reports: &mut Reports) {
        let ended = self.names.extract_if(|task, _| procfs::is_gone(*task));
        reports.extend(ended.map(|(task, _)| (time, Report::Exited(task))));
    }
}
