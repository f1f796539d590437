//! Explains a replay whose profile is empty.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use stackreel::pipeline::{Change, Event, Profile, Sink, Task, WarningKind};

use crate::terminal;

/// At most this many processes, and as many threads, are listed.
const MAX_SHOWN: usize = 8;

/// Warns if the profile is empty, and lists the processes and threads that a filter could name.
#[derive(Default)]
pub struct EmptyReplay {
    is_filtered: bool,
    pids: BTreeSet<u32>,
    threads: BTreeSet<Arc<str>>,
}

impl EmptyReplay {
    pub fn new(is_filtered: bool) -> Self {
        Self { is_filtered, ..Self::default() }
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
            let threads = list("threads", &self.threads);
            let start = profile.wall_time().and_then(|it| jiff::Timestamp::from_nanosecond(it.into()).ok());
            let start = start.map(|it| jiff::ZonedDateTime::new(it, jiff::tz::TimeZone::system()));
            let start =
                start.map(|it| it.strftime(" from %Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default();
            terminal::warn(format_args!("{cause}; it spans {seconds:.2} s{start}{pids}{threads}"));
        }
        Ok(())
    }
}
