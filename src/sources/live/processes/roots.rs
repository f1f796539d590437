//! The roots of the targets that have their own, held until a while after their last process.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::TargetRoot;
use crate::pipeline::{Root, Task};

type Identity = [u64; 3];

pub(super) struct Roots {
    own: Option<Identity>,
    held: FxHashMap<Identity, Arc<TargetRoot>>,
    by_pid: FxHashMap<u32, Identity>,
    /// The thread whose root was last looked up. A new program maps dozens of files in a row.
    current: Option<Task>,
}

impl Roots {
    pub(super) fn new() -> Self {
        let own = TargetRoot::identity(Path::new("/proc/self"));
        Self { own, held: FxHashMap::default(), by_pid: FxHashMap::default(), current: None }
    }

    /// Makes the next [`of`](Self::of) ask `/proc` again.
    pub(super) fn outdate(&mut self) {
        self.current = None;
    }

    /// The task's root, or the last that its process was seen with, unless that is this process's.
    pub(super) fn of(&mut self, task: Task) -> Option<Arc<TargetRoot>> {
        if self.current.replace(task) != Some(task) {
            self.look_up(task);
        }
        self.held.get(self.by_pid.get(&task.pid)?).cloned()
    }

    fn look_up(&mut self, task: Task) {
        let process = format!("/proc/{}", task.tid);
        match TargetRoot::identity(Path::new(&process)) {
            None => {}
            own if own == self.own => drop(self.by_pid.remove(&task.pid)),
            Some(identity) => {
                self.hold(identity, Path::new(&process));
                self.by_pid.insert(task.pid, identity);
            }
        }
    }

    /// Opening fails if `process` has just ended, or descriptors are scarce. A closed root then stands in until the
    /// next look-up, so that the target's paths are not taken for this machine's.
    fn hold(&mut self, identity: Identity, process: &Path) {
        let root = self.held.entry(identity).or_default();
        if !root.is_held()
            && let Ok(opened) = TargetRoot::of(process)
        {
            *root = Arc::new(opened);
        }
    }

    pub(super) fn fork(&mut self, parent: u32, child: u32) {
        self.outdate();
        match self.by_pid.get(&parent).copied() {
            Some(identity) => self.by_pid.insert(child, identity),
            None => self.by_pid.remove(&child),
        };
    }

    /// Lets go of the roots that none of the processes to `keep` has.
    pub(super) fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.by_pid.retain(|pid, _| keep(*pid));
        let used: FxHashSet<_> = self.by_pid.values().collect();
        self.held.extract_if(|identity, _| !used.contains(identity)).for_each(|(_, root)| root.close());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_that_could_not_be_opened_is_opened_through_a_later_process() {
        let (mut roots, identity) = (Roots::new(), [0; 3]);
        let is_held = ["/proc/0", "/proc/self", "/proc/0"].map(|process| {
            roots.hold(identity, Path::new(process));
            roots.held[&identity].is_held()
        });
        assert_eq!(is_held, [false, true, true]);
    }
}
