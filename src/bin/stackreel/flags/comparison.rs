//! The flags that `diff` and `bench` share: what is compared, the gate, and where the report goes.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use stackreel::diff::{Comparison, Diff, DiffFormat};
use stackreel::sinks::OutputFile;

use super::outputs::selection;
use super::values;
use crate::output::{check_distinct, is_same_file};
use crate::stdio::{StandardOutput, is_standard};
use crate::{sudo, terminal};

/// The exit status when `--fail-above` finds a regression.
const REGRESSION_STATUS: u8 = 3;

#[derive(Args)]
pub struct ComparisonFlags {
    /// Exit with 3 if a function's total grew by more than this percentage of BASE's whole, and by
    /// more than noise
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Compare shares of the whole, as for runs of different lengths
    #[arg(long)]
    normalize: bool,
    /// Write here too; repeats. The ending picks the format: .txt, .md, .json, .svg, .html. With -,
    /// it replaces the table on standard output
    #[arg(short, long, value_name = "PATH", value_parser = values::output_path())]
    output: Vec<PathBuf>,
    /// The format for standard output, or for a path with no known ending: one of those endings
    #[arg(long, value_name = "NAME", value_parser = format)]
    format: Option<DiffFormat>,
    /// The view to compare [default: the first that both have]
    #[arg(long, value_name = "NAME")]
    pub view: Option<String>,
    /// The value to compare, such as samples [default: the view's own]
    #[arg(long, value_name = "NAME")]
    value: Option<String>,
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

impl ComparisonFlags {
    /// The files to write, each checked, and none among `inputs`.
    pub fn files(&self, inputs: &[&Path]) -> Result<Vec<(OutputFile, DiffFormat)>> {
        let paths: Vec<_> = self.output.iter().filter(|path| !is_standard(path)).collect();
        check_distinct(&paths)?;
        let check = |path: &PathBuf| {
            let (name, endings) = (path.display(), endings());
            let Some(format) = DiffFormat::of_path(path).or(self.format) else {
                bail_usage!("what format is {name} to have? End it in, or give --format, one of {endings}");
            };
            if inputs.iter().any(|input| is_same_file(input, path)) {
                bail_usage!("{name} is both read and written; choose another output");
            }
            Ok((sudo::output_file(path)?, format))
        };
        paths.into_iter().map(check).collect()
    }

    /// The comparison of the two sides that have these names.
    pub fn comparison(&self, base: &str, new: &str, is_filtered: bool) -> Comparison {
        let formats = self.output.iter().filter_map(|path| DiffFormat::of_path(path));
        let has_page = formats.chain(self.format).any(|format| format == DiffFormat::Page);
        let comparison = Comparison::new().select(selection(&self.view, &self.value)).names(base, new);
        let comparison = comparison.normalize(self.normalize).all_views(has_page).filtered(is_filtered);
        self.fail_above.into_iter().fold(comparison, Comparison::fail_above)
    }

    /// Writes the report to `files` and to standard output, and returns the exit status.
    pub fn report(&self, diff: &Diff, files: &[(OutputFile, DiffFormat)]) -> ExitCode {
        diff.warnings().for_each(terminal::warn);

        let asks_for_standard = files.is_empty() || files.len() < self.output.len();
        let printed = self.format.filter(|_| asks_for_standard).unwrap_or(DiffFormat::Table);
        let written = files.iter().map(|(file, format)| file.write(|output| diff.write(*format, output)));
        let failures: Vec<_> =
            written.chain([diff.write(printed, &mut StandardOutput)]).filter_map(Result::err).collect();
        diff.verdict().into_iter().filter(|_| printed != DiffFormat::Table).for_each(terminal::note);
        failures.iter().for_each(terminal::error);
        match diff.regressions().next() {
            _ if !failures.is_empty() => ExitCode::FAILURE,
            Some(_) => REGRESSION_STATUS.into(),
            None => ExitCode::SUCCESS,
        }
    }
}
