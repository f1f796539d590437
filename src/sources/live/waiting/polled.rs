//! Measures waits without eBPF: perf's context-switch records give the times, and polling gives the stacks.

use std::io;
use std::os::fd::BorrowedFd;

use rustc_hash::{FxHashMap, FxHashSet};

use super::previews::preview;
use super::running_stacks::RunningStacks;
use super::schedule::{LookStart, Schedule};
use super::wait::{Amount, Cause, FutexTrace, WaitViews};
use super::wait_times::{Attribution, WaitTimes};
use crate::formats::perf::{Body, Switch};
use crate::linux::clock::now;
use crate::linux::cpus::online_cpus;
use crate::linux::perf::{Rings, Settings};
use crate::linux::procfs::State;
use crate::pipeline::{Processes, RawSample, Task, Time, ViewId};
use crate::sources::live::sampling::perf_scope::{PerfScope, ScopeEvents};
use crate::sources::live::sampling::{LiveError, Plan, Report, Reports, Sampler, Start, stackless};
use crate::sources::live::threads::{ThreadReader, ThreadSnapshot};

/// The mean nanoseconds between looks at the threads that have blocked since the last.
const PERIOD: u64 = 2_000_000;
/// A wait of this length is almost sure to be seen by a look.
const SHORT: u64 = 10 * PERIOD;
/// Nanoseconds on a CPU between the samples that give preemptions their stacks.
const TIMER_PERIOD: u64 = 4_000_000;
/// The most for one CPU, and for all together.
const RING_BYTES: usize = 1 << 20;
const ALL_RINGS_BYTES: usize = 4 << 20;
const HOUSEKEEPING_NANOSECONDS: u64 = 250_000_000;

#[derive(Default)]
pub(crate) struct PolledWaits {
    views: WaitViews,
    /// The kernel's records of context switches, which need no privilege and hold no stack.
    switches: ScopeEvents,
    /// The switches that were later than the last reading, kept for the next.
    later: Vec<(Time, Task, Switch)>,
    reader: ThreadReader,
    /// Supplies the stacks of preempted threads, which `/proc` shows as running. Only `off-cpu` needs it.
    running_stacks: Option<RunningStacks>,
    wait_times: FxHashMap<Task, WaitTimes<ThreadSnapshot>>,
    schedule: Schedule,
    /// The time of the next look; none after a stop.
    due: Option<Time>,
    end: Time,
    last_housekeeping: Time,
    /// What the next drain hands on.
    ready: Reports,
}

impl PolledWaits {
    pub(crate) fn open(plan: &Plan, views: WaitViews) -> Result<Self, LiveError> {
        let bytes = (ALL_RINGS_BYTES / plan.online.len().next_power_of_two()).clamp(64 << 10, RING_BYTES);
        let rings = Rings::new(&plan.online, bytes, |bytes| bytes / 8).map_err(LiveError::PerfEvents)?;
        let scope = PerfScope::of(plan).map_err(LiveError::PerfEvents)?;
        Ok(Self {
            views,
            switches: ScopeEvents { opened: Vec::new(), rings, scope },
            reader: ThreadReader::open(plan, None)?,
            running_stacks: views.off_cpu.map(|view| RunningStacks::open(plan, false, view)),
            ..Self::default()
        })
    }

    fn charge(&mut self, task: Task, time: Time, (place, amount): (Attribution<ThreadSnapshot>, Amount)) {
        let (state, call, sample) = match place {
            Attribution::Snapshot(it) => (it.status.state, it.status.call, it.into_sample(ViewId(0), &[])),
            Attribution::Preempted => (State::Preempted, None, stackless(ViewId(0), time, task, &[])),
            Attribution::Unknown => (State::Sleeping, None, stackless(ViewId(0), time, task, &[])),
        };
        // After a long sleep the thread runs other code, whose stack would misplace earlier preemptions.
        let is_long_sleep = state != State::Preempted && amount.nanoseconds > 5 * SHORT;
        if let Some(timer) = self.running_stacks.as_mut().filter(|_| is_long_sleep) {
            self.ready.extend(timer.cancel(task).map(|pending| Report::sample_at(time, pending)));
        }
        let (sample, mut reports) = (RawSample { time, task: Some(task), ..sample }, Reports::new());
        let trace =
            FutexTrace { since: Time(time.0.saturating_sub(amount.nanoseconds)), ..FutexTrace::default() };
        self.views.report(sample, &Cause { state, call, waker: None, trace }, amount, &mut reports);
        for (time, report) in reports {
            match (report, self.running_stacks.as_mut().filter(|_| state == State::Preempted)) {
                (Report::Sample(sample), Some(timer)) => timer.charge(sample, &mut self.ready),
                (report, _) => self.ready.push((time, report)),
            }
        }
    }

