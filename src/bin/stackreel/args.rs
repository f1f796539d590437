//! The command line, from which `--help` is made too.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use stackreel::sinks::Format;
use stackreel::sources::Counter;

use crate::values::{self, CpuList, Length};

/// A call that clap accepts but that makes no sense. It exits with 2, as clap's own errors do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

const EXAMPLES: &str = "\
Examples:
  stackreel record -- g++ -O2 -c big.cc          Profile a command and its children
  stackreel record --pid 4242 -o cpu.svg         Ten seconds of a running process
  stackreel replay run.reel -o run.folded        Any output from a capture, without root
  stackreel replay perf.data -o cpu.svg          Open a recording of perf's
  stackreel diff a.reel b.reel --fail-above 5    What grew; fail if a function did by 5% of the whole

Exit status: 0; 1 for a failure; 2 for a wrong call; 3 when diff --fail-above trips;
else that of a launched command.";

/// Shows where a program's time and memory go, with whole stacks, for binaries as they ship.
#[derive(Parser)]
#[command(name = "stackreel", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub job: Job,
}

impl Cli {
    /// Parses this process's arguments, in which the word `record` may be left out.
    pub fn from_environment() -> Self {
        let mut words: Vec<_> = std::env::args_os().collect();
        let is_own = |word: &OsString| ["-h", "--help", "-V", "--version"].iter().any(|own| word == own);
        if words.get(1).is_some_and(|word| word.as_encoded_bytes().starts_with(b"-") && !is_own(word)) {
            words.insert(1, "record".into());
        }
        if words.get(1).is_some_and(|word| word == "io") {
            crate::io::args::with_two_dashes(&mut words[2..]);
        }
        Self::parse_from(words)
    }
}

#[derive(Subcommand)]
pub enum Job {
    /// Profile a command or running processes (the word `record` may be left out)
    #[command(after_help = EXAMPLES, override_usage = "\
stackreel record [OPTIONS] -- <COMMAND>...
       stackreel record [OPTIONS] <--pid <PID>|--tid <TID>|--cgroup <PATH>|--all>")]
    Record(Box<Record>),
    /// Turn recordings into any output; several are merged
    Replay(Box<Replay>),
    /// Profile without end, and push to Pyroscope or an OTLP backend
    Agent(Box<crate::agent::Agent>),
    /// Show every thread's stack now, without stopping the process
    Dump(Box<crate::dump::Dump>),
    /// Trace file calls: which, on what file, from what code, for how long
    Io(Box<crate::io::args::Io>),
    /// Write a full report before memory runs out
    Watch(Box<crate::watch::WatchArgs>),
    /// Compare two recordings function by function, or gate a change on it
    Diff(Box<crate::diff::Diff>),
    /// Show the costliest functions, threads or files, live in the terminal
    #[command(override_usage = "\
stackreel top [OPTIONS] -- <COMMAND>...
       stackreel top [OPTIONS] <--pid <PID>|--tid <TID>|--cgroup <PATH>|--all>")]
    Top(Box<crate::top::Top>),
    /// Say what works on this machine, and how to fix what does not
    Doctor,
    /// Print a script that completes this command's arguments
    Completions(crate::manual::Completions),
    /// Print the man page, as in `stackreel man | man -l -`
    Man,
}

#[derive(Args)]
pub struct Record {
    #[command(flatten, next_help_heading = "Target")]
    pub target: Target,
    #[command(flatten, next_help_heading = "Modes, which combine")]
    pub modes: Modes,
    #[command(flatten, next_help_heading = "Sampling")]
    pub sampling: Sampling,
    #[command(flatten)]
    pub processing: Processing,
    #[command(flatten, next_help_heading = "Output")]
    pub outputs: Outputs,
    #[command(flatten)]
    pub serving: crate::serve::Serving,
}

