//! What the live source asks of a way of sampling.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::Scope;
use crate::formats::perf::MappedFile;
use crate::pipeline::{RawSample, Routine, Stack, Task, Time, ViewId};
use crate::sources::perf_event::SideBand;

/// The one view that a live source declares.
pub(super) const ON_CPU: ViewId = ViewId(0);

/// What is to be sampled, checked against the machine.
pub(in crate::sources) struct Plan {
    pub scope: Scope,
    /// The CPUs to sample, all online, and at least one.
    pub cpus: Vec<u32>,
    /// A target's mappings matter wherever it made them.
    pub online: Vec<u32>,
    /// Nanoseconds between samples.
    pub period: u64,
    pub stack_bytes: usize,
    pub kernel_stacks: bool,
}

/// What a sampler should know of a process, to copy the right memory.
#[derive(Clone, Copy)]
pub(in crate::sources) enum Hint {
    /// It is a Go program, whose threads keep their goroutine at most this far below their TLS base.
    Go(u32),
}

/// Something that the kernel said, perhaps of a task that is no target.
pub(in crate::sources) enum Report {
    Sample(RawSample),
    Mapped(Task, MappedFile),
    Named {
        task: Task,
        name: Arc<str>,
        by_exec: bool,
    },
    Forked {
        task: Task,
        parent: Task,
    },
    Exited(Task),
    /// The kernel has new code, such as a BPF program.
    Compiled(Routine),
    /// So many samples were lost.
    Lost(u64),
    /// Some reports about tasks were lost.
    Gap,
    Throttled,
}

pub(in crate::sources) type Reports = Vec<(Time, Report)>;

pub(in crate::sources) trait Sampler: Send {
    fn name(&self) -> &'static str;

    /// Takes a sample every `period` nanoseconds. `threads` are the targets that run now.
    fn start(&mut self, period: u64, threads: &[Task], side_band: &SideBand) -> io::Result<()>;

    /// Takes no more samples. Those that were taken can still be drained.
    fn stop(&mut self);

    fn hint(&mut self, pid: u32, hint: Hint) {
        let _ = (pid, hint);
    }

    /// What becomes readable when draining should not wait.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Appends what has come, and returns the time, at most `now`, before which nothing more will.
    fn drain(&mut self, now: Time, reports: &mut Reports) -> Time;

    /// After the last drain: what the profile is known to lack, beside lost samples.
    fn shortfall(&self) -> Option<String> {
        None
    }
}

pub(in crate::sources) fn cpu_sample(
    time: Time,
    task: Task,
    cpu: u32,
    period: u64,
    stack: Stack,
) -> RawSample {
    RawSample { task: Some(task), cpu: Some(cpu), ..RawSample::new(ON_CPU, time, &[period as i64], stack) }
}
