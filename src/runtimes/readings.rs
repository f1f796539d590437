//! What an [`Instance`](super::Instance) is given and returns.

use std::ops::Range;
use std::sync::Arc;

use crate::pipeline::{
    LabelValue, Labels, ManagedStack, MemoryRange, RawSample, RuntimeAddress, Stack, Values,
};

/// What a runtime says of one thread or task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ThreadFrames {
    /// Its frames.
    pub stack: Arc<ManagedStack>,
    /// A label for its sample, such as whether it holds the interpreter's lock.
    pub label: Option<(Arc<str>, LabelValue)>,
}

impl ThreadFrames {
    /// `stack`, with no label.
    pub fn new(stack: ManagedStack) -> Self {
        Self { stack: Arc::new(stack), label: None }
    }

    pub(crate) fn add_to(self, sample: &mut RawSample) {
        sample.managed = Some(self.stack);
        sample.labels.extend(self.label);
    }
}

/// A task that waits, and is on no thread's stack.
#[derive(Clone, Debug)]
#[expect(clippy::exhaustive_structs, reason = "`ThreadFrames` can grow")]
pub struct ParkedTask {
    /// The thread that will run it.
    pub tid: u32,
    /// The value of its label `task`.
    pub name: Arc<str>,
    /// Its stack.
    pub frames: ThreadFrames,
}

/// Some of a process's parked tasks.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ParkedTasks {
    /// Those that were read.
    pub found: Vec<ParkedTask>,
    /// Those that were read and have native stacks, with the addresses by which the runtime knows them. They are
    /// shown under the process's first thread.
    pub native: Vec<(u64, RecordedStack)>,
    /// How many tasks were chosen, and how many there are. Weights are scaled up by this.
    pub share: (usize, usize),
    /// Whether the frames of threads that have not run must be read again, since more is known of their
    /// tasks.
    pub outdates_frames: bool,
}

/// One piece that a runtime's BPF header wrote for a sample.
#[derive(Debug)]
#[non_exhaustive]
pub struct BpfRecord {
    /// Its kind, counted from `RECORD_RUNTIME`.
    pub kind: u32,
    /// Its bytes, and their address if they are a copy of the process's memory.
    pub data: MemoryRange,
}

/// The profiles that a runtime may keep itself. They have the values of the views of their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProfileKind {
    /// `allocs`, as of the last complete garbage collection.
    Heap,
    /// `allocs`, with what has been allocated since then under the label `gc=pending`.
    HeapWithPending,
    /// `block`.
    Block,
    /// `mutex`.
    Mutex,
    /// `threadcreate`.
    ThreadCreations,
    /// The number of tasks by stack.
    Tasks,
}

/// A stack that a runtime has recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::exhaustive_structs, reason = "a sample has no more to tell it apart")]
pub struct RecordedStack {
    /// Return addresses, innermost first, with one for each physical frame.
    pub calls: Vec<u64>,
    /// Its labels.
    pub labels: Labels,
}

impl RecordedStack {
    pub(crate) fn stack(&self) -> Stack {
        let mut calls: Vec<_> = self.calls.iter().copied().map(RuntimeAddress).collect();
        let Some(innermost) = calls.first_mut() else { return Stack::Absent };
        // The unwinder takes the first address for a program counter, so it must lie inside its call.
        innermost.0 = innermost.0.wrapping_sub(1);
        Stack::Calls(calls)
    }
}

/// A task that is on a thread, so that its runtime's record does not say where it is.
#[derive(Debug)]
#[expect(clippy::exhaustive_structs, reason = "the thread's sample has the rest")]
pub struct RunningTask {
    /// The bounds of its stack, by which its thread is found.
    pub stack: Range<u64>,
    /// What is shown if no thread is found.
    pub fallback: Stack,
    /// Its labels.
    pub labels: Labels,
}

/// A profile that a runtime keeps itself.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct OwnProfile {
    /// For each distinct stack, the number of observations and their values since the process began.
    pub rows: Vec<(RecordedStack, (u64, Values))>,
    /// For [`ProfileKind::Tasks`], those that are in no row.
    pub running: Vec<RunningTask>,
}
