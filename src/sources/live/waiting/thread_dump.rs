//! Takes the stack of every thread once, running or not.
#![expect(clippy::disallowed_methods, reason = "the edge at which running threads are waited for")]

use std::time::Duration;

use super::running_stacks::RunningStacks;
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::pipeline::{Processes, Task, Time, ViewId};
use crate::sources::live::processes::SideBand;
use crate::sources::live::sampling::{LiveError, Plan, Report, Reports};
use crate::sources::live::threads::ThreadReader;

/// The timer's period while running threads are waited for, and the longest that they are.
const PERIOD: Duration = Duration::from_micros(500);
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct ThreadDump {
    plan: Plan,
    has_ebpf: bool,
    reader: ThreadReader,
}

impl ThreadDump {
    pub(crate) fn open(plan: &Plan, kernel: Option<&Kernel>) -> Result<Self, LiveError> {
        let plan = Plan { period: PERIOD.as_nanos() as u64, ..plan.clone() };
        Ok(Self {
            reader: ThreadReader::open(&plan, kernel)?.showing_threads(),
            plan,
            has_ebpf: kernel.is_some(),
        })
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
            // One sample of each thread is enough, so a long period is given here to get the smallest ring.
            let seldom = Plan { period: PATIENCE.as_nanos() as u64, ..self.plan.clone() };
            let mut running_stacks = RunningStacks::open(&seldom, self.has_ebpf, view);
            let side_band = SideBand::none();
            running_stacks.start(
                self.plan.period,
                &running.iter().map(|it| it.task).collect::<Vec<_>>(),
                &side_band,
            );
            running.into_iter().for_each(|it| running_stacks.charge(it.into_sample(view, &[1]), reports));
            self.await_samples(running_stacks, targets, view, reports);
        }
        reports.extend(self.reader.warning().map(|warning| (now(), Report::Event(warning))));
    }

    /// Waits until each running thread has had a sample, or has blocked.
    fn await_samples(
        &mut self,
        mut running_stacks: RunningStacks,
        targets: &Processes,
        view: ViewId,
        reports: &mut Reports,
    ) {
        let end = Time(now().0 + PATIENCE.as_nanos() as u64);
        while !running_stacks.awaited().is_empty() && now() < end {
            std::thread::sleep(2 * PERIOD);
            running_stacks.drain(now(), Time(u64::MAX), targets, reports);
            for snapshot in
                self.reader.read(&running_stacks.awaited()).into_iter().filter(|it| !it.is_running())
            {
                running_stacks.cancel(snapshot.task);
                reports.push((snapshot.time, Report::Sample(snapshot.into_sample(view, &[1]))));
            }
        }
        running_stacks.give_up(now(), |_| true, reports);
    }
}
