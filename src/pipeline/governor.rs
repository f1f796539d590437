//! Moves the time between samples, so that sampling costs a set share of what its target does.

use std::collections::VecDeque;
use std::time::Duration;

use super::Time;

/// The most steps that are kept for the stable percentile. A longer window keeps every few.
const MAX_HISTORY: u32 = 4096;
/// When it slows gradually, the period is at most the run's length so far divided by this.
const LEAST_SAMPLES: u32 = 1000;

/// How much CPU time sampling may take: the baseline, and the target overhead of the larger of the
/// target's present and stable use.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Budget {
    /// In percent of the target's CPU time; 1 by default.
    pub target_overhead: f64,
    /// In percent of one core; 1 by default, so that an idle program is still seen in detail.
    pub baseline: f64,
    /// Samples are at most this far apart, whatever they cost; 100 ms by default.
    pub longest_period: Duration,
    /// Which percentile of the target's use counts as stable; 95 by default. It keeps the rate from
    /// falling in each lull.
    pub stable_percentile: f64,
    /// How far back that looks; ten minutes by default.
    pub stable_window: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            target_overhead: 1.0,
            baseline: 1.0,
            longest_period: Duration::from_millis(100),
            stable_percentile: 95.0,
            stable_window: Duration::from_secs(600),
        }
    }
}

/// The rate controller. It reads no clock: tell it what was spent whenever it is [due](Self::due).
#[derive(Clone, Debug)]
pub struct Governor {
    budget: Budget,
    period: Duration,
    /// When the present step began.
    began: Time,
    /// The target's use of the CPU in each earlier step, in cores, with the step's end.
    history: VecDeque<(Time, f64)>,
    /// The length of all steps so far.
    age: Duration,
    /// The period that it began with, if a young run is to keep that.
    first_period: Option<Duration>,
}

impl Governor {
    /// The time between its decisions.
    pub const STEP: Duration = Duration::from_millis(250);
    /// Samples are at least this far apart.
    pub const SHORTEST_PERIOD: Duration = Duration::from_micros(100);

    /// One that begins at `now`, with `period`.
    pub fn new(budget: Budget, period: Duration, now: Time) -> Self {
        Self { budget, period, began: now, history: VecDeque::new(), age: Duration::ZERO, first_period: None }
    }

    /// Lets the period grow past its first value only as the run gets longer, whatever that costs. A
    /// profile's error depends on its number of samples, and a short run would have too few.
    #[must_use]
    pub(crate) fn slowing_gradually(self) -> Self {
        Self { first_period: Some(self.period), ..self }
    }

    /// The time between samples.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// When the present step should end.
    pub fn due(&self) -> Time {
        self.began.after(Self::STEP)
    }

    /// Begins the step again with `period`, as after a pause, whose time must not count.
    pub fn resume(&mut self, period: Duration, now: Time) {
        (self.period, self.began) = (period, now);
    }

    /// Ends the step, in which the `sampler` and the `target` took so much CPU time. Returns the new period.
    pub fn step(&mut self, now: Time, sampler: Duration, target: Duration) -> Duration {
        let elapsed = Duration::from_nanos(now.0.saturating_sub(std::mem::replace(&mut self.began, now).0));
        if elapsed.is_zero() {
            return self.period;
        }
        let (spent, used) = (sampler.div_duration_f64(elapsed), target.div_duration_f64(elapsed));
        let Budget { target_overhead, baseline, longest_period, .. } = self.budget;
        let allowed = (baseline + target_overhead * used.max(self.stable(now, used))) / 100.0;
        let wanted = Duration::try_from_secs_f64(self.period.as_secs_f64() * spent / allowed);
        self.age += elapsed;
        let longest_yet = self.first_period.map_or(Duration::MAX, |it| it.max(self.age / LEAST_SAMPLES));
        let longest = longest_period.min(longest_yet);
        self.period = wanted.unwrap_or(Duration::MAX).min(longest).max(Self::SHORTEST_PERIOD);
        self.period
    }

