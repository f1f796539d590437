//! Explains a replay whose profile is empty.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stackreel::pipeline::{
    BoxError, Change, Control, Event, Flow, Profile, Sink, Source, Task, TaskEvent, WarningKind,
};

use crate::terminal;

/// At most this many processes, and as many threads and labels, are listed.
const MAX_SHOWN: usize = 8;

/// Warns if the profile is empty, and lists the processes, threads and labels that a filter could name.
#[derive(Default)]
pub struct EmptyReplay {
    is_filtered: bool,
    pids: BTreeSet<u32>,
    threads: BTreeSet<Arc<str>>,
    labels: LabelKeys,
}

impl EmptyReplay {
    pub fn new(is_filtered: bool, labels: LabelKeys) -> Self {
        Self { is_filtered, labels, ..Self::default() }
    }
}

/// The first few label keys of a recording. No sink sees the samples that a filter drops, so the source notes them.
#[derive(Clone, Default)]
pub struct LabelKeys(Arc<Mutex<BTreeSet<Arc<str>>>>);

impl LabelKeys {
    /// `source`, with the keys of its labels noted here as it is read.
    pub fn noting<S: Source>(&self, source: S) -> impl Source + use<S> {
        NotingKeys { source, keys: self.clone() }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<Arc<str>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct NotingKeys<S> {
    source: S,
    keys: LabelKeys,
}

impl<S: Source> Source for NotingKeys<S> {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let flow = self.source.read(events);
        let labels = events.iter().filter_map(|event| match event {
            Event::Start(run) => Some(&run.labels),
            Event::Sample(sample) => Some(&sample.labels),
            Event::Task(TaskEvent { change: Change::Labelled(labels), .. }) => Some(&**labels),
            _ => None,
        });
        let mut keys = self.keys.lock();
        for key in labels.flat_map(|it| it.keys()) {
            if keys.len() <= MAX_SHOWN {
                keys.insert(key.clone());
            }
        }
        flow
    }

    fn control(&mut self, control: Control) -> Result<bool, BoxError> {
        self.source.control(control)
    }

    fn can_wait(&self) -> bool {
        self.source.can_wait()
    }

    fn set_pipeline_thread(&mut self, tid: u32) {
        self.source.set_pipeline_thread(tid);
    }
}

fn list(what: &str, all: &BTreeSet<impl ToString>) -> String {
    let first = all.iter().take(MAX_SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match all.len() {
        0 => String::new(),
        1..=MAX_SHOWN => format!("; its {what} are {first}"),
        _ => format!("; among its {what} are {first}"),
    }
}

impl Sink for EmptyReplay {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        if let Event::Task(event) = event
            && event.task != Task::KERNEL
        {
            self.pids.extend(Some(event.task.pid).filter(|_| self.pids.len() <= MAX_SHOWN));
            if let Change::Exec(name) | Change::Named(name) = &event.change {
                self.threads
                    .extend((!name.is_empty() && self.threads.len() <= MAX_SHOWN).then(|| name.clone()));
            }
        }
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        // A capture repeats the warning of its live run, which knows the cause.
        let is_explained =
            !self.is_filtered && profile.warnings().any(|it| WarningKind::of(it) == WarningKind::EmptyView);
        let is_empty =
            profile.tables().iter().all(|table| table.rows.is_empty()) && profile.scheduling().is_none();
        if is_empty && !is_explained {
            let cause =
                if self.is_filtered { "the filters left no samples" } else { "the input holds no samples" };
            let (seconds, pids) = (profile.duration().as_secs_f64(), list("processes", &self.pids));
            let (threads, labels) = (list("threads", &self.threads), list("labels", &self.labels.lock()));
            let start = profile.wall_time().and_then(|it| jiff::Timestamp::from_nanosecond(it.into()).ok());
            let start = start.map(|it| jiff::ZonedDateTime::new(it, jiff::tz::TimeZone::system()));
            let start =
                start.map(|it| it.strftime(" from %Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default();
            terminal::warn(format_args!("{cause}; it spans {seconds:.2} s{start}{pids}{threads}{labels}"));
        }
        Ok(())
    }
}
