//! The subcommands, a file or a folder each. `--help` is made from their definitions.

mod agent;
mod bench;
mod brief_help;
mod completions;
mod diff;
mod doctor;
mod dump;
mod io;
mod man;
mod record;
mod replay;
mod top;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::allocator;

const EXAMPLES: &str = "\
Examples:
  stackreel record -- g++ -O2 -c big.cc          Profile a command and its children
  stackreel record --pid 4242 -o cpu.svg         Ten seconds of a running process
  stackreel replay run.reel -o run.folded        Any output from a capture, without root
  stackreel replay perf.data -o cpu.svg          Open a recording of perf's
  stackreel diff a.reel b.reel --fail-above 5    What grew; fail if a function did by 5% of the whole

Exit status: 0; 1 for a failure; 2 for a wrong call; 3 when --fail-above trips;
else that of a launched command.";

/// Shows where a program's time and memory go, for binaries as they ship.
#[derive(Parser)]
#[command(name = "stackreel", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Profile a command or running processes (the default command)
    #[command(after_help = EXAMPLES, override_usage = "\
stackreel record [OPTIONS] -- <COMMAND>...
       stackreel record [OPTIONS] <--pid <PID>|--tid <TID>|--cgroup <PATH>|--all>")]
    Record(Box<record::RecordArgs>),
    /// Show a recording, or turn it into any output (also `report`)
    Replay(Box<replay::ReplayArgs>),
    /// Profile without end, and push to Pyroscope, Parca or OTLP
    Agent(Box<agent::AgentArgs>),
    /// Show every thread's stack now, without stopping the process
    Dump(Box<dump::DumpArgs>),
    /// Trace system calls: on what file, from what code, for how long
    Io(Box<io::args::IoArgs>),
    /// Write a full report before memory runs out
    Watch(Box<watch::WatchArgs>),
    /// Compare two recordings by function, or gate a change on it
    Diff(Box<diff::DiffArgs>),
    /// Run two commands in turn, and say what got slower
    Bench(Box<bench::BenchArgs>),
    /// Show the costliest functions, threads or files, live
    #[command(override_usage = "\
stackreel top [OPTIONS] -- <COMMAND>...
       stackreel top [OPTIONS] <--pid <PID>|--tid <TID>|--cgroup <PATH>|--all>")]
    Top(Box<top::TopArgs>),
    /// Say what works on this machine, and how to fix what does not
    Doctor,
    /// Print a script that completes this command's arguments
    Completions {
        /// The shell that is to read them
        shell: clap_complete::Shell,
    },
    /// Print the man page, as in `stackreel man | man -l -`
    Man,
}

impl Cli {
    /// Parses this process's arguments, in which the word `record` may be left out, and `report` stands for
    /// `replay --newest`.
    pub fn from_environment() -> Self {
        let mut words: Vec<_> = std::env::args_os().collect();
        let is_global = |word: &OsString| ["-h", "--help", "-V", "--version"].iter().any(|flag| word == flag);
        if words.get(1).is_some_and(|word| word.as_encoded_bytes().starts_with(b"-") && !is_global(word)) {
            words.insert(1, "record".into());
        }
        if words.get(1).is_some_and(|word| word == "io") {
            io::args::with_two_dashes(&mut words[2..]);
        }
        if words.get(1).is_some_and(|word| word == "report") {
            words.splice(1..2, ["replay".into(), "--newest".into()]);
        }
        Self::try_parse_from(&words).unwrap_or_else(|error| {
            let is_brief = match error.kind() {
                ErrorKind::DisplayHelp => words.iter().all(|word| word != "--help" && word != "help"),
                kind => kind == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand,
            };
            let brief = is_brief.then(|| brief_help::of(Self::command()).try_get_matches_from(&words).err());
            brief.flatten().unwrap_or(error).exit()
        })
    }

    pub fn run(self) -> Result<ExitCode> {
        if !matches!(self.subcommand, Subcommand::Replay(_) | Subcommand::Diff(_)) {
            allocator::spare_memory();
        }
        match self.subcommand {
            Subcommand::Record(args) => record::run(*args),
            Subcommand::Replay(args) => replay::run(*args),
            Subcommand::Agent(args) => agent::run(*args),
            Subcommand::Dump(args) => dump::run(*args),
            Subcommand::Io(args) => io::run(*args),
            Subcommand::Watch(args) => watch::run(*args),
            Subcommand::Diff(args) => diff::run(*args),
            Subcommand::Bench(args) => bench::run(*args),
            Subcommand::Top(args) => top::run(*args),
            Subcommand::Doctor => doctor::run(),
            Subcommand::Completions { shell } => completions::run(shell, Self::command()),
            Subcommand::Man => man::run(Self::command()),
        }
    }
}
