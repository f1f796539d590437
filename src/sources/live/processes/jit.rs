//! Finds the files in which the targets' JIT compilers list their code, and reads what they add.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::host::{HeldFile, JitFile, Located, TargetRoot};
use crate::linux::procfs;
use crate::pipeline::warning::unreadable_file;
use crate::pipeline::{Change, Event, Processes, Routine, Task, TaskEvent, Time};

/// The files of processes that have samples are read at most this often.
const POLL_NANOSECONDS: u64 = 10_000_000;
/// Those of all processes are read this often, since a JVM writes its map on request, long after the samples.
const SWEEP_NANOSECONDS: u64 = 2_000_000_000;

/// The event by which a process, or the kernel, has new code without a file.
pub(super) fn compiled(time: Time, task: Task, routines: Vec<Routine>) -> Event {
    Event::Task(TaskEvent::new(time, task, Change::Compiled(routines.into())))
}

struct Process {
    root: Option<Arc<TargetRoot>>,
    /// It has the pid that the process has in its own namespace.
    map_path: PathBuf,
    /// Anyone can write to `/tmp`, and an earlier process with this pid may have left a map.
    owner: procfs::Identity,
    map: Option<JitFile>,
    dumps: Vec<(String, JitFile)>,
    is_map_damaged: bool,
    is_due: bool,
}

#[derive(Default)]
pub(super) struct Jits {
    by_pid: BTreeMap<u32, Process>,
    last_poll: Time,
    last_sweep: Time,
}

impl Jits {
    /// Notes that the task has code with no file, or has mapped the `dump` at a path.
    pub(super) fn watch(
        &mut self,
        task: Task,
        root: impl FnOnce() -> Option<Arc<TargetRoot>>,
        dump: Option<(&str, Located)>,
    ) {
        if let Entry::Vacant(entry) = self.by_pid.entry(task.pid) {
            let Some(owner) = procfs::Identity::of(task) else { return };
            let map_path = format!("/tmp/perf-{}.map", owner.inner_pid).into();
            entry.insert(Process {
                root: root(),
                map_path,
                owner,
                map: None,
                dumps: vec![],
                is_map_damaged: false,
                is_due: true,
            });
        }
        if let (Some(process), Some((path, found))) = (self.by_pid.get_mut(&task.pid), dump)
            && !process.dumps.iter().any(|(_, dump)| dump.identity.is_same_file(&found.identity))
        {
            process.dumps.extend(JitFile::new(&found, true).map(|dump| (path.into(), dump)));
        }
    }

    pub(super) fn watches(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    /// Reads the process's files a last time, and forgets them.
    pub(super) fn finish(&mut self, pid: u32, time: Time, events: &mut Vec<Event>) {
        if let Some(mut process) = self.by_pid.remove(&pid) {
            process.read(pid, time, events);
        }
    }

    pub(super) fn make_due(&mut self, pids: impl Iterator<Item = u32>) {
        for pid in pids {
            self.by_pid.get_mut(&pid).into_iter().for_each(|it| it.is_due = true);
        }
    }

    /// Has the next [`poll`](Self::poll) read every file.
    pub(super) fn make_all_due(&mut self) {
        self.by_pid.values_mut().for_each(|it| it.is_due = true);
        self.last_poll = Time(0);
    }

    /// As [`read`](Self::read), unless the last poll was shortly before `now`.
    pub(super) fn poll(&mut self, time: Time, now: Time, targets: &Processes, events: &mut Vec<Event>) {
        if now.0 >= self.last_sweep.0 + SWEEP_NANOSECONDS {
            self.last_sweep = now;
            self.make_all_due();
        }
        if now.0 >= self.last_poll.0 + POLL_NANOSECONDS {
            self.last_poll = now;
            self.read(time, targets, events);
        }
    }

    /// Reports, at `time`, what is new in the files that are due. Those of an ended process are read a last time.
    pub(super) fn read(&mut self, time: Time, targets: &Processes, events: &mut Vec<Event>) {
        self.by_pid.retain(|pid, process| {
            let is_running = targets.is_running(*pid);
            if std::mem::take(&mut process.is_due) || !is_running {
                process.read(*pid, time, events);
            }
            is_running
        });
    }
}

impl Process {
    fn find_map(&mut self) -> Option<()> {
        let path = Path::new(&self.map_path);
        let found =
            self.root.as_ref().map_or_else(|| HeldFile::locate(path), |root| root.locate(path)).ok()?;
        let is_its_own =
            [0, self.owner.user].contains(&found.owner) && found.identity.modified >= self.owner.started;
        if is_its_own && !self.map.as_ref().is_some_and(|map| map.identity.is_same_file(&found.identity)) {
            self.map = JitFile::new(&found, false).ok();
        }
        Some(())
    }

    fn read(&mut self, pid: u32, time: Time, events: &mut Vec<Event>) {
        let mut routines = Vec::new();
        let mut read = |path: &Path, file: &mut JitFile| {
            let warn = |error| events.push(Event::Warning(unreadable_file(path.display(), error)));
            file.read(&mut routines).map_err(warn).is_ok()
        };
        if !self.is_map_damaged {
            self.find_map();
            self.is_map_damaged = self.map.as_mut().is_some_and(|map| !read(&self.map_path, map));
        }
        self.dumps.retain_mut(|(path, dump)| read(Path::new(path), dump));
        if !routines.is_empty() {
            events.push(compiled(time, Task::leader(pid), routines));
        }
    }
}
