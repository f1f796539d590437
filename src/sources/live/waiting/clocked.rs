//! Python's time on the CPU without eBPF. perf's samples cannot have Python frames, so those of a
//! thread that runs Python are replaced by looks from outside, weighed by the thread's clock.

use std::io;
use std::os::fd::BorrowedFd;

use rustc_hash::FxHashMap;

use super::schedule::{Look, Schedule};
use crate::linux::clock::now;
use crate::linux::procfs::{State, ThreadState};
use crate::pipeline::{Processes, RawSample, Reservoir, Stack, Task, Time, ViewId};
use crate::sources::live::cpu::PerfSampler;
use crate::sources::live::outside::{Pythons, Seen};
use crate::sources::live::sampling::{Hint, Report, Reports, Sampler, SideRings};

/// Beside the threads that are at work, each look tries so many of the others.
const IDLE_THREADS: usize = 4;
/// A thread that has not run for this long is no longer at work.
const IDLE_NANOSECONDS: u64 = 200_000_000;

#[derive(Default)]
struct Thread {
    pose: Option<ThreadState>,
    /// When it was last known to have run.
    worked: Time,
    account: Option<Account>,
}

/// A thread's time from `since` on, which perf's samples no longer stand for.
struct Account {
    since: Time,
    /// Its CPU time up to which it has been charged. What it ran before it slept waits for its next
    /// running stack, since the one that it sleeps in did not spend that.
    charged: u64,
    /// When its clock was last read, and the weight of perf's samples since. If it ends, that is all
    /// that is known of its last moments.
    unread: (Time, u64),
    latest: Seen,
}

pub(crate) struct ClockedSampler {
    perf: PerfSampler,
    view: ViewId,
    pythons: Pythons,
    threads: FxHashMap<Task, Thread>,
    reservoir: Reservoir,
    period: u64,
    schedule: Schedule,
    /// The time of the next look; none after a stop.
    due: Option<Time>,
    end: Time,
    has_replaced: bool,
    /// Accounts that were closed after the last drain, with when.
    closed: Vec<(Task, std::ops::Range<Time>)>,
    ready: Reports,
}

impl ClockedSampler {
    pub(crate) fn new(perf: PerfSampler, view: ViewId) -> Self {
        Self {
            perf,
            view,
            pythons: Pythons::default(),
            threads: FxHashMap::default(),
            reservoir: Reservoir::new(IDLE_THREADS, 0),
            period: 0,
            schedule: Schedule::default(),
            due: None,
            end: Time(u64::MAX),
            has_replaced: false,
            closed: Vec::new(),
            ready: Reports::new(),
        }
    }

    fn charge(&mut self, task: Task, seen: &Seen, nanoseconds: u64) {
        let time = now().min(self.end);
        let mut sample = RawSample::new(self.view, time, &[nanoseconds as i64], Stack::Absent);
        sample.interpret(seen.stack.clone(), seen.holds_gil);
        self.ready.extend(
            (nanoseconds > 0).then(|| (time, Report::Sample(RawSample { task: Some(task), ..sample }))),
        );
    }

    /// Charges what is left to the thread's last running stack, and leaves it to perf again.
    fn close(&mut self, task: Task, thread: &mut Thread) {
        let Some(account) = thread.account.take() else { return };
        let read = thread.pose.as_ref().map_or(0, |pose| pose.cpu_time.saturating_sub(account.charged));
        self.charge(task, &account.latest, read + account.unread.1);
        self.closed.push((task, account.since..account.unread.0));
    }

    fn close_all(&mut self, is_over: impl Fn(Task) -> bool) {
        for (task, mut thread) in self.threads.extract_if(|task, _| is_over(*task)).collect::<Vec<_>>() {
            self.close(task, &mut thread);
        }
    }