#[derive(Args)]
pub struct Replay {
    /// A .reel capture, a perf.data file or folder, pprof or folded stacks; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Filters")]
    pub filters: Filters,
    #[command(flatten)]
    pub processing: Processing,
    #[command(flatten, next_help_heading = "Output")]
    pub outputs: Outputs,
    /// Print this function's callers, callees and source, with the cost of each line. Source is sought
    /// in --source-dir, or else in the current folder
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// Insist that a .reel is written, with unwound stacks and no stack memory
    #[arg(long, conflicts_with = "raw_capture")]
    pub scrub: bool,
}

#[derive(Args)]
pub struct Filters {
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

#[derive(Args)]
#[group(skip)]
#[command(group = ArgGroup::new("target").required(true).args(["command", "pid", "tid", "cgroup", "all"]))]
pub struct Target {
    /// Run this command, and profile it with all its descendants
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// These processes, with their threads and all their descendants
    #[arg(short, long, value_delimiter = ',', value_parser = values::id)]
    pub pid: Vec<u32>,
    /// With --pid, leave out the processes' children, both present and future
    #[arg(long, conflicts_with_all = ["command", "tid", "cgroup", "all"])]
    pub no_children: bool,
    /// This thread alone
    #[arg(long, value_parser = values::id)]
    pub tid: Option<u32>,
    /// The processes in this cgroup and below it, such as /sys/fs/cgroup/system.slice
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Every process of this PID namespace
    #[arg(short, long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Modes {
    /// Sample time on the CPU (the default)
    #[arg(long)]
    pub profile: bool,
    /// Measure time off the CPU: asleep, on a disk or preempted
    #[arg(long)]
    pub offcpu: bool,
    /// Sample each thread's time, running or not
    #[arg(long)]
    pub wall: bool,
    /// Measure waits for locks (futexes)
    #[arg(long)]
    pub locks: bool,
    /// Trace file calls, with their stacks; `stackreel io` has filters and more outputs
    #[arg(long)]
    pub io: bool,
    /// Sample allocations: what is live at the end, what was allocated, and what was live at the peak
    #[arg(long)]
    pub heap: bool,
    /// Sample on this perf event, such as page-faults, cycles or cache-misses; repeats
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    pub event: Vec<Counter>,
    /// Measure time slices, run-queue latency, switches and the CPU's counters for each process
    #[arg(long)]
    pub pmu: bool,
    /// With --pmu, count this perf event too; repeats
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "pmu")]
    pub pmu_counter: Vec<Counter>,
}

#[derive(Args)]
pub struct Sampling {
    /// Samples a second [default: 999 for the CPU time of a command, else 99]
    #[arg(long, value_name = "HZ", value_parser = values::rate)]
    pub sample_rate: Option<NonZeroU32>,
    #[command(flatten)]
    pub costs: crate::pacing::Costs,
    /// 10s, 1m30s, 500ms, seconds, or forever [default: a command's life, else 10s]
    #[arg(short, long, value_name = "TIME", value_parser = values::length)]
    pub duration: Option<Length>,
    /// Take no samples for this long at first
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub delay: Option<Duration>,
    /// Sample only on these CPUs, such as 0-3,8
    #[arg(long, value_name = "LIST", value_parser = values::cpus)]
    pub cpus: Option<CpuList>,
    #[command(flatten)]
    pub copying: Copying,
    /// The mean number of bytes between samples of the heap; 1 records all [default: 512KiB]
    #[arg(long, value_name = "BYTES", value_parser = values::heap_interval, requires = "heap")]
    pub heap_interval: Option<NonZeroU32>,
    /// Add the kernel's frames to the stacks
    #[arg(long)]
    pub kernel_stacks: bool,
    /// How to sample
    #[arg(long, value_enum, default_value_t = SourceName::Auto)]
    pub source: SourceName,
    /// Run the command as this user
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pid", "tid", "cgroup", "all"])]
    pub user: Option<String>,
}

