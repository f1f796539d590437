//! Waits without eBPF: their times from perf's records of switches, and their stacks from outside.

use std::io;
use std::os::fd::BorrowedFd;

use rustc_hash::{FxHashMap, FxHashSet};

use super::catcher::Catcher;
use super::ledger::{Ledger, Place};
use super::schedule::{Look, Schedule};
use super::switches::Switches;
use super::wait::{Amount, Cause, WaitViews};
use crate::linux::clock::now;
use crate::linux::procfs::State;
use crate::pipeline::{Processes, RawSample, Stack, Task, Time, ViewId};
use crate::sources::live::outside::{Outside, ThreadSnapshot};
use crate::sources::live::sampling::{Hint, LiveError, Plan, Report, Reports, Sampler, SideRings};

/// The mean nanoseconds between looks at the threads that have blocked since the last.
const PERIOD: u64 = 2_000_000;
/// A wait of this length is all but sure to be looked at.
const SHORT: u64 = 10 * PERIOD;
/// Nanoseconds on a CPU between the samples that give preemptions their stacks.
const TIMER_PERIOD: u64 = 4_000_000;
const UPKEEP_NANOSECONDS: u64 = 250_000_000;

pub(crate) struct PolledWaits {
    views: WaitViews,
    switches: Switches,
    outside: Outside,
    /// For preempted threads, which `/proc` shows as running; there if their time is wanted.
    catcher: Option<Catcher>,
    ledgers: FxHashMap<Task, Ledger<ThreadSnapshot>>,
    schedule: Schedule,
    /// The time of the next look; none after a stop.
    due: Option<Time>,
    end: Time,
    kept_up: Time,
    /// What the next drain hands on.
    ready: Reports,
}

impl PolledWaits {
    pub(crate) fn open(plan: &Plan, views: WaitViews) -> Result<Self, LiveError> {
        Ok(Self {
            views,
            switches: Switches::open(plan).map_err(LiveError::PerfEvents)?,
            outside: Outside::open(plan, None)?,
            catcher: views.off_cpu.map(|view| Catcher::open(plan, false, view)),
            ledgers: FxHashMap::default(),
            schedule: Schedule::default(),
            due: None,
            end: Time(u64::MAX),
            kept_up: Time(0),
            ready: Reports::new(),
        })
    }

    fn charge(&mut self, task: Task, time: Time, (place, amount): (Place<ThreadSnapshot>, Amount)) {
        let stackless = || RawSample::new(ViewId(0), time, &[], Stack::Absent);
        let (state, call, sample) = match place {
            Place::Glimpsed(it) => (it.pose.state, it.pose.call, it.into_sample(ViewId(0), &[])),
            Place::Preempted => (State::Preempted, None, stackless()),
            Place::Unknown => (State::Sleeping, None, stackless()),
        };
        // After a long sleep the thread runs other code, whose stack would misplace earlier preemptions.
        if let Some(catcher) =
            self.catcher.as_mut().filter(|_| state != State::Preempted && amount.nanoseconds > 5 * SHORT)
        {
            self.ready
                .extend(catcher.cancel(task).map(|owed| (time, Report::Sample(RawSample { time, ..owed }))));
        }
        let (sample, mut reports) = (RawSample { time, task: Some(task), ..sample }, Reports::new());
        self.views.report(sample, &Cause { state, call, waker: None }, amount, &mut reports);
        for (time, report) in reports {
            match (report, self.catcher.as_mut().filter(|_| state == State::Preempted)) {
                (Report::Sample(sample), Some(catcher)) => catcher.charge(sample, &mut self.ready),
                (report, _) => self.ready.push((time, report)),
            }
        }
    }

