//! The kernel's reports of forks, execs, names, mappings and exits.

use std::io;
use std::os::fd::BorrowedFd;

use crate::formats::perf::Body;
use crate::linux::perf::{PerfEvent, Rings, Settings};
use crate::pipeline::{Task, Time};
use crate::sources::live::sampling::perf_scope::PerfScope;
use crate::sources::live::sampling::{Plan, Report, Reports, SideRings};

/// The most for one CPU, and for all together.
const RING_BYTES: usize = 512 << 10;
const ALL_RINGS_BYTES: usize = 8 << 20;
/// Without privileges, the samples' rings need most of the memory that may be locked.
const SMALL_RING_BYTES: usize = 128 << 10;

const DROPPED: &str =
    "the kernel dropped some reports of new processes and mappings, so some frames may be unknown";

/// Has rings of its own, so that a flood of samples never costs a mapping.
pub(crate) struct SideBand {
    events: Vec<PerfEvent>,
    rings: Rings,
    /// What its events are opened with; none if it has none.
    origin: Option<(Settings, PerfScope)>,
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
        let (online, settings) = (&plan.online, Settings::side_band().with_kernel_code(plan.kernel_stacks));
        let bytes = match scope {
            PerfScope::Everyone => {
                (ALL_RINGS_BYTES / online.len().next_power_of_two()).clamp(SMALL_RING_BYTES, RING_BYTES)
            }
            _ => SMALL_RING_BYTES,
        };
        // Every record wakes the reader, which opens a mapped file while the process is still there.
        let rings = Rings::new(online, bytes, |_| 1)?;
        let mut side_band = Self { events: Vec::new(), rings, origin: Some((settings, scope)) };
        side_band.reopen(&[], threads).map(|()| side_band)
    }

    /// Opens its events anew, and on `more` CPUs too. It misses what happens meanwhile.
    pub(crate) fn reopen(&mut self, more: &[u32], threads: &[Task]) -> io::Result<()> {
        let Some((settings, scope)) = &self.origin else { return Ok(()) };
        self.rings.cover(more)?;
        self.events.clear();
        for place in scope.places(threads) {
            self.events.extend(self.rings.open(*settings, place)?);
        }
        Ok(())
    }

    /// One that reports nothing, and so takes no perf events.
    pub(crate) fn none() -> Self {
        Self { events: Vec::new(), rings: Rings::default(), origin: None }
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    pub(crate) fn drain(&mut self, reports: &mut Reports) {
        self.rings.drain(&Settings::side_band().layout(), |record| {
            let report = match record.body {
                Body::Mapped(task, file) => Report::Mapped(task, file),
                Body::Named { task, name, by_exec } => {
                    Report::Named { task, name: String::from_utf8_lossy(name).into(), by_exec }
                }
                Body::Forked { task, parent } => Report::Forked { task, parent },
                Body::Exited(task) => Report::Exited(task),
                Body::Compiled(routine) => Report::Compiled(routine),
                Body::Lost(_) => Report::Gap(DROPPED),
                Body::Throttled => Report::Throttled,
                _ => return,
            };
            reports.push((Time(record.time.unwrap_or_default()), report));
        });
    }
}

impl SideRings for SideBand {
    fn ring(&self, cpu: u32) -> Option<BorrowedFd<'_>> {
        self.rings.owner(cpu)
    }
}
