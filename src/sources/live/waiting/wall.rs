//! Samples wall time: at each tick, every thread is charged the time since the last.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustc_hash::{FxHashMap, FxHashSet};

use super::catcher::Catcher;
use super::schedule;
use super::schedule::{Look, Schedule};
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::pipeline::{Change, Event, Processes, RawSample, Reservoir, Stack, Task, Time, ViewId};
use crate::sources::live::outside::Outside;
use crate::sources::live::sampling::{Hint, LiveError, Plan, Report, Reports, Sampler, SideRings};

/// How often what is known of threads that have ended is dropped.
const UPKEEP_NANOSECONDS: u64 = 500_000_000;

/// Ticks are later than this when threads are many, or come and go. Chance then no longer evens out
/// their first and last periods, and the times of their births and ends are used.
const LATE_NANOSECONDS: u64 = 30_000_000;
/// How long the end of a run waits for the births and ends that are still unread.
const PATIENCE_NANOSECONDS: u64 = 5_000_000_000;

/// How many threads, and how many of a process's tasks and greenlets, one tick looks at; 0 is all.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// With none, only the threads of Python's processes have a limit.
    pub threads: Option<usize>,
    pub tasks: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self { threads: None, tasks: 50 };
    const PYTHON_THREADS: usize = 25;
}

/// When threads were born and ended, since the last tick.
#[derive(Default)]
struct Lives {
    births: FxHashMap<Task, Time>,
    deaths: FxHashMap<Task, Time>,
}

impl Lives {
    /// The nanoseconds of `span` in which `task` was there.
    fn within(&self, task: Task, span: &Range<Time>) -> i64 {
        let from = self.births.get(&task).map_or(span.start, |born| span.start.max(*born));
        let to = self.deaths.get(&task).map_or(span.end, |ended| span.end.min(*ended));
        to.0.saturating_sub(from.0) as i64
    }
}

pub(crate) struct WallSampler {
    view: ViewId,
    outside: Outside,
    catcher: Catcher,
    limits: Limits,
    of_threads: Reservoir,
    of_tasks: Reservoir,
    /// The period, if it is not to be the run's.
    own_period: Option<u64>,
    period: u64,
    schedule: Schedule,
    /// The targets' threads at the last tick.
    threads: Vec<Task>,
    lives: Lives,
    /// The time up to which threads have been charged, and that of the next tick; none after a stop.
    clock: Option<(Time, Time)>,
    /// How far births and ends are known, and when it was stopped if they were not known that far.
    known: Time,
    stopped: Option<Time>,
    end: Time,
    kept_up: Time,
    /// What the next drain hands on.
    ready: Reports,
}

impl WallSampler {
    pub(crate) fn open(
        plan: &Plan,
        kernel: Option<&Kernel>,
        own_period: Option<u64>,
        limits: Limits,
        view: ViewId,
    ) -> Result<Self, LiveError> {
        let period = own_period.unwrap_or(plan.period);
        Ok(Self {
            view,
            outside: Outside::open(plan, kernel)?.showing_threads(),
            limits,
            of_threads: Reservoir::new(limits.threads.unwrap_or(Limits::PYTHON_THREADS), 0),
            of_tasks: Reservoir::new(limits.tasks, 1),
            catcher: Catcher::open(&Plan { period, ..plan.clone() }, kernel.is_some(), view),
            own_period,
            period,
            schedule: Schedule::default(),
            threads: Vec::new(),
            lives: Lives::default(),
            clock: None,
            known: Time(0),
            stopped: None,
            end: Time(u64::MAX),
            kept_up: Time(0),
            ready: Reports::new(),
        })
    }

    /// Charges each thread what `lives` leave of `span`, in samples that are dated `latest` at most.
    fn charge(&mut self, span: Range<Time>, lives: &Lives, latest: Time) {
        self.threads.retain(|task| !lives.deaths.contains_key(task));
        let (weight, time) = ((span.end.0 - span.start.0) as i64, now().min(latest));
        self.ready.push((time, Report::Event(Event::Looked(time))));
        let stackless = |task, weight| {
            let sample = RawSample::new(self.view, now().min(latest), &[weight], Stack::Absent);
            (sample.time, Report::Sample(RawSample { task: Some(task), ..sample }))
        };
        self.ready.extend(lives.deaths.keys().map(|&task| stackless(task, lives.within(task, &span))));
        for sample in self.outside.suspended(&self.threads, (self.view, weight), Some(&mut self.of_tasks)) {
            let time = sample.time.min(latest);
            self.ready.push((time, Report::Sample(RawSample { time, ..sample })));
        }
        let is_limited =
            |task: &&Task| self.limits.threads.is_some() || self.outside.pythons.runs_in(task.pid);
        let (limited, others): (Vec<Task>, Vec<Task>) = self.threads.iter().partition(is_limited);
        let chosen: Vec<_> =
            self.of_threads.choose(limited.len()).into_iter().map(|it| limited[it]).collect();
        let drawn = (chosen.len(), limited.len());
        for (threads, drawn) in [(others, (1, 1)), (chosen, drawn)] {
            let weight = |task| Reservoir::scale(lives.within(task, &span), drawn);
            let snapshots = self.outside.read(&threads);
            // One that has ended since it was listed was still there for most of the time.
            for &task in
                threads.iter().filter(|task| snapshots.binary_search_by_key(*task, |it| it.task).is_err())
            {
                self.ready.push(stackless(task, weight(task)));
            }
            for mut snapshot in snapshots {
                snapshot.time = snapshot.time.min(latest);
                let weight = weight(snapshot.task);
                match (snapshot.is_running(), snapshot.into_sample(self.view, &[weight])) {
                    (true, sample) => self.catcher.charge(sample, &mut self.ready),
                    (false, sample) => self.ready.push((sample.time, Report::Sample(sample))),
                }
            }
        }
    }

