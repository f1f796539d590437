//! `stackreel doctor`: what works on this machine, and the fix for what does not.

mod checks;
mod finding;
mod machine;
mod trials;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use stackreel::sinks::printable;

use crate::stdio::StandardOutput;
use finding::{Finding, State};

/// Fails only if no mode works.
pub fn run() -> Result<ExitCode> {
    let findings = checks::of(&machine::Machine::inspect());
    writeln!(StandardOutput, "This machine, for this user")?;
    findings.iter().try_for_each(Finding::print)?;

    writeln!(StandardOutput, "\nTrials")?;
    let mut any_works = false;
    for trial in trials::all() {
        trial.print()?;
        any_works |= trial.state != State::Failure;
    }
    Finding::fine("replay, diff", "need no privileges").print()?;

    let mut fixes = indexmap::IndexMap::<_, Vec<_>>::new();
    for Finding { subject, fix, .. } in &findings {
        fix.iter().for_each(|fix| fixes.entry(fix).or_default().push(*subject));
    }
    if !fixes.is_empty() {
        writeln!(StandardOutput, "\nFixes")?;
    }
    for (fix, subjects) in fixes {
        writeln!(StandardOutput, "  {}:\n      {}", subjects.join(", "), printable(fix))?;
    }
    Ok(if any_works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
