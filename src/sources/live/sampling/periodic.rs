//! Work that is done again and again, at a cost that grows with the target.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::linux::clock::now;
use crate::pipeline::Time;

/// A chore rests this many times as long as it worked, and so takes at most 2% of a CPU.
const REST: u32 = 50;

pub(crate) struct PeriodicTask {
    interval: Duration,
    due: Time,
}

/// Being kept from running is no reason to rest.
fn worked() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl PeriodicTask {
    /// It is due now, and then at most once in each `interval`.
    pub(crate) fn every(interval: Duration) -> Self {
        Self { interval, due: Time(0) }
    }

    /// Does `work` if it is due, or `is_urgent`.
    pub(crate) fn run(&mut self, is_urgent: bool, work: impl FnOnce()) {
        if is_urgent || now() >= self.due {
            let before = worked();
            work();
            self.due = now().after(self.interval.max(worked().saturating_sub(before) * REST));
        }
    }
}
