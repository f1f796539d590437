//! Decides when to look at memory again, and when to report. It reads no clock and no file.

use std::time::Duration;

const SHORTEST_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// After a report it only waits for use to fall, which is not urgent.
const SHORTEST_WAIT_DISARMED: Duration = Duration::from_millis(100);
/// About how many bytes of new memory a thread can touch in a second, without warning.
const SUDDEN_GROWTH: f64 = 2e9;
/// Use has to fall to this share of its level at the last report, before another report can come.
const REARM_SHARE: f64 = 0.8;
/// An early report stands for the crossing of the threshold if that follows within this time.
const FORECAST_LIFETIME: Duration = Duration::from_secs(2);

/// How much memory is in use, of how much may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes in use.
    pub used: u64,
    /// Bytes at which the limit is reached.
    pub limit: u64,
}

impl Usage {
    /// So many bytes are `used` of `limit`.
    pub fn new(used: u64, limit: u64) -> Self {
        Self { used, limit }
    }

    pub(super) fn share(self) -> f64 {
        self.used as f64 / self.limit.max(1) as f64
    }
}

/// Why a report is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Use has reached the threshold.
    Threshold,
    /// Use grows so fast that it would reach the limit before the next look.
    Growth,
    /// It was asked for.
    Request,
    /// A target was killed.
    Killed,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Armed,
    /// It fired early at this time, and is armed again below this share.
    Forecast(Duration, f64),
    /// It is armed again below this share.
    Fired(f64),
}

/// Fires once as use nears a limit, and again only after a real fall.
///
/// Give it each reading with [`handle`](Self::handle), and take the next one after
/// [`wait`](Self::wait).
#[derive(Clone, Debug)]
pub struct Trigger {
    threshold: f64,
    state: State,
    latest: Option<(Duration, Usage)>,
    /// The fastest recent growth, in bytes a second. It halves every second.
    pace: f64,
    wait: Duration,
}

impl Trigger {
    /// A trigger that fires at this share of the limit, such as 0.9.
    pub fn new(threshold: f64) -> Self {
        Self { threshold, state: State::Armed, latest: None, pace: 0.0, wait: SHORTEST_WAIT }
    }

    /// Takes in a reading, at a time that counts from any fixed moment, and says whether to report.
    pub fn handle(&mut self, now: Duration, usage: Usage) -> Option<Cause> {
        let growth = self.measure_growth(now, usage);
        let (share, used, limit) = (usage.share(), usage.used as f64, usage.limit as f64);
        if let State::Forecast(_, low) | State::Fired(low) = self.state
            && share < low
        {
            self.state = State::Armed;
        }
        // Look before a sudden growth could reach the limit, and halfway to the threshold at this pace.
        let seconds = ((limit - used) / SUDDEN_GROWTH).min((self.threshold * limit - used) / self.pace / 2.0);
        self.wait =
            Duration::from_secs_f64(seconds.max(0.0).min(LONGEST_WAIT.as_secs_f64())).max(SHORTEST_WAIT);

        let (state, cause) = match self.state {
            State::Forecast(then, low) if share >= self.threshold && now <= then + FORECAST_LIFETIME => {
                (State::Fired(low.max(REARM_SHARE * self.threshold)), None)
            }
            State::Armed | State::Forecast(..) if share >= self.threshold => {
                (State::Fired(REARM_SHARE * self.threshold), Some(Cause::Threshold))
            }
            State::Armed if used + growth * self.wait.as_secs_f64() >= limit => {
                (State::Forecast(now, REARM_SHARE * share), Some(Cause::Growth))
            }
            state => (state, None),
        };
        self.state = state;
        if matches!(state, State::Fired(_)) {
            self.wait = self.wait.max(SHORTEST_WAIT_DISARMED);
        }
        cause
    }

    /// How long after the latest reading the next is due.
    pub fn wait(&self) -> Duration {
        self.wait
    }

