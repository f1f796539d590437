//! Chooses samples by process, thread, label, time and frames.

use std::collections::BTreeMap;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use regex::Regex;

use super::{COMMAND_LABEL, CallFilter, Detail, LabelValue, Labels, Location, RawSample, Run, Time};

/// A regular expression is malformed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(pub(crate) regex::Error);

/// Keeps the samples that meet all its conditions; with none, all.
///
/// Names are known only when a profile is made, so [`focus`](Self::focus) and
/// [`ignore`](Self::ignore) come too late for a sink that writes events as they come, such as the
/// capture.
#[derive(Clone, derive_more::Debug, Default)]
#[must_use]
pub struct Filter {
    pids: Vec<u32>,
    tids: Vec<u32>,
    calls: Option<CallFilter>,
    threads: Vec<String>,
    from: Duration,
    until: Option<Duration>,
    #[debug(skip)]
    window: Option<Window>,
    focus: Vec<Regex>,
    ignore: Vec<Regex>,
    labels: Vec<(String, LabelValue)>,
    /// Each key with the values that it may have.
    conditions: BTreeMap<String, Vec<String>>,
    pub(super) detail: Detail,
    pub(super) hides_idle: bool,
}

/// See [`Filter::window`].
type Window = Arc<dyn Fn(SystemTime) -> (Duration, Option<Duration>) + Send + Sync + RefUnwindSafe>;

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

    /// Chooses [`from`](Self::from) and [`until`](Self::until) for each recording, by the date and time at which
    /// it began. A recording that does not say when that was is refused.
    pub fn window(
        self,
        window: impl Fn(SystemTime) -> (Duration, Option<Duration>) + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { window: Some(Arc::new(window)), ..self }
    }

    /// Sets the window for `run`. It returns `false` if that takes a date which `run` lacks.
    pub(super) fn begin(&mut self, run: &Run) -> bool {
        let Some(window) = &self.window else { return true };
        (self.from, self.until) = window(SystemTime::UNIX_EPOCH + Duration::from_nanos(run.wall_time));
        run.wall_time != 0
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

    /// Keeps the samples for which `key` is `value`, or the value of another call with that key. The key is `pid`,
    /// `tid`, `comm`, or a label of the sample, its process or its recording. A `command` may lack its arguments.
    pub fn condition(mut self, key: &str, value: &str) -> Self {
        self.conditions.entry(key.into()).or_default().push(value.into());
        self
    }

    /// Of the sets of `labels`, the first that has a key counts.
    pub(super) fn meets_conditions(
        &self,
        sample: &RawSample,
        thread: Option<&str>,
        labels: &[Option<&Labels>],
    ) -> bool {
        self.conditions.iter().all(|(key, wanted)| {
            let label = || labels.iter().flatten().find_map(|it| it.get(&**key)).map(ToString::to_string);
            let of_thread = match key.as_str() {
                "pid" => sample.task.map(|task| task.pid.to_string()),
                "tid" => sample.task.map(|task| task.tid.to_string()),
                "comm" => thread.map(Into::into),
                _ => None,
            };
            of_thread.or_else(label).is_some_and(|value| {
                let program = value.split(' ').next().filter(|_| key == COMMAND_LABEL);
                wanted.iter().any(|it| *it == value || Some(it.as_str()) == program)
            })
        })
    }

    /// Drops the threads that only idle from the views `off-cpu` and `wall`: those that hardly ran, and waited at
    /// one place for something other than a lock, a disk or a read. Like [`focus`](Self::focus), it comes too late
    /// for a capture.
    pub fn hide_idle(self) -> Self {
        Self { hides_idle: true, ..self }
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
