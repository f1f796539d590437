//! Measures what sampling and the targets cost, for the [`Governor`].

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::sampling::Setup;
use crate::linux::clock::{self, now};
use crate::pipeline::{Budget, Event, Governor, Processes, Time, View, ViewId};

/// Reopening a timer loses the part of a period that had passed. So a timer is reopened just after
/// it has fired, and only for a change of more than this share.
const AFTER_TICK_NANOSECONDS: u64 = 200_000;
const LEAST_CHANGE: f64 = 0.2;

/// Which samplers keep to a [`Budget`], by moving their rate up or down. Each sample carries its own
/// weight, so totals stay true.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pacing {
    /// None.
    Fixed,
    /// Those that read threads from outside: that of [`Mode::Wall`](super::Mode::Wall), and without
    /// eBPF that of the managed frames in `on-cpu`. So that a short run has enough samples, their period
    /// grows past its first value only up to a thousandth of the run so far.
    Outside(Budget),
    /// Those, and the sampler of time on the CPU.
    All(Budget),
}

/// What has been spent, in nanoseconds, and sampled since the step began.
#[derive(Default)]
struct Step {
    looking: u64,
    paced_samples: u64,
    all_samples: u64,
    on_cpu: u64,
}

pub(super) struct Pacer {
    governor: Governor,
    pub moves_timers: bool,
    pub is_on: bool,
    /// When the timers were started, if they move.
    started: Option<Time>,
    wall: Option<ViewId>,
    on_cpu: Option<ViewId>,
    step: Step,
    /// The CPU time of this side and of each target, when the step began.
    own: Option<(u64, u64)>,
    targets: FxHashMap<u32, u64>,
    /// The thread that unwinds and sums the samples.
    pub pipeline_thread: Option<u32>,
}

impl Pacer {
    /// `None` if there is nothing to pace.
    pub(super) fn new(pacing: Pacing, setup: &Setup<'_>) -> Option<Self> {
        let (budget, moves_timers) = match pacing {
            Pacing::Fixed => return None,
            Pacing::Outside(budget) => (budget, false),
            Pacing::All(budget) => (budget, true),
        };
        let Setup { views, kernel, .. } = setup;
        let (wall, on_cpu) = (setup.find_view(View::WALL), setup.find_view(View::ON_CPU));
        let leading =
            if moves_timers { on_cpu.or(wall) } else { wall.or(on_cpu.filter(|_| kernel.is_none())) }?;
        let governor = Governor::new(budget, Duration::from_nanos(views[leading.0 as usize].period), now());
        Some(Self {
            governor: if moves_timers { governor } else { governor.slowing_gradually() },
            moves_timers: moves_timers && on_cpu.is_some(),
            is_on: true,
            started: None,
            wall,
            on_cpu,
            step: Step::default(),
            own: None,
            targets: FxHashMap::default(),
            pipeline_thread: None,
        })
    }

    pub(super) fn period(&self) -> u64 {
        self.governor.period().as_nanos() as u64
    }

    /// Begins a step, since the samplers have been started with `period`.
    pub(super) fn resume(&mut self, period: u64) {
        self.governor.resume(Duration::from_nanos(period), now());
        (self.started, self.step, self.own) = (self.moves_timers.then(now), Step::default(), None);
    }

    pub(super) fn due(&self) -> Option<Time> {
        let due = Some(self.governor.due()).filter(|_| self.is_on)?;
        let after_tick =
            |Time(start)| start + due.0.saturating_sub(start).next_multiple_of(self.period().max(1));
        Some(self.started.map_or(due, |started| Time(after_tick(started) + AFTER_TICK_NANOSECONDS)))
    }

    /// Runs `look`, and charges its CPU time to the paced samplers.
    pub(super) fn time(&mut self, look: impl FnOnce()) {
        let began = clock::own_thread_cpu_time(0);
        look();
        self.step.looking += clock::own_thread_cpu_time(0).saturating_sub(began);
    }

    pub(super) fn count(&mut self, events: &[Event]) {
        for event in events {
            let Event::Sample(sample) = event else { continue };
            let (is_wall, is_on_cpu) = (Some(sample.view) == self.wall, Some(sample.view) == self.on_cpu);
            self.step.all_samples += 1;
            self.step.paced_samples += u64::from(is_wall || (is_on_cpu && self.moves_timers));
            self.step.on_cpu += if is_on_cpu { sample.values[0] as u64 } else { 0 };
        }
    }

    /// The new period, if it is time for one. `in_kernel` is what the samplers have cost there so far.
    pub(super) fn step(&mut self, processes: &Processes, in_kernel: impl Fn() -> u64) -> Option<u64> {
        let is_due = now() >= self.due()?;
        // The first measure is taken here, since a source is opened on another thread than reads it.
        if !is_due && self.own.is_some() {
            return None;
        }
        let (own, in_kernel) = (self.own_cpu_time(), if self.moves_timers { in_kernel() } else { 0 });
        let (earlier, step) = (self.own.replace((own, in_kernel)), std::mem::take(&mut self.step));
        let used = self.targets_cpu_time(processes).max(step.on_cpu);
        let Some((earlier_own, earlier_in_kernel)) = earlier else {
            self.governor.resume(self.governor.period(), now());
            return None;
        };

        // The rest of the profiler's CPU time is split between paced and other samplers by their sample counts.
        let rest = own.saturating_sub(earlier_own).saturating_sub(step.looking) as f64;
        let share =
            if step.all_samples == 0 { 1.0 } else { step.paced_samples as f64 / step.all_samples as f64 };
        let spent = step.looking + (rest * share) as u64 + in_kernel.saturating_sub(earlier_in_kernel);
        let old = self.governor.period();
        let new = self.governor.step(now(), Duration::from_nanos(spent), Duration::from_nanos(used));
        if self.moves_timers && (new.div_duration_f64(old) - 1.0).abs() < LEAST_CHANGE {
            self.governor.resume(old, now());
            return None;
        }
        Some(self.period())
    }

    fn own_cpu_time(&self) -> u64 {
        self.pipeline_thread.iter().chain(&[0]).map(|tid| clock::own_thread_cpu_time(*tid)).sum()
    }

    /// Since the last call, of the processes that were there then too.
    fn targets_cpu_time(&mut self, processes: &Processes) -> u64 {
        let earlier = std::mem::take(&mut self.targets);
        for task in processes.running() {
            self.targets.entry(task.pid).or_insert_with(|| clock::process_cpu_time(task.pid).unwrap_or(0));
        }
        self.targets.iter().filter_map(|(pid, time)| time.checked_sub(*earlier.get(pid)?)).sum()
    }
}
