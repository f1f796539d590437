//! The flags that keep only a part of a recording.

use clap::Args;
use stackreel::pipeline::Filter;

use super::moments::{self, Moment, moment};
use super::values;
use crate::error::UsageError;

#[derive(Args)]
pub struct FilterFlags {
    /// Keep only these processes
    #[arg(short, long, value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Keep only the threads of this name; repeats
    #[arg(long, value_name = "NAME")]
    pub thread: Vec<String>,
    /// Keep only the samples with this label, or this comm, pid or tid; repeats, and the values of one label
    /// are alternatives
    #[arg(long = "where", value_name = "LABEL=VALUE", value_parser = values::pair)]
    pub conditions: Vec<(String, String)>,
    /// Keep only the samples from this time on: 1.5s after a recording's start, 14:03:20 in this machine's
    /// time zone, or 2026-03-09T14:03:20Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Moment>,
    /// Keep only the samples before this time
    #[arg(long, visible_alias = "to", value_name = "TIME", value_parser = moment)]
    until: Option<Moment>,
    /// Keep only the stacks with a frame that matches; repeats
    #[arg(long, value_name = "REGEX")]
    pub focus: Vec<String>,
    /// Drop the stacks with a frame that matches; repeats
    #[arg(long, value_name = "REGEX")]
    pub ignore: Vec<String>,
}

impl FilterFlags {
    /// The filter, or `None` if no flag was given.
    pub fn filter(&self) -> Result<Option<Filter>, UsageError> {
        let Self { pid, thread, conditions, from, until, focus, ignore } = self;
        let mut filter = pid.iter().copied().fold(by_time(*from, *until)?, Filter::pid);
        filter = thread.iter().map(String::as_str).fold(filter, Filter::thread);
        filter = conditions.iter().fold(filter, |filter, (key, value)| filter.condition(key, value));
        for (flag, patterns, add) in
            [("--focus", focus, Filter::focus as fn(_, _) -> _), ("--ignore", ignore, Filter::ignore)]
        {
            let added = patterns.iter().map(String::as_str).try_fold(filter, add);
            filter = added.map_err(|error| UsageError(format!("{flag}: {error}")))?;
        }
        let is_empty = pid.is_empty()
            && conditions.is_empty()
            && from.or(*until).is_none()
            && [thread, focus, ignore].iter().all(|it| it.is_empty());
        Ok(Some(filter).filter(|_| !is_empty))
    }
}

fn by_time(from: Option<Moment>, until: Option<Moment>) -> Result<Filter, UsageError> {
    const REVERSED: &str = "--until must be later than --from";
    match (from.unwrap_or(Moment::AfterStart(Default::default())), until) {
        (Moment::AfterStart(from), Some(Moment::AfterStart(until))) if until <= from => {
            bail_usage!("{REVERSED}")
        }
        (Moment::At(from), Some(Moment::At(until))) if until <= from => bail_usage!("{REVERSED}"),
        // From 23:59 until 0:01 crosses midnight, but from 14:05 until 14:03 is a slip.
        (Moment::OfDay(from), Some(Moment::OfDay(until)))
            if until <= from && from.duration_since(until).as_hours() < 12 =>
        {
            bail_usage!("{REVERSED}")
        }
        (Moment::AfterStart(from), Some(Moment::AfterStart(until))) => {
            Ok(Filter::new().from(from).until(until))
        }
        (Moment::AfterStart(from), None) => Ok(Filter::new().from(from)),
        _ => Ok(Filter::new().window(move |start| moments::window(from, until, start))),
    }
}
