//! The table of processes: their threads' names and their mappings, as of the latest event.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{AddressSpace, Change, Labels, Mapping, Task, TaskEvent, Time};

/// How long a thread is remembered after its exit. The kernel reports the exit before the thread
/// has given back its memory, which takes seconds for a very large process.
pub(super) const GRACE_NANOSECONDS: u64 = 10_000_000_000;

#[derive(Clone, Default)]
struct Thread {
    name: Option<Arc<str>>,
    exited: Option<Time>,
}

#[derive(Clone, Default)]
struct Process {
    /// Shared with its parent until one of them maps something.
    space: Arc<AddressSpace>,
    labels: Option<Arc<Labels>>,
    threads: FxHashMap<u32, Thread>,
    running: usize,
}

impl Process {
    /// The thread `tid`, taken to be running if it is new.
    fn thread(&mut self, tid: u32) -> &mut Thread {
        self.threads.entry(tid).or_insert_with(|| {
            self.running += 1;
            Thread::default()
        })
    }
}

#[derive(Clone, Default)]
pub(crate) struct Processes {
    by_pid: FxHashMap<u32, Process>,
    exits: VecDeque<(Time, Task)>,
    empty_space: AddressSpace,
}

impl Processes {
    pub(crate) fn apply(&mut self, event: &TaskEvent) {
        let Task { pid, tid } = event.task;
        match &event.change {
            Change::Found => drop(self.by_pid.insert(pid, Process::default())),
            Change::BornOf(parent) => self.fork(*parent, event.task),
            Change::Exec(name) => {
                let mut process = Process { labels: self.labels(pid).cloned(), ..Process::default() };
                process.thread(tid).name = Some(name.clone());
                self.by_pid.insert(pid, process);
            }
            Change::Named(name) => self.process(pid).thread(tid).name = Some(name.clone()),
            Change::Mapped(mapping) => Arc::make_mut(&mut self.process(pid).space).insert(mapping.clone()),
            Change::Labelled(labels) => self.process(pid).labels = Some(labels.clone()),
            Change::Compiled(_) => {}
            Change::Exited => {
                let process = self.process(pid);
                if process.thread(tid).exited.replace(event.time).is_none() {
                    process.running -= 1;
                }
                self.exits.push_back((event.time, event.task));
                self.expire(event.time);
            }
        }
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.by_pid.entry(pid).or_default()
    }

    fn fork(&mut self, parent: Task, child: Task) {
        let name = self.thread_name(parent).cloned();
        if child.pid != parent.pid {
            let space = self.by_pid.get(&parent.pid).map(|parent| parent.space.clone());
            let (space, labels) = (space.unwrap_or_default(), self.labels(parent.pid).cloned());
            self.by_pid.insert(child.pid, Process { space, labels, ..Process::default() });
        }
        let process = self.process(child.pid);
        let thread = process.thread(child.tid);
        thread.name = name;
        if thread.exited.take().is_some() {
            process.running += 1;
        }
    }

    /// Forgets the threads that ended long before `now`, and each process with its last thread.
    pub(crate) fn expire(&mut self, now: Time) {
        let is_old = |exit: &mut (Time, Task)| now.0.saturating_sub(exit.0.0) > GRACE_NANOSECONDS;
        while let Some((time, task)) = self.exits.pop_front_if(is_old) {
            // The ids may belong to a newer task by now.
            if let Some(process) = self.by_pid.get_mut(&task.pid)
                && process.threads.get(&task.tid).is_some_and(|thread| thread.exited == Some(time))
            {
                process.threads.remove(&task.tid);
                if process.threads.is_empty() {
                    self.by_pid.remove(&task.pid);
                }
            }
        }
    }

