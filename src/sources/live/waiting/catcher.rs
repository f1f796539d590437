//! Finds stacks for running threads, which cannot be read from outside, by a timer's samples of them.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::pipeline::{Event, Interpreted, Processes, RawSample, Stack, Task, Time, ViewId};
use crate::sources::live::cpu::{CpuSampler, PerfSampler};
use crate::sources::live::sampling::{Hint, LiveError, Plan, Report, Reports, Sampler, SideRings};

/// The most charges that wait for a sample across a sleep. More come of waiting for a CPU, not of
/// running, so the next sample may be of quite other code.
const MAX_CARRIED: u64 = 3;

/// The timer's samples have no weight of their own here: each lends its stack to what is charged.
pub(super) struct Catcher {
    timer: Option<Box<dyn Sampler>>,
    /// The latest sample of each thread that has had one since `forget`.
    recent: FxHashMap<Task, RawSample>,
    /// By thread, an older stack, for the root of Python frames that were read from outside.
    roots: FxHashMap<Task, Stack>,
    /// What waits for its thread's next sample.
    owed: FxHashMap<Task, RawSample>,
    /// The threads that were charged since `forget`.
    charged: FxHashSet<Task>,
    /// What is no longer to wait, and is reported by the next drain.
    given_up: Vec<RawSample>,
    /// Why there is no timer, until that matters and is reported.
    failure: Option<io::Error>,
}

impl Catcher {
    /// Without a timer, running threads still count, but have no stacks.
    pub(super) fn open(plan: &Plan, has_ebpf: bool, view: ViewId) -> Self {
        let plan = &Plan { chosen: Default::default(), cpus: plan.online.clone(), ..plan.clone() };
        // A user may lock little memory, and other modes need theirs.
        let ring_bytes = ((2 << 20) / plan.cpus.len().next_power_of_two()).max(256 << 10);
        let timer = match has_ebpf {
            true => CpuSampler::open(plan, view, None).map(|it| Box::new(it) as Box<dyn Sampler>),
            false => PerfSampler::with_rings(plan, view, None, ring_bytes).map(|it| Box::new(it) as _),
        };
        let (timer, failure) = timer.map_or_else(|error| (None, Some(error)), |timer| (Some(timer), None));
        Self {
            timer,
            recent: FxHashMap::default(),
            roots: FxHashMap::default(),
            owed: FxHashMap::default(),
            charged: FxHashSet::default(),
            given_up: Vec::new(),
            failure,
        }
    }

    pub(super) fn start(&mut self, period: u64, threads: &[Task], side_band: &dyn SideRings) {
        let period = super::schedule::off_beat(period);
        if let Some(Err(error)) = self.timer.as_mut().map(|timer| timer.start(period, threads, side_band)) {
            (self.timer, self.failure) = (None, Some(error));
        }
    }

    pub(super) fn stop(&mut self) {
        self.timer.iter_mut().for_each(|timer| timer.stop());
    }

    pub(super) fn hint(&mut self, pid: u32, hint: &Hint) {
        self.roots.retain(|task, _| task.pid != pid);
        self.timer.iter_mut().for_each(|timer| timer.hint(pid, hint));
    }

