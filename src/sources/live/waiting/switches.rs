//! The kernel's records of context switches, which need no privilege and hold no stack.

use std::io;
use std::os::fd::BorrowedFd;

use crate::formats::perf::{Body, Switch};
use crate::linux::cpus;
use crate::linux::perf::{PerfEvent, Rings, Settings};
use crate::pipeline::{Task, Time};
use crate::sources::live::sampling::Plan;
use crate::sources::live::sampling::perf_scope::PerfScope;

/// The most for one CPU, and for all together.
const RING_BYTES: usize = 1 << 20;
const ALL_RINGS_BYTES: usize = 4 << 20;

pub(crate) struct Switches {
    events: Vec<PerfEvent>,
    rings: Rings,
    reach: PerfScope,
    /// The switches that were later than the last drain's `now`, kept for the next.
    later: Vec<(Time, Task, Switch)>,
}

impl Switches {
    pub(crate) fn open(plan: &Plan) -> io::Result<Self> {
        let bytes = (ALL_RINGS_BYTES / plan.online.len().next_power_of_two()).clamp(64 << 10, RING_BYTES);
        let rings = Rings::new(&plan.online, bytes, |bytes| bytes / 8)?;
        Ok(Self { events: Vec::new(), rings, reach: PerfScope::of(plan)?, later: Vec::new() })
    }

    pub(crate) fn start(&mut self, threads: &[Task]) -> io::Result<()> {
        self.rings.cover(&cpus::online_cpus()?)?;
        for place in self.reach.places(threads) {
            self.events.extend(self.rings.open(Settings::switches(), place)?);
        }
        Ok(())
    }

    pub(crate) fn stop(&mut self) {
        self.events.clear();
        self.rings.drain(&Settings::switches().layout(), |_| {});
        self.later.clear();
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    /// The switches up to `now` in their order, and the number of records that were lost.
    pub(crate) fn drain(&mut self, now: Time) -> (Vec<(Time, Task, Switch)>, u64) {
        let (mut switches, mut lost) = (std::mem::take(&mut self.later), 0);
        self.rings.drain(&Settings::switches().layout(), |record| match record.body {
            Body::Switched(task, switch) => {
                switches.push((Time(record.time.unwrap_or_default()), task, switch))
            }
            Body::Lost(records) => lost += records,
            _ => {}
        });
        switches.sort_by_key(|(time, ..)| *time);
        self.later = switches.split_off(switches.partition_point(|(time, ..)| *time <= now));
        (switches, lost)
    }
}
