//! `stackreel replay`: turns recordings into any output.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use stackreel::sinks::Format;

use crate::flags::{FilterFlags, OutputFlags, ProcessingFlags};
use crate::input;
use crate::output::Output;
use crate::run::Run;
use crate::stdio::{STANDARD_STREAM, is_standard};

#[derive(Args)]
pub struct ReplayArgs {
    /// A .reel capture, a perf.data file or folder, pprof or folded stacks; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Filters")]
    filters: FilterFlags,
    #[command(flatten)]
    processing: ProcessingFlags,
    #[command(flatten, next_help_heading = "Output")]
    outputs: OutputFlags,
    /// Print this function's callers, callees and source, with the cost of each line. Source is sought
    /// in --source-dir, or else in the current folder
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Insist that a .reel is written, with unwound stacks and no stack memory
    #[arg(long, conflicts_with = "raw_capture")]
    scrub: bool,
}

pub fn run(args: ReplayArgs) -> Result<ExitCode> {
    if args.files.iter().filter(|path| is_standard(path)).count() > 1 {
        bail_usage!("standard input can be read only once");
    }
    let printed = (STANDARD_STREAM.into(), args.outputs.format.unwrap_or(Format::Top));
    let mut outputs = args.outputs.plan(args.function.is_none().then_some(printed).into_iter().collect())?;
    if let Some(name) = &args.function {
        if outputs.iter().any(Output::is_standard_output) {
            bail_usage!("--function prints to standard output, so nothing else can go there");
        }
        outputs.push(args.outputs.function(name)?);
    }
    let is_output = |path: &Path| !is_standard(path) && outputs.iter().any(|output| output.replaces(path));
    if let Some(path) = args.files.iter().find(|path| is_output(path)) {
        bail_usage!("{} is both read and written; choose another output", path.display());
    }
    let looks_at_frames = !args.filters.focus.is_empty() || !args.filters.ignore.is_empty();
    if looks_at_frames && outputs.iter().any(|output| output.format.is_capture()) {
        bail_usage!(
            "a capture is written before frames have names, so --focus and --ignore cannot apply to it"
        );
    }
    if args.scrub && !outputs.iter().any(|output| output.format.is_capture()) {
        bail_usage!("--scrub needs a capture to write, such as -o clean.reel");
    }
    let filter = args.filters.filter()?;
    let mut run = Run::prepare(outputs, args.outputs.selection(), &args.processing)?;
    run.filter = filter;
    run.replay(input::open(&args.files)?, "reading")
}
