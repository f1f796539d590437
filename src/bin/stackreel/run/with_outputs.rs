//! A run that writes outputs and ends with a summary, as those of `record`, `replay`, `dump` and `io` do.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use stackreel::debuginfod::Downloads;
use stackreel::pipeline::{Filter, Selection, Sink, Source};
use stackreel::sinks::{FileSink, Format, Growth, Layout, MetricsServer};
use stackreel::sources::{Live, Target};
use stackreel::{Builder, CpuTrigger, LocalResolver, Profile, Profiler};

use super::browser;
use super::empty::EmptyReplay;
use super::numbered::NumberedOutputs;
use super::signals;
use super::summary::{self, Summary};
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
    pub filter: Option<Filter>,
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
        let sinks = outputs.iter().map(Output::open).collect::<Result<_>>()?;
        let (filter, server, layout, input, samples_all_time, keep_last, trigger) = Default::default();
        Ok(Self {
            outputs,
            sinks,
            selection,
            processing,
            resolver,
            downloads,
            filter,
            slower_than: None,
            server,
            layout,
            input,
            samples_all_time,
            keep_last,
            trigger,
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
        signals::survive_early_write_request()?;
        // Mistakes in the outputs are found before the target is touched.
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let run = prepare(&program.unwrap_or_default().to_string_lossy())?;
        // The name of a running target is known only after attaching, so its outputs are prepared again.
        let run = attached.is_none().then_some(run);
        let (source, supervisor) = Subject::new(command, user, attached)?.start(live)?;
        let run = run.map_or_else(|| prepare(source.subject()), Ok)?;
        run.run(source, supervisor, "recording (Ctrl-C to finish)")
    }

    /// Reads a recording to its end. `activity` is the word on the progress line.
    pub fn replay(self, source: impl Source + 'static, activity: &str) -> Result<ExitCode> {
        self.run(source, Supervisor::replay()?, activity)
    }

    fn run(
        self,
        source: impl Source + 'static,
        mut supervisor: Supervisor,
        activity: &str,
    ) -> Result<ExitCode> {
        let Self { outputs, selection, downloads, input, samples_all_time, .. } = self;
        let is_live = supervisor.is_live();
        let builder = Profiler::builder(source).resolver(self.resolver);
        let builder = self.processing.configure(builder, self.filter.clone().unwrap_or_default());
        let builder = self.slower_than.into_iter().fold(builder, Builder::slower_than);
        let builder = self.sinks.into_iter().fold(builder, Builder::sink);
        let (summary, summaries) = std::sync::mpsc::channel();
        let has_table = !outputs
            .iter()
            .any(|it| it.is_standard_output() && matches!(it.format, Format::Top | Format::Stacks));
        let layout = self.layout.filter(|_| outputs.iter().all(|it| it.format != Format::Top));
        let builder = builder.sink(Summary {
            selection: selection.clone(),
            has_table,
            layout,
            growth: Growth::new(Vec::new()),
            summary,
        });
        let builder = serve_metrics(builder, self.server)?.sink(HeapTrimmer::default());
        // A live source warns by itself when it got no samples, and knows more about why.
        let explainer =
            (!is_live).then(|| EmptyReplay::new(self.filter.is_some() || self.slower_than.is_some()));
        let builder = explainer.into_iter().fold(builder, Builder::sink);
        // A flight recorder looks names up only in the end, so the warnings about those come then.
        let warnings = terminal::Warnings::default();
        let builder = self
            .keep_last
            .into_iter()
            .fold(builder, |it, length| it.keep_last(length).sink(warnings.clone()));
        let profiler = builder.monitor(warnings).start()?;
        if let Some(length) = self.keep_last {
            let (length, pid) = (humantime::format_duration(length), std::process::id());
            terminal::note(format_args!("keeping the last {length}; to write it, run: kill -USR1 {pid}"));
        }
        let mut numbered = NumberedOutputs { outputs: &outputs, trigger: self.trigger, has_failed: false };

        let streams_rows = outputs.iter().any(Output::streams_rows);
        let has_lost_reader = || streams_rows && is_pipe_closed();
        let supervised = supervisor.run(profiler.handle(), PROGRESS_PERIOD, |phase| {
            let activity = match phase {
                Phase::Running => {
                    numbered.check(profiler.handle());
                    activity
                }
                Phase::AskedToWrite => {
                    numbered.write(profiler.handle());
                    activity
                }
                Phase::Stopping => "finishing",
                Phase::InterruptedAgain => bail!("interrupted again; only a capture keeps what was recorded"),
            };
            let progress = profiler.handle().progress();
            if !(streams_rows && std::io::stdout().is_terminal()) {
                terminal::show_progress(activity, progress, &downloads);
            }
            let is_useless = (is_live && has_lost_reader()) || progress.failed_sinks >= outputs.len();
            Ok(if is_useless { Action::Stop } else { Action::Continue })
        });
        terminal::clear_progress();
        if let Err(error) = supervised {
            // Returning would drop the profiler, which waits for the outputs.
            terminal::error(error);
            std::process::exit(1);
        }

        let (profile, mut causes, completed) = match profiler.wait() {
            Ok(profile) => (profile, Vec::new(), (0..=outputs.len()).collect()),
            Err(error) => (*error.profile, error.causes, error.completed_sinks),
        };
        // A library or a child could have brought the function until the very end.
        let unprobed = profile.latencies().filter_map(|(function, it)| Some((function, it.failure()?)));
        causes.extend(
            unprobed.filter(|_| is_live).map(|(name, cause)| format!("cannot probe {name}: {cause}").into()),
        );
        if !completed.is_empty() && !has_lost_reader() {
            let has_one_view = |it: &Output| {
                it.format.has_one_view()
                    && it.selection.view.is_none()
                    && FileSink::paths(&it.path, it.format, &profile).len() == 1
            };
            if selection.view.is_none() && outputs.iter().any(has_one_view) {
                summary::other_views(&profile, &selection);
            }
            let closing =
                summaries.try_iter().last().filter(|_| outputs.iter().all(|it| it.function.is_none()));
            closing.iter().flat_map(|it| &it.lines).for_each(terminal::note);
            let written = completed.iter().filter_map(|index| outputs.get(*index));
            announce(&profile, written.clone());
            let recording = input.or_else(|| replayable(&profile, written));
            if let Some(closing) = closing.filter(|_| causes.is_empty() && (is_live || recording.is_some())) {
                closing.next_step(&profile, &selection, recording.as_deref(), samples_all_time);
            }
        }
        // The process is about to end, and freeing a large profile takes a while.
        std::mem::forget(profile);
        causes.iter().for_each(terminal::error);
        supervisor.finish(causes.is_empty() && !numbered.has_failed)
    }
}

