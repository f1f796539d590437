//! The flags of `stackreel io` that choose system calls, and how many of them get rows.

use clap::Args;
use stackreel::pipeline::Family;
use stackreel::sources::{IoOptions, Syscalls};
use strum::VariantArray;

use crate::error::UsageError;

#[derive(Args)]
pub struct CallFlags {
    /// Trace these families of calls: FS, Network, Memory, Signals, Sched, IPC, Time, Process, Security,
    /// Polling, AIO, Misc, or all [default: FS]
    #[arg(long, value_name = "FAMILY,…", value_delimiter = ',')]
    trace_families: Vec<String>,
    /// Trace these calls, such as connect, and those of --trace-families
    #[arg(long, value_name = "CALL,…", value_delimiter = ',')]
    trace_syscalls: Vec<String>,
    /// Leave out these families
    #[arg(long, value_name = "FAMILY,…", value_delimiter = ',')]
    no_trace_families: Vec<String>,
    /// Leave out these calls
    #[arg(long, value_name = "CALL,…", value_delimiter = ',')]
    no_trace_syscalls: Vec<String>,
    /// Only the calls for which one of these matches sys_enter_NAME or sys_exit_NAME
    #[arg(long, value_name = "REGEX,…", value_delimiter = ',')]
    tps: Vec<String>,
    /// None of the calls for which one of these matches
    #[arg(long = "tpsExclude", value_name = "REGEX,…", value_delimiter = ',')]
    tps_exclude: Vec<String>,
    /// Give a row to one call in N of these families, as in Time=100, or to none with 0. Sums stay exact
    #[arg(long, value_name = "FAMILY=N,…", value_delimiter = ',', conflicts_with = "ior")]
    syscall_sampling_families: Vec<String>,
    /// The same for single calls, as in read=10. It comes before their family's rate
    #[arg(long, value_name = "CALL=N,…", value_delimiter = ',', conflicts_with = "ior")]
    syscall_sampling_syscalls: Vec<String>,
}

/// Finds the calls that an entry of a list names.
type Lookup = fn(&str) -> Result<Vec<Syscalls>, String>;

fn family(name: &str) -> Result<Vec<Syscalls>, String> {
    if name.eq_ignore_ascii_case("all") {
        return Ok(Family::VARIANTS.iter().map(|it| (*it).into()).collect());
    }
    name.parse::<Family>().map(|it| vec![it.into()]).map_err(|_| {
        let names: Vec<&str> = Family::VARIANTS.iter().map(Into::into).collect();
        format!("the families are {}, and all", names.join(", "))
    })
}

fn call(name: &str) -> Result<Vec<Syscalls>, String> {
    Syscalls::named(name).map(|it| vec![it]).map_err(|error| error.to_string())
}

/// As in ior, blanks around an entry and empty entries are ignored.
fn entries(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(|it| it.trim()).filter(|it| !it.is_empty())
}

fn with_rate(options: IoOptions, entry: &str, lookup: Lookup) -> Result<IoOptions, String> {
    let (name, rate) = entry.split_once('=').ok_or("write NAME=N, to keep one row in N")?;
    let rate = rate.trim().parse().map_err(|_| format!("N must be a whole number from 0 to {}", u32::MAX))?;
    Ok(lookup(name.trim())?.into_iter().fold(options, |options, calls| options.sample(calls, rate)))
}

impl CallFlags {
    /// Adds the flags to `options`. If they choose no calls, a live run gets the family `FS`, and a replay
    /// keeps all that it has.
    pub fn apply(&self, mut options: IoOptions, is_live: bool) -> Result<IoOptions, UsageError> {
        type Add = fn(IoOptions, &str) -> Result<IoOptions, String>;
        let flags: [(&str, &[String], Add); 8] = [
            ("-trace-families", &self.trace_families, |to, it| {
                Ok(family(it)?.into_iter().fold(to, IoOptions::trace))
            }),
            ("-trace-syscalls", &self.trace_syscalls, |to, it| {
                Ok(call(it)?.into_iter().fold(to, IoOptions::trace))
            }),
            ("-no-trace-families", &self.no_trace_families, |to, it| {
                Ok(family(it)?.into_iter().fold(to, IoOptions::skip))
            }),
            ("-no-trace-syscalls", &self.no_trace_syscalls, |to, it| {
                Ok(call(it)?.into_iter().fold(to, IoOptions::skip))
            }),
            ("-tps", &self.tps, |to, it| to.include(it).map_err(|error| error.to_string())),
            ("-tpsExclude", &self.tps_exclude, |to, it| to.exclude(it).map_err(|error| error.to_string())),
            ("-syscall-sampling-families", &self.syscall_sampling_families, |to, it| {
                with_rate(to, it, family)
            }),
            ("-syscall-sampling-syscalls", &self.syscall_sampling_syscalls, |to, it| with_rate(to, it, call)),
        ];
        let mut given = Vec::new();
        for (flag, list, add) in flags {
            for entry in entries(list) {
                given.push(format!("{flag} {entry}"));
                options =
                    add(options, entry).map_err(|cause| UsageError(format!("{flag} {entry}: {cause}")))?;
            }
        }
        let choices = [&self.trace_families, &self.trace_syscalls, &self.tps];
        let is_default = choices.iter().all(|list| entries(list).next().is_none());
        if is_default && !is_live {
            return Ok(options);
        }
        if is_default {
            options = options.trace(Family::Fs);
        }
        if options.calls().next().is_none() {
            let all = IoOptions::new().trace(Family::Fs).calls().collect::<Vec<_>>().join(", ");
            bail_usage!(
                "{} leaves no call to trace. -trace-families chooses calls, and its default, FS, has {all}",
                given.join(" ")
            );
        }
        Ok(options)
    }
}
