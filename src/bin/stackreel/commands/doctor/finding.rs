//! One line of the doctor's report.

use std::io::Write;

use stackreel::sinks::printable;

use crate::stdio::StandardOutput;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Fine,
    /// Something is missing from a profile, or some mode is.
    Limit,
    Failure,
}

pub struct Finding {
    pub state: State,
    pub subject: &'static str,
    pub text: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn fine(subject: &'static str, text: impl Into<String>) -> Self {
        Self { state: State::Fine, subject, text: text.into(), fix: None }
    }

    pub fn limit(subject: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { state: State::Limit, fix: Some(fix.into()), ..Self::fine(subject, text) }
    }

    pub fn failure(subject: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { state: State::Failure, ..Self::limit(subject, text, fix) }
    }

    pub fn print(&self) -> std::io::Result<()> {
        let state = match self.state {
            State::Fine => "ok",
            State::Limit => "limited",
            State::Failure => "FAILS",
        };
        writeln!(StandardOutput, "  {state:8} {:20} {}", self.subject, printable(&self.text))
    }
}
