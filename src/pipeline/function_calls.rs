//! What a source says of the calls of a function that it times.

use std::sync::Arc;

use super::{Histogram, RawSample, Time, ValueType, View};

/// The calls that a sample of [`View::calls`] stands for. If there is only one, it returned at the sample's time.
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Constructor)]
#[non_exhaustive]
pub struct TimedCalls {
    /// The function, as it was asked for.
    pub function: Arc<str>,
    /// The nanoseconds from each call's entry to its return.
    pub durations: Histogram,
}

/// What became of the probes on a function since the last such event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProbeStatus {
    /// The function, as it was asked for.
    pub function: Arc<str>,
    /// The calls that began and were not seen to return.
    pub unfinished: u64,
    /// Why no target ever had probes on it, if none had.
    pub failure: Option<String>,
}

impl ProbeStatus {
    /// Says only that `function` is to be timed.
    pub fn new(function: &str) -> Self {
        Self { function: function.into(), ..Self::default() }
    }
}

impl RawSample {
    /// When its call began, if it is of a single timed call.
    pub(crate) fn call_start(&self) -> Option<Time> {
        let durations = &self.timed_calls.as_ref()?.durations;
        (durations.count() == 1).then(|| Time(self.time.0.saturating_sub(durations.sum())))
    }
}

impl View {
    /// The name of the view of a function's calls.
    pub const CALLS: &'static str = "calls";

    /// Calls of functions: their number, and the nanoseconds from entry to return. The function is the leaf.
    pub fn calls() -> Self {
        let mut view = Self::new(Self::CALLS, ValueType::new("calls", "count"));
        view.values.push(ValueType::new("latency", "nanoseconds"));
        Self { default_value: 1, period: 1, ..view }
    }
}
