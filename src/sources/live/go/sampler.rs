//! Adds the heaps of Go processes to those of a run.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use super::{Gophers, Moment, Sum, are_all_go};
use crate::pipeline::{Change, Event, Processes, RawSample, Stack, Task, TaskEvent, Time, View, ViewId};
use crate::sources::live::sampling::{Hint, PeriodicTask, Report, Reports, Sampler, SideRings};

/// A process's records end with it, so they are read all along.
const INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct HeapSampler {
    view: ViewId,
    gophers: Gophers,
    chore: PeriodicTask,
    /// Processes that have mapped Go code, and Go processes that the run has yet to look up.
    hinted: Vec<u32>,
    unmet: Vec<u32>,
    /// The time of the latest change to any process that has been observed, and the Go processes that
    /// have begun another program or given up their pids since the last drain.
    observed: Time,
    replaced: Vec<u32>,
    warned: BTreeSet<String>,
    is_sampling: bool,
    is_urgent: bool,
}

impl HeapSampler {
    /// `view` is `allocs`.
    pub(crate) fn new(view: ViewId) -> Self {
        let (hinted, unmet, observed, replaced, warned, is_sampling, is_urgent) = Default::default();
        let (gophers, chore) = (Gophers::new(), PeriodicTask::every(INTERVAL));
        Self { view, gophers, chore, hinted, unmet, observed, replaced, warned, is_sampling, is_urgent }
    }

    fn read(&mut self, time: Time, targets: &Processes, reports: &mut Reports) {
        // The same program may have begun again at the same address, with its records at zero.
        let replaced = std::mem::take(&mut self.replaced);
        self.warn(time, |pid| replaced.contains(&pid), reports);
        replaced.into_iter().for_each(|pid| self.gophers.forget(pid));
        for pid in self.hinted.drain(..) {
            targets.space(pid).iter().for_each(|mapping| self.gophers.notice(pid, mapping));
        }
        self.chore.run(std::mem::take(&mut self.is_urgent), || {
            let samples = self.gophers.sum(Sum::Heap(Moment::Collected), (self.view, time), targets);
            // They are changes since the last reading, and so wrong after an exec that has yet to be observed.
            reports.extend(samples.into_iter().map(|sample| {
                let (since, pid) = (Time(self.observed.0 + 1), sample.task.unwrap_or_default().pid);
                (time, Report::Noticed { since, pid, report: Box::new(Report::Sample(sample)) })
            }));
        });
    }

    /// A program may turn its profile on at any time, so a lack is told only at its end.
    fn warn(&mut self, time: Time, of: impl Fn(u32) -> bool, reports: &mut Reports) {
        let lacks = self.gophers.lacks(self.view, View::HEAP, of).into_iter();
        let new = lacks.filter(|text| self.warned.insert(text.clone()));
        reports.extend(new.map(|text| (time, Report::Event(Event::Warning(text)))));
    }
}

impl Sampler for HeapSampler {
    fn start(&mut self, _: u64, threads: &[Task], _: &dyn SideRings) -> io::Result<()> {
        self.unmet = threads.iter().filter(|task| task.pid == task.tid).map(|task| task.pid).collect();
        self.is_sampling = true;
        Ok(())
    }

    fn stop(&mut self) {
        self.is_sampling = false;
    }

    fn flush(&mut self) {
        self.is_urgent = true;
    }

    fn hint(&mut self, pid: u32, hint: &Hint) {
        self.hinted.extend(matches!(hint, Hint::Go(_)).then_some(pid));
    }

    fn observe(&mut self, events: &[Event], _: &Processes) {
        for event in events {
            let Event::Task(TaskEvent { time, task, change, .. }) = event else { continue };
            self.observed = self.observed.max(*time);
            let begins = matches!(change, Change::Exec(_) | Change::BornOf(_)) && task.pid == task.tid;
            self.replaced.extend((begins && self.gophers.contains(task.pid)).then_some(task.pid));
        }
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        // What is reported before `now` is released with this drain.
        let time = Time(now.0 - 1);
        // Of a whole machine, a process is looked up at its first sample.
        for pid in self.unmet.drain(..).filter(|pid| !targets.contains(*pid) && are_all_go(&[*pid])) {
            let nothing = RawSample::new(self.view, time, &[0; 4], Stack::Absent);
            reports.push((
                time,
                Report::Sample(RawSample { task: Some(Task::leader(pid)), count: 0, ..nothing }),
            ));
        }
        if self.is_sampling {
            self.read(time, targets, reports);
        }
        let ended = self.gophers.ended(targets);
        self.warn(time, |pid| ended.contains(&pid), reports);
        ended.into_iter().for_each(|pid| self.gophers.forget(pid));
        now
    }

    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        self.is_urgent = true;
        self.read(end, targets, reports);
        self.warn(end, |_| true, reports);
    }
}
