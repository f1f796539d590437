//! How long the calls of each timed function took, by stack, and which of them were the slowest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::pipeline::{Histogram, ProbeStatus, RawSample, StackId, StackMap, Task, Time};

/// How many of the slowest calls are listed. Each stack keeps as many, since a filter may drop other stacks later.
const SLOWEST: usize = 10;

/// One call of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct SlowCall {
    /// From its entry to its return.
    pub duration: Duration,
    /// How long after the start of its recording it began.
    pub start: Duration,
    /// The thread in which it returned.
    pub task: Task,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct StackCalls {
    durations: Histogram,
    /// Slowest first.
    slowest: Vec<SlowCall>,
}

impl StackCalls {
    fn add(&mut self, durations: &Histogram, calls: impl IntoIterator<Item = SlowCall>) {
        self.durations.merge(durations);
        self.slowest.extend(calls);
        self.slowest.sort_by_key(|call| Reverse(*call));
        self.slowest.truncate(SLOWEST);
    }
}

/// The calls of one function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    by_stack: BTreeMap<StackId, StackCalls>,
    unfinished: u64,
    failure: Option<String>,
}

impl Latency {
    /// The nanoseconds that each finished call took.
    pub fn durations(&self) -> Histogram {
        let mut all = Histogram::default();
        self.by_stack().for_each(|(_, durations)| all.merge(durations));
        all
    }

    /// The same for each stack; see [`Profile::frames`](super::Profile::frames).
    pub fn by_stack(&self) -> impl Iterator<Item = (StackId, &Histogram)> {
        self.by_stack.iter().map(|(stack, calls)| (*stack, &calls.durations))
    }

    /// The ten slowest calls with their stacks, slowest first.
    pub fn slowest(&self) -> Vec<(SlowCall, StackId)> {
        let each = self.by_stack.iter().flat_map(|(stack, it)| it.slowest.iter().map(|call| (*call, *stack)));
        let mut all: Vec<_> = each.collect();
        all.sort_by_key(|call| Reverse(*call));
        all.truncate(SLOWEST);
        all
    }

    /// The calls that never returned: an exception or a `longjmp` left them, or the recording ended first. They
    /// have no stack or thread, so filters do not apply to them.
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    /// Why no target had probes on the function, if none had.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    fn add_status(&mut self, unfinished: u64, failure: &Option<String>) {
        self.unfinished = self.unfinished.saturating_add(unfinished);
        self.failure = self.failure.take().max(failure.clone());
    }
}

/// Each function's calls, by the name that it was asked for by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::pipeline) struct Latencies(BTreeMap<Arc<str>, Latency>);

impl Latencies {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Latency)> {
        self.0.iter().map(|(function, latency)| (&**function, latency))
    }

    /// Adds the calls of `sample`, if it has any. Its recording began at `origin`.
    pub fn add_sample(&mut self, sample: &RawSample, stack: StackId, origin: Time) {
        let Some(calls) = &sample.timed_calls else { return };
        let single = sample.call_start().map(|start| SlowCall {
            duration: Duration::from_nanos(calls.durations.sum()),
            start: Duration::from_nanos(start.0.saturating_sub(origin.0)),
            task: sample.task.unwrap_or_default(),
        });
        let latency = self.0.entry(calls.function.clone()).or_default();
        latency.by_stack.entry(stack).or_default().add(&calls.durations, single);
    }

    pub fn add_status(&mut self, status: &ProbeStatus) {
        self.0.entry(status.function.clone()).or_default().add_status(status.unfinished, &status.failure);
    }

    /// Adds `other`, whose stacks have the ids `renumbered` here.
    pub fn add(&mut self, other: &Self, renumbered: &StackMap) {
        for (function, theirs) in &other.0 {
            let ours = self.0.entry(function.clone()).or_default();
            ours.add_status(theirs.unfinished, &theirs.failure);
            for (stack, calls) in &theirs.by_stack {
                let sum = ours.by_stack.entry(renumbered.get(*stack)).or_default();
                sum.add(&calls.durations, calls.slowest.iter().copied());
            }
        }
    }

    pub fn with_stacks(&self, renumbered: &StackMap) -> Self {
        let mut copy = Self::default();
        copy.add(self, renumbered);
        copy
    }

    pub fn retain(&mut self, is_kept: impl Fn(StackId) -> bool) {
        self.0.values_mut().for_each(|latency| latency.by_stack.retain(|stack, _| is_kept(*stack)));
    }
}
