//! One HTML file with every view of a profile. Its script and styles are in `assets`.

mod buckets;
mod comparison;
mod describe;
mod document;
mod excerpts;
mod html;
mod io_tables;
mod scheduling;

use std::io::{self, Write};

use buckets::Buckets;
pub(crate) use comparison::Comparison;

use crate::pipeline::{Event, Profile, Selection, Sink, UnwoundSample};

/// Gives the text of the source file that a profile has at a path.
type SourceReader = Box<dyn Fn(&str) -> Option<String> + Send>;

/// What a page needs beside the profile, which is gathered during the run.
#[derive(Default)]
pub(super) struct PageInput {
    buckets: Buckets,
    notes: Vec<String>,
    pub sources: Option<SourceReader>,
}

impl PageInput {
    pub(super) fn event(&mut self, event: &Event) {
        self.buckets.event(event);
    }

    pub(super) fn sample(&mut self, sample: &UnwoundSample<'_>) {
        self.buckets.sample(sample);
    }

    /// Call it once a profile has been written, in case another interval follows.
    pub(super) fn restart(&mut self) {
        self.buckets.restart();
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

/// Writes every view to one page that needs no network: a flame graph, tables of functions and
/// lines, and a timeline. Given only a finished profile, it leaves the timeline out.
pub struct Page<W> {
    output: W,
    selection: Selection,
    page_input: PageInput,
}

impl<W: Write> Page<W> {
    /// A sink that writes to `output`.
    pub fn new(output: W) -> Self {
        Self { output, selection: Selection::default(), page_input: PageInput::default() }
    }

    /// Opens with this view or value.
    #[must_use]
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Adds a line of text to the top of the page.
    #[must_use]
    pub fn note(mut self, text: &str) -> Self {
        self.page_input.notes.push(text.into());
        self
    }

    /// Shows the text of sampled lines. `read` is asked for each source file by the path that the
    /// profile has, which its target chose; [`SourceFiles`](crate::SourceFiles) reads those safely.
    #[must_use]
    pub fn sources(mut self, read: impl Fn(&str) -> Option<String> + Send + 'static) -> Self {
        self.page_input.sources = Some(Box::new(read));
        self
    }
}

impl<W: Write + Send> Sink for Page<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.page_input.event(event);
        Ok(())
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.page_input.sample(sample);
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let written = self.page_input.write(profile, &self.selection, &mut self.output);
        self.page_input.restart();
        written
    }
}
