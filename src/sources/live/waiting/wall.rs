//! Samples wall time: at each tick, every thread is charged the time since the last.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{label_wait, sleeping_in, wait_at};
use super::running_stacks::RunningStacks;
use super::schedule;
use super::schedule::{LookStart, Schedule};
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::pipeline::{Change, Event, Processes, RandomSubset, Task, Time, ViewId};
use crate::sources::live::sampling::{LiveError, Plan, Report, Reports, Sampler, Start, stackless};
use crate::sources::live::threads::ThreadReader;

/// How often the state of threads that have ended is dropped.
const HOUSEKEEPING_NANOSECONDS: u64 = 500_000_000;

/// When a tick is later than this, as with many short-lived threads, charging each thread the whole gap would be
/// biased. Each is then charged only the time between its start and its exit.
const LATE_NANOSECONDS: u64 = 30_000_000;
/// How long the end of a run waits for unread reports of threads' starts and exits.
const BACKLOG_TIMEOUT_NANOSECONDS: u64 = 5_000_000_000;

/// How many threads, and how many of a process's tasks, one tick looks at; 0 is all.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    /// With none, only the threads of processes with managed frames have a limit.
    pub threads: Option<usize>,
    pub tasks: Option<usize>,
}

const DEFAULT_MANAGED_THREADS: usize = 25;
const DEFAULT_TASKS: usize = 50;

/// When threads were born and ended, since the last tick.
#[derive(Default)]
struct Lifetimes {
    births: FxHashMap<Task, Time>,
    deaths: FxHashMap<Task, Time>,
}

impl Lifetimes {
    /// The nanoseconds of `span` in which `task` was there.
    fn within(&self, task: Task, span: &Range<Time>) -> i64 {
        let from = self.births.get(&task).map_or(span.start, |born| span.start.max(*born));
        let to = self.deaths.get(&task).map_or(span.end, |ended| span.end.min(*ended));
        to.0.saturating_sub(from.0) as i64
    }
}

