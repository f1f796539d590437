//! What the live source asks of a way of sampling.
#![expect(unused_variables, reason = "default methods ignore arguments that the docs refer to by name")]

use std::io;
use std::os::fd::BorrowedFd;

use super::Scope;
use crate::formats::perf::MappedFile;
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::Rings;
use crate::pipeline::{Change, Event, Processes, RawSample, Stack, Task, Time, ViewId};
use crate::sources::live::runtimes::RuntimeTable;

/// What is to be sampled, checked against the machine.
#[derive(Clone)]
pub(crate) struct Plan {
    pub scope: Scope,
    pub chosen: ChosenCpus,
    /// Those of them that are online at the start: at least one.
    pub cpus: Vec<u32>,
    /// All CPUs that are online. The side band covers them all, since a target can map code on any.
    pub online: Vec<u32>,
    /// Nanoseconds between samples.
    pub period: u64,
    pub stack_bytes: usize,
    pub kernel_stacks: bool,
    /// Whether most of the targets will never have a sample, as when a whole machine is sampled at a low rate.
    /// The reader is then woken by a program's first sample and not by its start, and reads its labels only then.
    pub is_sparse: bool,
    /// Which target runs which language's runtime.
    pub runtimes: RuntimeTable,
}

/// Something that the kernel said, perhaps of a task that is no target.
pub(crate) enum Report {
    Sample(RawSample),
    /// A sample that a target wrote itself, and whose ids may be those of any process.
    Untrusted(RawSample),
    /// A sample that reuses a stack which was copied earlier, at this time.
    ReusedStack(Time, RawSample),
    /// A thread's stack, which is not a sample. It lets a runtime's reader learn the frames' names.
    Preview(RawSample),
    Mapped(Task, MappedFile),
    /// A fork, an exec, a new name or an exit.
    Changed(Task, Change),
    /// This process is to be looked up in `/proc` now, and not only at its first sample.
    LookUp(u32),
    /// A report from polling the process `pid`. It is dropped if the kernel has reported a fork or an exec of
    /// that process at or after `since`, which makes it redundant or stale.
    Polled {
        since: Time,
        pid: u32,
        report: Box<Report>,
    },
    /// So many samples were lost.
    Lost(ViewId, u64),
    /// An event that only has to be sorted among the others.
    Event(Event),
    /// A warning. Each text is passed on only once.
    Warning(String),
    /// Some reports about tasks were lost, as this warning says.
    Gap(&'static str),
    Throttled,
}

impl Report {
    /// The pid of its sample, if it has one.
    pub(crate) fn sampled_process(&self) -> Option<u32> {
        match self {
            Self::Sample(it) | Self::Untrusted(it) | Self::ReusedStack(_, it) => Some(it.task?.pid),
            _ => None,
        }
    }

    /// The entry of [`Reports`] for `sample`, which is moved to `time`.
    pub(crate) fn sample_at(time: Time, sample: RawSample) -> (Time, Self) {
        (time, Self::Sample(RawSample { time, ..sample }))
    }
}

/// A sample of `task` that has no stack.
pub(crate) fn stackless(view: ViewId, time: Time, task: Task, values: &[i64]) -> RawSample {
    RawSample { task: Some(task), ..RawSample::new(view, time, values, Stack::Absent) }
}

pub(crate) type Reports = Vec<(Time, Report)>;

/// What a sampler is started with.
#[derive(Clone, Copy)]
pub(crate) struct Start<'a> {
    /// Nanoseconds between samples.
    pub period: u64,
    /// The targets that run now.
    pub threads: &'a [Task],
    /// The side band's ring buffers, for an event that has nothing to write but that it was throttled.
    pub side_rings: &'a Rings,
    /// When the run is to end. The stop may come later than that.
    pub end: Time,
}

/// One mode's way of watching the targets. A run may have several, all on one thread.
pub(crate) trait Sampler: Send {
    /// Begins, or goes on after a stop.
    fn start(&mut self, start: Start<'_>) -> io::Result<()> {
        Ok(())
    }

    /// Takes no more samples, and charges the time until the next start to no sample. What was taken can
    /// still be drained.
    fn stop(&mut self) {}

    /// Makes the next drain report unfinished work too, such as waits that have not ended.
    fn flush(&mut self) {}

    /// Is called after each drain. All events up to `known` have been observed, and `threads` lists the
    /// targets that were alive then.
    fn look(&mut self, known: Time, threads: &dyn Fn() -> Vec<Task>) {}

    /// Whether it heeds the period, and so is stopped and started when that changes.
    fn has_rate(&self) -> bool {
        false
    }

    /// Whether it opens something on each CPU at its start, and so is stopped and started when one comes online.
    fn is_per_cpu(&self) -> bool {
        self.has_rate()
    }

    /// If it reads threads from outside, it looks every `period` nanoseconds from now on.
    fn pace(&mut self, period: u64) {}

    /// The nanoseconds that its timers have taken in the kernel.
    fn cost(&self) -> u64 {
        0
    }

    /// While a process is skipped its samples are dropped, so the sampler may save the work of taking them.
    fn skip_process(&mut self, pid: u32, is_skipped: bool) {}

    /// Sees the events that have been put in order. `targets` are as of the last of them.
    fn observe(&mut self, events: &[Event], targets: &Processes) {}

    /// What becomes readable when draining should not wait.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// When it wants to be drained next, if that is sooner than within 50 ms.
    fn deadline(&self) -> Option<Time> {
        None
    }

    /// Appends what has come, and returns the time, at most `now`, before which nothing more will.
    /// `targets` are as of the drain before.
    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time;

    /// After a stop: whether it holds more than one drain brings. A snapshot or the end waits for that.
    fn has_backlog(&mut self) -> bool {
        false
    }

    /// After the last stop and drain: appends what is left to say, at times up to `end`. Reports from
    /// after `end` are dropped.
    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {}
}
