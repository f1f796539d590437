//! Decides when a run is to write its outputs by itself.

use std::collections::VecDeque;
use std::time::Duration;

use super::handle::{Handle, Progress};

/// CPU use is averaged over this long.
const SPAN: Duration = Duration::from_secs(1);
const CHECK_PERIOD: Duration = Duration::from_millis(100);

/// Fires when the targets' CPU use over the last second is above a limit. That use is the sum of the view `on-cpu`,
/// so the run must have that view.
///
/// ```no_run
/// # fn watch(handle: &stackreel::Handle) -> Result<(), stackreel::RunError> {
/// let mut trigger = stackreel::CpuTrigger::above(80.0).max_writes(5);
/// while handle.wait_for(&mut trigger) {
///     handle.write_outputs()?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CpuTrigger {
    cores: f64,
    pause: Duration,
    writes_left: u32,
    paused_until: Duration,
    /// The recorded time and the CPU time at each check. The first is the latest that is a [`SPAN`] old.
    checks: VecDeque<(Duration, Duration)>,
}

impl CpuTrigger {
    /// A trigger for this percentage of one core. It pauses for a minute after it fires, and fires ten times at most.
    pub fn above(percent: f64) -> Self {
        Self {
            cores: percent / 100.0,
            pause: Duration::from_secs(60),
            writes_left: 10,
            paused_until: Duration::ZERO,
            checks: VecDeque::new(),
        }
    }

    /// Lets at least this long pass from one write to the next.
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Fires at most this many times.
    pub fn max_writes(self, writes: u32) -> Self {
        Self { writes_left: writes, ..self }
    }

    /// Whether it will never fire again.
    pub fn is_spent(&self) -> bool {
        self.writes_left == 0
    }

    /// Takes the run's latest progress, several times a second. If it fires, it returns the CPU use in percent.
    pub fn check(&mut self, Progress { recorded, cpu_time, .. }: Progress) -> Option<f64> {
        if self.checks.back().is_some_and(|(latest, _)| *latest >= recorded) {
            return None;
        }
        self.checks.push_back((recorded, cpu_time));
        while self.checks.get(1).is_some_and(|(time, _)| recorded - *time >= SPAN) {
            self.checks.pop_front();
        }
        let (span, used) = (recorded - self.checks[0].0, cpu_time.saturating_sub(self.checks[0].1));
        let cores = used.div_duration_f64(span);
        if span < SPAN || cores <= self.cores || recorded < self.paused_until || self.is_spent() {
            return None;
        }
        (self.paused_until, self.writes_left) = (recorded.saturating_add(self.pause), self.writes_left - 1);
        Some(100.0 * cores)
    }
}

impl Handle {
    /// Waits until `trigger` fires. It returns `false` once the run is over or the trigger is spent.
    pub fn wait_for(&self, trigger: &mut CpuTrigger) -> bool {
        while !trigger.is_spent() && !self.wait_timeout(CHECK_PERIOD) {
            if trigger.check(self.progress()).is_some() {
                return true;
            }
        }
        false
    }
}
