//! `stackreel diff`: compares two recordings, and can fail on a regression.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use stackreel::Profiler;
use stackreel::diff::{Comparison, DiffFormat};
use stackreel::sinks::OutputFile;

use crate::flags::{self, FilterFlags, ProcessingFlags, values};
use crate::output::{check_distinct, is_same_file};
use crate::stdio::{StandardOutput, is_standard};
use crate::{input, run, sudo, terminal};

/// The exit status when `--fail-above` finds a regression.
const REGRESSION_STATUS: u8 = 3;

#[derive(Args)]
pub struct DiffArgs {
    /// The profile to compare with: anything that replay reads
    base: PathBuf,
    /// The profile to judge
    new: PathBuf,
    /// Exit with 3 if a function's total grew by more than this percentage of BASE's whole, and by
    /// more than sampling noise
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Compare shares of the whole, as for runs of different lengths
    #[arg(long)]
    normalize: bool,
    /// Write here too; repeats. The ending picks the format: .txt, .md, .json, .svg, .html. With -,
    /// it replaces the table on standard output
    #[arg(short, long, value_name = "PATH")]
    output: Vec<PathBuf>,
    /// The format for standard output, or for a path with no known ending: one of those endings
    #[arg(long, value_name = "NAME", value_parser = format)]
    format: Option<DiffFormat>,
    /// The view to compare [default: the first that both have]
    #[arg(long, value_name = "NAME")]
    view: Option<String>,
    /// The value to compare, such as samples [default: the view's own]
    #[arg(long, value_name = "NAME")]
    value: Option<String>,
    #[command(flatten, next_help_heading = "Filters, for both")]
    filters: FilterFlags,
    #[command(flatten)]
    processing: ProcessingFlags,
}

fn percentage(text: &str) -> Result<f64, String> {
    values::percent(text, 0.0..=f64::MAX, "write a percentage such as 5 or 2.5")
}

fn endings() -> String {
    DiffFormat::ENDINGS.iter().map(|(ending, _)| *ending).collect::<Vec<_>>().join(", ")
}

fn format(text: &str) -> Result<DiffFormat, String> {
    DiffFormat::named(text.trim().trim_start_matches('.'))
        .ok_or_else(|| format!("choose one of {}", endings()))
}

impl DiffArgs {
    /// The files to write, each checked.
    fn files(&self) -> Result<Vec<(OutputFile, DiffFormat)>> {
        let paths: Vec<_> = self.output.iter().filter(|path| !is_standard(path)).collect();
        check_distinct(&paths)?;
        let check = |path: &PathBuf| {
            let (name, endings) = (path.display(), endings());
            let Some(format) = DiffFormat::of_path(path).or(self.format) else {
                bail_usage!("what format is {name} to have? End it in, or give --format, one of {endings}");
            };
            if [&self.base, &self.new].iter().any(|input| is_same_file(input, path)) {
                bail_usage!("{name} is both read and written; choose another output");
            }
            Ok((sudo::output_file(path)?, format))
        };
        paths.into_iter().map(check).collect()
    }
}

pub fn run(args: DiffArgs) -> Result<ExitCode> {
    if is_standard(&args.base) && is_standard(&args.new) {
        bail_usage!("standard input can be read only once");
    }
    let (files, filter) = (args.files()?, args.filters.filter()?.unwrap_or_default());
    let sources = [input::open(&[&args.base])?, input::open(&[&args.new])?];
    run::survive_file_size_limit()?;
    let [base, new] = sources.map(|source| -> Result<_> {
        let builder = Profiler::builder(source).resolver(args.processing.resolver()?.0);
        Ok(args.processing.configure(builder, filter.clone()).sink(terminal::Warnings::default()).start()?)
    });
    let (base, new) = (base?.wait()?, new?.wait()?);

    let selection = flags::selection(&args.view, &args.value);
    let [base_name, new_name] = [&args.base, &args.new].map(|path| input::name(path));
    let comparison =
        Comparison::new().select(selection).normalize(args.normalize).names(&base_name, &new_name);
    let mut formats = files.iter().map(|(_, format)| *format).chain(args.format);
    let comparison = comparison.all_views(formats.any(|format| format == DiffFormat::Page));
    let diff = args.fail_above.into_iter().fold(comparison, Comparison::fail_above).run(&base, &new)?;
    diff.warnings().for_each(terminal::warn);

    let asks_for_standard = files.is_empty() || files.len() < args.output.len();
    let printed = args.format.filter(|_| asks_for_standard).unwrap_or(DiffFormat::Table);
    let written = files.iter().map(|(file, format)| file.write(|output| diff.write(*format, output)));
    let failures: Vec<_> =
        written.chain([diff.write(printed, &mut StandardOutput)]).filter_map(Result::err).collect();
    diff.verdict().into_iter().filter(|_| printed != DiffFormat::Table).for_each(terminal::note);
    failures.iter().for_each(terminal::error);
    Ok(match diff.regressions().next() {
        _ if !failures.is_empty() => ExitCode::FAILURE,
        Some(_) => REGRESSION_STATUS.into(),
        None => ExitCode::SUCCESS,
    })
}
