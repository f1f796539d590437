//! Managed frames in `on-cpu` without eBPF. perf's samples cannot carry them, so a thread that runs managed
//! code is read from outside instead, and each reading is weighted by the CPU time that the thread has used.

use std::io;
use std::os::fd::BorrowedFd;

use rustc_hash::FxHashMap;

use super::schedule::{LookStart, Schedule};
use crate::linux::clock::now;
use crate::linux::procfs::{State, ThreadState};
use crate::pipeline::{Processes, RandomSubset, RawSample, Task, Time, ViewId};
use crate::runtimes::ThreadFrames;
use crate::sources::live::cpu::PerfSampler;
use crate::sources::live::runtimes::{Instances, RuntimeTable};
use crate::sources::live::sampling::{Report, Reports, Sampler, Start, stackless};

/// Beside the threads that have run lately, each look tries so many of the others.
const IDLE_THREADS: usize = 4;
/// A thread that has not run for this long counts as idle.
const IDLE_NANOSECONDS: u64 = 200_000_000;

#[derive(Default)]
struct Thread {
    status: Option<ThreadState>,
    /// When it was last known to have run.
    worked: Time,
    clock: Option<ThreadClock>,
}

/// The state of a thread that is charged by its CPU clock. Its perf samples from `since` on are dropped.
struct ThreadClock {
    since: Time,
    /// The generation of its process's runtimes. It goes back to perf when that changes.
    generation: u64,
    /// The CPU time that has been charged. Time that it used before a sleep goes to the next stack on which
    /// it is seen running, and not to the one in which it sleeps.
    charged: u64,
    /// When its clock was last read, and the weight of perf's samples since then. That weight is charged if
    /// the thread exits before the next reading.
    unread: (Time, u64),
    latest: ThreadFrames,
}

#[derive(Default)]
pub(crate) struct ClockedSampler {
    perf: PerfSampler,
    view: ViewId,
    instances: Instances,
    threads: FxHashMap<Task, Thread>,
    subset: RandomSubset,
    period: u64,
    schedule: Schedule,
    /// The time of the next look; none after a stop.
    due: Option<Time>,
    end: Time,
    has_replaced: bool,
    /// The threads that went back to perf since the last drain, each with the span that its clock covered.
    closed: Vec<(Task, std::ops::Range<Time>)>,
    ready: Reports,
}

impl ClockedSampler {
    pub(crate) fn new(perf: PerfSampler, view: ViewId, runtimes: RuntimeTable) -> Self {
        let (instances, subset) = (Instances::new(runtimes), RandomSubset::new(IDLE_THREADS, 0));
        Self { perf, view, instances, subset, ..Self::default() }
    }

    fn charge(&mut self, task: Task, frames: &ThreadFrames, nanoseconds: u64) {
        let mut sample = stackless(self.view, now().min(self.end), task, &[nanoseconds as i64]);
        frames.clone().add_to(&mut sample);
        self.ready.extend((nanoseconds > 0).then_some((sample.time, Report::Sample(sample))));
    }

    /// Charges what is left to the thread's last running stack, and leaves it to perf again.
    fn close(&mut self, task: Task, thread: &mut Thread) {
        let Some(clock) = thread.clock.take() else { return };
        let read = thread.status.as_ref().map_or(0, |status| status.cpu_time.saturating_sub(clock.charged));
        self.charge(task, &clock.latest, read + clock.unread.1);
        self.closed.push((task, clock.since..clock.unread.0));
    }

    fn close_all(&mut self, is_over: impl Fn(Task, &Thread) -> bool) {
        let over: Vec<_> = self.threads.extract_if(|task, thread| is_over(*task, thread)).collect();
        over.into_iter().for_each(|(task, mut thread)| self.close(task, &mut thread));
    }

    fn look_at(&mut self, task: Task, thread: &mut Thread) {
        let Ok(Some(status)) = ThreadState::of(task, thread.status.as_ref()) else {
            return self.close(task, thread);
        };
        let (time, cpu_time, is_running) = (now(), status.cpu_time, status.state == State::Running);
        if thread.status.replace(status).is_none_or(|earlier| earlier.cpu_time != cpu_time) {
            thread.worked = time;
        }
        thread.clock.iter_mut().for_each(|clock| clock.unread = (time, 0));
        // Some kernels report no CPU time, and that of a running thread advances only at a scheduler tick.
        if !is_running || cpu_time == thread.clock.as_ref().map_or(0, |it| it.charged) {
            return;
        }
        let Some(latest) = self.instances.frames(task, true) else { return self.close(task, thread) };
        let (since, charged) = thread.clock.as_ref().map_or((time, cpu_time), |it| (it.since, it.charged));
        self.charge(task, &latest, cpu_time.saturating_sub(charged));
        let generation = self.instances.table.generation(task.pid);
        thread.clock = Some(ThreadClock { since, generation, charged: cpu_time, unread: (time, 0), latest });
        self.has_replaced = true;
    }
}

impl Sampler for ClockedSampler {
    fn start(&mut self, start: Start<'_>) -> io::Result<()> {
        (self.period, self.due, self.end) = (start.period, Some(now()), start.end);
        self.perf.start(start)
    }

    fn stop(&mut self) {
        self.perf.stop();
        self.due = None;
        self.close_all(|_, _| true);
    }

    fn has_rate(&self) -> bool {
        true
    }

    fn pace(&mut self, period: u64) {
        self.period = period;
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.perf.descriptors()
    }

    fn deadline(&self) -> Option<Time> {
        self.due.filter(|_| self.instances.table.has_managed())
    }

    fn look(&mut self, _: Time, threads: &dyn Fn() -> Vec<Task>) {
        let table = self.instances.table.clone();
        self.close_all(|task, thread| {
            thread.clock.as_ref().is_some_and(|it| it.generation != table.generation(task.pid))
        });
        let began = now();
        let Some(due) = self.deadline().filter(|due| (*due..self.end).contains(&began)) else { return };
        let (mut alive, look) = (threads(), LookStart::now());
        alive.retain(|task| self.instances.table.is_managed(task.pid));
        alive.sort_unstable();
        self.close_all(|task, _| alive.binary_search(&task).is_err());
        self.instances.retain(&alive);
        let is_active =
            |task: &Task| self.threads.get(task).is_none_or(|it| it.worked.0 + IDLE_NANOSECONDS > began.0);
        let (mut chosen, idle): (Vec<_>, Vec<_>) = alive.into_iter().partition(is_active);
        chosen.extend(self.subset.choose(idle.len()).into_iter().map(|index| idle[index]));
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
            let clock = self.threads.get_mut(task).and_then(|thread| {
                thread.worked = now;
                thread.clock.as_mut()
            });
            let Some(clock) = clock.filter(|it| *time >= it.since) else {
                return !self.closed.iter().any(|(closed, span)| closed == task && span.contains(time));
            };
            clock.unread.1 += if *time > clock.unread.0 { values[0] as u64 } else { 0 };
            false
        });
        self.closed.clear();
        reports.extend(taken.into_iter().chain(self.ready.drain(..)));
        complete
    }

    /// perf's report of missed time does not apply once the threads' own clocks have replaced its samples.
    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        if !self.has_replaced {
            self.perf.finish(end, targets, reports);
        }
    }
}