    fn read_switches(&mut self, now: Time) {
        let now = now.min(self.end);
        let (mut switches, mut lost) = (std::mem::take(&mut self.later), 0);
        self.switches.rings.drain(&Settings::switches().layout(), |time, body| match body {
            Body::Switched(task, switch) => switches.push((time, task, switch)),
            Body::Lost(records) => lost += records,
            _ => {}
        });
        switches.sort_by_key(|(time, ..)| *time);
        self.later = switches.split_off(switches.partition_point(|(time, ..)| *time <= now));
        // Each thread's preemptions are summed into one sample, since there can be hundreds of thousands.
        let mut preempted = FxHashMap::<Task, (Time, Amount)>::default();
        for (time, task, switch) in switches {
            let wait_times = self.wait_times.entry(task).or_insert_with(|| WaitTimes::new(None));
            match wait_times.switched(time, switch, SHORT) {
                Some((Attribution::Preempted, amount)) => {
                    let (latest, sum) = preempted.entry(task).or_default();
                    (*latest, *sum) = (time, *sum + amount);
                }
                Some(charge) => self.charge(task, time, charge),
                None => {}
            }
        }
        preempted
            .into_iter()
            .for_each(|(task, (time, sum))| self.charge(task, time, (Attribution::Preempted, sum)));
        let views = self.views.off_cpu.into_iter().chain(self.views.mutex).filter(|_| lost > 0);
        self.ready.extend(views.map(|view| (now, Report::Lost(view, lost.div_ceil(2)))));
    }

    fn snapshot(&mut self) {
        let wanted = self.wait_times.iter().filter(|(task, it)| task.pid != 0 && it.wants_snapshot());
        for snapshot in self.reader.read(&wanted.map(|(task, _)| *task).collect::<Vec<_>>()) {
            if let Some(wait_times) =
                self.wait_times.get_mut(&snapshot.task).filter(|_| !snapshot.is_running())
            {
                self.ready.extend(preview(&self.reader, &snapshot));
                wait_times.set_snapshot(snapshot.time, snapshot);
            }
        }
        self.ready.extend(self.reader.warning(now().min(self.end)));
    }

    /// Charges what is left of the waits of threads that have ended, and forgets those.
    fn forget_ended_threads(&mut self, time: Time, threads: &[Task]) {
        self.reader.retain(threads);
        let alive: FxHashSet<_> = threads.iter().collect();
        let ended: Vec<_> = self.wait_times.extract_if(|task, _| !alive.contains(task)).collect();
        ended.into_iter().for_each(|(task, mut wait_times)| self.charge(task, time, wait_times.missed()));
        if let Some(running_stacks) = &mut self.running_stacks {
            running_stacks.give_up(time, |task| !alive.contains(&task), &mut self.ready);
            running_stacks.discard_recent();
        }
    }
}

impl Sampler for PolledWaits {
    fn start(&mut self, start @ Start { threads, end, .. }: Start<'_>) -> io::Result<()> {
        self.running_stacks.iter_mut().for_each(|it| it.start(Start { period: TIMER_PERIOD, ..start }));
        self.switches.open(Settings::switches(), &online_cpus()?, threads)?;
        let began = now();
        self.wait_times = threads.iter().map(|task| (*task, WaitTimes::new(Some(began)))).collect();
        (self.due, self.end) = (Some(began), end);
        Ok(())
    }

    fn is_per_cpu(&self) -> bool {
        true
    }

    fn stop(&mut self) {
        self.flush();
        self.due = None;
        self.switches.opened.clear();
        self.switches.rings.drain(&Settings::switches().layout(), |_, _| {});
        self.later.clear();
        self.running_stacks.iter_mut().for_each(RunningStacks::stop);
        self.wait_times.clear();
    }

    fn flush(&mut self) {
        let time = now().min(self.end);
        self.read_switches(time);
        self.snapshot();
        let each = self.wait_times.iter_mut().flat_map(|(task, wait_times)| {
            wait_times.sweep(time).into_iter().chain([wait_times.missed()]).map(|charge| (*task, charge))
        });
        each.collect::<Vec<_>>().into_iter().for_each(|(task, charge)| self.charge(task, time, charge));
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let of_timer = self.running_stacks.iter().flat_map(RunningStacks::descriptors);
        self.switches.rings.descriptors().chain(of_timer).collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.due
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let complete =
            self.running_stacks.as_mut().map_or(now, |it| it.drain(now, self.end, targets, reports));
        self.read_switches(now);
        reports.append(&mut self.ready);
        complete
    }

    fn look(&mut self, _: Time, threads: &dyn Fn() -> Vec<Task>) {
        let began = now();
        let Some(due) = self.due.filter(|due| began >= *due) else { return };
        if began.0 > self.last_housekeeping.0 + HOUSEKEEPING_NANOSECONDS {
            self.last_housekeeping = began;
            self.forget_ended_threads(began.min(self.end), &threads());
        }
        let look = LookStart::now();
        self.snapshot();
        self.due = Some(self.schedule.after(look, due, PERIOD));
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        self.running_stacks.iter_mut().for_each(|it| it.give_up(end, |_| true, reports));
    }
}
