//! A run that writes outputs and ends with a summary, as those of `record`, `replay`, `dump` and `io` do.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Result, bail};
use stackreel::debuginfod::Downloads;
use stackreel::pipeline::{Filter, Selection, Sink, Source};
use stackreel::sinks::{Format, Growth, Layout, MetricsServer};
use stackreel::sources::{Live, Target};
use stackreel::{Builder, CpuTrigger, Handle, LocalResolver, Profiler};

use super::closing::Closing;
use super::empty::{EmptyReplay, LabelKeys};
use super::numbered::NumberedOutputs;
use super::signals;
use super::summary::{Summarizer, Summary};
use super::supervisor::{Action, Phase, Subject, Supervisor};
use crate::allocator::HeapTrimmer;
use crate::flags::ProcessingFlags;
use crate::output::Output;
use crate::stdio::is_pipe_closed;
use crate::terminal;

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

/// Outputs that have been checked, and are ready for a source.
pub struct Run<'a> {
    outputs: Vec<Output>,
    sinks: Vec<Box<dyn Sink>>,
    selection: Selection,
    processing: &'a ProcessingFlags,
    resolver: LocalResolver,
    downloads: Downloads,
    pub options: RunOptions,
}

/// The settings that only some subcommands have.
#[derive(Default)]
pub struct RunOptions {
    pub filter: Option<Filter>,
    /// The labels to list if the filter leaves no samples.
    pub label_keys: LabelKeys,
    pub slower_than: Option<Duration>,
    pub server: Option<MetricsServer>,
    /// The table that the summary shows, if flags chose one and no output takes it.
    pub layout: Option<Layout>,
    /// The recording that is replayed, if a suggested command can name it.
    pub input: Option<PathBuf>,
    /// Whether all the time of some targets is sampled, so that what is missing was spent waiting.
    pub samples_all_time: bool,
    pub keep_last: Option<Duration>,
    pub trigger: Option<CpuTrigger>,
}

impl<'a> Run<'a> {
    pub fn prepare(
        mut outputs: Vec<Output>,
        selection: Selection,
        processing: &'a ProcessingFlags,
    ) -> Result<Self> {
        let (resolver, downloads) = processing.resolver()?;
        if outputs.iter().any(|it| it.has_assembly) {
            if outputs.iter().all(|it| it.function.is_none() && it.format != Format::Page) {
                bail_usage!("--asm needs a page to write, or `stackreel replay FILE --function NAME`");
            }
            if processing.frames.by == "function" {
                bail_usage!("--asm needs the addresses that --by function merges");
            }
            outputs.iter_mut().for_each(|output| output.code = Some(resolver.code_files()));
        }
        for output in outputs.iter_mut().filter(|it| it.function.is_some()) {
            output.sources = output.sources.take().map(|files| files.fetching(&resolver));
        }
        let sinks = outputs.iter().map(Output::open).collect::<Result<_>>()?;
        Ok(Self {
            outputs,
            sinks,
            selection,
            processing,
            resolver,
            downloads,
            options: RunOptions::default(),
        })
    }

    pub fn sinks_mut(&mut self) -> impl Iterator<Item = (&Output, &mut Box<dyn Sink>)> {
        self.outputs.iter().zip(&mut self.sinks)
    }

    /// Records `command`, run as `user`, or `attached` if there is that. `prepare` gets the name of what is recorded.
    pub fn record(
        live: &Live,
        command: &[OsString],
        user: Option<&str>,
        attached: Option<Target>,
        prepare: impl Fn(&str) -> Result<Self>,
    ) -> Result<ExitCode> {
        signals::catch_early_write_request()?;
        // Mistakes in the outputs are found before the target is touched.
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let run = prepare(&program.unwrap_or_default().to_string_lossy())?;
        let takes_standard_output = run.outputs.iter().any(Output::needs_standard_output_alone);
        // The name of a running target is known only after attaching, so its outputs are prepared again.
        let run = attached.is_none().then_some(run);
        let mut subject = Subject::new(command, user, attached)?;
        if takes_standard_output {
            subject.divert_standard_output();
        }
        let (source, supervisor) = subject.start(live)?;
        let run = run.map_or_else(|| prepare(source.subject()), Ok)?;
        run.run(source, supervisor, "recording (Ctrl-C to finish)")
    }

    /// Reads a recording to its end. `activity` is the word on the progress line.
    pub fn replay(self, source: impl Source + 'static, activity: &str) -> Result<ExitCode> {
        self.run(source, Supervisor::replay()?, activity)
    }

