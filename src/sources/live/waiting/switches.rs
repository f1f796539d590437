//! The kernel's records of context switches, which need no privilege and hold no stack.

use std::io;

use crate::formats::perf::{Body, Switch};
use crate::linux::perf::{Rings, Settings};
use crate::pipeline::{Task, Time};
use crate::sources::live::sampling::Plan;
use crate::sources::live::sampling::perf_scope::{PerfScope, ScopeEvents};

/// The most for one CPU, and for all together.
const RING_BYTES: usize = 1 << 20;
const ALL_RINGS_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Switches {
    pub events: ScopeEvents,
    /// The switches that were later than the last drain's `now`, kept for the next.
    later: Vec<(Time, Task, Switch)>,
}

impl Switches {
    pub(crate) fn open(plan: &Plan) -> io::Result<Self> {
        let bytes = (ALL_RINGS_BYTES / plan.online.len().next_power_of_two()).clamp(64 << 10, RING_BYTES);
        let rings = Rings::new(&plan.online, bytes, |bytes| bytes / 8)?;
        let events = ScopeEvents { opened: Vec::new(), rings, scope: PerfScope::of(plan)? };
        Ok(Self { events, later: Vec::new() })
    }

    pub(crate) fn stop(&mut self) {
        self.events.opened.clear();
        self.events.rings.drain(&Settings::switches().layout(), |_, _| {});
        self.later.clear();
    }

    /// The switches up to `now` in their order, and the number of records that were lost.
    pub(crate) fn drain(&mut self, now: Time) -> (Vec<(Time, Task, Switch)>, u64) {
        let (mut switches, mut lost) = (std::mem::take(&mut self.later), 0);
        self.events.rings.drain(&Settings::switches().layout(), |time, body| match body {
            Body::Switched(task, switch) => switches.push((time, task, switch)),
            Body::Lost(records) => lost += records,
            _ => {}
        });
        switches.sort_by_key(|(time, ..)| *time);
        self.later = switches.split_off(switches.partition_point(|(time, ..)| *time <= now));
        (switches, lost)
    }
}
