//! Adds the heap profiles that runtimes keep themselves to those of a run.

use std::io;
use std::time::Duration;

use crate::pipeline::{Change, Event, Processes, TaskEvent, Time, View, ViewId};
use crate::runtimes::ProfileKind;
use crate::sources::live::runtimes::{RuntimeProfiles, RuntimeTable, all_keep_profiles};
use crate::sources::live::sampling::{PeriodicTask, Report, Reports, Sampler, Start};

/// A process's records end with it, so they are read all along.
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct RuntimeHeapSampler {
    view: ViewId,
    runtimes: RuntimeTable,
    profiles: RuntimeProfiles,
    reading: PeriodicTask,
    /// Processes whose mappings are to be searched for such a runtime.
    to_notice: Vec<u32>,
    /// Processes that ran at the start, and that the tracker may not know yet.
    to_look_up: Vec<u32>,
    /// The time of the latest change to any process that has been observed, and those of `profiles` that
    /// have begun another program or given up their pids since the last drain.
    observed: Time,
    replaced: Vec<u32>,
    is_sampling: bool,
    is_urgent: bool,
}

impl RuntimeHeapSampler {
    /// `view` is `allocs`.
    pub(super) fn new(runtimes: RuntimeTable, view: ViewId) -> Self {
        let (profiles, reading) = (RuntimeProfiles::new(runtimes.clone()), PeriodicTask::every(INTERVAL));
        Self { view, runtimes, profiles, reading, ..Self::default() }
    }

    fn read(&mut self, time: Time, targets: &Processes, reports: &mut Reports) {
        // The same program may have begun again at the same address, with its records at zero.
        let replaced = std::mem::take(&mut self.replaced);
        self.forget(time, &replaced, reports);
        for pid in self.to_notice.drain(..) {
            targets.space(pid).iter().for_each(|mapping| self.profiles.notice(pid, mapping));
        }
        self.reading.run(std::mem::take(&mut self.is_urgent), || {
            let samples = self.profiles.changes(ProfileKind::Heap, (self.view, time), targets);
            // They are changes since the last reading, and so wrong after an exec that has yet to be observed.
            reports.extend(samples.into_iter().map(|sample| {
                let (since, pid) = (Time(self.observed.0 + 1), sample.task.unwrap_or_default().pid);
                (time, Report::Polled { since, pid, report: Box::new(Report::Sample(sample)) })
            }));
        });
    }

    /// A program may turn its profile on at any time, so a missing one is warned of only here, at its end.
    fn forget(&mut self, time: Time, pids: &[u32], reports: &mut Reports) {
        let warnings = self.profiles.lacks(self.view, View::HEAP, |pid| pids.contains(&pid));
        reports.extend(warnings.into_iter().map(|text| (time, Report::Warning(text))));
        pids.iter().for_each(|pid| self.profiles.forget(*pid));
    }
}

impl Sampler for RuntimeHeapSampler {
    fn start(&mut self, Start { threads, .. }: Start<'_>) -> io::Result<()> {
        self.to_look_up = threads.iter().filter(|task| task.pid == task.tid).map(|task| task.pid).collect();
        self.to_notice.extend(&self.to_look_up);
        self.is_sampling = true;
        Ok(())
    }

    fn stop(&mut self) {
        self.is_sampling = false;
    }

    fn flush(&mut self) {
        self.is_urgent = true;
    }

    fn observe(&mut self, events: &[Event], _: &Processes) {
        for event in events {
            let Event::Task(TaskEvent { time, task, change, .. }) = event else { continue };
            self.observed = self.observed.max(*time);
            if matches!(change, Change::Mapped(it) if self.runtimes.keeping_profiles(it).is_some()) {
                self.to_notice.push(task.pid);
            }
            let begins = matches!(change, Change::Exec(_) | Change::BornOf(_)) && task.pid == task.tid;
            self.replaced.extend((begins && self.profiles.contains(task.pid)).then_some(task.pid));
        }
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        // What is reported before `now` is released with this drain.
        let time = Time(now.0 - 1);
        // With a whole machine as the target, a process is looked up only at its first sample, and these have
        // none.
        let wanted =
            self.to_look_up.drain(..).filter(|pid| !targets.contains(*pid) && all_keep_profiles(&[*pid]));
        reports.extend(wanted.map(|pid| (time, Report::LookUp(pid))));
        if self.is_sampling {
            self.read(time, targets, reports);
        }
        self.forget(time, &self.profiles.ended(targets), reports);
        now
    }

    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        self.is_urgent = true;
        self.read(end, targets, reports);
        self.forget(end, &self.profiles.pids().collect::<Vec<_>>(), reports);
    }
}