    fn look_at(&mut self, task: Task, thread: &mut Thread) {
        let Ok(Some(pose)) = ThreadState::of(task, thread.pose.as_ref()) else {
            return self.close(task, thread);
        };
        let (time, cpu_time, is_running) = (now(), pose.cpu_time, pose.state == State::Running);
        if thread.pose.replace(pose).is_none_or(|earlier| earlier.cpu_time != cpu_time) {
            thread.worked = time;
        }
        thread.account.iter_mut().for_each(|account| account.unread = (time, 0));
        // Some kernels keep no clocks, and that of a running thread moves only at their ticks.
        if !is_running || cpu_time == thread.account.as_ref().map_or(0, |it| it.charged) {
            return;
        }
        let Some(latest) = self.pythons.frames(task, true) else { return self.close(task, thread) };
        let (since, charged) = thread.account.as_ref().map_or((time, cpu_time), |it| (it.since, it.charged));
        self.charge(task, &latest, cpu_time.saturating_sub(charged));
        thread.account = Some(Account { since, charged: cpu_time, unread: (time, 0), latest });
        self.has_replaced = true;
    }
}

impl Sampler for ClockedSampler {
    fn start(&mut self, period: u64, threads: &[Task], side_band: &dyn SideRings) -> io::Result<()> {
        (self.period, self.due) = (period, Some(now()));
        self.perf.start(period, threads, side_band)
    }

    fn stop(&mut self) {
        self.perf.stop();
        self.due = None;
        self.close_all(|_| true);
    }

    fn ends_at(&mut self, end: Time) {
        self.end = end;
    }

    fn has_rate(&self) -> bool {
        true
    }

    fn pace(&mut self, period: u64) {
        self.period = period;
    }

    fn hint(&mut self, pid: u32, hint: &Hint) {
        if self.pythons.hint(pid, hint) {
            self.close_all(|task| task.pid == pid);
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.perf.descriptors()
    }

    fn deadline(&self) -> Option<Time> {
        self.due.filter(|_| !self.pythons.is_empty())
    }

    fn look(&mut self, _: Time, threads: &dyn Fn() -> Vec<Task>) {
        let began = now();
        let Some(due) = self.deadline().filter(|due| (*due..self.end).contains(&began)) else { return };
        let (mut alive, look) = (threads(), Look::begin());
        alive.retain(|task| self.pythons.runs_in(task.pid));
        alive.sort_unstable();
        self.close_all(|task| alive.binary_search(&task).is_err());
        self.pythons.retain(&alive);
        let is_at_work =
            |task: &Task| self.threads.get(task).is_none_or(|it| it.worked.0 + IDLE_NANOSECONDS > began.0);
        let (mut chosen, idle): (Vec<_>, Vec<_>) = alive.into_iter().partition(is_at_work);
        chosen.extend(self.reservoir.choose(idle.len()).into_iter().map(|index| idle[index]));
        for task in chosen {
            let mut thread = self.threads.remove(&task).unwrap_or_default();
            self.look_at(task, &mut thread);
            self.threads.insert(task, thread);
        }
        self.due = Some(self.schedule.after(look, due, self.period));
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let mut taken = Reports::new();
        let complete = self.perf.drain(now, targets, &mut taken);
        taken.retain(|(time, report)| {
            let Report::Sample(RawSample { task: Some(task), values, .. }) = report else { return true };
            let Some(Thread { worked, account, .. }) = self.threads.get_mut(task).map(|it| &mut *it) else {
                return !self.closed.iter().any(|(closed, span)| closed == task && span.contains(time));
            };
            *worked = now;
            let Some(account) = account.as_mut().filter(|it| *time >= it.since) else {
                return !self.closed.iter().any(|(closed, span)| closed == task && span.contains(time));
            };
            account.unread.1 += if *time > account.unread.0 { values[0] as u64 } else { 0 };
            false
        });
        self.closed.clear();
        reports.extend(taken.into_iter().chain(self.ready.drain(..)));
        complete
    }

    /// What perf says that it has missed, the threads' clocks have not.
    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        if !self.has_replaced {
            self.perf.finish(end, targets, reports);
        }
    }
}
