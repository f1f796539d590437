//! The flags of `stackreel io`, which follow those of the tracer ior. As there, long flags may have one dash.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, Args, Command};
use stackreel::pipeline::Field;

use super::calls::CallFlags;
use crate::flags::values::{self, Choices, CpuList, TimeLimit};
use crate::flags::{CollectionFlags, OutputFlags, ProcessingFlags};

const EXAMPLES: &str = "\
Flags take one dash or two. With no output named, each call is a row of CSV on standard output.

Examples:
  stackreel io -- git status                                   Every file call, and the top files
  stackreel io -pid 4242 -path /var/log -tps write             Who writes to the logs
  stackreel io -trace-families Network -- curl localhost       Each call on a socket, with its peer
  stackreel io -fields stack,tracepoint -o io.svg -- make      Which code does the I/O
  stackreel io -o run.reel -duration 10                        Keep ten seconds of the whole machine
  stackreel io -ior run.reel -fields comm,path -count bytes    and group them afterwards";

/// The shared output flags that do not apply to file calls, and are left out of the help.
const HIDDEN: &[&str] =
    &["view", "value", "profile_output", "perf_data_output", "offcpu_output", "pmu_output", "per_pid"];

/// The switches that ior has. As in any Go program, they also take a value, as in `-plain=false`.
const SWITCHES: &[&str] = &["plain", "pprof", "flamegraph"];

fn adapt(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        id if HIDDEN.contains(&id) => flag.hide(true),
        id if SWITCHES.contains(&id) => flag
            .action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .default_value("false")
            .default_missing_value("true")
            .value_name("BOOL")
            .hide_default_value(true)
            .hide_possible_values(true),
        _ => flag,
    }
}

#[derive(Args)]
#[command(after_help = EXAMPLES, version, mut_args = adapt)]
pub struct IoArgs {
    #[command(flatten, next_help_heading = "Target [default: every process]")]
    pub target: IoTarget,
    #[command(flatten, next_help_heading = "Filters")]
    pub filters: CallFilters,
    #[command(flatten, next_help_heading = "Tracing")]
    pub tracing: Tracing,
    #[command(flatten, next_help_heading = "Grouping")]
    pub grouping: Grouping,
    #[command(flatten)]
    pub processing: ProcessingFlags,
    #[command(flatten, next_help_heading = "Output")]
    pub outputs: OutputFlags,
    /// Print the rows of CSV even if other outputs are named
    #[arg(long, help_heading = "Output")]
    pub plain: bool,
    /// Write the rows here as Parquet. It takes a build with `--features parquet`
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub parquet: Option<PathBuf>,
}

/// A pid or a tid. `None` is ior's -1, which means any.
#[derive(Clone, Copy)]
pub struct Id(pub Option<u32>);

fn id(text: &str) -> Result<Id, String> {
    if text.trim() == "-1" { Ok(Id(None)) } else { values::id(text).map(Some).map(Id) }
}

#[derive(Args)]
pub struct IoTarget {
    /// Run this command, and trace it with all its descendants
    #[arg(trailing_var_arg = true, conflicts_with_all = ["cgroup", "all", "ior"])]
    pub command: Vec<OsString>,
    /// These processes, with their threads and all their descendants
    #[arg(short, long, value_delimiter = ',', value_parser = id, allow_negative_numbers = true)]
    pub pid: Vec<Id>,
    /// With --pid, leave out the processes' children, both present and future
    #[arg(long, requires = "pid", conflicts_with_all = ["command", "cgroup", "all", "ior"])]
    pub no_children: bool,
    /// This thread alone
    #[arg(long, value_parser = id, allow_negative_numbers = true)]
    pub tid: Option<Id>,
    /// The processes in this cgroup and below it
    #[arg(long, value_name = "PATH", conflicts_with_all = ["all", "ior"])]
    pub cgroup: Option<PathBuf>,
    /// Every process of this PID namespace
    #[arg(short, long, conflicts_with = "ior")]
    pub all: bool,
    /// Trace nothing, and regroup this .reel capture [default output: FILE.FIELDS-by-COUNT.svg]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["delay", "cpus"])]
    pub ior: Option<PathBuf>,
}

