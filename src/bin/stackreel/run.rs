//! What `record` and `replay` share: run the profiler, show how it goes, and say what came of it.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use stackreel::debuginfod::Downloads;
use stackreel::pipeline::{Filter, Selection, Sink, Source, UnwindMethod};
use stackreel::sinks::{FileSink, Format, MetricsServer};
use stackreel::{Builder, Handle, LocalResolver, Profiler};

use crate::args::{Processing, UnwindName};
use crate::empty::EmptyReplay;
use crate::outputs::{Output, reader_has_left};
use crate::signals::{Signal, Signals};
use crate::{symbols, terminal};

const TICK: Duration = Duration::from_millis(100);
/// A second Ctrl-C this long after the first gives up on the outputs.
const PATIENCE: Duration = Duration::from_secs(1);

/// Outputs that have been checked, and are ready for a source.
pub struct Run {
    outputs: Vec<Output>,
    sinks: Vec<Box<dyn Sink>>,
    selection: Selection,
    resolver: LocalResolver,
    downloads: Downloads,
    pub filter: Option<Filter>,
    pub server: Option<MetricsServer>,
}

/// How a run ended. Its errors have been shown.
pub struct Outcome {
    pub succeeded: bool,
    pub stopped_by: Option<Signal>,
}

impl Run {
    pub fn prepare(outputs: Vec<Output>, selection: Selection, processing: &Processing) -> Result<Self> {
        let (resolver, downloads) = symbols::resolver(processing)?;
        let sinks = outputs.iter().map(Output::open).collect::<Result<_>>()?;
        Ok(Self { outputs, sinks, selection, resolver, downloads, filter: None, server: None })
    }

    pub fn sinks_mut(&mut self) -> impl Iterator<Item = (&Output, &mut Box<dyn Sink>)> {
        self.outputs.iter().zip(&mut self.sinks)
    }

    /// With `signals`, one of them ends the run early with complete outputs.
    pub fn run(
        self,
        source: impl Source + 'static,
        processing: &Processing,
        doing: &str,
        signals: Option<&mut Signals>,
    ) -> Result<Outcome> {
        let builder = Profiler::builder(source).resolver(self.resolver);
        let builder = configure(builder, processing, self.filter.clone().unwrap_or_default());
        let builder = self.sinks.into_iter().fold(builder, Builder::sink);
        let (summary, table) = std::sync::mpsc::channel();
        let has_table = !self
            .outputs
            .iter()
            .any(|it| it.is_standard_output() && matches!(it.format, Format::Top | Format::Stacks));
        let builder =
            builder.sink(terminal::Summary { selection: self.selection.clone(), has_table, summary });
        let builder = crate::serve::add(builder, self.server)?.sink(crate::memory::Trimmer::default());
        // A live source knows more, and explains by itself.
        let explains = signals.is_none().then(|| EmptyReplay::new(self.filter.is_some()));
        let builder = explains.into_iter().fold(builder, Builder::sink);
        let profiler = builder.sink(terminal::Warnings::default()).start()?;
        let stopped_by = watch(profiler.handle(), &self.downloads, &self.outputs, doing, signals);
        terminal::clear_progress();
        let stopped_by = stopped_by.unwrap_or_else(|error| {
            terminal::error(error);
            std::process::exit(1)
        });

        let (profile, causes, completed) = match profiler.wait() {
            Ok(profile) => (profile, Vec::new(), (0..=self.outputs.len()).collect()),
            Err(error) => (*error.profile, error.causes, error.completed_sinks),
        };
        let ends_quietly = reader_has_left() && self.outputs.iter().any(Output::streams_rows);
        if !completed.is_empty() && !ends_quietly {
            let has_one_view = |it: &Output| {
                it.format.has_one_view()
                    && it.selection.view.is_none()
                    && FileSink::paths(&it.path, it.format, &profile).len() == 1
            };
            if self.selection.view.is_none() && self.outputs.iter().any(has_one_view) {
                terminal::other_views(&profile, &self.selection);
            }
            if self.outputs.iter().all(|it| it.function.is_none()) {
                table.try_iter().for_each(terminal::show);
            }
            let files = completed.iter().filter_map(|place| self.outputs.get(*place));
            let files = files
                .filter(|it| !it.is_standard_output())
                .flat_map(|it| FileSink::paths(&it.path, it.format, &profile));
            terminal::closing_line(
                &profile,
                &files.map(|path| path.display().to_string()).collect::<Vec<_>>(),
            );
            let pages =
                completed.iter().filter_map(|place| self.outputs.get(*place)).filter(|it| it.is_to_open);
            pages
                .flat_map(|it| FileSink::paths(&it.path, it.format, &profile).into_iter().take(1))
                .for_each(|it| crate::page::open(&it));
        }
        // The process is about to end, and freeing a large profile takes a while.
        std::mem::forget(profile);
        causes.iter().for_each(terminal::error);
        Ok(Outcome { succeeded: causes.is_empty(), stopped_by })
    }
}

/// Starts a run that has no outputs, and shows only its warnings.
pub fn start_plain(
    source: impl Source + 'static,
    processing: &Processing,
    filter: Filter,
) -> Result<Profiler> {
    let builder = Profiler::builder(source).resolver(symbols::resolver(processing)?.0);
    Ok(configure(builder, processing, filter).sink(terminal::Warnings::default()).start()?)
}

pub fn configure(builder: Builder, processing: &Processing, filter: Filter) -> Builder {
    let mut builder = builder.filter(processing.showing.apply(filter));
    for (key, value) in &processing.tag {
        builder = builder.tag(&format!("{key}={value}"));
    }
    for (key, value) in &processing.label {
        builder = builder.label(key, value);
    }
    match processing.unwind {
        None => builder,
        Some(UnwindName::Auto | UnwindName::Dwarf) => builder.unwind(UnwindMethod::Dwarf),
        Some(UnwindName::Fp) => builder.unwind(UnwindMethod::FramePointers),
    }
}

/// Returns when the run is over, with the signal that ended it.
fn watch(
    handle: &Handle,
    downloads: &Downloads,
    outputs: &[Output],
    doing: &str,
    mut signals: Option<&mut Signals>,
) -> Result<Option<Signal>> {
    let streams_rows = outputs.iter().any(Output::streams_rows);
    let mut stopped: Option<(Signal, Instant)> = None;
    while !handle.wait_timeout(TICK) {
        for signal in signals.iter_mut().flat_map(|signals| signals.arrived()) {
            if signal.is_from_terminal && stopped.is_some_and(|(_, when)| when.elapsed() > PATIENCE) {
                bail!("interrupted again; only a capture keeps what was recorded");
            }
            stopped.get_or_insert((signal, Instant::now()));
        }
        let is_unread = streams_rows && reader_has_left() && signals.is_some();
        if stopped.is_some() || is_unread || handle.progress().failed_sinks >= outputs.len() {
            handle.stop();
        }
        if streams_rows && std::io::stdout().is_terminal() {
            continue;
        }
        terminal::show_progress(
            if stopped.is_some() { "finishing" } else { doing },
            handle.progress(),
            downloads,
        );
    }
    Ok(stopped.map(|(signal, _)| signal))
}
