//! One output of a run: where it goes, in what format, and the sink that writes it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Result;
use stackreel::pipeline::{Selection, Sink};
use stackreel::sinks::{FileSink, Format, FunctionReport, Layout, MetricsFormat, Page, Top};
use stackreel::{CodeFiles, SourceFiles};

use crate::error::UsageError;
use crate::stdio::{StandardOutput, is_standard, names_standard_output};
use crate::{named_pipe, sudo, terminal};

/// The columns of a table that are not a function's name: the figures, and a binary's name.
const BESIDE_NAME: usize = 60;
const MIN_NAME_WIDTH: usize = 40;

pub struct Output {
    pub path: PathBuf,
    pub format: Format,
    pub selection: Selection,
    /// Where a page or a function's report finds source text.
    pub sources: Option<SourceFiles>,
    pub opens_in_browser: bool,
    /// For `replay --function`: the function to report on, in place of the top functions.
    pub function: Option<String>,
    /// The shape of a text table, if any flag chose one.
    pub layout: Option<Layout>,
    /// Whether `--asm` was given.
    pub has_assembly: bool,
    /// Where the binaries are found for that. It is set when the run is prepared.
    pub code: Option<CodeFiles>,
}

impl Output {
    pub fn new(path: PathBuf, format: Format, selection: Selection) -> Self {
        Self {
            path,
            format,
            selection,
            sources: None,
            opens_in_browser: false,
            function: None,
            layout: None,
            has_assembly: false,
            code: None,
        }
    }

    pub fn is_standard_output(&self) -> bool {
        is_standard(&self.path)
    }

    pub fn lists_calls(&self) -> bool {
        matches!(self.format, Format::CallsCsv | Format::CallsJson | Format::CallsParquet)
    }

    /// Whether it prints rows during the run. Such a run ends when the reader closes the pipe.
    pub fn streams_rows(&self) -> bool {
        self.lists_calls() && self.is_standard_output()
    }

    /// Whether it goes to standard output in a format that other lines there would damage. Tables are for people,
    /// and the rows of calls are printed among the command's own lines, as strace does.
    pub fn needs_standard_output_alone(&self) -> bool {
        use {Format::*, MetricsFormat::*};
        let may_share =
            matches!(self.format, Top | Stacks | Metrics(Text | TextByProcess) | CallsCsv | CallsJson);
        (self.is_standard_output() || names_standard_output(&self.path)) && !may_share
    }

    /// Whether writing it would replace the file at `path`.
    pub fn replaces(&self, path: &Path) -> bool {
        let written = FileSink::paths(&self.path, self.format, &Default::default());
        let moved_aside =
            written.iter().filter(|_| self.format.is_capture()).map(|it| it.with_added_extension("old"));
        moved_aside.chain(written.clone()).any(|it| is_same_file(&it, path))
    }

    pub fn open(&self) -> Result<Box<dyn Sink>> {
        self.format.check().map_err(|error| UsageError(format!("{}: {error}", self.path.display())))?;
        let sources = self.sources.clone();
        if let Some(name) = &self.function {
            let report = FunctionReport::new(StandardOutput, name).select(self.selection.clone());
            let report = self.code.clone().into_iter().fold(report, FunctionReport::assembly);
            let report = self.layout.map(|it| it.rows).into_iter().fold(report, FunctionReport::rows);
            return Ok(Box::new(report.sources(sources.unwrap_or_default())));
        }
        let read = move |path: &str| sources.as_ref()?.read(path);
        if self.is_standard_output() {
            if !self.format.is_text() && io::stdout().is_terminal() {
                bail_usage!("that format is binary; send standard output to a file or a pipe");
            }
            return Ok(match self.format {
                Format::Page => {
                    let page = Page::new(StandardOutput).select(self.selection.clone()).sources(read);
                    Box::new(self.code.clone().into_iter().fold(page, Page::assembly))
                }
                Format::Top => {
                    let columns = terminal::columns(io::stdout()).unwrap_or(usize::MAX);
                    let table = Top::new(StandardOutput)
                        .name_width(columns.saturating_sub(BESIDE_NAME).max(MIN_NAME_WIDTH));
                    Box::new(table.select(self.selection.clone()).layout(self.layout.unwrap_or_default()))
                }
                format => format.sink(StandardOutput, self.selection.clone()),
            });
        }
        let sink = FileSink::new(&self.path, self.format)?.select(self.selection.clone()).sources(read);
        let sink =
            sink.layout(self.layout.unwrap_or_default()).while_waiting_for_reader(named_pipe::keep_waiting);
        let sink = self.code.clone().into_iter().fold(sink, FileSink::assembly);
        Ok(Box::new(match sudo::caller() {
            Some((user, group)) => sink.owner(user, group),
            None => sink,
        }))
    }
}

/// Fails if two of the outputs' `paths` lead to one file.
pub fn check_distinct(paths: &[&PathBuf]) -> Result<()> {
    for (index, path) in paths.iter().enumerate() {
        if paths[..index].iter().any(|earlier| is_same_file(earlier, path)) {
            bail_usage!("two outputs would go to {}", path.display());
        }
    }
    Ok(())
}

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let full = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
    };
    full(one).is_some_and(|one| Some(one) == full(other))
}
