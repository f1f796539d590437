//! Turns the output flags into sinks, all checked before anything runs.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};
use stackreel::SourceFiles;
use stackreel::pipeline::{Selection, Sink, View};
use stackreel::sinks::{FileSink, Format, FunctionReport, MetricsFormat, OutputFile, Page};

use crate::args::{self, WrongCall};
use crate::values;

pub const STANDARD_STREAM: &str = "-";

pub struct Output {
    pub path: PathBuf,
    pub format: Format,
    pub selection: Selection,
    /// For a page: where its source text comes from, and whether to open it once it is written.
    sources: Option<SourceFiles>,
    pub is_to_open: bool,
    /// The function that standard output describes, in place of the top ones.
    pub function: Option<String>,
}

impl args::Outputs {
    pub fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        (selection.view, selection.value) = (self.view.clone(), self.value.clone());
        selection
    }

    /// Whether a profile is to go anywhere in particular.
    pub fn names_any(&self) -> bool {
        !self.output.is_empty() || !self.of_views().is_empty()
    }

    /// The outputs whose flags say which view they are of, each after that view's name.
    pub fn of_views(&self) -> Vec<(&'static str, Output)> {
        let flags = [
            (&self.profile_output, Format::Pprof, View::ON_CPU),
            (&self.offcpu_output, Format::Pprof, View::OFF_CPU),
            (&self.perf_data_output, Format::PerfData, View::ON_CPU),
        ];
        let output = |(path, format, view): (&Option<PathBuf>, _, _)| {
            // Time on the CPU comes first in any recording, but perf's has another name for it.
            let selection =
                if view == View::ON_CPU { Selection::default() } else { Selection::of_view(view) };
            Some((view, Output::new(path.clone()?, format, selection)))
        };
        flags.into_iter().filter_map(output).collect()
    }

    /// The report on one function, for standard output.
    pub fn function(&self, name: &str) -> Result<Output> {
        Ok(Output {
            path: STANDARD_STREAM.into(),
            format: Format::Top,
            selection: self.selection(),
            sources: self.page.sources()?.or_else(|| crate::page::source_files().folder(".").ok()),
            is_to_open: false,
            function: Some(name.into()),
        })
    }

    /// The form of `format` that other flags ask for.
    pub fn variant_of(&self, format: Format) -> Format {
        match format {
            Format::Metrics(MetricsFormat::Text) if self.per_pid => {
                Format::Metrics(MetricsFormat::TextByProcess)
            }
            Format::Capture if self.raw_capture => Format::RawCapture,
            format => format,
        }
    }

    /// The outputs that were named, or else `defaults`.
    pub fn plan(&self, defaults: Vec<(PathBuf, Format)>) -> Result<Vec<Output>> {
        let mut chosen = if self.names_any() { Vec::new() } else { defaults };
        for path in &self.output {
            let Some(format) = Format::of_path(path).or(self.format) else {
                let (path, endings) = (path.display(), values::endings());
                bail!(WrongCall(format!(
                    "what format is {path} to have? End it in, or give --format, one of {endings}"
                )));
            };
            chosen.push((path.clone(), format));
        }
        chosen.extend(self.stats_json.iter().map(|path| (path.clone(), Format::Stats)));
        chosen
            .extend(self.pmu_output.iter().map(|path| (path.clone(), Format::Metrics(metrics_format(path)))));
        chosen.iter_mut().for_each(|(_, format)| *format = self.variant_of(*format));
        let (to_open, sources) = (self.page.to_open(&mut chosen)?, self.page.sources()?);
        let outputs = chosen.into_iter().enumerate().map(|(index, (path, format))| Output {
            path,
            format,
            selection: self.selection(),
            sources: sources.clone(),
            is_to_open: to_open == Some(index),
            function: None,
        });
        let outputs: Vec<_> = outputs.chain(self.of_views().into_iter().map(|(_, output)| output)).collect();
        for (index, output) in outputs.iter().enumerate() {
            if outputs[..index].iter().any(|earlier| is_same(&earlier.path, &output.path)) {
                bail!(WrongCall(format!("two outputs would go to {}", output.path.display())));
            }
        }
        Ok(outputs)
    }
}

fn metrics_format(path: &Path) -> MetricsFormat {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("json") => MetricsFormat::Json,
        Some("prom") => MetricsFormat::Prometheus,
        _ => MetricsFormat::Text,
    }
}

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same(one: &Path, other: &Path) -> bool {
    let full = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
    };
    full(one).is_some_and(|one| Some(one) == full(other))
}

impl Output {
    pub fn new(path: PathBuf, format: Format, selection: Selection) -> Self {
        Self { path, format, selection, sources: None, is_to_open: false, function: None }
    }

    pub fn is_standard_output(&self) -> bool {
        self.path == Path::new(STANDARD_STREAM)
    }

    pub fn lists_calls(&self) -> bool {
        matches!(self.format, Format::CallsCsv | Format::CallsJson)
    }

    /// Whether it prints while a run goes on, which then lasts only as long as it is read.
    pub fn streams_rows(&self) -> bool {
        self.lists_calls() && self.is_standard_output()
    }

    /// Whether writing it would replace the file at `path`.
    pub fn replaces(&self, path: &Path) -> bool {
        let written = FileSink::paths(&self.path, self.format, &Default::default());
        let moved_aside =
            written.iter().filter(|_| self.format.is_capture()).map(|it| it.with_added_extension("old"));
        moved_aside.chain(written.clone()).any(|it| is_same(&it, path))
    }

    pub fn open(&self) -> Result<Box<dyn Sink>> {
        let sources = self.sources.clone();
        if let Some(name) = &self.function {
            let report = FunctionReport::new(StandardOutput, name).select(self.selection.clone());
            return Ok(Box::new(report.sources(sources.unwrap_or_default())));
        }
        let read = move |path: &str| sources.as_ref()?.read(path);
        if self.is_standard_output() {
            if !self.format.is_text() && io::stdout().is_terminal() {
                bail!(WrongCall("that format is binary; send standard output to a file or a pipe".into()));
            }
            return Ok(match self.format {
                Format::Page => {
                    Box::new(Page::new(StandardOutput).select(self.selection.clone()).sources(read))
                }
                format => format.sink(StandardOutput, self.selection.clone()),
            });
        }
        let sink = FileSink::new(&self.path, self.format)?.select(self.selection.clone()).sources(read);
        Ok(Box::new(match sudo_caller() {
            Some((user, group)) => sink.owner(user, group),
            None => sink,
        }))
    }
}

/// A file that can be written, and that belongs to the caller under `sudo`.
pub fn file(path: &Path) -> io::Result<OutputFile> {
    let file = OutputFile::new(path)?;
    Ok(match sudo_caller() {
        Some((user, group)) => file.owner(user, group),
        None => file,
    })
}

pub fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| rustix::process::geteuid().is_root())
}

/// Standard output, whose reader may leave early, as `head` does.
pub struct StandardOutput;

static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

pub fn reader_has_left() -> bool {
    READER_HAS_LEFT.load(Relaxed)
}

fn unless_closed<T>(result: io::Result<T>, instead: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            READER_HAS_LEFT.store(true, Relaxed);
            Ok(instead)
        }
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))),
        written => written,
    }
}

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}
