//! Whom to profile: as the user says it, and as found on the machine.

use std::path::PathBuf;

use indexmap::IndexSet;

use super::LiveError;
use crate::linux::procfs::{self, Cgroup, Stat};
use crate::pipeline::Task;

/// What is already running and is to be profiled. Ids are those of this PID namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// These processes, with their threads and their descendants, both present and future.
    /// The recording ends when all of these have.
    Processes(Vec<u32>),
    /// These processes with their threads, and none of their children.
    ProcessesAlone(Vec<u32>),
    /// One thread. The recording ends with it.
    Thread(u32),
    /// The processes in the cgroup at this path and below it, except this one.
    Cgroup(PathBuf),
    /// Every process of this PID namespace, except this one.
    All,
}

#[derive(Clone, Debug)]
pub(crate) enum Scope {
    /// A child that is about to exec the program of this name.
    Launched(u32, String),
    Processes {
        named: Vec<u32>,
        with_children: bool,
    },
    Thread(Task),
    Cgroup(Cgroup),
    All,
}

impl Scope {
    pub(crate) fn of(target: Target) -> Result<Self, LiveError> {
        let find = |tid| {
            let task = procfs::task(tid).ok_or(LiveError::NoSuchTask(tid))?;
            if procfs::is_closed(tid) { Err(LiveError::NotAllowed(task.pid)) } else { Ok(task) }
        };
        let with_children = matches!(target, Target::Processes(_));
        Ok(match target {
            Target::Processes(mut pids) | Target::ProcessesAlone(mut pids) => {
                pids.sort_unstable();
                pids.dedup();
                for &pid in &pids {
                    let task = find(pid)?;
                    if task.pid != pid {
                        return Err(LiveError::NotAProcess(pid, task.pid));
                    }
                }
                Self::Processes { named: pids, with_children }
            }
            Target::Thread(tid) => Self::Thread(find(tid)?),
            Target::Cgroup(path) => {
                Self::Cgroup(Cgroup::at(&path).map_err(|cause| LiveError::Cgroup { path, cause })?)
            }
            Target::All => Self::All,
        })
    }

    /// The processes that were named.
    pub(crate) fn pids(&self) -> &[u32] {
        match self {
            Self::Launched(pid, _) | Self::Thread(Task { pid, .. }) => std::slice::from_ref(pid),
            Self::Processes { named, .. } => named,
            Self::Cgroup(_) | Self::All => &[],
        }
    }

    /// Whether a process that one of its own creates is in it too.
    pub(crate) fn takes_children(&self) -> bool {
        !matches!(self, Self::Thread(_) | Self::Processes { with_children: false, .. })
    }

    /// The processes that are in it now.
    pub(crate) fn processes(&self) -> Vec<u32> {
        self.list().0
    }

    /// Those processes, and the descendants that are left out since this user may not inspect them.
    /// The profiler is in neither list unless it was named, nor is a descendant that it started.
    pub(crate) fn list(&self) -> (Vec<u32>, Vec<u32>) {
        let is_other = |pid: &u32| *pid != std::process::id();
        let named = match self {
            Self::Cgroup(cgroup) => {
                return (cgroup.processes().into_iter().filter(is_other).collect(), vec![]);
            }
            Self::All => return (procfs::processes().into_iter().filter(is_other).collect(), vec![]),
            Self::Processes { named, with_children: true } => named,
            _ => return (self.pids().to_vec(), vec![]),
        };
        let (mut found, mut parents) = (named.iter().copied().collect::<IndexSet<_>>(), 0);
        while let Some(&parent) = found.get_index(parents) {
            found.extend(procfs::children_of_process(parent).filter(is_other));
            parents += 1;
        }
        found.into_iter().partition(|pid| named.contains(pid) || !procfs::is_closed(*pid))
    }

    /// The threads of [`Self::processes`] that are in it.
    pub(crate) fn threads(&self) -> Vec<Task> {
        match self {
            Self::Thread(task) => vec![*task],
            _ => self.processes().into_iter().flat_map(procfs::threads).collect(),
        }
    }

    /// The name of the one program that is profiled, or nothing.
    pub(crate) fn subject(&self) -> String {
        match (self, self.pids()) {
            (Self::Launched(_, name), _) => name.clone(),
            (_, [pid]) => Stat::of(Task::leader(*pid)).map(|stat| stat.name).unwrap_or_default(),
            _ => String::new(),
        }
    }

    /// What ends the recording by ending, if anything does.
    pub(crate) fn lifetime(&self) -> Option<Lifetime> {
        let (tasks, is_one_thread) = match self {
            Self::Cgroup(_) | Self::All => return None,
            Self::Thread(task) => (vec![*task], true),
            named => (named.pids().iter().copied().map(Task::leader).collect(), false),
        };
        let tasks = tasks.into_iter().filter_map(|task| Some((task, Stat::of(task)?.start_time)));
        Some(Lifetime { tasks: tasks.collect(), is_one_thread })
    }
}

/// The targets that have not been seen to end, each with its start time.
pub(crate) struct Lifetime {
    tasks: Vec<(Task, u64)>,
    is_one_thread: bool,
}

impl Lifetime {
    /// The side band reports an exit before the process has freed its memory, and may be lost,
    /// so this asks `/proc`.
    pub(crate) fn is_over(&mut self) -> bool {
        let has_ended = |(task, start_time): &mut (Task, u64)| {
            let Some(stat) = Stat::of(*task) else { return procfs::is_gone(*task) };
            stat.start_time != *start_time || (stat.has_exited && (self.is_one_thread || stat.threads <= 1))
        };
        while self.tasks.pop_if(has_ended).is_some() {}
        self.tasks.is_empty()
    }

    pub(crate) fn pids(&self) -> impl Iterator<Item = u32> {
        self.tasks.iter().map(|(task, _)| task.pid)
    }
}
