//! The `stackreel` command: arguments, progress and exit status around the library.
#![expect(clippy::disallowed_methods, reason = "the command is all edge")]

mod agent;
mod args;
mod child;
mod diff;
mod doctor;
mod dump;
mod empty;
mod io;
mod live;
mod manual;
mod memory;
mod outputs;
mod pacing;
mod page;
mod record;
mod replay;
mod run;
mod selection;
mod serve;
mod showing;
mod signals;
mod symbols;
mod terminal;
mod top;
mod values;
mod watch;

use std::process::ExitCode;

use args::{Cli, Job};

fn main() -> ExitCode {
    memory::spare_address_space();
    let job = Cli::from_environment().job;
    if !matches!(job, Job::Replay(_) | Job::Diff(_)) {
        memory::avoid_huge_pages();
    }
    let result = match job {
        Job::Record(args) => record::record(*args),
        Job::Dump(args) => dump::dump(*args),
        Job::Agent(args) => agent::agent(*args),
        Job::Replay(args) => replay::replay(*args),
        Job::Io(args) => io::io(*args),
        Job::Diff(args) => diff::diff(*args),
        Job::Completions(args) => manual::completions(args),
        Job::Watch(args) => watch::watch(*args),
        Job::Top(args) => top::top(*args),
        Job::Doctor => doctor::doctor(),
        Job::Man => manual::man(),
    };
    result.unwrap_or_else(|error| {
        terminal::error(&error);
        ExitCode::from(if error.is::<args::WrongCall>() { 2 } else { 1 })
    })
}
