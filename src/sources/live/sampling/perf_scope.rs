//! Which plain perf events it takes to see a scope.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

use super::{Plan, Scope};
use crate::linux::perf::{EventTarget, PerfEvent, Rings, Settings};
use crate::linux::procfs;
use crate::pipeline::Task;

/// `PROC_PID_INIT_INO` in the kernel.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Which events it takes to see a scope and nothing else, since a plain event copies the stack of whichever task it hits.
#[derive(Default)]
pub(crate) enum PerfScope {
    #[default]
    Nobody,
    /// One for each thread, which the threads and processes that it creates inherit.
    Inherited,
    OneThread,
    Cgroup(OwnedFd),
    Everyone,
}

impl PerfScope {
    pub(crate) fn of(plan: &Plan) -> io::Result<Self> {
        Ok(match &plan.scope {
            Scope::Thread(_) => Self::OneThread,
            Scope::All if procfs::pid_namespace()? == FIRST_PID_NAMESPACE => Self::Everyone,
            Scope::Cgroup(cgroup) => {
                let folder = rustix::fs::open(&cgroup.path, OFlags::CLOEXEC, Mode::empty())?;
                // The kernel takes only the hierarchy that has the perf_event controller.
                let target = EventTarget::Cgroup(folder.as_fd());
                match PerfEvent::open(Settings::side_band(false), target, plan.cpus[0]) {
                    Ok(_) if procfs::pid_namespace()? == FIRST_PID_NAMESPACE => Self::Cgroup(folder),
                    _ => Self::Inherited,
                }
            }
            _ => Self::Inherited,
        })
    }

    pub(crate) fn is_per_thread(&self) -> bool {
        matches!(self, Self::Inherited | Self::OneThread)
    }
}

/// The events of one kind for a whole scope, with the rings that they write to.
#[derive(Default)]
pub(crate) struct ScopeEvents {
    pub opened: Vec<PerfEvent>,
    pub rings: Rings,
    pub scope: PerfScope,
}

impl ScopeEvents {
    /// Replaces the events with new ones for `threads`, on `cpus` and on those that have a ring already.
    pub(crate) fn open(&mut self, settings: Settings, cpus: &[u32], threads: &[Task]) -> io::Result<()> {
        let targets = match &self.scope {
            PerfScope::Nobody => return Ok(()),
            PerfScope::Inherited => threads.iter().map(|task| EventTarget::Inherited(task.tid)).collect(),
            PerfScope::OneThread => threads.iter().map(|task| EventTarget::Thread(task.tid)).collect(),
            PerfScope::Cgroup(folder) => vec![EventTarget::Cgroup(folder.as_fd())],
            PerfScope::Everyone => vec![EventTarget::Everyone],
        };
        self.rings.cover(cpus)?;
        self.opened.clear();
        targets.into_iter().try_for_each(|it| self.rings.open(settings, it).map(|it| self.opened.extend(it)))
    }
}

/// Opens an event on this process, to learn whether the machine and this user's rights allow it.
pub(crate) fn try_event(settings: Settings, plan: &Plan) -> io::Result<()> {
    PerfEvent::open(settings, EventTarget::Thread(std::process::id()), plan.cpus[0]).map(drop)
}

/// Whether this user's events must leave the kernel out.
pub(crate) fn is_user_only(plan: &Plan) -> bool {
    try_event(Settings::trigger(None, plan.period).exclude_idle(true), plan).is_err()
}
