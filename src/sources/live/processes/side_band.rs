//! The kernel's reports of forks, execs, names, mappings and exits.

use std::io;

use super::jit::compiled;
use crate::formats::perf::Body;
use crate::linux::perf::{Rings, Settings};
use crate::pipeline::Task;
use crate::sources::live::sampling::perf_scope::{PerfScope, ScopeEvents};
use crate::sources::live::sampling::{Plan, Report, Reports};

/// The most for one CPU, and for all together.
const RING_BYTES: usize = 512 << 10;
const ALL_RINGS_BYTES: usize = 8 << 20;
/// Without privileges, the samples' rings need most of the memory that may be locked.
const SMALL_RING_BYTES: usize = 128 << 10;

const DROPPED: &str =
    "the kernel dropped some reports of new processes and mappings, so some frames may be unknown";

/// Has rings of its own, so that a flood of samples never costs a mapping. The default one reports nothing.
#[derive(Default)]
pub(crate) struct SideBand {
    pub events: ScopeEvents,
    kernel_code: bool,
}

impl SideBand {
    /// That of all CPUs, which takes privileges.
    pub(crate) fn of_everyone(plan: &Plan) -> io::Result<Self> {
        Self::open(PerfScope::Everyone, &[], plan)
    }

    /// That of the scope alone, which is all that a user without privileges may have.
    pub(crate) fn of_scope(plan: &Plan) -> io::Result<Self> {
        Self::open(PerfScope::of(plan)?, &plan.scope.threads(), plan)
    }

    fn open(scope: PerfScope, threads: &[Task], plan: &Plan) -> io::Result<Self> {
        let share =
            (ALL_RINGS_BYTES / plan.online.len().next_power_of_two()).clamp(SMALL_RING_BYTES, RING_BYTES);
        let bytes = if matches!(scope, PerfScope::Everyone) { share } else { SMALL_RING_BYTES };
        // Every record wakes the reader, which opens a mapped file while the process is still there.
        let events =
            ScopeEvents { opened: Vec::new(), rings: Rings::new(&plan.online, bytes, |_| 1)?, scope };
        let mut side_band = Self { events, kernel_code: plan.kernel_stacks };
        side_band.reopen(&[], threads).map(|()| side_band)
    }

    /// Opens its events anew, and on `more` CPUs too. It misses what happens meanwhile.
    pub(crate) fn reopen(&mut self, more: &[u32], threads: &[Task]) -> io::Result<()> {
        self.events.open(Settings::side_band(self.kernel_code), more, threads)
    }

    pub(crate) fn drain(&mut self, reports: &mut Reports) {
        self.events.rings.drain(&Settings::side_band(false).layout(), |time, body| {
            let report = match body {
                Body::Mapped(task, file) => Report::Mapped(task, file),
                Body::Named { task, name, by_exec } => {
                    Report::Named { task, name: String::from_utf8_lossy(name).into(), by_exec }
                }
                Body::Forked { task, parent } => Report::Forked { task, parent },
                Body::Exited(task) => Report::Exited(task),
                Body::Compiled(routine) => Report::Event(compiled(time, Task::KERNEL, vec![routine])),
                Body::Lost(_) => Report::Gap(DROPPED),
                Body::Throttled => Report::Throttled,
                _ => return,
            };
            reports.push((time, report));
        });
    }
}
