//! Takes the stack of every thread once, running or not.
#![expect(clippy::disallowed_methods, reason = "the edge at which running threads are waited for")]

use std::time::Duration;

use super::catcher::Catcher;
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::pipeline::{Processes, Task, Time, ViewId};
use crate::sources::live::outside::Outside;
use crate::sources::live::processes::SideBand;
use crate::sources::live::sampling::{Hint, LiveError, Plan, Report, Reports};

/// The timer's period while running threads are waited for, and the longest that they are.
const PERIOD: Duration = Duration::from_micros(500);
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct ThreadDump {
    plan: Plan,
    has_ebpf: bool,
    outside: Outside,
    /// For a timer, which is set up only if some thread is running.
    hints: Vec<(u32, Hint)>,
}

impl ThreadDump {
    pub(crate) fn open(plan: &Plan, kernel: Option<&Kernel>) -> Result<Self, LiveError> {
        let plan = Plan { period: PERIOD.as_nanos() as u64, ..plan.clone() };
        Ok(Self {
            outside: Outside::open(&plan, kernel)?.showing_threads(),
            plan,
            has_ebpf: kernel.is_some(),
            hints: Vec::new(),
        })
    }

    pub(crate) fn hint(&mut self, pid: u32, hint: &Hint) {
        self.outside.hint(pid, hint);
        self.hints.push((pid, hint.to_owned()));
    }

    /// Reports a sample of `view` for each of `threads` that exists, and for each of their
    /// waiting tasks and greenlets, with the value 1.
    pub(crate) fn take(
        &mut self,
        threads: &[Task],
        targets: &Processes,
        view: ViewId,
        reports: &mut Reports,
    ) {
        self.outside.retain(threads);
        self.hints.retain(|(pid, _)| targets.contains(*pid));
        let suspended = self.outside.suspended(threads, (view, 1), None);
        reports.extend(suspended.into_iter().map(|sample| (sample.time, Report::Sample(sample))));
        let snapshots = self.outside.read(threads).into_iter();
        let (running, blocked): (Vec<_>, _) = snapshots.partition(|snapshot| snapshot.is_running());
        reports.extend(blocked.into_iter().map(|it| (it.time, Report::Sample(it.into_sample(view, &[1])))));
        if !running.is_empty() {
            // It is after one sample of each thread, so the smallest ring will do.
            let seldom = Plan { period: PATIENCE.as_nanos() as u64, ..self.plan.clone() };
            let mut catcher = Catcher::open(&seldom, self.has_ebpf, view);
            self.hints.iter().for_each(|(pid, hint)| catcher.hint(*pid, hint));
            let side_band = SideBand::none();
            catcher.start(
                self.plan.period,
                &running.iter().map(|it| it.task).collect::<Vec<_>>(),
                &side_band,
            );
            running.into_iter().for_each(|it| catcher.charge(it.into_sample(view, &[1]), reports));
            self.catch(catcher, targets, view, reports);
        }
        reports.extend(self.outside.warning().map(|warning| (now(), Report::Event(warning))));
    }

    /// Waits until each running thread has had a sample, or has blocked.
    fn catch(&mut self, mut catcher: Catcher, targets: &Processes, view: ViewId, reports: &mut Reports) {
        let end = Time(now().0 + PATIENCE.as_nanos() as u64);
        while !catcher.awaited().is_empty() && now() < end {
            std::thread::sleep(2 * PERIOD);
            catcher.drain(now(), Time(u64::MAX), targets, reports);
            for snapshot in self.outside.read(&catcher.awaited()).into_iter().filter(|it| !it.is_running()) {
                catcher.cancel(snapshot.task);
                reports.push((snapshot.time, Report::Sample(snapshot.into_sample(view, &[1]))));
            }
        }
        catcher.write_off(now(), |_| true, reports);
    }
}
