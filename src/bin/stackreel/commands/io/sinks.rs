//! The sinks behind `-fields` and `-flamegraphTool`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use stackreel::Profile;
use stackreel::pipeline::profile::SelectError;
use stackreel::pipeline::{Field, Selection, Sink, View};
use stackreel::sinks::{FileSink, Folded, OutputFile};

use crate::sudo;

/// The profile with `-fields` as its frames, which is computed once for all outputs.
pub struct ByFields {
    fields: Vec<Field>,
    profile: OnceLock<Result<Profile, SelectError>>,
}

impl ByFields {
    pub fn new(fields: &[Field]) -> Arc<Self> {
        Arc::new(Self { fields: fields.into(), profile: OnceLock::new() })
    }
}

/// Gives a sink the regrouped profile in place of the original, and no events or samples.
pub struct Regrouped(pub Arc<ByFields>, pub Box<dyn Sink>);

impl Sink for Regrouped {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        match self.0.profile.get_or_init(|| profile.regroup(&self.0.fields)) {
            Ok(regrouped) => self.1.profile(regrouped),
            Err(error) => Err(error.clone().into()),
        }
    }

    fn numbered_copy(&mut self, number: u32, views: &[View]) -> io::Result<Option<Box<dyn Sink>>> {
        // The copy gets an earlier profile, so it must not share the regrouped one.
        Ok(self
            .1
            .numbered_copy(number, views)?
            .map(|copy| Box::new(Self(ByFields::new(&self.0.fields), copy)) as _))
    }
}

/// Pipes folded stacks to a program, and keeps what it prints.
pub struct FlameGraphTool {
    pub program: PathBuf,
    pub selection: Selection,
    /// `None` is standard output.
    pub file: Option<(PathBuf, OutputFile)>,
}

impl FlameGraphTool {
    fn draw(&self, profile: &Profile) -> io::Result<Vec<u8>> {
        let mut child =
            crate::allocator::command(&self.program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut input = child.stdin.take().map(|input| Folded::new(input).select(self.selection.clone()));
        // A failed write is ignored: the program may stop reading early, and its exit status decides.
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

impl Sink for FlameGraphTool {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let failed = |error| io::Error::other(format!("-flamegraphTool {}: {error}", self.program.display()));
        let picture = self.draw(profile).map_err(failed)?;
        match &self.file {
            Some((_, file)) => file.write(|file| file.write_all(&picture)),
            None => crate::stdio::StandardOutput.write_all(&picture),
        }
    }

    fn numbered_copy(&mut self, number: u32, _: &[View]) -> io::Result<Option<Box<dyn Sink>>> {
        let path = self.file.as_ref().and_then(|(path, _)| FileSink::numbered_path(path, number));
        let Some(path) = path else { return Ok(None) };
        if path.exists() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let file = Some((path.clone(), sudo::output_file(&path)?));
        Ok(Some(Box::new(Self { program: self.program.clone(), selection: self.selection.clone(), file })))
    }
}
