//! The flags that keep only a part of a recording.

use std::time::Duration;

use clap::Args;
use stackreel::pipeline::Filter;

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
    /// Keep only the samples from this long after a recording's start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub from: Option<Duration>,
    /// Keep only the samples before this long after a recording's start
    #[arg(long, visible_alias = "to", value_name = "TIME", value_parser = values::duration)]
    pub until: Option<Duration>,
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
        let Self { pid, thread, from, until, focus, ignore } = self;
        if until.is_some_and(|until| until <= from.unwrap_or_default()) {
            bail_usage!("--until must be later than --from");
        }
        let mut filter = pid.iter().copied().fold(Filter::new().from(from.unwrap_or_default()), Filter::pid);
        filter = thread.iter().map(String::as_str).fold(filter, Filter::thread);
        filter = until.iter().copied().fold(filter, Filter::until);
        for (flag, patterns, add) in
            [("--focus", focus, Filter::focus as fn(_, _) -> _), ("--ignore", ignore, Filter::ignore)]
        {
            let added = patterns.iter().map(String::as_str).try_fold(filter, add);
            filter = added.map_err(|error| UsageError(format!("{flag}: {error}")))?;
        }
        let is_empty = pid.is_empty()
            && from.or(*until).is_none()
            && [thread, focus, ignore].iter().all(|it| it.is_empty());
        Ok(Some(filter).filter(|_| !is_empty))
    }
}