#[derive(Args)]
pub struct CallFilters {
    /// Only the threads with this in their name
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub comm: Option<String>,
    /// Only the calls with this in a path or a socket's address
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub path: Option<OsString>,
    #[command(flatten)]
    pub calls: CallFlags,
}

#[derive(Args)]
pub struct Tracing {
    /// Seconds, or 10s, 1m30s, 500ms or forever [default: a command's life, else 60]
    #[arg(short, long, value_name = "TIME", value_parser = values::time_limit)]
    pub duration: Option<TimeLimit>,
    /// Trace nothing for this long at first
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub delay: Option<Duration>,
    /// Only the calls that end on these CPUs, such as 0-3,8
    #[arg(long, value_name = "LIST", value_parser = values::cpus)]
    pub cpus: Option<CpuList>,
    /// The bytes in the ring to the kernel, up to 1GiB [default: 8MiB]
    #[arg(long = "mapSize", value_name = "SIZE", value_parser = ring_bytes)]
    pub map_size: Option<u64>,
    #[command(flatten)]
    pub collection: CollectionFlags,
    /// Run the command as this user
    #[arg(long, value_name = "NAME", requires = "command")]
    pub user: Option<String>,
    /// Profile stackreel itself meanwhile, into stackreel-io.cpuprofile
    #[arg(long)]
    pub pprof: bool,
}

fn ring_bytes(text: &str) -> Result<u64, String> {
    values::within(values::size(text)?, 1..=1 << 30, "it must be from 1 byte to 1GiB")
}

#[derive(Args)]
pub struct Grouping {
    /// The frames of the outputs' stacks, root first
    #[arg(long, value_name = "FIELD,…", value_delimiter = ',', default_value = "pid,path,tracepoint")]
    #[arg(value_parser = values::one_of(FIELDS))]
    pub fields: Vec<Field>,
    /// What the outputs add up
    #[arg(long, default_value = "count", value_parser = ["count", "duration", "bytes", "durationToPrev"])]
    pub count: String,
    /// Keep sums and print no rows: write HOST-NAME-DATE.reel and .svg
    #[arg(long)]
    pub flamegraph: bool,
    /// The NAME in those files' names
    #[arg(long, default_value = "default", value_parser = file_name)]
    pub name: String,
    /// Have this program draw each .svg, from folded stacks on its standard input
    #[arg(long = "flamegraphTool", value_name = "PATH")]
    pub flamegraph_tool: Option<PathBuf>,
}

fn file_name(text: &str) -> Result<String, &'static str> {
    if text.contains('/') { Err("it is part of a file's name; -o chooses a folder") } else { Ok(text.into()) }
}

pub const FIELDS: Choices<Field> = &[
    ("pid", Field::Pid, ""),
    ("tid", Field::Tid, ""),
    ("comm", Field::Comm, ""),
    ("path", Field::Path, ""),
    ("tracepoint", Field::Call, ""),
    ("flags", Field::Flags, ""),
    ("errno", Field::Errno, ""),
    ("stack", Field::Stack, ""),
];

/// Gives a second dash to each long flag that has one, up to the command to run.
pub fn with_two_dashes(words: &mut [OsString]) {
    let mut command = IoArgs::augment_args(Command::new("io"));
    command.build();
    let mut words = words.iter_mut();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let Some(flag) = text.strip_prefix('-').filter(|_| text != "--") else { return };
        let name = flag.trim_start_matches('-').split('=').next().unwrap_or_default();
        let long = command.get_arguments().find(|it| it.get_long() == Some(name));
        let short =
            || command.get_arguments().find(|it| it.get_short().is_some_and(|it| it.to_string() == name));
        // An unknown word gets the dash too, so that the error names `--pidd` and not a bad value for `-p`.
        let is_word = name.len() > 3 && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        if (long.is_some() || is_word) && !flag.starts_with('-') {
            *word = ["-".as_ref(), word.as_os_str()].into_iter().collect();
        }
        let takes_next = |it: &Arg| it.get_action().takes_values() && !it.is_require_equals_set();
        if !flag.contains('=') && long.or_else(short).is_some_and(takes_next) {
            words.next();
        }
    }
}
