//! Which plain perf events it takes to see a scope.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

use super::{Plan, Scope};
use crate::linux::perf::{Counter, PerfEvent, Place, Settings};
use crate::linux::procfs;
use crate::pipeline::Task;

/// `PROC_PID_INIT_INO` in the kernel.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Which events it takes to see a scope and nothing else, since these copy memory unasked.
pub(crate) enum PerfScope {
    /// One for each thread, which its children inherit or not.
    Threads {
        inherit: bool,
    },
    Cgroup(OwnedFd),
    Everyone,
}

impl PerfScope {
    pub(crate) fn of(plan: &Plan) -> io::Result<Self> {
        Ok(match &plan.scope {
            Scope::Thread(_) => Self::Threads { inherit: false },
            Scope::All if procfs::pid_namespace()? == FIRST_PID_NAMESPACE => Self::Everyone,
            Scope::Cgroup(cgroup) => {
                let folder = rustix::fs::open(&cgroup.path, OFlags::CLOEXEC, Mode::empty())?;
                // The kernel takes only the hierarchy that has the perf_event controller.
                match PerfEvent::open(Settings::side_band(), Place::Cgroup(folder.as_fd()), plan.cpus[0]) {
                    Ok(_) if procfs::pid_namespace()? == FIRST_PID_NAMESPACE => Self::Cgroup(folder),
                    _ => Self::Threads { inherit: true },
                }
            }
            _ => Self::Threads { inherit: true },
        })
    }

    pub(crate) fn places(&self, threads: &[Task]) -> Vec<Place<'_>> {
        match self {
            Self::Threads { inherit } => {
                threads.iter().map(|task| Place::Thread { tid: task.tid, inherit: *inherit }).collect()
            }
            Self::Cgroup(folder) => vec![Place::Cgroup(folder.as_fd())],
            Self::Everyone => vec![Place::Everyone],
        }
    }
}

/// Fails if the machine cannot sample on `counter`.
pub(crate) fn try_counter(counter: Counter, plan: &Plan) -> io::Result<()> {
    let own = Place::Thread { tid: std::process::id(), inherit: false };
    PerfEvent::open(Settings::trigger(Some(counter), plan.period).user_only(true), own, plan.cpus[0])
        .map(drop)
}

/// Whether this user's events must leave the kernel out.
pub(crate) fn is_user_only(plan: &Plan) -> bool {
    let own = Place::Thread { tid: std::process::id(), inherit: false };
    PerfEvent::open(Settings::timer(plan.period), own, plan.cpus[0]).is_err()
}