// What all commands that look at live processes have.
#[derive(Args)]
pub struct Copying {
    /// The most stack to copy for one sample, up to 16MiB
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = values::stack_bytes)]
    pub stack_bytes: usize,
    /// Leave out the labels that name a process's command, cgroup, container and pod
    #[arg(long)]
    pub no_auto_labels: bool,
    /// Show every argument of a command, and so any password among them [default: only files, modules and main classes]
    #[arg(long)]
    pub full_command_lines: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SourceName {
    /// eBPF where it is allowed, else perf
    Auto,
    /// eBPF, which takes root
    Ebpf,
    /// Plain perf events, which copy less than 64 KiB of stack
    Perf,
}

#[derive(Args)]
#[command(next_help_heading = "Stacks, names and labels")]
pub struct Processing {
    /// How to walk stacks [default: auto, or as a capture was made]
    #[arg(long, value_enum, value_name = "METHOD")]
    pub unwind: Option<UnwindName>,
    #[command(flatten)]
    pub showing: crate::showing::Showing,
    /// Look here and below for binaries and debug files, by build id; repeats
    #[arg(long, value_name = "DIR")]
    pub symbol_path: Vec<PathBuf>,
    /// Ask this server for missing debug files and binaries; repeats [default: DEBUGINFOD_URLS]
    #[arg(long, value_name = "URL")]
    pub debuginfod_url: Vec<String>,
    /// Keep fetched files here [default: ~/.cache/stackreel/symbols]
    #[arg(long, value_name = "DIR")]
    pub symbol_cache_dir: Option<PathBuf>,
    /// Keep at most this much there
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = values::size)]
    pub symbol_cache_max: u64,
    /// Give up on a server that is silent or stalled for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::length)]
    pub symbol_fetch_timeout: Length,
    /// Give no names at all to a binary whose debug file was asked for in vain
    #[arg(long)]
    pub symbol_fail_closed: bool,
    /// Add a comment to the profile; repeats
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    pub tag: Vec<(String, String)>,
    /// Give every sample a label; repeats
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    pub label: Vec<(String, String)>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum UnwindName {
    /// The same as dwarf
    Auto,
    /// By unwind tables, and without them by the code or the frame pointer
    Dwarf,
    /// By frame pointers alone
    Fp,
}

#[derive(Args)]
pub struct Outputs {
    /// Write here; repeats. The ending picks the format: .html (a page), .reel (a capture), .pb.gz or
    /// .pprof, .folded, .svg, .txt, .stacks, .data (perf.data), .jsonl, .csv (file calls), .speedscope.json,
    /// .firefox.json. {view} makes a file for each view, and - is standard output
    #[arg(short, long, value_name = "PATH")]
    pub output: Vec<PathBuf>,
    /// The format for -o -, or for a path with no known ending: one of those endings
    #[arg(long, value_name = "NAME", value_parser = values::format)]
    pub format: Option<Format>,
    /// Keep registers and stack memory in a .reel, so that `replay --unwind` works; it can then hold secrets
    #[arg(long)]
    pub raw_capture: bool,
    /// The view for formats that hold one [default: the first]
    #[arg(long, value_name = "NAME")]
    pub view: Option<String>,
    /// The value for formats that hold one, such as samples [default: the view's own]
    #[arg(long, value_name = "NAME")]
    pub value: Option<String>,
    /// Write time on the CPU here as pprof, whatever the ending
    #[arg(long, value_name = "PATH")]
    pub profile_output: Option<PathBuf>,
    /// Write time off the CPU here as pprof, whatever the ending
    #[arg(long, value_name = "PATH")]
    pub offcpu_output: Option<PathBuf>,
    /// Write time on the CPU here as perf.data, whatever the ending
    #[arg(long, value_name = "PATH")]
    pub perf_data_output: Option<PathBuf>,
    /// Write the metrics of --pmu here: as .json, .prom or else text; auto makes a name up [default: -]
    #[arg(long, value_name = "PATH")]
    pub pmu_output: Option<PathBuf>,
    /// Give each process its own part in the text of --pmu
    #[arg(long)]
    pub per_pid: bool,
    /// Write the counts of samples, lost samples and cut stacks here, as JSON
    #[arg(long, value_name = "PATH")]
    pub stats_json: Option<PathBuf>,
    #[command(flatten)]
    pub page: crate::page::PageFlags,
}
