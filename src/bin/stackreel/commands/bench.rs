//! `stackreel bench`: runs two commands in turn until it is sure whether the second is slower.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Seek};
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::Args;
use itertools::Itertools;
use rustix::process::Rlimit;
use stackreel::diff::{Bench, Diff, Side, Usage, UsageChange};
use stackreel::measure;
use stackreel::pipeline::{Filter, View};

use crate::flags::values::{self, TimeLimit};
use crate::flags::{ComparisonFlags, FilterFlags, ModeFlags, ProcessingFlags, SamplingFlags};
use crate::run::{self, StopRequest};
use crate::terminal;

/// `--max-time` leaves each command this many runs, since fewer seldom decide anything.
const MIN_RUNS: usize = 5;
/// First words that only a shell understands.
const SHELL_WORDS: &[&str] =
    &[".", ":", "cd", "command", "eval", "exec", "exit", "export", "ulimit", "umask"];
/// How much of a failed command's standard error is shown.
const ERROR_LINES: usize = 10;
/// A surely longer wall time is pointed out from this many percent on.
const NOTABLE_GROWTH: f64 = 5.0;

#[derive(Args)]
// The flag conflicts with targets, which this command does not have.
#[command(mut_arg("user", |user| user.conflicts_with(clap::builder::Resettable::Reset)))]
pub struct BenchArgs {
    /// The command to compare with, as one argument
    base: String,
    /// The command to judge
    new: String,
    /// Run each command exactly this often [default: until the verdict is sure]
    #[arg(long, value_name = "N", conflicts_with_all = ["max_runs", "max_time"])]
    runs: Option<NonZeroUsize>,
    /// Stop after this many runs of each command
    #[arg(long, value_name = "N", default_value = "40")]
    max_runs: NonZeroUsize,
    /// Stop after this long, once each command has had 5 runs
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = values::time_limit)]
    max_time: TimeLimit,
    /// First run each command this often with no profiler, to fill caches and measure peak memory
    #[arg(long, value_name = "N", default_value = "3")]
    warmup: usize,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten, next_help_heading = "Modes, which combine")]
    modes: ModeFlags,
    #[command(flatten, next_help_heading = "Sampling")]
    sampling: SamplingFlags,
    #[command(flatten, next_help_heading = "Filters, for both")]
    filters: FilterFlags,
    #[command(flatten)]
    processing: ProcessingFlags,
}

/// A line with no shell syntax runs directly, so that no shell is in its profile.
fn words(line: &str) -> Vec<OsString> {
    let is_plain = line.chars().all(|it| it.is_alphanumeric() || " +,-./:=@_".contains(it));
    match line.split_whitespace().next() {
        Some(program) if is_plain && !program.contains('=') && !SHELL_WORDS.contains(&program) => {
            line.split_whitespace().map(Into::into).collect()
        }
        _ => ["sh", "-c", line].map(Into::into).into(),
    }
}

/// Shows the end of the command's standard error if it fails.
fn warm_up(mut command: Command) -> Result<Usage> {
    let mut errors = tempfile::tempfile()?;
    command.stderr(errors.try_clone()?);
    let usage = measure::peak_memory(command);
    if usage.is_err() {
        errors.rewind()?;
        let lines = BufReader::new(errors).split(b'\n').map_while(Result::ok);
        lines.tail(ERROR_LINES).for_each(|line| terminal::note(String::from_utf8_lossy(&line)));
    }
    Ok(usage?)
}

/// Whether the second command surely took longer, and its CPU time does not account for half of that.
fn waits_longer(diff: &Diff) -> bool {
    let [wall, cpu, ..] = diff.usage() else { return false };
    let added = |it: &UsageChange| it.means[1] - it.means[0];
    wall.interval.is_some_and(|[least, _]| least > NOTABLE_GROWTH) && added(cpu) < added(wall) / 2.0
}

impl BenchArgs {
    fn line(&self, side: Side) -> &str {
        if side == Side::Base { &self.base } else { &self.new }
    }

    fn command(&self, side: Side, file_limit: Rlimit) -> Result<Command> {
        let mut command = run::command(&words(self.line(side)), self.sampling.user.as_deref(), file_limit)?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(command)
    }

    /// Makes the runs, until `bench` has enough or a limit is reached.
    fn measure(&self, bench: &mut Bench, filter: &Filter) -> Result<()> {
        let live = self.sampling.live(&self.modes, &self.processing, true);
        if live.views().is_empty() {
            bail_usage!("--pmu gives no functions to compare; add a mode such as --profile");
        }
        if self.sampling.duration.is_some_and(|it| it.0.is_some()) {
            bail_usage!("--duration would cut each run's profile short; use --max-time");
        }
        let (file_limit, stop, began) = (run::raise_file_limit(), StopRequest::catch()?, Instant::now());
        let failure = |side| format!("cannot measure `{}`", self.line(side));
        for round in 1..=self.warmup {
            terminal::show_activity(format!("warming up: run {round} of {}", self.warmup));
            let run = |side| match stop.is_made() {
                true => bail!("interrupted while warming up"),
                false => warm_up(self.command(side, file_limit)?).with_context(|| failure(side)),
            };
            bench.add_usages(run(Side::Base)?, run(Side::New)?);
        }
        let warnings = terminal::Warnings::default();
        while let Some(side) = bench.next_side() {
            let is_late = self.runs.is_none() && self.max_time.0.is_some_and(|most| began.elapsed() > most);
            if is_late && bench.runs() >= MIN_RUNS {
                terminal::note("stopped at --max-time");
                break;
            }
            let most = self.runs.map_or(format!("at most {}", self.max_runs), |runs| runs.to_string());
            terminal::show_activity(format!("run {} of {most}: {}", bench.runs() + 1, self.line(side)));
            let resolver = self.processing.resolver()?.0;
            let measured = measure::profiled(&live, self.command(side, file_limit)?, |builder| {
                self.processing.configure(builder.resolver(resolver), filter.clone()).sink(warnings.clone())
            });
            // The signal may have cut this run short, so it does not count.
            if stop.is_made() {
                terminal::note("interrupted");
                break;
            }
            let (profile, usage) = measured.with_context(|| failure(side))?;
            bench.add(profile, usage)?;
        }
        Ok(())
    }
}

pub fn run(mut args: BenchArgs) -> Result<ExitCode> {
    if [&args.base, &args.new].iter().any(|line| line.trim().is_empty()) {
        bail_usage!("a command is empty; give two, each in quotes");
    }
    // Most commands free their heap before they end, so what is live then says little.
    let views = args.sampling.live(&args.modes, &args.processing, true).views();
    if views.first().is_some_and(|view| [View::HEAP, View::ALLOCS].contains(&&*view.name)) {
        args.comparison.view.get_or_insert(View::ALLOCS.into());
    }
    let files = args.comparison.files(&[])?;
    let filter = args.filters.filter()?;
    let comparison = args.comparison.comparison(&args.base, &args.new, filter.is_some());
    let mut bench = match args.runs {
        Some(runs) => Bench::with_runs(comparison, runs.get()),
        None => Bench::until_sure(comparison, args.max_runs.get()),
    };
    let measured = args.measure(&mut bench, &filter.unwrap_or_default());
    terminal::clear_progress();
    measured?;
    let diff = bench.finish()?;
    let status = args.comparison.report(&diff, &files);
    if waits_longer(&diff) && !args.modes.wall && !args.modes.offcpu {
        terminal::note("hint: the second command waits longer, which is not gated; add --wall to see where");
    }
    Ok(status)
}
