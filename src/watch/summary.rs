//! What a report says beside its profiles, as JSON and in words.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::cgroups::{ReadFile, figures};
use super::history::History;
use super::meter::{Bound, Process, Reading};
use super::{Cause, Kill};
use crate::pipeline::amount_of_bytes;
use crate::sinks::page::Watched;

pub(super) struct Summary<'a> {
    pub cause: Cause,
    /// When the trigger fired, and how long the watch had run by then.
    pub time: SystemTime,
    pub watched: Duration,
    pub threshold: f64,
    pub reading: Option<&'a Reading>,
    pub kills: &'a [Kill],
    /// Those that were alive then, and those that were killed.
    pub processes: BTreeMap<u32, &'a Process>,
    pub history: &'a History,
    pub files: ReadFile<'a>,
}

fn table(text: &str, is_wanted: impl Fn(&str) -> bool) -> Value {
    figures(text).filter(|(name, _)| is_wanted(name)).collect()
}

/// What a watch ends with if it wrote no report.
pub(super) fn without_report(history: &History) -> String {
    match history.points().iter().map(|(_, usage)| usage).max_by_key(|it| it.used) {
        Some(usage) => {
            let (used, limit, percent) =
                (amount_of_bytes(usage.used), amount_of_bytes(usage.limit), 100.0 * usage.share());
            format!(
                "no report was due: the highest reading was {used}, {percent:.0}% of the limit of {limit}"
            )
        }
        None => "no report was due: the targets ended before their memory was read".into(),
    }
}

impl Summary<'_> {
    /// Why there is a report, in one line.
    pub(super) fn headline(&self) -> String {
        let deaths = self.kills.iter().map(|kill| match (kill.by_oom_killer, kill.signal) {
            (false, Some(signal)) => {
                format!("process {} was killed by signal {signal}, not by the OOM killer", kill.pid)
            }
            _ => format!("process {} was killed by the OOM killer", kill.pid),
        });
        let cause = match self.cause {
            Cause::Threshold => "memory reached the threshold".into(),
            Cause::Growth => "memory was about to reach the limit".into(),
            Cause::Request => "a report was asked for".into(),
            Cause::Killed => deaths.collect::<Vec<_>>().join("; "),
        };
        let Some(Reading { usage, bound }) = self.reading else { return cause };
        let whose = match bound {
            Bound::Given => "the given limit".into(),
            Bound::Cgroup(group) => format!("the limit of {}", group.folder.display()),
            Bound::Machine => "what the machine can give".into(),
        };
        let (used, limit, percent) =
            (amount_of_bytes(usage.used), amount_of_bytes(usage.limit), 100.0 * usage.share());
        let when = if self.cause == Cause::Killed { " at the last reading before the kill" } else { "" };
        format!("{cause}: {used} in use{when}, {percent:.0}% of {whose}, {limit}")
    }

    /// The process that holds most, of those that were killed if any were.
    fn largest_process(&self) -> Option<(u32, &Process)> {
        let rank = |(pid, it): &(u32, &Process)| (self.kills.iter().any(|kill| kill.pid == *pid), it.used());
        self.processes.iter().map(|(pid, process)| (*pid, *process)).max_by_key(rank)
    }

    pub(super) fn command_line(&self) -> &[String] {
        self.largest_process().map_or(&[], |(_, process)| &process.command_line)
    }

    /// The limit and the readings, for the page's chart.
    pub(super) fn watched(&self) -> Option<Watched> {
        let readings =
            self.history.points().iter().map(|(time, it)| (self.watched.saturating_sub(*time), it.used));
        Some(Watched { limit: self.reading?.usage.limit, moment: self.time, readings: readings.collect() })
    }

    pub(super) fn json(&self) -> Value {
        let group = match self.reading {
            Some(Reading { bound: Bound::Cgroup(group), .. }) => Some(group),
            _ => self.largest_process().and_then(|(_, process)| process.groups.first()),
        };
        let cgroup = |statistics: String| {
            let path = group.map(|it| it.folder.to_string_lossy());
            json!({"path": path, "memory": table(&statistics, |_| true)})
        };
        let process = |(pid, process): (&u32, &&Process)| {
            let memory = table(&process.status, |name| name.starts_with("Vm") || name.starts_with("Rss"));
            json!({"pid": pid, "command_line": process.command_line, "used": process.used(), "memory": memory})
        };
        let kill = |kill: &Kill| {
            let Kill { pid, signal, by_oom_killer, evidence } = kill;
            json!({"pid": pid, "signal": signal, "by_oom_killer": by_oom_killer, "evidence": evidence})
        };
        let seconds = |time: Duration| time.as_millis() as f64 / 1e3;
        let history = self.history.points().iter();
        let history =
            history.map(|(time, it)| json!({"seconds": seconds(*time), "used": it.used, "limit": it.limit}));
        json!({
            "trigger": match self.cause {
                Cause::Threshold => "threshold",
                Cause::Growth => "growth",
                Cause::Request => "request",
                Cause::Killed => "killed",
            },
            "summary": self.headline(),
            "time": humantime::format_rfc3339_millis(self.time).to_string(),
            "seconds": seconds(self.watched),
            "used": self.reading.map(|it| it.usage.used),
            "limit": self.reading.map(|it| it.usage.limit),
            "limit_source": self.reading.map(|it| match it.bound {
                Bound::Given => "given",
                Bound::Cgroup(_) => "cgroup",
                Bound::Machine => "machine",
            }),
            "threshold": self.threshold,
            "oom_killed": self.kills.iter().any(|kill| kill.by_oom_killer),
            "killed": self.kills.iter().map(kill).collect::<Value>(),
            "command_line": self.command_line(),
            "processes": self.processes.iter().map(process).collect::<Value>(),
            "cgroup": group.and_then(|group| group.statistics(self.files)).map(cgroup),
            "machine": (self.files)(Path::new("/proc/meminfo")).map(|text| table(&text, |_| true)),
            "history": history.collect::<Value>(),
        })
    }
}
