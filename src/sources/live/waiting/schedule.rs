//! When threads are looked at. The gaps between looks are random, since evenly spaced looks would meet
//! a periodic program at the same point of its cycle each time.

use crate::linux::clock::{now, own_thread_cpu_time};
use crate::pipeline::Time;

/// Looks are spaced by at least this many times their cost, on average, however many threads there are.
const IDLE_FACTOR: u64 = 5;
/// The window, in looks, of the moving average of their cost.
const AVERAGED_LOOKS: u64 = 32;

/// When a look began, and this thread's CPU time then.
pub(super) struct LookStart {
    pub began: Time,
    cpu_time: u64,
}

impl LookStart {
    pub(super) fn now() -> Self {
        Self { began: now(), cpu_time: own_thread_cpu_time(0) }
    }
}

/// Spaces looks by their mean cost, and not by the last one's. That depends on what the look saw, so it would
/// bias the profile toward some states of the program.
#[derive(Default)]
pub(super) struct Schedule {
    looks: u64,
    mean_cost: u64,
}

impl Schedule {
    /// When to look again, after a `look` that was `due` then, if looks are `period` apart on average.
    pub(super) fn after(&mut self, look: LookStart, due: Time, period: u64) -> Time {
        let cost = own_thread_cpu_time(0).saturating_sub(look.cpu_time);
        self.next((due, look.began), cost, period, fastrand::f64())
    }

    /// `chance`, from 0 to 1, makes the gap from half to one and a half times its mean.
    fn next(&mut self, (due, began): (Time, Time), cost: u64, period: u64, chance: f64) -> Time {
        self.looks = (self.looks + 1).min(AVERAGED_LOOKS);
        self.mean_cost = (self.mean_cost * (self.looks - 1) + cost) / self.looks;
        let jittered = |gap: u64| (gap as f64 * (0.5 + chance)) as u64;
        let rest = (IDLE_FACTOR * self.mean_cost).max(period / 2);
        Time((due.0 + jittered(period)).max(began.0 + jittered(rest)))
    }
}

/// The longest gap between two looks that are on time.
pub(super) fn longest_gap(period: u64) -> u64 {
    period + period / 2
}

/// A period near `period` for a kernel timer, which cannot be jittered. The ratio is far from any simple
/// fraction, so the timer does not stay in step with a program whose cycle has a round length.
pub(super) fn detuned(period: u64) -> u64 {
    (period as f64 * 1.038_196_6) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const CYCLE: u64 = 100_000_000;

    /// The share of the time that 4,000 looks give to the first tenth of each cycle, and their mean gap.
    /// `costs` are those of a look outside that tenth and inside it.
    fn seen(costs: [u64; 2], period: u64) -> (f64, u64) {
        let is_inside = |time: Time| time.0 % CYCLE < CYCLE / 10;
        let (mut schedule, mut random) = (Schedule::default(), fastrand::Rng::with_seed(1));
        let (mut time, mut inside) = (Time(0), 0);
        for _ in 0..4000 {
            let next = schedule.next((time, time), costs[usize::from(is_inside(time))], period, random.f64());
            inside += if is_inside(next) { next.0 - time.0 } else { 0 };
            time = next;
        }
        (inside as f64 / time.0 as f64, time.0 / 4000)
    }

    #[test]
    fn looks_at_the_programs_own_period_see_all_of_its_cycle() {
        // In the second case, it is the cost of a look that sets the gap.
        for (share, gap) in [seen([0; 2], CYCLE), seen([CYCLE / IDLE_FACTOR; 2], 1000)] {
            assert!((0.085..0.115).contains(&share) && gap.abs_diff(CYCLE) < CYCLE / 50, "{share}, {gap}");
        }
    }

    #[test]
    fn a_state_that_is_costly_to_read_keeps_its_share() {
        let (share, _) = seen([0, CYCLE / 25], CYCLE / 20);
        assert!((0.09..0.11).contains(&share), "{share}");
    }
}
