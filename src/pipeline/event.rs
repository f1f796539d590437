//! Everything that a source can tell the pipeline.

use std::sync::Arc;
use std::time::Duration;

use super::{Answer, Free, Labels, Mapping, ProbeStatus, RawSample, Routine, Scheduling, View, ViewId};

/// Nanoseconds on a recording's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::exhaustive_structs, reason = "a number with a type")]
pub struct Time(pub u64);

impl Time {
    pub(crate) fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// A thread and its process, numbered as in the profiler's PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::exhaustive_structs, reason = "Linux knows a thread by these two")]
pub struct Task {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
}

impl Task {
    /// Stands for the kernel, whose mappings and routines hold for every process.
    pub const KERNEL: Self = Self { pid: u32::MAX, tid: u32::MAX };

    /// The first thread of a process.
    pub fn leader(pid: u32) -> Self {
        Self { pid, tid: pid }
    }
}

/// One step of a recording. A recording runs from `Start` to `End`, in time order, and a
/// stream may hold several, one after the other; their profiles are merged.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly all events are samples, so a box would save nothing")]
pub enum Event {
    /// A recording begins. Nothing of an earlier one carries over.
    Start(Box<Run>),
    /// Declares the recording's next view, before any sample of it.
    View(Box<View>),
    /// A thread or its process changed.
    Task(TaskEvent),
    /// A sample was taken.
    Sample(RawSample),
    /// A sampled block of the heap was freed.
    Freed(Free),
    /// A sampled page of [`View::resident`] was given back.
    Released(Free),
    /// All of this process's memory counts as freed, as after an exec. An exit alone leaves it in use, so
    /// that leaks show.
    FreedAll(u32),
    /// The samples of this gauge since the last such event are one whole reading of it, such as a dump
    /// of all threads.
    GaugeRead(ViewId),
    /// Samples were taken but not delivered.
    Lost(Loss),
    /// The threads were looked at for the view `wall`. One look gives a sample of each thread and task.
    Looked(Time),
    /// The scheduler's metrics since the last such event.
    Scheduled(Box<Scheduling>),
    /// What became of the probes on a timed function.
    Probed(Box<ProbeStatus>),
    /// All events up to this time have been delivered.
    Tick(Time),
    /// Something that the reader of the profile should know.
    Warning(String),
    /// The answer to a [`Need`](super::Need).
    Answer(Answer),
    /// The recording is over.
    End(Time),
}

impl Event {
    /// When it happened, if it has a time of its own.
    pub fn time(&self) -> Option<Time> {
        match self {
            Self::Start(run) => Some(run.time),
            Self::Task(event) => Some(event.time),
            Self::Sample(sample) => Some(sample.time),
            Self::Freed(free) | Self::Released(free) => Some(free.time),
            Self::Looked(time) | Self::Tick(time) | Self::End(time) => Some(*time),
            Self::View(_) | Self::Scheduled(_) | Self::Lost(_) | Self::Warning(_) | Self::Answer(_) => None,
            Self::FreedAll(_) | Self::GaugeRead(_) | Self::Probed(_) => None,
        }
    }

    /// Roughly the memory that it holds, for bounding queues.
    pub(crate) fn footprint(&self) -> usize {
        if let Self::Task(TaskEvent { change: Change::Compiled(routines), .. }) = self {
            let names = routines.iter().map(|it| it.name.len()).sum::<usize>();
            return size_of::<Self>() + size_of_val(&**routines) + names;
        }
        let Self::Sample(sample) = self else { return size_of::<Self>() };
        let call = sample.file_call.as_ref().map_or(0, |it| it.footprint());
        let managed = sample.managed.as_ref().map_or(0, |it| {
            size_of_val(&*it.frames) + it.walked.as_ref().map_or(0, |it| size_of_val(it.frames()))
        });
        size_of::<Self>() + sample.stack.footprint() + call + managed
    }
}

/// How native stacks are walked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnwindMethod {
    /// By unwind tables; where there are none, by reading the code, then by frame pointer.
    #[default]
    Dwarf,
    /// By frame pointers alone.
    FramePointers,
}

/// What holds for a whole recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// What took the samples, such as `ebpf`.
    pub source: String,
    /// What was profiled, for titles: a program's name, or nothing.
    pub subject: String,
    /// When it began, on its own clock.
    pub time: Time,
    /// When it began, in nanoseconds since 1970; 0 if unknown.
    pub wall_time: u64,
    /// The machine's architecture, as `uname -m` names it; empty if unknown.
    pub arch: String,
    /// Free text that outputs carry along, by convention `key=value`.
    pub tags: Vec<String>,
    /// Labels for every sample. They win over a sample's own.
    pub labels: Labels,
    /// How its stacks are to be unwound.
    pub unwind: UnwindMethod,
}

impl Run {
    /// The sources of recordings that were converted from a file of sums.
    pub(crate) const FOLDED: &str = "folded";
    pub(crate) const PPROF: &str = "pprof";
    /// The source of a recording that perf made.
    pub(crate) const PERF_DATA: &str = "perf.data";

    /// A recording by `source` that begins at `time`.
    pub fn new(source: &str, time: Time) -> Self {
        Self { source: source.into(), time, ..Self::default() }
    }

    /// Moves its start forward to `time`, on both clocks.
    pub(super) fn advance(&mut self, time: Time) {
        if self.wall_time != 0 {
            self.wall_time = self.wall_time.saturating_add(time.0.saturating_sub(self.time.0));
        }
        self.time = self.time.max(time);
    }
}

/// A change to one thread or its process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskEvent {
    /// When.
    pub time: Time,
    /// To whom.
    pub task: Task,
    /// What.
    pub change: Change,
    /// Whether this is the exit of the last thread of its process. The pipeline fills it in from its
    /// table of processes, so that later stages need no table of their own.
    pub ends_process: bool,
}

impl TaskEvent {
    /// `change` happened to `task` at `time`.
    pub fn new(time: Time, task: Task, change: Change) -> Self {
        Self { time, task, change, ends_process: false }
    }
}

/// What can happen to a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// The process was already running. Its threads and mappings follow, and replace all that
    /// was known under its pid.
    Found,
    /// This task created it, as a thread or, with another pid, as a copy of its process.
    BornOf(Task),
    /// The process began a new program of this name, with no mappings yet.
    Exec(Arc<str>),
    /// The thread has this name from now on.
    Named(Arc<str>),
    /// The process mapped executable memory, replacing whatever was there.
    Mapped(Mapping),
    /// The process generated these functions, each replacing whatever was at its addresses.
    Compiled(Arc<[Routine]>),
    /// The samples of the process, and of its later children, have these labels from now on.
    Labelled(Arc<Labels>),
    /// The thread ended.
    Exited,
}

impl Change {
    /// Whether this change to `task` is the birth of a new process, as opposed to that of a thread.
    pub(crate) fn is_fork(&self, task: Task) -> bool {
        matches!(self, Self::BornOf(parent) if parent.pid != task.pid)
    }
}

/// Samples that never reached the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Constructor)]
#[non_exhaustive]
pub struct Loss {
    /// The view that they belonged to.
    pub view: ViewId,
    /// How many.
    pub samples: u64,
}