    /// Drops a process at once, because its pid was given to one that is not followed.
    pub(crate) fn forget(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    pub(crate) fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub(crate) fn contains(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub(crate) fn is_running(&self, pid: u32) -> bool {
        self.by_pid.get(&pid).is_some_and(|process| process.running > 0)
    }

    /// Every thread that has not exited.
    pub(crate) fn running(&self) -> impl Iterator<Item = Task> {
        self.by_pid.iter().flat_map(|(&pid, process)| {
            let running = process.threads.iter().filter(|(_, thread)| thread.exited.is_none());
            running.map(move |(&tid, _)| Task { pid, tid })
        })
    }

    /// The events that give the threads, mappings and labels of this table again, as of `time`.
    pub(crate) fn describe(&self, time: Time) -> Vec<TaskEvent> {
        let mut events = Vec::new();
        for (&pid, process) in self.by_pid.iter().sorted_by_key(|(pid, _)| **pid) {
            let mapped = process.space.iter().cloned().map(Change::Mapped);
            let mapped = mapped.chain(process.labels.clone().map(Change::Labelled));
            events.extend(mapped.map(|change| TaskEvent::new(time, Task::leader(pid), change)));
            for (&tid, thread) in process.threads.iter().sorted_by_key(|(tid, _)| **tid) {
                let task = Task { pid, tid };
                let named = thread.name.clone().map(Change::Named);
                events.extend(named.map(|change| TaskEvent::new(time, task, change)));
                events.extend(thread.exited.map(|time| TaskEvent::new(time, task, Change::Exited)));
            }
        }
        events
    }

    pub(super) fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.by_pid.values().flat_map(|process| process.space.iter())
    }

    pub(crate) fn space(&self, pid: u32) -> &AddressSpace {
        self.by_pid.get(&pid).map_or(&self.empty_space, |process| &process.space)
    }

    /// The mappings of a process as they are now, whatever it maps later.
    pub(super) fn shared_space(&self, pid: u32) -> Arc<AddressSpace> {
        self.by_pid.get(&pid).map(|process| process.space.clone()).unwrap_or_default()
    }

    pub(crate) fn labels(&self, pid: u32) -> Option<&Arc<Labels>> {
        self.by_pid.get(&pid)?.labels.as_ref()
    }

    pub(crate) fn thread_name(&self, task: Task) -> Option<&Arc<str>> {
        self.by_pid.get(&task.pid)?.threads.get(&task.tid)?.name.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{FileOffset, Module, ModuleStorage, RuntimeAddress};

    const CODE: RuntimeAddress = RuntimeAddress(0x1000);

    fn table(events: &[(u64, Task, Change)]) -> Processes {
        let mut processes = Processes::default();
        for (time, task, change) in events {
            processes.apply(&TaskEvent::new(Time(*time), *task, change.clone()));
        }
        processes
    }

    fn mapped() -> Change {
        let module = Module::new("/bin/a", &[], ModuleStorage::Unavailable);
        Change::Mapped(Mapping::new(CODE, 0x1000, FileOffset(0), module))
    }

    #[test]
    fn a_fork_inherits_name_and_mappings_until_it_execs() {
        let (parent, child) = (Task::leader(1), Task::leader(2));
        let mut processes = table(&[
            (0, parent, Change::Exec("a".into())),
            (0, parent, mapped()),
            (1, child, Change::BornOf(parent)),
        ]);
        assert_eq!(processes.thread_name(child).map(|name| &**name), Some("a"));
        assert!(processes.space(2).find(CODE).is_some());

        processes.apply(&TaskEvent::new(Time(2), child, Change::Exec("b".into())));
        assert!(processes.space(2).find(CODE).is_none());
        assert!(processes.space(1).find(CODE).is_some());
    }

    #[test]
    fn a_process_outlives_its_first_thread() {
        let (leader, worker) = (Task::leader(1), Task { pid: 1, tid: 2 });
        let mut processes = table(&[
            (0, leader, Change::Exec("a".into())),
            (0, worker, Change::BornOf(leader)),
            (1, leader, Change::Exited),
        ]);
        processes.expire(Time(2 * GRACE_NANOSECONDS));
        assert!(processes.is_running(1));
        assert_eq!(processes.running().collect::<Vec<_>>(), [worker]);
    }

    #[test]
    fn an_ended_process_is_forgotten_but_the_heir_to_its_pid_is_not() {
        let (parent, first, second) = (Task::leader(1), Task::leader(2), Task::leader(3));
        let mut processes = table(&[
            (0, first, Change::BornOf(parent)),
            (0, second, Change::BornOf(parent)),
            (1, first, Change::Exited),
            (1, second, Change::Exited),
            (2, second, Change::BornOf(parent)),
        ]);
        assert!(processes.contains(2) && !processes.is_running(2));
        processes.expire(Time(2 * GRACE_NANOSECONDS));
        assert!(!processes.contains(2));
        assert!(processes.is_running(3));
    }
}
