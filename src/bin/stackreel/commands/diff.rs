//! `stackreel diff`: compares two recordings, or two folders of them, and can fail on a regression.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use stackreel::{Profile, Profiler};

use crate::flags::{ComparisonFlags, FilterFlags, ProcessingFlags};
use crate::stdio::is_standard;
use crate::{input, run, terminal};

#[derive(Args)]
pub struct DiffArgs {
    /// The profile to compare with: anything that replay reads, or a folder with a file for each run
    base: PathBuf,
    /// The profile to judge, or a folder of them
    new: PathBuf,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten, next_help_heading = "Filters, for both")]
    filters: FilterFlags,
    #[command(flatten)]
    processing: ProcessingFlags,
}

/// The files of one side, in the order of their names.
fn runs(side: &Path) -> Result<Vec<PathBuf>> {
    if is_standard(side) || !side.is_dir() {
        return Ok(vec![side.into()]);
    }
    let listed = std::fs::read_dir(side).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.with_context(|| format!("cannot read {}", side.display()))?;
    // `record` keeps the capture that it replaces as `NAME.old`, and that is a run of an earlier build.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| !path.is_dir() && !is_hidden(path) && path.extension().is_none_or(|it| it != "old"));
    paths.sort();
    if paths.is_empty() {
        bail!("{} has no recordings; put a file in it for each run", side.display());
    }
    Ok(paths)
}

pub fn run(args: DiffArgs) -> Result<ExitCode> {
    if is_standard(&args.base) && is_standard(&args.new) {
        bail_usage!("standard input can be read only once");
    }
    let sides = [runs(&args.base)?, runs(&args.new)?];
    let files = args.comparison.files(&sides.iter().flatten().map(PathBuf::as_path).collect::<Vec<_>>())?;
    let (filter, warnings) = (args.filters.filter()?, terminal::Warnings::default());
    run::survive_file_size_limit()?;
    let start = |path: &PathBuf| -> Result<Profiler> {
        let builder = Profiler::builder(input::open(&[path])?).resolver(args.processing.resolver()?.0);
        Ok(args
            .processing
            .configure(builder, filter.clone().unwrap_or_default())
            .sink(warnings.clone())
            .start()?)
    };
    // A run of each side is read at a time.
    let mut profiles: [Vec<Profile>; 2] = Default::default();
    for index in 0..sides[0].len().max(sides[1].len()) {
        let started = sides.each_ref().map(|paths| paths.get(index).map(start).transpose());
        for (profiles, profiler) in profiles.iter_mut().zip(started) {
            profiles.extend(profiler?.map(Profiler::wait).transpose()?);
        }
    }
    let comparison =
        args.comparison.comparison(&input::name(&args.base), &input::name(&args.new), filter.is_some());
    Ok(args.comparison.report(&comparison.run_many(&profiles[0], &profiles[1])?, &files))
}
