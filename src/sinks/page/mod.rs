//! One HTML file with every view of a profile. Its script and styles are in `assets`.

mod buckets;
mod comparison;
mod describe;
mod document;
mod excerpts;
mod html;
mod instructions;
mod io_tables;
mod memory;
mod numbers;
mod scheduling;

use std::io::{self, Write};
use std::sync::Arc;

use buckets::Buckets;
pub(crate) use comparison::{ComparedView, write_comparison};
pub(crate) use memory::Watched;
use parking_lot::Mutex;

use super::common::memory_answer::MemoryAnswer;
use crate::host::CodeFiles;
use crate::pipeline::{Event, Profile, Selection, Sink, UnwoundSample};

/// Gives the text of the source file that a profile has at a path.
type SourceReader = Arc<Mutex<dyn Fn(&str) -> Option<String> + Send>>;

/// What a page needs beside the profile, which is gathered during the run.
#[derive(Default)]
pub(super) struct PageInput {
    pub buckets: Buckets,
    notes: Vec<String>,
    /// What it leads with, in place of what the view `resident` says.
    answer: Option<MemoryAnswer>,
    watched: Option<Watched>,
    pub sources: Option<SourceReader>,
    pub code: Option<CodeFiles>,
}

impl PageInput {
    /// What a second page of the same run needs.
    pub(super) fn copy(&self) -> Self {
        let (buckets, sources, code) = (self.buckets.clone(), self.sources.clone(), self.code.clone());
        Self { buckets, sources, code, ..Self::default() }
    }

    pub(super) fn write(
        &self,
        profile: &Profile,
        selection: &Selection,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        html::write(&describe::describe(self, profile, selection)?, output)
    }
}

sink_struct! {
    /// Writes every view to one page that needs no network: a flame graph, tables of functions and
    /// lines, and a timeline. Given only a finished profile, it has a timeline only for memory.
    /// It opens with the selected view and value.
    Page, input: PageInput = PageInput::default()
}

impl<W: Write> Page<W> {
    /// Adds a line of text to the top of the page.
    #[must_use]
    pub(crate) fn note(mut self, text: &str) -> Self {
        self.input.notes.push(text.into());
        self
    }

    #[cfg(feature = "live")]
    pub(crate) fn answer(mut self, answer: Option<MemoryAnswer>) -> Self {
        self.input.answer = answer;
        self
    }

    /// Adds a watch's limit and readings to the chart of memory.
    #[cfg(feature = "live")]
    pub(crate) fn watched(mut self, watched: Option<Watched>) -> Self {
        self.input.watched = watched;
        self
    }

    /// Shows the instructions of the hottest functions, from the binaries that `files` finds.
    #[must_use]
    pub fn assembly(mut self, files: CodeFiles) -> Self {
        self.input.code = Some(files);
        self
    }

    /// Shows the text of sampled lines. `read` is asked for each source file by the path that the
    /// profile has, which its target chose; [`SourceFiles`](crate::SourceFiles) reads those safely.
    #[must_use]
    pub fn sources(mut self, read: impl Fn(&str) -> Option<String> + Send + 'static) -> Self {
        self.input.sources = Some(Arc::new(Mutex::new(read)));
        self
    }
}

impl<W: Write + Send> Sink for Page<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.input.buckets.event(event);
        Ok(())
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.input.buckets.sample(sample);
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let written = self.input.write(profile, &self.selection, &mut self.output);
        self.input.buckets.restart();
        written
    }
}