    /// In bytes a second. When the limit changes, use may be measured in another way, so a jump is ignored.
    fn measure_growth(&mut self, now: Duration, usage: Usage) -> f64 {
        let Some((then, before)) = self.latest.replace((now, usage)) else { return 0.0 };
        let seconds = now.saturating_sub(then).max(SHORTEST_WAIT).as_secs_f64();
        let is_comparable = usage.limit.abs_diff(before.limit) <= usage.limit / 8;
        let growth =
            if is_comparable { usage.used.saturating_sub(before.used) as f64 / seconds } else { 0.0 };
        self.pace = growth.max(self.pace * 0.5f64.powf(seconds));
        growth
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LIMIT: u64 = 1_000_000_000;

    /// Each report, with the share in use, as a trigger at 90% follows `share` for `seconds`.
    fn reports(seconds: f64, share: impl Fn(f64) -> f64) -> Vec<(Cause, f64)> {
        let (mut trigger, mut now, mut reports) = (Trigger::new(0.9), Duration::ZERO, Vec::new());
        while now.as_secs_f64() < seconds {
            let share = share(now.as_secs_f64());
            let usage = Usage { used: (share * LIMIT as f64) as u64, limit: LIMIT };
            reports.extend(trigger.handle(now, usage).map(|cause| (cause, share)));
            now += trigger.wait();
        }
        reports
    }

    fn causes(seconds: f64, share: impl Fn(f64) -> f64) -> Vec<Cause> {
        reports(seconds, share).into_iter().map(|(cause, _)| cause).collect()
    }

    #[test]
    fn a_slow_leak_is_reported_once_at_the_threshold() {
        let [(cause, share)] = reports(200.0, |time| (time / 100.0).min(0.99)).try_into().unwrap();
        assert!(cause == Cause::Threshold && (0.9..0.901).contains(&share), "{cause:?} at {share}");
    }

    #[test]
    fn it_looks_more_often_the_nearer_the_limit_and_the_faster_the_growth() {
        let wait = |before: u64, used: u64| {
            let mut trigger = Trigger::new(0.9);
            trigger.handle(Duration::ZERO, Usage { used: before << 30, limit: 100 << 30 });
            trigger.handle(Duration::from_secs(1), Usage { used: used << 30, limit: 100 << 30 });
            trigger.wait()
        };
        assert_eq!(wait(10, 10), LONGEST_WAIT);
        assert!(wait(80, 88) < wait(87, 88) && wait(80, 88) < wait(72, 80));
    }

    /// What comes of readings that are milliseconds and percent.
    fn answers(readings: &[(u64, u64)]) -> Vec<Option<Cause>> {
        let mut trigger = Trigger::new(0.9);
        let usage = |percent: u64| Usage { used: LIMIT / 100 * percent, limit: LIMIT };
        readings
            .iter()
            .map(|&(time, used)| trigger.handle(Duration::from_millis(time), usage(used)))
            .collect()
    }

    #[test]
    fn growth_that_would_outrun_the_next_look_is_reported_early_and_once() {
        assert_eq!(
            answers(&[(0, 55), (10, 80), (20, 99), (9000, 99)]),
            [None, Some(Cause::Growth), None, None]
        );
        assert_eq!(answers(&[(0, 65), (10, 80)]), [None, None]);
    }

    #[test]
    fn a_forecast_that_fails_does_not_use_up_the_report() {
        let found = answers(&[(0, 55), (10, 80), (20, 80), (9000, 91)]);
        assert_eq!(found, [None, Some(Cause::Growth), None, Some(Cause::Threshold)]);
    }

    #[test]
    fn it_is_armed_again_only_after_a_real_fall() {
        let swinging = |low: f64| move |time: f64| low + (0.95 - low) * (time * 0.1).sin().abs();
        assert_eq!(causes(90.0, swinging(0.75)), [Cause::Threshold]);
        assert_eq!(causes(90.0, swinging(0.6)), [Cause::Threshold; 3]);
    }

    #[test]
    fn a_step_to_another_limit_is_no_growth() {
        let mut trigger = Trigger::new(0.9);
        assert_eq!(trigger.handle(Duration::ZERO, Usage { used: 0, limit: 20 * LIMIT }), None);
        assert_eq!(trigger.handle(SHORTEST_WAIT, Usage { used: LIMIT / 10 * 8, limit: LIMIT }), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_growth_up_to_the_sudden_one_is_reported_before_the_limit(calm in 0.0..5f64, from in 0.0..0.89f64, rate in 0.05..2f64) {
            let found = reports(30.0, |time: f64| from + rate * (time - calm).max(0.0));
            prop_assert!(found.len() == 1 && found[0].1 <= 1.0 + 1e-6, "{found:?}");
        }

        #[test]
        fn no_reading_takes_the_wait_out_of_its_bounds(threshold: f64, readings: Vec<(u32, u64, u64)>) {
            let mut trigger = Trigger::new(threshold);
            for (time, used, limit) in readings {
                trigger.handle(Duration::from_millis(time.into()), Usage { used, limit });
                prop_assert!((SHORTEST_WAIT..=LONGEST_WAIT).contains(&trigger.wait()));
            }
        }
    }
}
