//! Polls `/proc` for forks, execs, mappings and exits, in place of the side band where perf events are refused.

use std::collections::BTreeMap;

use crate::formats::perf::MappedFile;
use crate::linux::clock::now;
use crate::linux::procfs::{self, Stat};
use crate::pipeline::{Change, Processes, Task, Time};
use crate::sources::live::sampling::{Plan, Report, Reports, Sampler, Scope};

const PERIOD_NANOSECONDS: u64 = 10_000_000;
/// However many threads there are, polls take at most one part in so many of the time.
const IDLE_FACTOR: u64 = 30;

/// A process as it was last seen.
#[derive(Default)]
struct Seen {
    /// Changes with each exec; 0 before the first poll.
    start_stack: u64,
    start_time: Option<u64>,
    names: BTreeMap<u32, String>,
    mappings: Vec<MappedFile>,
}

#[derive(Default)]
pub(crate) struct ProcPoller {
    processes: BTreeMap<u32, Seen>,
    takes_children: bool,
    /// A launched command has this process's stack until it has begun its program.
    own_stack: Option<u64>,
    /// When the latest poll began.
    polled: Time,
    due: Time,
}

impl ProcPoller {
    /// None for a scope that only the kernel can follow.
    pub(crate) fn open(plan: &Plan) -> Option<Self> {
        let own =
            Stat::of(Task::leader(std::process::id())).filter(|_| matches!(plan.scope, Scope::Launched(..)));
        let seen = |pid| {
            let stat = Stat::of(Task::leader(pid)).filter(|_| own.is_none());
            (pid, Seen { start_stack: stat.map_or(0, |stat| stat.start_stack), ..Seen::default() })
        };
        (!plan.scope.pids().is_empty()).then(|| Self {
            processes: plan.scope.processes().into_iter().map(seen).collect(),
            takes_children: plan.scope.takes_children(),
            own_stack: own.as_ref().map(|stat| stat.start_stack),
            ..Self::default()
        })
    }

    fn polled_report(&self, pid: u32, report: Report) -> Report {
        Report::Polled { since: self.polled, pid, report: Box::new(report) }
    }

    /// Reports how the process has changed, and returns its threads.
    fn compare(&self, pid: u32, seen: &mut Seen, report: &mut impl FnMut(Report)) -> Vec<Task> {
        let started = Stat::of(Task::leader(pid)).map(|stat| stat.start_time);
        let is_same = seen.start_time.is_none_or(|time| Some(time) == started);
        let stats = procfs::threads(pid).filter(|_| is_same).filter_map(|task| Some((task, Stat::of(task)?)));
        let stats: Vec<_> = stats.filter(|(_, stat)| !stat.has_exited).collect();
        let threads = stats.iter().map(|(task, _)| *task).collect();
        seen.start_time = started;
        if let Some((task, stat)) = stats.first() {
            // It is 0 during an exec.
            if stat.start_stack == 0 || Some(stat.start_stack) == self.own_stack {
                return threads;
            }
            if stat.start_stack != seen.start_stack {
                *seen = Seen { start_stack: stat.start_stack, start_time: started, ..Seen::default() };
                let name = stat.name.as_str().into();
                report(self.polled_report(pid, Report::Changed(*task, Change::Exec(name))));
            }
            let mappings = procfs::mappings(*task).unwrap_or_default();
            let new = mappings.iter().filter(|file| !seen.mappings.contains(file));
            new.for_each(|file| report(Report::Mapped(*task, file.clone())));
            seen.mappings = mappings;
        }
        let mut gone = std::mem::take(&mut seen.names);
        for (task, Stat { name, .. }) in stats {
            if gone.remove(&task.tid).as_ref() != Some(&name) {
                report(Report::Changed(task, Change::Named(name.as_str().into())));
            }
            seen.names.insert(task.tid, name);
        }
        gone.into_keys().for_each(|tid| report(Report::Changed(Task { pid, tid }, Change::Exited)));
        threads
    }

    fn poll(&mut self, report: &mut impl FnMut(Report)) {
        let mut unseen = std::mem::take(&mut self.processes);
        while let Some((pid, mut seen)) = unseen.pop_first() {
            let threads = self.compare(pid, &mut seen, report);
            if !threads.is_empty() {
                self.processes.insert(pid, seen);
            }
            if !self.takes_children {
                continue;
            }
            let children = |parent: &Task| std::iter::repeat(*parent).zip(procfs::children(*parent));
            for (parent, child) in threads.iter().flat_map(children) {
                let is_known = self.processes.contains_key(&child) || unseen.contains_key(&child);
                let task = Task::leader(child);
                let is_target = || child != std::process::id() && !procfs::is_closed(child);
                if !is_known && is_target() && Stat::of(task).is_some_and(|it| !it.has_exited) {
                    report(self.polled_report(child, Report::Changed(task, Change::BornOf(parent))));
                    unseen.insert(child, Seen { names: [(child, String::new())].into(), ..Seen::default() });
                }
            }
        }
    }
}

impl Sampler for ProcPoller {
    fn deadline(&self) -> Option<Time> {
        Some(self.due)
    }

    fn drain(&mut self, time: Time, _: &Processes, reports: &mut Reports) -> Time {
        if time >= self.due {
            // Just before `time`, so that this drain releases them.
            self.poll(&mut |report| reports.push((Time(time.0 - 1), report)));
            self.polled = time;
            let pause = IDLE_FACTOR * (now().0 - time.0);
            self.due = Time(time.0 + pause.clamp(PERIOD_NANOSECONDS, 50 * PERIOD_NANOSECONDS));
        }
        time
    }
}
