//! Learns of forks, execs, mappings and exits from the recorder's records and `/proc`, where there is no side band.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::record::Record;
use crate::formats::perf::MappedFile;
use crate::linux::procfs::{self, Stat};
use crate::pipeline::{Change, Task, Time};
use crate::sources::live::sampling::{Report, Reports};

#[derive(Clone, Default)]
struct Process {
    /// By thread.
    names: FxHashMap<u32, Arc<str>>,
    /// The start, the length and the inode of each executable mapping.
    mappings: FxHashSet<[u64; 3]>,
    /// Whether it has been seen to end. Its last records come with the drain after that.
    has_ended: bool,
}

impl Process {
    fn map(&mut self, time: Time, task: Task, files: Vec<MappedFile>, reports: &mut Reports) {
        let known = std::mem::take(&mut self.mappings);
        for file in files {
            let key = [file.start.0, file.length, file.inode];
            self.mappings.insert(key);
            reports.extend((!known.contains(&key)).then_some((time, Report::Mapped(task, file))));
        }
    }
}

/// Follows a process and its descendants, as far as their samples need it.
pub(super) struct Poller {
    root: u32,
    processes: FxHashMap<u32, Process>,
    /// By pid, the first sample since its code was last looked at.
    sampled: FxHashMap<u32, (Time, Task)>,
}

impl Poller {
    /// What `root` has mapped by now is not reported, since a recording begins with that.
    pub(super) fn new(root: u32) -> Self {
        let (mut process, task) = (Process::default(), Task::leader(root));
        process.map(Time(0), task, procfs::mappings(task).unwrap_or_default(), &mut Reports::new());
        Self { root, processes: [(root, process)].into_iter().collect(), sampled: FxHashMap::default() }
    }

    /// A child of `vfork` or `clone` is first heard of when it execs or allocates.
    fn process(&mut self, time: Time, pid: u32, reports: &mut Reports) -> &mut Process {
        if !self.processes.contains_key(&pid) {
            self.fork(time, pid, self.root, reports);
        }
        self.processes.entry(pid).or_default()
    }

    fn fork(&mut self, time: Time, pid: u32, parent: u32, reports: &mut Reports) {
        let parent = if self.processes.contains_key(&parent) { parent } else { self.root };
        let mappings = self.processes.get(&parent).map(|it| it.mappings.clone()).unwrap_or_default();
        self.processes.insert(pid, Process { mappings, ..Process::default() });
        reports.push((time, Report::Changed(Task::leader(pid), Change::BornOf(Task::leader(parent)))));
    }

    /// Reports what `record` says of its task.
    pub(super) fn take(&mut self, time: Time, record: &Record, reports: &mut Reports) {
        match record {
            Record::Allocated(block, allocation, ..) => {
                let (task, name) =
                    (allocation.task(*block), String::from_utf8_lossy(allocation.thread_name()));
                self.sampled.entry(task.pid).or_insert((time, task));
                let names = &mut self.process(time, task.pid, reports).names;
                if names.get(&task.tid).is_none_or(|known| **known != *name) {
                    names.insert(task.tid, name.as_ref().into());
                    reports.push((time, Report::Changed(task, Change::Named(name.into()))));
                }
            }
            Record::Executed(pid, name, maps) => {
                let (task, name) = (Task::leader(*pid), String::from_utf8_lossy(name).into());
                self.sampled.remove(pid);
                let process = self.process(time, *pid, reports);
                *process = Process::default();
                reports.push((time, Report::Changed(task, Change::Exec(name))));
                process.map(time, task, procfs::parse_maps(maps).collect(), reports);
            }
            Record::Forked { pid, parent } => self.fork(time, *pid, *parent, reports),
            Record::Freed(..)
            | Record::Forwards(_)
            | Record::ReadsFrames(_)
            | Record::DeepBound { .. }
            | Record::Damaged => {}
        }
    }

    /// Reports the new code of the processes that have had samples, as mapped just before the first.
    pub(super) fn look_at_code(&mut self, reports: &mut Reports) {
        for (pid, (time, task)) in self.sampled.drain() {
            let each = [task, Task::leader(pid)].into_iter().filter_map(|it| procfs::mappings(it).ok());
            if let Some((process, files)) =
                self.processes.get_mut(&pid).zip({ each }.find(|it| !it.is_empty()))
            {
                process.map(Time(time.0.saturating_sub(1)), task, files, reports);
            }
        }
    }

    /// Reports the processes that have ended, and if `is_thorough` the threads too.
    pub(super) fn look_for_exits(&mut self, time: Time, is_thorough: bool, reports: &mut Reports) {
        self.processes.retain(|&pid, process| {
            let leader = Task::leader(pid);
            let is_over = process.has_ended;
            process.has_ended = Stat::of(leader)
                .map_or_else(|| procfs::is_gone(leader), |it| it.has_exited && it.threads <= 1);
            let has_ended =
                |&tid: &u32, _: &mut _| is_over || (is_thorough && procfs::is_gone(Task { pid, tid }));
            let threads = process.names.extract_if(has_ended).map(|(tid, _)| Task { pid, tid });
            reports.extend(
                threads
                    .chain(is_over.then_some(leader))
                    .map(|task| (time, Report::Changed(task, Change::Exited))),
            );
            !is_over
        });
    }
}
