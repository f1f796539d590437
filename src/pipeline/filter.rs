//! Chooses samples by process, thread, time and frames.

use std::time::Duration;

use regex::Regex;

use super::{CallFilter, Detail, LabelValue, Location, RawSample, Time};

/// A regular expression is malformed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(pub(crate) regex::Error);

/// Keeps the samples that meet all its conditions; with none, all.
///
/// Names are known only when a profile is made, so [`focus`](Self::focus) and
/// [`ignore`](Self::ignore) come too late for a sink that writes events as they come, such as the
/// capture.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    pids: Vec<u32>,
    tids: Vec<u32>,
    calls: Option<CallFilter>,
    threads: Vec<String>,
    from: Duration,
    until: Option<Duration>,
    focus: Vec<Regex>,
    ignore: Vec<Regex>,
    labels: Vec<(String, LabelValue)>,
    pub(super) detail: Detail,
}

/// Which of the filter's patterns a frame matches. A stack is kept if its frames' highest is `Focus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FrameMatch {
    Neither,
    Focus,
    Ignore,
}

impl Filter {
    /// A filter that keeps everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps this process, as well as those of other calls. In pprof, it is the label `pid`.
    pub fn pid(mut self, pid: u32) -> Self {
        self.pids.push(pid);
        self
    }

    pub(super) fn admits_process(&self, pid: u32) -> bool {
        self.pids.is_empty() || self.pids.contains(&pid)
    }

    /// Keeps this thread, as well as those of other calls.
    pub fn tid(mut self, tid: u32) -> Self {
        self.tids.push(tid);
        self
    }

    pub(crate) fn calls(self, calls: CallFilter) -> Self {
        Self { calls: Some(calls), ..self }
    }

    /// Keeps the threads of this name, as well as those of other calls. In pprof, it is the label `comm`.
    pub fn thread(mut self, name: &str) -> Self {
        self.threads.push(name.into());
        self
    }

    /// Keeps the samples from this long after their recording's start.
    pub fn from(self, from: Duration) -> Self {
        Self { from, ..self }
    }

    /// Keeps the samples before this long after their recording's start.
    pub fn until(self, until: Duration) -> Self {
        Self { until: Some(until), ..self }
    }

    /// Keeps the stacks with a frame whose name has a match of this or another such expression.
    pub fn focus(mut self, pattern: &str) -> Result<Self, PatternError> {
        self.focus.push(Regex::new(pattern).map_err(PatternError)?);
        Ok(self)
    }

    /// Drops the stacks with a frame whose name has a match of this expression.
    pub fn ignore(mut self, pattern: &str) -> Result<Self, PatternError> {
        self.ignore.push(Regex::new(pattern).map_err(PatternError)?);
        Ok(self)
    }

    /// Keeps the samples whose own label `key` is the text `value`.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.push((key.into(), LabelValue::Text(value.into())));
        self
    }

    /// Shows this much of the stacks that it keeps. [`focus`](Self::focus) and
    /// [`ignore`](Self::ignore) see what is shown.
    pub fn detail(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub(super) fn admits(&self, sample: &RawSample, thread: Option<&str>, start: Time) -> bool {
        let pid = || match sample.labels.get("pid") {
            Some(LabelValue::Number(pid)) => (*pid).try_into().ok(),
            Some(LabelValue::Text(pid)) => pid.parse().ok(),
            None => None,
        };
        let thread = || match sample.labels.get("comm") {
            Some(LabelValue::Text(name)) => thread.or(Some(name)),
            _ => thread,
        };
        let has_label = |(key, value): &(String, LabelValue)| sample.labels.get(&**key) == Some(value);
        let call = self.calls.as_ref().zip(sample.file_call.as_ref());
        (self.pids.is_empty()
            || sample.task.map(|task| task.pid).or_else(pid).is_some_and(|it| self.pids.contains(&it)))
            && (self.threads.is_empty() || self.threads.iter().any(|name| Some(name.as_str()) == thread()))
            && self.labels.iter().all(has_label)
            && (self.tids.is_empty() || sample.task.is_some_and(|task| self.tids.contains(&task.tid)))
            && call.is_none_or(|(filter, call)| filter.admits(call, thread()))
            && self.admits_time(sample.time, start)
    }

    pub(super) fn admits_time(&self, time: Time, start: Time) -> bool {
        Duration::from_nanos(time.0.saturating_sub(start.0)) >= self.from && !self.has_ended(time, start)
    }

    pub(super) fn has_ended(&self, time: Time, start: Time) -> bool {
        self.until.is_some_and(|until| Duration::from_nanos(time.0.saturating_sub(start.0)) >= until)
    }

    /// If it has patterns for frames: what a stack with no frames counts as, and what each location matches.
    pub(super) fn match_frames(&self, locations: &[Location]) -> Option<(FrameMatch, Vec<FrameMatch>)> {
        let matches = |all: &[Regex], location: &Location| {
            location.names().any(|name| all.iter().any(|it| it.is_match(&name)))
        };
        let each = locations.iter().map(|location| match location {
            _ if matches(&self.ignore, location) => FrameMatch::Ignore,
            _ if matches(&self.focus, location) => FrameMatch::Focus,
            _ => FrameMatch::Neither,
        });
        let of_empty = if self.focus.is_empty() { FrameMatch::Focus } else { FrameMatch::Neither };
        (!self.focus.is_empty() || !self.ignore.is_empty()).then(|| (of_empty, each.collect()))
    }
}
