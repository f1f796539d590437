//! `stackreel completions`: a script for a shell, made from the definitions of the arguments.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use crate::stdio::StandardOutput;

pub fn run(shell: Shell, mut cli: Command) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "stackreel", &mut script);
    StandardOutput.write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