    fn read_switches(&mut self, now: Time) {
        let now = now.min(self.end);
        let (switches, lost) = self.switches.drain(now);
        // A thread's preemptions are one sample, since a storm has hundreds of thousands.
        let mut preempted = FxHashMap::<Task, (Time, Amount)>::default();
        for (time, task, switch) in switches {
            match self.ledgers.entry(task).or_insert_with(|| Ledger::new(None)).switched(time, switch, SHORT)
            {
                Some((Place::Preempted, amount)) => {
                    let (latest, sum) = preempted.entry(task).or_default();
                    (*latest, *sum) = (time, *sum + amount);
                }
                Some(charge) => self.charge(task, time, charge),
                None => {}
            }
        }
        preempted
            .into_iter()
            .for_each(|(task, (time, sum))| self.charge(task, time, (Place::Preempted, sum)));
        let views = self.views.off_cpu.into_iter().chain(self.views.mutex).filter(|_| lost > 0);
        self.ready.extend(views.map(|view| (now, Report::Lost(view, lost.div_ceil(2)))));
    }

    fn snapshot(&mut self) {
        let wanted = self.ledgers.iter().filter(|(task, it)| task.pid != 0 && it.wants_glimpse());
        for snapshot in self.outside.read(&wanted.map(|(task, _)| *task).collect::<Vec<_>>()) {
            if let Some(ledger) = self.ledgers.get_mut(&snapshot.task).filter(|_| !snapshot.is_running()) {
                ledger.snapshotd(snapshot.time, snapshot);
            }
        }
        self.ready
            .extend(self.outside.warning().map(|warning| (now().min(self.end), Report::Event(warning))));
    }

    /// Closes the books of the threads that have ended.
    fn keep_up(&mut self, time: Time, threads: &[Task]) {
        self.outside.retain(threads);
        let alive: FxHashSet<_> = threads.iter().collect();
        let ended: Vec<_> = self.ledgers.extract_if(|task, _| !alive.contains(task)).collect();
        ended.into_iter().for_each(|(task, mut ledger)| self.charge(task, time, ledger.missed()));
        if let Some(catcher) = &mut self.catcher {
            catcher.write_off(time, |task| !alive.contains(&task), &mut self.ready);
            catcher.forget();
        }
    }
}

impl Sampler for PolledWaits {
    fn ends_at(&mut self, end: Time) {
        self.end = end;
    }

    fn start(&mut self, _: u64, threads: &[Task], side_band: &dyn SideRings) -> io::Result<()> {
        self.catcher.iter_mut().for_each(|catcher| catcher.start(TIMER_PERIOD, threads, side_band));
        self.switches.start(threads)?;
        let began = now();
        self.ledgers = threads.iter().map(|task| (*task, Ledger::new(Some(began)))).collect();
        self.due = Some(began);
        Ok(())
    }

    fn is_per_cpu(&self) -> bool {
        true
    }

    fn stop(&mut self) {
        self.flush();
        self.due = None;
        self.switches.stop();
        self.catcher.iter_mut().for_each(Catcher::stop);
        self.ledgers.clear();
    }

    fn flush(&mut self) {
        let time = now().min(self.end);
        self.read_switches(time);
        self.snapshot();
        let each = self.ledgers.iter_mut().flat_map(|(task, ledger)| {
            ledger.sweep(time).into_iter().chain([ledger.missed()]).map(|charge| (*task, charge))
        });
        each.collect::<Vec<_>>().into_iter().for_each(|(task, charge)| self.charge(task, time, charge));
    }

    fn hint(&mut self, pid: u32, hint: &Hint) {
        self.outside.hint(pid, hint);
        self.catcher.iter_mut().for_each(|catcher| catcher.hint(pid, hint));
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.switches.descriptors().chain(self.catcher.iter().flat_map(Catcher::descriptors)).collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.due
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let complete = self.catcher.as_mut().map_or(now, |it| it.drain(now, self.end, targets, reports));
        self.read_switches(now);
        reports.append(&mut self.ready);
        complete
    }

    fn look(&mut self, _: Time, threads: &dyn Fn() -> Vec<Task>) {
        let began = now();
        let Some(due) = self.due.filter(|due| began >= *due) else { return };
        if began.0 > self.kept_up.0 + UPKEEP_NANOSECONDS {
            self.kept_up = began;
            self.keep_up(began.min(self.end), &threads());
        }
        let look = Look::begin();
        self.snapshot();
        self.due = Some(self.schedule.after(look, due, PERIOD));
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        self.catcher.iter_mut().for_each(|catcher| catcher.write_off(end, |_| true, reports));
    }
}
