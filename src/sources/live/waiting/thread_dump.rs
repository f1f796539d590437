//! Takes the stack of every thread once, running or not.
#![expect(clippy::disallowed_methods, reason = "the edge at which running threads are waited for")]

use std::time::Duration;

use super::running_stacks::RunningStacks;
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::linux::perf::Rings;
use crate::pipeline::{Processes, Task, Time, ViewId};
use crate::sources::live::sampling::{LiveError, Plan, Report, Reports, Start};
use crate::sources::live::threads::ThreadReader;

/// The timer's period while running threads are waited for, and the longest that they are.
const PERIOD: Duration = Duration::from_micros(500);
const TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct ThreadDump {
    plan: Plan,
    has_ebpf: bool,
    reader: ThreadReader,
}

impl ThreadDump {
    pub(crate) fn open(plan: &Plan, kernel: Option<&Kernel>) -> Result<Self, LiveError> {
        // One sample of each thread is enough, so a long period is given here to get the smallest ring.
        let plan = Plan { period: TIMEOUT.as_nanos() as u64, ..plan.clone() };
        let reader = ThreadReader::open(&plan, kernel)?.showing_threads();
        Ok(Self { plan, has_ebpf: kernel.is_some(), reader })
    }

    /// Reports a sample of `view` for each of `threads` that exists, and for each of their
    /// waiting tasks, with the value 1.
    pub(crate) fn take(
        &mut self,
        threads: &[Task],
        targets: &Processes,
        view: ViewId,
        reports: &mut Reports,
    ) {
        self.reader.retain(threads);
        let suspended = self.reader.parked_tasks(threads, (view, 1), None);
        reports.extend(suspended.into_iter().map(|sample| (sample.time, Report::Sample(sample))));
        let snapshots = self.reader.read(threads).into_iter();
        let (running, blocked): (Vec<_>, _) = snapshots.partition(|snapshot| snapshot.is_running());
        reports.extend(blocked.into_iter().map(|it| (it.time, Report::Sample(it.into_sample(view, &[1])))));
        if !running.is_empty() {
            let mut timer = RunningStacks::open(&self.plan, self.has_ebpf, view);
            let (threads, end) = (&running.iter().map(|it| it.task).collect::<Vec<_>>(), Time(u64::MAX));
            timer.start(Start {
                period: PERIOD.as_nanos() as u64,
                threads,
                side_rings: &Rings::default(),
                end,
            });
            running.into_iter().for_each(|it| timer.charge(it.into_sample(view, &[1]), reports));
            // Wait until each running thread has had a sample, or has blocked.
            let deadline = now().after(TIMEOUT);
            while !timer.awaited().is_empty() && now() < deadline {
                std::thread::sleep(2 * PERIOD);
                timer.drain(now(), end, targets, reports);
                for snapshot in self.reader.read(&timer.awaited()).into_iter().filter(|it| !it.is_running()) {
                    timer.cancel(snapshot.task);
                    reports.push((snapshot.time, Report::Sample(snapshot.into_sample(view, &[1]))));
                }
            }
            timer.give_up(now(), |_| true, reports);
        }
        reports.extend(self.reader.warning(now()));
    }
}