    fn stable(&mut self, now: Time, used: f64) -> f64 {
        let Budget { stable_window, stable_percentile, .. } = self.budget;
        if self.history.back().is_none_or(|(time, _)| time.after(stable_window / MAX_HISTORY) <= now) {
            self.history.push_back((now, used));
        }
        while self.history.pop_front_if(|(time, _)| time.after(stable_window) <= now).is_some() {}
        let mut uses: Vec<_> = self.history.iter().map(|(_, used)| *used).collect();
        let rank = ((uses.len() as f64 * stable_percentile / 100.0).ceil() as usize).min(uses.len());
        rank.checked_sub(1).map_or(0.0, |index| *uses.select_nth_unstable_by(index, f64::total_cmp).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sampler that takes `cost` for each sample, on a virtual clock.
    struct World {
        governor: Governor,
        cost: Duration,
    }

    impl World {
        fn new(budget: Budget, microseconds: u64) -> Self {
            let governor = Governor::new(budget, Duration::from_millis(10), Time(0));
            Self { governor, cost: Duration::from_micros(microseconds) }
        }

        /// The period in microseconds, after so many seconds in which the target used `cores`.
        fn run(&mut self, seconds: u32, cores: f64) -> u128 {
            for _ in 0..4 * seconds {
                let spent = self.cost.mul_f64(Governor::STEP.div_duration_f64(self.governor.period()));
                self.governor.step(self.governor.due(), spent, Governor::STEP.mul_f64(cores));
            }
            (self.governor.period().as_nanos() + 500) / 1000
        }
    }

    #[test]
    fn the_period_settles_where_the_budget_is_spent() {
        assert_eq!(World::new(Budget::default(), 100).run(1, 1.0), 5000);
        assert_eq!(World::new(Budget::default(), 100).run(1, 0.0), 10_000);
        assert_eq!(World::new(Budget { target_overhead: 4.5, ..Budget::default() }, 100).run(1, 2.0), 1000);
    }

    #[test]
    fn the_period_stays_within_its_limits() {
        let no_baseline =
            Budget { baseline: 0.0, longest_period: Duration::from_millis(70), ..Budget::default() };
        assert_eq!(World::new(no_baseline, 100).run(1, 0.0), 70_000);
        assert_eq!(World::new(no_baseline, 0).run(1, 0.0), 70_000);
        assert_eq!(World::new(Budget::default(), 50_000).run(1, 1.0), 100_000);
        assert_eq!(World::new(Budget::default(), 1).run(1, 8.0), 100);
    }

    #[test]
    fn a_costly_sampler_slows_only_as_the_run_gets_long() {
        let mut world = World::new(Budget::default(), 50_000);
        world.governor = world.governor.slowing_gradually();
        assert_eq!([5, 5, 30, 100].map(|seconds| world.run(seconds, 0.0)), [10_000, 10_000, 40_000, 100_000]);
    }

    #[test]
    fn a_lull_keeps_the_rate_until_it_fills_the_percentile_of_the_window() {
        let budget =
            Budget { stable_percentile: 90.0, stable_window: Duration::from_secs(100), ..Budget::default() };
        let mut world = World::new(budget, 100);
        assert_eq!(world.run(200, 3.0), 2500);
        assert_eq!(world.run(89, 0.0), 2500);
        assert_eq!(world.run(2, 0.0), 10_000);
        assert_eq!(world.run(1, 4.0), 2000);
    }

    #[test]
    fn a_pause_does_not_count_as_cheap_time() {
        let mut world = World::new(Budget::default(), 100);
        world.run(1, 1.0);
        world.governor.resume(world.governor.period(), Time(3_600_000_000_000));
        assert_eq!(
            world.governor.step(world.governor.due(), Duration::from_millis(5), Governor::STEP).as_micros(),
            5000
        );
    }
}