    pub(super) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.timer.iter().flat_map(|timer| timer.descriptors()).collect()
    }

    /// Reports `sample`, which has no stack, with that of its thread's latest sample, or else its next.
    /// If it has Python frames, it takes only their root from there.
    pub(super) fn charge(&mut self, sample: RawSample, reports: &mut Reports) {
        let task = sample.task.unwrap_or_default();
        self.charged.insert(task);
        if let Some(own) = sample.interpreted.as_ref().filter(|it| it.is_cut || !it.frames.is_empty()) {
            self.roots.extend(self.recent.get(&task).map(|caught| (task, caught.stack.clone())));
            let stack = self.roots.get(&task).cloned().unwrap_or_default();
            let interpreted = Some(Arc::new(Interpreted { is_apart: true, ..(**own).clone() }));
            reports.push((sample.time, Report::Sample(RawSample { stack, interpreted, ..sample })));
        } else if self.timer.is_none() {
            let lacks = self.failure.take().map(LiveError::PerfEvents);
            let warning = lacks.map(|error| format!("running threads have no stacks: {error}"));
            reports.extend(warning.map(|text| (sample.time, Report::Event(Event::Warning(text)))));
            reports.push((sample.time, Report::Sample(sample)));
        } else if let Some(caught) = self.recent.get(&task) {
            reports.push(lend(caught, sample));
        } else if let Some(owed) = self.owed.get_mut(&task) {
            owed.count += sample.count;
            owed.values.add(&sample.values);
        } else {
            self.owed.insert(task, sample);
        }
    }

    /// The samples so far are too old to stand for what is charged from now on.
    pub(super) fn forget(&mut self) {
        self.recent.clear();
        let has_slept =
            |task: &Task, owed: &mut RawSample| owed.count > MAX_CARRIED && !self.charged.contains(task);
        self.given_up.extend(self.owed.extract_if(has_slept).map(|(_, owed)| owed));
        self.charged.clear();
    }

    /// The threads that wait for a sample.
    pub(super) fn awaited(&self) -> Vec<Task> {
        self.owed.keys().copied().collect()
    }

    /// Takes back what waits for a sample of `task`.
    pub(super) fn cancel(&mut self, task: Task) -> Option<RawSample> {
        self.owed.remove(&task)
    }

    /// Reports what waits for the threads that will have no more samples, at `time` and without stacks.
    pub(super) fn write_off(&mut self, time: Time, is_over: impl Fn(Task) -> bool, reports: &mut Reports) {
        self.roots.retain(|task, _| !is_over(*task));
        let left = self.owed.extract_if(|task, _| is_over(*task));
        reports.extend(left.map(|(_, owed)| (time, Report::Sample(RawSample { time, ..owed }))));
    }

    /// As [`Sampler::drain`]. Samples from after `end` are left out, since they would be dropped.
    pub(super) fn drain(&mut self, now: Time, end: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let time = now.min(end);
        reports
            .extend(self.given_up.drain(..).map(|owed| (time, Report::Sample(RawSample { time, ..owed }))));
        let mut taken = Reports::new();
        let complete = self.timer.as_mut().map_or(now, |timer| timer.drain(now, targets, &mut taken));
        for (time, report) in taken {
            match report {
                Report::Sample(caught) if time <= end => {
                    let task = caught.task.unwrap_or_default();
                    reports.extend(self.owed.remove(&task).map(|it| lend(&caught, RawSample { time, ..it })));
                    self.recent.insert(task, caught);
                }
                // The next sample serves as well.
                Report::Sample(_) | Report::Lost(..) | Report::Throttled => {}
                other => reports.push((time, other)),
            }
        }
        complete
    }
}

fn lend(caught: &RawSample, charged: RawSample) -> (Time, Report) {
    let RawSample { view, time, count, values, mut labels, interpreted, .. } = charged;
    labels.extend(caught.labels.clone());
    let interpreted = match (&caught.interpreted, interpreted) {
        (Some(frames), Some(named)) => {
            Some(Arc::new(Interpreted { thread: named.thread.clone(), ..(**frames).clone() }))
        }
        (frames, named) => named.or(frames.clone()),
    };
    let sample = RawSample { view, time, count, values, labels, interpreted, ..caught.clone() };
    (time, Report::Lent(caught.time, sample))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A timer that never fires.
    struct Silent;

    impl Sampler for Silent {
        fn start(&mut self, _: u64, _: &[Task], _: &dyn SideRings) -> io::Result<()> {
            Ok(())
        }

        fn stop(&mut self) {}

        fn drain(&mut self, now: Time, _: &Processes, _: &mut Reports) -> Time {
            now
        }
    }

    #[test]
    fn only_a_little_time_waits_for_a_stack_across_a_sleep() {
        let (recent, roots, owed, charged, given_up) = Default::default();
        let mut catcher =
            Catcher { timer: Some(Box::new(Silent)), recent, roots, owed, charged, given_up, failure: None };
        let mut reports = Reports::new();
        for pids in [&[1, 2, 3][..], &[2, 3], &[2, 3], &[2, 3], &[3]] {
            for &pid in pids {
                let sample = RawSample::new(ViewId(0), Time(0), &[10], Stack::Absent);
                catcher.charge(RawSample { task: Some(Task::leader(pid)), ..sample }, &mut reports);
            }
            catcher.forget();
        }
        catcher.drain(Time(5), Time(9), &Processes::default(), &mut reports);
        let [(_, Report::Sample(sample))] = &reports[..] else { panic!("not one sample") };
        assert_eq!((sample.task, sample.values[0], catcher.awaited().len()), (Some(Task::leader(2)), 40, 2));
    }
}