/// The best of the `written` files for `replay` to read.
fn replayable<'a>(profile: &Profile, written: impl Iterator<Item = &'a Output> + Clone) -> Option<PathBuf> {
    let mut files = written.filter(|it| !it.is_standard_output());
    let is_whole_pprof = |it: &&Output| it.format == Format::Pprof && profile.tables().len() == 1;
    let best = files.clone().find(|it| it.format.is_capture()).or_else(|| files.find(is_whole_pprof))?;
    FileSink::paths(&best.path, best.format, profile).pop()
}

/// Lists the files that were written, and opens the page if `--open` asked for that.
fn announce<'a>(profile: &Profile, written: impl Iterator<Item = &'a Output> + Clone) {
    let paths = |it: &Output| FileSink::paths(&it.path, it.format, profile);
    let files = written.clone().filter(|it| !it.is_standard_output()).flat_map(paths);
    summary::closing_line(profile, &files.map(|path| path.display().to_string()).collect::<Vec<_>>());
    written.filter(|it| it.opens_in_browser).flat_map(paths).take(1).for_each(|page| browser::open(&page));
}

/// Adds the server to a run, if there is one, and says where it is.
pub fn serve_metrics(builder: Builder, server: Option<MetricsServer>) -> Result<Builder> {
    let Some(server) = server else { return Ok(builder) };
    terminal::note(format_args!("serving http://{}/metrics", server.address()?));
    Ok(builder.monitor(server))
}
