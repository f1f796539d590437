//! The `stackreel` command: arguments, progress and exit status around the library.
//!
//! `commands` has a file for each subcommand. Those use `flags` for the groups of flags that they share, and
//! `run` to start a profiler and see it to its end. The files beside this one use none of the three.
#![expect(clippy::disallowed_methods, reason = "the command is outside the sans-IO core")]

#[macro_use]
mod error;

mod allocator;
mod commands;
mod flags;
mod input;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod name_service;
mod named_pipe;
mod output;
mod run;
mod stdio;
mod sudo;
mod terminal;

use std::process::ExitCode;

fn main() -> ExitCode {
    allocator::spare_address_space();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    name_service::use_built_in_modules();
    commands::Cli::from_environment().run().unwrap_or_else(|error| {
        terminal::error(&error);
        ExitCode::from(if error.is::<error::UsageError>() { 2 } else { 1 })
    })
}
