//! Says when recurring work is due.

use std::time::Duration;

use crate::linux::clock::{now, own_thread_cpu_time};
use crate::pipeline::Time;

/// The task waits this many times as long as its last run took, and so uses at most 2% of a CPU.
const IDLE_FACTOR: u32 = 50;

#[derive(Default)]
pub(crate) struct PeriodicTask {
    interval: Duration,
    due: Time,
}

impl PeriodicTask {
    /// It is due now, and then at most once in each `interval`.
    pub(crate) fn every(interval: Duration) -> Self {
        Self { interval, due: Time(0) }
    }

    /// Does `work` if it is due, or `is_urgent`.
    pub(crate) fn run(&mut self, is_urgent: bool, work: impl FnOnce()) {
        if is_urgent || now() >= self.due {
            let cpu_time = || Duration::from_nanos(own_thread_cpu_time(0));
            let before = cpu_time();
            work();
            self.due = now().after(self.interval.max(cpu_time().saturating_sub(before) * IDLE_FACTOR));
        }
    }
}