    fn run(
        mut self,
        source: impl Source + 'static,
        mut supervisor: Supervisor,
        activity: &str,
    ) -> Result<ExitCode> {
        let is_live = supervisor.is_live();
        let (sender, summaries) = mpsc::channel();
        let profiler = self.start(source, is_live, sender)?;
        let wrote_all_copies = self.supervise(&mut supervisor, profiler.handle(), activity);
        let (profile, mut causes, completed) = match profiler.wait() {
            Ok(profile) => (profile, Vec::new(), (0..=self.outputs.len()).collect()),
            Err(error) => (*error.profile, error.causes, error.completed_sinks),
        };
        if is_live {
            // This is known only now, since a library or a child could have brought the function at any time.
            let unprobed = profile.latencies().filter_map(|(function, it)| Some((function, it.failure()?)));
            causes.extend(unprobed.map(|(name, cause)| format!("cannot probe {name}: {cause}").into()));
        }
        if !completed.is_empty() && !self.has_lost_reader() {
            let shows_function = self.outputs.iter().any(|it| it.function.is_some());
            let closing = Closing {
                profile: &profile,
                selection: &self.selection,
                written: completed.iter().filter_map(|index| self.outputs.get(*index)).collect(),
                summary: summaries.try_iter().last().filter(|_| !shows_function),
            };
            closing.show();
            let recording = self.options.input.clone().or_else(|| closing.replayable());
            if causes.is_empty() && (is_live || recording.is_some()) {
                closing.suggest_next_step(recording.as_deref(), self.options.samples_all_time);
            }
        }
        // The process is about to end, and freeing a large profile takes a while.
        std::mem::forget(profile);
        causes.iter().for_each(terminal::error);
        supervisor.finish(causes.is_empty() && wrote_all_copies)
    }

    /// Hands the sinks and the resolver to a new profiler. The outputs' sinks come first, so each has the same
    /// index as its output.
    fn start(
        &mut self,
        source: impl Source + 'static,
        is_live: bool,
        summaries: Sender<Summary>,
    ) -> Result<Profiler> {
        let Self { outputs, options, .. } = self;
        let mut builder = Profiler::builder(source).resolver(std::mem::take(&mut self.resolver));
        builder = self.processing.configure(builder, options.filter.clone().unwrap_or_default());
        if let Some(threshold) = options.slower_than {
            builder = builder.slower_than(threshold);
        }
        builder = self.sinks.drain(..).fold(builder, Builder::sink);
        let prints_table =
            |it: &Output| it.is_standard_output() && matches!(it.format, Format::Top | Format::Stacks);
        builder = builder.sink(Summarizer {
            selection: self.selection.clone(),
            has_table: !outputs.iter().any(prints_table),
            layout: options.layout.filter(|_| outputs.iter().all(|it| it.format != Format::Top)),
            growth: Growth::new(Vec::new()),
            summaries,
        });
        builder = serve_metrics(builder, options.server.take())?.sink(HeapTrimmer::default());
        if !is_live {
            // A live source warns by itself when it got no samples, and knows more about why.
            let is_filtered = options.filter.is_some() || options.slower_than.is_some();
            builder = builder.sink(EmptyReplay::new(is_filtered, options.label_keys.clone()));
        }
        let warnings = terminal::Warnings::default();
        if let Some(length) = options.keep_last {
            // A flight recorder looks names up only in the end, so the warnings about those come then.
            builder = builder.keep_last(length).sink(warnings.clone());
        }
        let profiler = builder.monitor(warnings).start()?;
        if let Some(length) = options.keep_last {
            let (length, pid) = (humantime::format_duration(length), std::process::id());
            terminal::note(format_args!("keeping the last {length}; to write it, run: kill -USR1 {pid}"));
        }
        Ok(profiler)
    }

    /// Shows progress and writes numbered copies until the run is over. Returns whether none of those failed.
    fn supervise(&self, supervisor: &mut Supervisor, handle: &Handle, activity: &str) -> bool {
        let trigger = self.options.trigger.clone();
        let mut numbered = NumberedOutputs { outputs: &self.outputs, trigger, has_failed: false };
        let is_live = supervisor.is_live();
        let has_rows_on_terminal = self.streams_rows() && std::io::stdout().is_terminal();
        let supervised = supervisor.run(handle, PROGRESS_PERIOD, |phase| {
            match phase {
                Phase::Running => numbered.check(handle),
                Phase::AskedToWrite => numbered.write(handle),
                Phase::Stopping => {}
                Phase::InterruptedAgain => bail!("interrupted again; only a capture keeps what was recorded"),
            }
            let progress = handle.progress();
            if !has_rows_on_terminal {
                let activity = if phase.is_ending() { "finishing" } else { activity };
                terminal::show_progress(activity, progress, &self.downloads);
            }
            let is_useless =
                (is_live && self.has_lost_reader()) || progress.failed_sinks >= self.outputs.len();
            Ok(if is_useless { Action::Stop } else { Action::Continue })
        });
        terminal::clear_progress();
        if let Err(error) = supervised {
            // Returning would drop the profiler, which waits for the outputs.
            terminal::error(error);
            std::process::exit(1);
        }
        !numbered.has_failed
    }

    fn streams_rows(&self) -> bool {
        self.outputs.iter().any(Output::streams_rows)
    }

    fn has_lost_reader(&self) -> bool {
        self.streams_rows() && is_pipe_closed()
    }
}

/// Adds the server to a run, if there is one, and says where it is.
pub fn serve_metrics(builder: Builder, server: Option<MetricsServer>) -> Result<Builder> {
    let Some(server) = server else { return Ok(builder) };
    terminal::note(format_args!("serving http://{}/metrics", server.address()?));
    Ok(builder.monitor(server))
}
