//! What `stackreel io` puts before its outputs: the regrouping by fields, and another program to draw.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use stackreel::Profile;
use stackreel::pipeline::{Field, SelectError, Selection, Sink};
use stackreel::sinks::{Folded, OutputFile};

/// The profile by fields, which is made once for all outputs.
pub struct ByFields {
    pub fields: Vec<Field>,
    pub profile: OnceLock<Result<Profile, SelectError>>,
}

/// A sink that sees nothing but that profile.
pub struct Regrouped(pub Arc<ByFields>, pub Box<dyn Sink>);

impl Sink for Regrouped {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        match self.0.profile.get_or_init(|| profile.regroup(&self.0.fields)) {
            Ok(regrouped) => self.1.profile(regrouped),
            Err(error) => Err(error.clone().into()),
        }
    }
}

/// Pipes folded stacks to a program, and keeps what it prints.
pub struct Tool {
    pub program: PathBuf,
    pub selection: Selection,
    /// Standard output, if there is none.
    pub file: Option<OutputFile>,
}

impl Tool {
    fn draw(&self, profile: &Profile) -> io::Result<Vec<u8>> {
        let mut child =
            crate::memory::command(&self.program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut input = child.stdin.take().map(|input| Folded::new(input).select(self.selection.clone()));
        // Whether it has read enough is for the program to say.
        let output = std::thread::scope(|scope| {
            scope.spawn(move || input.take().map(|mut it| it.profile(profile)));
            child.wait_with_output()
        })?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(io::Error::other(output.status.to_string()))
        }
    }
}

impl Sink for Tool {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let failed = |error| io::Error::other(format!("-flamegraphTool {}: {error}", self.program.display()));
        let picture = self.draw(profile).map_err(failed)?;
        match &self.file {
            Some(file) => file.write(|file| file.write_all(&picture)),
            None => crate::outputs::StandardOutput.write_all(&picture),
        }
    }
}