    /// Charges the time up to the stop, if there was one.
    fn close(&mut self, latest: Time) {
        if let Some(stopped) = self.stopped.take() {
            self.tick(stopped, latest);
            self.clock = None;
        }
    }

    /// The threads are `known` as of a time that lags when the rings are not read to their ends.
    fn tick(&mut self, known: Time, latest: Time) {
        let Some((charged, due)) = self.clock else { return };
        let look = Look::begin();
        let until = known.min(latest).max(charged);
        let is_late = until.0 - charged.0 > schedule::longest_gap(self.period) + LATE_NANOSECONDS;
        let lives = Some(std::mem::take(&mut self.lives)).filter(|_| is_late).unwrap_or_default();
        if until > charged {
            self.charge(charged..until, &lives, latest);
        }
        self.catcher.forget();
        self.ready.extend(self.outside.warning().map(|warning| (until, Report::Event(warning))));
        if look.began.0 > self.kept_up.0 + UPKEEP_NANOSECONDS {
            self.kept_up = look.began;
            self.outside.retain(&self.threads);
            let alive: FxHashSet<_> = self.threads.iter().collect();
            self.catcher.write_off(until, |task| !alive.contains(&task), &mut self.ready);
        }
        self.clock = Some((until, self.schedule.after(look, due, self.period)));
    }
}

impl Sampler for WallSampler {
    fn ends_at(&mut self, end: Time) {
        self.end = end;
    }

    fn start(&mut self, period: u64, threads: &[Task], side_band: &dyn SideRings) -> io::Result<()> {
        (self.period, self.threads) = (self.own_period.unwrap_or(period), threads.to_vec());
        let began = now();
        (self.clock, self.stopped) = (Some((began, Time(began.0 + fastrand::u64(..=self.period)))), None);
        self.catcher.start(self.period, threads, side_band);
        Ok(())
    }

    fn stop(&mut self) {
        let stopped = now();
        self.stopped = Some(stopped);
        if stopped.0 <= self.known.0 + LATE_NANOSECONDS {
            self.close(self.end);
        }
        self.catcher.stop();
    }

    fn has_rate(&self) -> bool {
        self.own_period.is_none()
    }

    /// The timer keeps its period, since its samples only lend their stacks.
    fn pace(&mut self, period: u64) {
        self.period = period;
    }

    fn hint(&mut self, pid: u32, hint: &Hint) {
        self.outside.hint(pid, hint);
        self.catcher.hint(pid, hint);
    }

    fn observe(&mut self, events: &[Event], _: &Processes) {
        for event in events.iter().filter(|_| self.clock.is_some()) {
            let Event::Task(event) = event else { continue };
            match event.change {
                Change::BornOf(_) => drop(self.lives.births.insert(event.task, event.time)),
                Change::Exited => drop(self.lives.deaths.insert(event.task, event.time)),
                _ => {}
            }
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.catcher.descriptors()
    }

    fn deadline(&self) -> Option<Time> {
        self.clock.filter(|_| self.stopped.is_none()).map(|(_, due)| due)
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        reports.append(&mut self.ready);
        self.catcher.drain(now, self.end, targets, reports)
    }

    fn look(&mut self, known: Time, threads: &dyn Fn() -> Vec<Task>) {
        self.known = known;
        if self.stopped.is_some_and(|stopped| known >= self.end.min(stopped)) {
            self.threads = threads();
            // The run may have ended since, and what is dated after that would be dropped.
            self.close(known);
        } else if self.deadline().is_some_and(|due| now() >= due) {
            self.threads = threads();
            self.tick(known, self.end);
        }
    }

    fn has_backlog(&mut self) -> bool {
        self.stopped.is_some_and(|stopped| now().0 < stopped.0 + PATIENCE_NANOSECONDS)
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        self.close(end);
        reports.append(&mut self.ready);
        self.catcher.write_off(end, |_| true, reports);
    }
}
