//! `stackreel doctor`: what works on this machine, and the fix for what does not.

mod findings;
mod machine;
mod trials;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use stackreel::sinks::printable;

use crate::outputs::StandardOutput;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Fine,
    /// Something is missing from a profile, or some mode is.
    Limit,
    Failure,
}

struct Finding {
    state: State,
    subject: &'static str,
    text: String,
    fix: Option<String>,
}

impl Finding {
    fn fine(subject: &'static str, text: impl Into<String>) -> Self {
        Self { state: State::Fine, subject, text: text.into(), fix: None }
    }

    fn limit(subject: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { state: State::Limit, fix: Some(fix.into()), ..Self::fine(subject, text) }
    }

    fn failure(subject: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { state: State::Failure, ..Self::limit(subject, text, fix) }
    }

    fn print(&self) -> std::io::Result<()> {
        let state = match self.state {
            State::Fine => "ok",
            State::Limit => "limited",
            State::Failure => "FAILS",
        };
        writeln!(StandardOutput, "  {state:8} {:20} {}", self.subject, printable(&self.text))
    }
}

/// Fails only if no mode works.
pub fn doctor() -> Result<ExitCode> {
    let findings = findings::of(&machine::Machine::inspect());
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
