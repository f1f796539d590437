//! Decides when a process's uprobes cost it too much. It reads no clock.

use rustc_hash::FxHashMap;

use crate::pipeline::Time;
use crate::sources::live::uprobes::HIT_NANOSECONDS;

/// A process may overspend by this much, as in a burst at its start.
const BURST_NANOSECONDS: f64 = 50e6;
/// A process that uses less than this share of a core has the budget of one that uses this much.
const LEAST_CPU_USE: f64 = 0.05;

/// A process's counters at one time.
#[derive(Clone, Copy)]
pub(super) struct ProbeUsage {
    pub time: Time,
    pub hits: u64,
    pub cpu_time: u64,
}

/// A token bucket for each process, which its own CPU time fills and its probes' hits empty.
pub(super) struct ProbeBudget {
    pub percent: f64,
    /// The latest usage, and the nanoseconds that were left then.
    by_pid: FxHashMap<u32, (ProbeUsage, f64)>,
}

impl ProbeBudget {
    pub(super) fn new(percent: f64) -> Self {
        Self { percent, by_pid: FxHashMap::default() }
    }

    pub(super) fn is_exceeded(&mut self, pid: u32, usage: ProbeUsage) -> bool {
        let (earlier, left) =
            self.by_pid.entry(pid).or_insert((ProbeUsage { hits: 0, ..usage }, BURST_NANOSECONDS));
        let cost = usage.hits.saturating_sub(earlier.hits) as f64 * HIT_NANOSECONDS;
        let own_work = usage.cpu_time.saturating_sub(earlier.cpu_time) as f64 - cost;
        let least_work = usage.time.0.saturating_sub(earlier.time.0) as f64 * LEAST_CPU_USE;
        *left = (*left + own_work.max(least_work) * self.percent / 100.0 - cost).min(BURST_NANOSECONDS);
        *earlier = usage;
        *left < 0.0
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many seconds a budget of 2% is exceeded.
    fn lasts(cores: f64, hits_per_second: u64) -> Option<u64> {
        let mut budget = ProbeBudget::new(2.0);
        (0..1000).find(|second| {
            let (time, hits) = (Time(second * 1_000_000_000), second * hits_per_second);
            budget.is_exceeded(1, ProbeUsage { time, hits, cpu_time: (time.0 as f64 * cores) as u64 })
        })
    }

    #[test]
    fn probes_stay_while_they_cost_less_than_their_share_of_the_cpu_time() {
        assert_eq!([lasts(1.0, 6000), lasts(4.0, 24_000), lasts(0.0, 300)], [None; 3]);
        assert_eq!([lasts(1.0, 500_000), lasts(1.0, 10_000), lasts(0.1, 6000)], [Some(1), Some(5), Some(4)]);
    }
}
