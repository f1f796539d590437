//! `stackreel completions`: a script for a shell, made from the definitions of the arguments.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::stdio::StandardOutput;

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that is to read them
    shell: Shell,
}

pub fn run(args: CompletionsArgs, mut cli: Command) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "stackreel", &mut script);
    StandardOutput.write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
