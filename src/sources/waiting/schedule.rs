//! When threads are looked at. The gaps between looks are random, since evenly spaced looks would meet
//! a periodic program at the same point of its cycle each time.

use crate::pipeline::Time;
use crate::sources::procfs;
use crate::sources::sampling::now;

/// However many threads there are, looks take at most one part in so many of the time.
const REST_FACTOR: u64 = 5;

/// A look that is under way, and this thread's CPU time when it began.
pub(super) struct Look {
    pub began: Time,
    cpu_time: u64,
}

impl Look {
    pub(super) fn begin() -> Self {
        Self { began: now(), cpu_time: own_cpu_time() }
    }

    /// When to look again, if this look was `due` then and looks are `period` apart on average.
    pub(super) fn next(self, due: Time, period: u64) -> Time {
        let cost = own_cpu_time().saturating_sub(self.cpu_time);
        next_look((due, self.began), cost, period, fastrand::f64())
    }
}

/// The longest gap between two looks that are on time.
pub(super) fn longest_gap(period: u64) -> u64 {
    period + period / 2
}

/// A period near `period` for a timer of the kernel's, whose gaps cannot vary. The ratio is far from
/// any simple fraction, so the timer drifts through a cycle of a round length.
pub(super) fn off_beat(period: u64) -> u64 {
    (period as f64 * 1.038_196_6) as u64
}

/// `chance`, from 0 to 1, makes the gap from half to one and a half times its mean.
fn next_look((due, began): (Time, Time), cost: u64, period: u64, chance: f64) -> Time {
    let jittered = |gap: u64| (gap as f64 * (0.5 + chance)) as u64;
    let rest = (REST_FACTOR * cost).max(period / 2);
    Time((due.0 + jittered(period)).max(began.0 + jittered(rest)))
}

fn own_cpu_time() -> u64 {
    procfs::own_thread_cpu_time(0).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CYCLE: u64 = 100_000_000;

    /// The share of the time that 4,000 looks give to the first tenth of each cycle, and their mean gap.
    fn seen(cost: u64, period: u64) -> (f64, u64) {
        let (mut random, mut time, mut inside) = (fastrand::Rng::with_seed(1), Time(0), 0);
        for _ in 0..4000 {
            let next = next_look((time, time), cost, period, random.f64());
            inside += if next.0 % CYCLE < CYCLE / 10 { next.0 - time.0 } else { 0 };
            time = next;
        }
        (inside as f64 / time.0 as f64, time.0 / 4000)
    }

    #[test]
    fn looks_at_the_programs_own_period_see_all_of_its_cycle() {
        // In the second case, it is the cost of a look that sets the gap.
        for (share, gap) in [seen(0, CYCLE), seen(CYCLE / REST_FACTOR, 1000)] {
            assert!((0.085..0.115).contains(&share) && gap.abs_diff(CYCLE) < CYCLE / 50, "{share}, {gap}");
        }
    }
}
