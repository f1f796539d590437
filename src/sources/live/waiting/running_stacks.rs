//! Supplies stacks for running threads, which cannot be read from outside, from a timer's samples.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::pipeline::{Event, ManagedStack, Processes, RawSample, Stack, Task, Time, ViewId};
use crate::sources::live::cpu::{CpuSampler, PerfSampler};
use crate::sources::live::runtimes::RuntimeTable;
use crate::sources::live::sampling::{LiveError, Plan, Report, Reports, Sampler, Start};

/// How many pending observations a thread may keep across a sleep. More than this come from waiting for a
/// CPU and not from running, so the stack of its next timer sample would misplace them.
const MAX_CARRIED: u64 = 3;

/// The timer's samples carry no weight here. Each only supplies the stack for time that the caller has
/// measured.
#[derive(Default)]
pub(super) struct RunningStacks {
    timer: Option<Box<dyn Sampler>>,
    /// The latest sample of each thread that has had one since `discard_recent`.
    recent: FxHashMap<Task, RawSample>,
    /// By thread, an older native stack, which gives the root to managed frames that were read from outside.
    /// It is stored with the generation of the process's runtimes, and is void once that changes.
    roots: FxHashMap<Task, (u64, Stack)>,
    runtimes: RuntimeTable,
    /// By thread, the weight that waits for the stack of its next timer sample.
    pending: FxHashMap<Task, RawSample>,
    /// The threads that were charged since `discard_recent`.
    charged: FxHashSet<Task>,
    /// Pending weight that the next drain reports without a stack.
    given_up: Vec<RawSample>,
    /// Why there is no timer. It is reported when the first running thread lacks a stack.
    failure: Option<io::Error>,
}

impl RunningStacks {
    /// Without a timer, running threads still count, but have no stacks.
    pub(super) fn open(plan: &Plan, has_ebpf: bool, view: ViewId) -> Self {
        let plan = &Plan { chosen: Default::default(), cpus: plan.online.clone(), ..plan.clone() };
        // The rings are small, since all modes share the user's limit on locked memory.
        let ring_bytes = ((2 << 20) / plan.cpus.len().next_power_of_two()).max(256 << 10);
        let timer = match has_ebpf {
            true => CpuSampler::open(plan, view, None).map(|it| Box::new(it) as Box<dyn Sampler>),
            false => PerfSampler::open(plan, view, None, Some(ring_bytes)).map(|it| Box::new(it) as _),
        };
        let (timer, failure) = timer.map_or_else(|error| (None, Some(error)), |timer| (Some(timer), None));
        Self { timer, failure, runtimes: plan.runtimes.clone(), ..Self::default() }
    }

    pub(super) fn start(&mut self, start: Start<'_>) {
        let start = Start { period: super::schedule::detuned(start.period), ..start };
        if let Some(Err(error)) = self.timer.as_mut().map(|timer| timer.start(start)) {
            (self.timer, self.failure) = (None, Some(error));
        }
    }

    pub(super) fn stop(&mut self) {
        self.timer.iter_mut().for_each(|timer| timer.stop());
    }

    pub(super) fn observe(&mut self, events: &[Event], targets: &Processes) {
        self.timer.iter_mut().for_each(|timer| timer.observe(events, targets));
    }