#[derive(Default)]
pub(crate) struct WallSampler {
    view: ViewId,
    reader: ThreadReader,
    running_stacks: RunningStacks,
    limits: Limits,
    of_threads: RandomSubset,
    of_tasks: RandomSubset,
    /// The period, if it is not to be the run's.
    own_period: Option<u64>,
    period: u64,
    schedule: Schedule,
    /// The targets' threads at the last tick.
    threads: Vec<Task>,
    lifetimes: Lifetimes,
    /// The time up to which threads have been charged, and that of the next tick; none after a stop.
    clock: Option<(Time, Time)>,
    /// The time up to which starts and exits have been read, and that of a stop which still waits for them.
    known: Time,
    stopped: Option<Time>,
    end: Time,
    last_housekeeping: Time,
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
            reader: ThreadReader::open(plan, kernel)?.showing_threads(),
            limits,
            of_threads: RandomSubset::new(limits.threads.unwrap_or(DEFAULT_MANAGED_THREADS), 0),
            of_tasks: RandomSubset::new(limits.tasks.unwrap_or(DEFAULT_TASKS), 1),
            running_stacks: RunningStacks::open(&Plan { period, ..plan.clone() }, kernel.is_some(), view),
            own_period,
            period,
            ..Self::default()
        })
    }

    /// Charges each thread the part of `span` in which it existed. No sample is dated after `latest`.
    fn charge(&mut self, span: Range<Time>, lifetimes: &Lifetimes, latest: Time) {
        self.threads.retain(|task| !lifetimes.deaths.contains_key(task));
        let (weight, time) = ((span.end.0 - span.start.0) as i64, now().min(latest));
        self.ready.push((time, Report::Event(Event::Looked(time))));
        let view = self.view;
        let unread =
            |task, weight| Report::sample_at(now().min(latest), stackless(view, time, task, &[weight]));
        self.ready.extend(lifetimes.deaths.keys().map(|&task| unread(task, lifetimes.within(task, &span))));
        for sample in self.reader.parked_tasks(&self.threads, (self.view, weight), Some(&mut self.of_tasks)) {
            self.ready.push(Report::sample_at(sample.time.min(latest), sample));
        }
        let (mut limited, mut others) = (Vec::new(), Vec::new());
        for threads in self.threads.chunk_by(|a, b| a.pid == b.pid) {
            let is_limited =
                self.limits.threads.is_some() || self.reader.instances.table.is_managed(threads[0].pid);
            if is_limited { &mut limited } else { &mut others }.extend_from_slice(threads);
        }
        let chosen: Vec<_> =
            self.of_threads.choose(limited.len()).into_iter().map(|it| limited[it]).collect();
        let drawn = (chosen.len(), limited.len());
        for (threads, drawn) in [(others, (1, 1)), (chosen, drawn)] {
            let weight = |task| RandomSubset::scale(lifetimes.within(task, &span), drawn);
            let snapshots = self.reader.read(&threads);
            // A thread that has exited since it was listed still existed for most of the span.
            let is_gone = |task: &&Task| snapshots.binary_search_by_key(*task, |it| it.task).is_err();
            self.ready.extend(threads.iter().filter(is_gone).map(|&task| unread(task, weight(task))));
            for mut snapshot in snapshots {
                snapshot.time = snapshot.time.min(latest);
                let weight = weight(snapshot.task);
                let call = sleeping_in(snapshot.status.state, snapshot.status.call);
                match (snapshot.is_running(), snapshot.into_sample(self.view, &[weight])) {
                    (true, sample) => self.running_stacks.charge(sample, &mut self.ready),
                    (false, mut sample) => {
                        let futex = call.and_then(|it| wait_at(&sample, it));
                        label_wait(&mut sample, call, futex);
                        self.ready.push((sample.time, Report::Sample(sample)));
                    }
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

    /// Takes one look. The list of threads is valid up to `known`, which lags while the rings have a backlog.
    fn tick(&mut self, known: Time, latest: Time) {
        let Some((charged, due)) = self.clock else { return };
        let look = LookStart::now();
        let until = known.min(latest).max(charged);
        let is_late = until.0 - charged.0 > schedule::longest_gap(self.period) + LATE_NANOSECONDS;
        let lifetimes = Some(std::mem::take(&mut self.lifetimes)).filter(|_| is_late).unwrap_or_default();
        if until > charged {
            self.charge(charged..until, &lifetimes, latest);
        }
        self.running_stacks.discard_recent();
        self.ready.extend(self.reader.warning(until));
        if look.began.0 > self.last_housekeeping.0 + HOUSEKEEPING_NANOSECONDS {
            self.last_housekeeping = look.began;
            self.reader.retain(&self.threads);
            let alive: FxHashSet<_> = self.threads.iter().collect();
            self.running_stacks.give_up(until, |task| !alive.contains(&task), &mut self.ready);
        }
        self.clock = Some((until, self.schedule.after(look, due, self.period)));
    }
}

impl Sampler for WallSampler {
    fn start(&mut self, start @ Start { period, threads, end, .. }: Start<'_>) -> io::Result<()> {
        (self.period, self.threads, self.end) = (self.own_period.unwrap_or(period), threads.to_vec(), end);
        let began = now();
        (self.clock, self.stopped) = (Some((began, Time(began.0 + fastrand::u64(..=self.period)))), None);
        self.running_stacks.start(Start { period: self.period, ..start });
        self.reader.find_native_tasks(threads);
        Ok(())
    }

    fn stop(&mut self) {
        let stopped = now();
        self.stopped = Some(stopped);
        if stopped.0 <= self.known.0 + LATE_NANOSECONDS {
            self.close(self.end);
        }
        self.running_stacks.stop();
    }

    fn has_rate(&self) -> bool {
        self.own_period.is_none()
    }

    fn is_per_cpu(&self) -> bool {
        true
    }

    /// The timer keeps its period, since its samples only supply stacks.
    fn pace(&mut self, period: u64) {
        self.period = period;
    }

    fn observe(&mut self, events: &[Event], targets: &Processes) {
        self.running_stacks.observe(events, targets);
        for event in events.iter().filter(|_| self.clock.is_some()) {
            let Event::Task(event) = event else { continue };
            match event.change {
                Change::BornOf(_) => drop(self.lifetimes.births.insert(event.task, event.time)),
                Change::Exited => drop(self.lifetimes.deaths.insert(event.task, event.time)),
                _ => {}
            }
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.running_stacks.descriptors()
    }

    fn deadline(&self) -> Option<Time> {
        self.clock.filter(|_| self.stopped.is_none()).map(|(_, due)| due)
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        reports.append(&mut self.ready);
        self.running_stacks.drain(now, self.end, targets, reports)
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
        self.stopped.is_some_and(|stopped| now().0 < stopped.0 + BACKLOG_TIMEOUT_NANOSECONDS)
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        self.close(end);
        reports.append(&mut self.ready);
        self.running_stacks.give_up(end, |_| true, reports);
    }
}
