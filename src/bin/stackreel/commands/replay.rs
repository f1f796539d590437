//! `stackreel replay`: turns recordings into any output.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use stackreel::sinks::{Format, Grouping, Layout};

use crate::flags::{FilterFlags, OutputFlags, ProcessingFlags, TableFlags, values, with_groupings};
use crate::output::Output;
use crate::run::{Run, RunOptions};
use crate::stdio::{STANDARD_STREAM, is_standard};
use crate::{input, terminal};

#[derive(Args)]
#[command(mut_arg("by", with_groupings))]
pub struct ReplayArgs {
    /// A .reel capture, a perf.data file or folder, pprof or folded stacks; - is standard input
    #[arg(required_unless_present_any = ["input", "newest"], value_name = "FILE")]
    files: Vec<PathBuf>,
    /// One more FILE, as perf names it
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// With no FILE, read the newest .reel or perf.data in this folder; `stackreel report` is short for this
    #[arg(long)]
    newest: bool,
    /// Accepted for perf's sake: tables are always plain text
    #[arg(long)]
    stdio: bool,
    /// Accepted for perf's sake: tables are sorted by self, unless --sort is given
    #[arg(long)]
    no_children: bool,
    #[command(flatten, next_help_heading = "Filters")]
    filters: FilterFlags,
    /// Keep only what happened inside the calls of --calls that took longer than this, such as 20ms
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    slower_than: Option<Duration>,
    #[command(flatten)]
    processing: ProcessingFlags,
    #[command(flatten, next_help_heading = "Output")]
    outputs: OutputFlags,
    /// Insist that a .reel is written, with unwound stacks and no stack memory
    #[arg(long, conflicts_with = "raw_capture")]
    scrub: bool,
    #[command(flatten)]
    tables: TableFlags,
    /// Print this function's callers, callees and source, with the cost of each line. Source is sought
    /// in --source-dir, or else in the current folder
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
}

/// The recording in the current folder that was written last.
fn newest_recording() -> Result<PathBuf> {
    let names = std::fs::read_dir(".")?.flatten().map(|entry| PathBuf::from(entry.file_name()));
    let recordings =
        names.filter(|it| it == Path::new("perf.data") || Format::of_path(it) == Some(Format::Capture));
    let newest = recordings.max_by_key(|path| path.metadata().and_then(|it| it.modified()).ok());
    newest.context("this folder has no .reel and no perf.data; name a file")
}

impl ReplayArgs {
    fn plan_outputs(&self, layout: Option<Layout>) -> Result<Vec<Output>> {
        let printed = (STANDARD_STREAM.into(), self.outputs.format.unwrap_or(Format::Top));
        let mut outputs =
            self.outputs.plan(self.function.is_none().then_some(printed).into_iter().collect())?;
        if let Some(name) = &self.function {
            if outputs.iter().any(Output::is_standard_output) {
                bail_usage!("--function prints to standard output, so nothing else can go there");
            }
            if layout.is_some_and(|it| it.by != Grouping::Function) {
                bail_usage!(
                    "--function is a table of its own; for the stacks that have a function, use --focus"
                );
            }
            outputs.push(self.outputs.function(name)?);
        }
        outputs.iter_mut().for_each(|output| output.layout = layout);
        let is_output =
            |path: &Path| !is_standard(path) && outputs.iter().any(|output| output.replaces(path));
        if let Some(path) = self.files.iter().find(|path| is_output(path)) {
            bail_usage!("{} is both read and written; choose another output", path.display());
        }
        let filters_frames = !(self.filters.focus.is_empty() && self.filters.ignore.is_empty());
        if let Some(output) = outputs.iter().find(|output| filters_frames && output.format.is_streamed()) {
            bail_usage!(
                "a .{} output is written before frames have names, so --focus and --ignore cannot apply to it; \
                 write .jsonl instead, or leave them out",
                output.format.endings()[0]
            );
        }
        if self.scrub && !outputs.iter().any(|output| output.format.is_capture()) {
            bail_usage!("--scrub needs a capture to write, such as -o clean.reel");
        }
        Ok(outputs)
    }

    /// The file for a suggested command to read. That command has no filters, no places to look for symbols and
    /// only one file, so it is suggested only if this one is as plain.
    fn suggested_input(&self, has_filter: bool) -> Option<PathBuf> {
        let [only] = &self.files[..] else { return None };
        let finds_symbols =
            !self.processing.symbol_path.is_empty() || !self.processing.debuginfod_url.is_empty();
        let is_plain = !has_filter && self.slower_than.is_none() && !finds_symbols && !is_standard(only);
        is_plain.then(|| only.clone())
    }
}

pub fn run(mut args: ReplayArgs) -> Result<ExitCode> {
    args.files.append(&mut args.input);
    if args.files.is_empty() {
        args.files.push(newest_recording()?);
        terminal::note(format_args!("reading {}", args.files[0].display()));
    }
    let layout = args.tables.layout(&args.processing)?;
    if args.files.iter().filter(|path| is_standard(path)).count() > 1 {
        bail_usage!("standard input can be read only once");
    }
    let outputs = args.plan_outputs(layout)?;
    let filter = args.filters.filter()?;
    let input = args.suggested_input(filter.is_some());
    let mut run = Run::prepare(outputs, args.outputs.selection(), &args.processing)?;
    run.options =
        RunOptions { filter, slower_than: args.slower_than, layout, input, ..RunOptions::default() };
    let source = input::open(&args.files)?;
    if args.filters.conditions.is_empty() {
        return run.replay(source, "reading");
    }
    let source = run.options.label_keys.noting(source);
    run.replay(source, "reading")
}