    pub(super) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.timer.iter().flat_map(|timer| timer.descriptors()).collect()
    }

    /// Reports `sample`, which has no stack, with that of its thread's latest sample, or else its next.
    /// If it has managed frames, it takes only their root from there.
    pub(super) fn charge(&mut self, sample: RawSample, reports: &mut Reports) {
        let task = sample.task.unwrap_or_default();
        self.charged.insert(task);
        if let Some(own) = sample.managed.as_ref().filter(|it| it.is_cut || !it.frames.is_empty()) {
            let generation = self.runtimes.generation(task.pid);
            self.roots
                .extend(self.recent.get(&task).map(|sampled| (task, (generation, sampled.stack.clone()))));
            let root = self.roots.get(&task).filter(|(taken, _)| *taken == generation);
            let stack = root.map(|(_, stack)| stack.clone()).unwrap_or_default();
            let managed = Some(Arc::new(ManagedStack { has_stale_native_stack: true, ..(**own).clone() }));
            reports.push((sample.time, Report::Sample(RawSample { stack, managed, ..sample })));
        } else if self.timer.is_none() {
            let lacks = self.failure.take().map(LiveError::PerfEvents);
            let warning = lacks.map(|error| format!("running threads have no stacks: {error}"));
            reports.extend(warning.map(|text| (sample.time, Report::Warning(text))));
            reports.push((sample.time, Report::Sample(sample)));
        } else if let Some(sampled) = self.recent.get(&task) {
            reports.push(with_stack_of(sampled, sample));
        } else if let Some(pending) = self.pending.get_mut(&task) {
            pending.count += sample.count;
            pending.values.add(&sample.values);
        } else {
            self.pending.insert(task, sample);
        }
    }

    /// Drops the timer's samples so far, whose stacks are too old for what is charged from now on.
    pub(super) fn discard_recent(&mut self) {
        self.recent.clear();
        let has_slept = |task: &Task, pending: &mut RawSample| {
            pending.count > MAX_CARRIED && !self.charged.contains(task)
        };
        self.given_up.extend(self.pending.extract_if(has_slept).map(|(_, pending)| pending));
        self.charged.clear();
    }

    /// The threads that wait for a sample.
    pub(super) fn awaited(&self) -> Vec<Task> {
        self.pending.keys().copied().collect()
    }

    /// Removes and returns the pending weight of `task`.
    pub(super) fn cancel(&mut self, task: Task) -> Option<RawSample> {
        self.pending.remove(&task)
    }

    /// Reports, at `time` and without stacks, the pending weight of threads that get no more samples.
    pub(super) fn give_up(&mut self, time: Time, is_over: impl Fn(Task) -> bool, reports: &mut Reports) {
        self.roots.retain(|task, _| !is_over(*task));
        let left = self.pending.extract_if(|task, _| is_over(*task));
        reports.extend(left.map(|(_, pending)| Report::sample_at(time, pending)));
    }

    /// As [`Sampler::drain`]. Samples from after `end` are left out, since they would be dropped.
    pub(super) fn drain(&mut self, now: Time, end: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let time = now.min(end);
        reports.extend(self.given_up.drain(..).map(|pending| Report::sample_at(time, pending)));
        let mut taken = Reports::new();
        let complete = self.timer.as_mut().map_or(now, |timer| timer.drain(now, targets, &mut taken));
        for (time, report) in taken {
            match report {
                Report::Sample(sampled) if time <= end => {
                    let task = sampled.task.unwrap_or_default();
                    let pending = self.pending.remove(&task);
                    reports.extend(pending.map(|it| with_stack_of(&sampled, RawSample { time, ..it })));
                    self.recent.insert(task, sampled);
                }
                // A lost timer sample costs no weight, since the next one supplies the stack.
                Report::Sample(_) | Report::Lost(..) | Report::Throttled => {}
                other => reports.push((time, other)),
            }
        }
        complete
    }
}

fn with_stack_of(sampled: &RawSample, charged: RawSample) -> (Time, Report) {
    let RawSample { view, time, count, values, mut labels, managed, .. } = charged;
    labels.extend(sampled.labels.clone());
    let managed = match (&sampled.managed, managed) {
        (Some(frames), Some(named)) => {
            Some(Arc::new(ManagedStack { thread: named.thread.clone(), ..(**frames).clone() }))
        }
        (frames, named) => named.or(frames.clone()),
    };
    let sample = RawSample { view, time, count, values, labels, managed, ..sampled.clone() };
    (time, Report::ReusedStack(sampled.time, sample))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A timer that never fires.
    struct Silent;

    impl Sampler for Silent {
        fn drain(&mut self, now: Time, _: &Processes, _: &mut Reports) -> Time {
            now
        }
    }

    #[test]
    fn only_a_little_time_waits_for_a_stack_across_a_sleep() {
        let mut running_stacks = RunningStacks { timer: Some(Box::new(Silent)), ..RunningStacks::default() };
        let mut reports = Reports::new();
        for pids in [&[1, 2, 3][..], &[2, 3], &[2, 3], &[2, 3], &[3]] {
            for &pid in pids {
                let sample = RawSample::new(ViewId(0), Time(0), &[10], Stack::Absent);
                running_stacks.charge(RawSample { task: Some(Task::leader(pid)), ..sample }, &mut reports);
            }
            running_stacks.discard_recent();
        }
        running_stacks.drain(Time(5), Time(9), &Processes::default(), &mut reports);
        let [(_, Report::Sample(sample))] = &reports[..] else { panic!("not one sample") };
        assert_eq!(
            (sample.task, sample.values[0], running_stacks.awaited().len()),
            (Some(Task::leader(2)), 40, 2)
        );
    }
}
