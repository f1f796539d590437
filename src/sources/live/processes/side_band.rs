//! The kernel's reports of forks, execs, names, mappings and exits.

use std::io;

use super::jit::compiled;
use crate::formats::perf::Body;
use crate::linux::perf::{Rings, Settings};
use crate::pipeline::{Change, Task};
use crate::sources::live::sampling::perf_scope::{PerfScope, ScopeEvents};
use crate::sources::live::sampling::{Report, Reports, Setup};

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
    /// With eBPF it is that of all CPUs, and else of the scope alone, which is all that a plain user may have.
    pub(crate) fn open(&Setup { plan, kernel, .. }: &Setup<'_>) -> io::Result<Self> {
        let (scope, threads) = match kernel {
            Some(_) => (PerfScope::Everyone, Vec::new()),
            None => (PerfScope::of(plan)?, plan.scope.threads()),
        };
        let share =
            (ALL_RINGS_BYTES / plan.online.len().next_power_of_two()).clamp(SMALL_RING_BYTES, RING_BYTES);
        let bytes = if matches!(scope, PerfScope::Everyone) { share } else { SMALL_RING_BYTES };
        // Every record wakes the reader, which opens a mapped file while the process is still there.
        // A sparse run leaves that to the process's first sample, or to the next regular drain.
        let wake_after: fn(usize) -> usize = if plan.is_sparse { |bytes| bytes / 8 } else { |_| 1 };
        let rings = Rings::new(&plan.online, bytes, wake_after)?;
        let events = ScopeEvents { opened: Vec::new(), rings, scope };
        let mut side_band = Self { events, kernel_code: plan.kernel_stacks };
        side_band.reopen(&[], &threads).map(|()| side_band)
    }

    /// Opens its events anew, and on `more` CPUs too. It misses what happens meanwhile.
    pub(crate) fn reopen(&mut self, more: &[u32], threads: &[Task]) -> io::Result<()> {
        self.events.open(Settings::side_band(self.kernel_code), more, threads)
    }

    pub(crate) fn drain(&mut self, reports: &mut Reports) {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into();
        self.events.rings.drain(&Settings::side_band(false).layout(), |time, body| {
            let report = match body {
                Body::Mapped(task, file) => Report::Mapped(task, file),
                Body::Named { task, name, by_exec: true } => Report::Changed(task, Change::Exec(text(name))),
                Body::Named { task, name, .. } => Report::Changed(task, Change::Named(text(name))),
                Body::Forked { task, parent } => Report::Changed(task, Change::BornOf(parent)),
                Body::Exited(task) => Report::Changed(task, Change::Exited),
                Body::Compiled(routine) => Report::Event(compiled(time, Task::KERNEL, vec![routine])),
                Body::Lost(_) => Report::Gap(DROPPED),
                Body::Throttled => Report::Throttled,
                _ => return,
            };
            reports.push((time, report));
        });
    }
}
