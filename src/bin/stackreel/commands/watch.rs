//! `stackreel watch`: writes a report before the target runs out of memory.

use std::collections::HashSet;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use stackreel::sources::{Backend, Live};
use stackreel::watch::{Report, Watch, WatchError};

use crate::flags::values::{self, TimeLimit};
use crate::flags::{BACKENDS, CollectionFlags, ProcessingFlags, TargetFlags};
use crate::run::{self, Action, Phase, Subject, Supervisor};
use crate::{sudo, terminal};

/// How soon a signal is noticed.
const PERIOD: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct WatchArgs {
    #[command(flatten, next_help_heading = "Target")]
    target: TargetFlags,
    #[command(flatten, next_help_heading = "Reports")]
    reports: ReportFlags,
    #[command(flatten, next_help_heading = "Sampling")]
    sampling: WatchSampling,
    #[command(flatten)]
    processing: ProcessingFlags,
}

#[derive(Args)]
struct ReportFlags {
    /// Make a folder here for each report. SIGUSR1 asks for one at any time
    #[arg(long, value_name = "DIR")]
    report_dir: PathBuf,
    /// The most that the target may use, such as 2GiB [default: its cgroup's limit, else what the machine has available]
    #[arg(long, value_name = "SIZE", value_parser = limit)]
    memory_limit: Option<NonZeroU64>,
    /// Report at this percentage of the limit
    #[arg(long, value_name = "PCT", default_value = "90", value_parser = share)]
    threshold: f64,
    /// Keep only this many reports in the folder
    #[arg(long, value_name = "N", default_value = "10")]
    max_reports: NonZeroUsize,
}

#[derive(Args)]
struct WatchSampling {
    /// 10s, 1m30s, 500ms, seconds, or forever, which ends with the target
    #[arg(short, long, value_name = "TIME", default_value = "forever", value_parser = values::time_limit)]
    duration: TimeLimit,
    /// The mean bytes between samples of a native program's heap; 1 records all
    #[arg(long, value_name = "BYTES", default_value = "512KiB", value_parser = values::heap_interval)]
    heap_interval: NonZeroU32,
    #[command(flatten)]
    collection: CollectionFlags,
    /// How to see waits and threads
    #[arg(long, default_value = "auto", value_parser = values::one_of(BACKENDS))]
    source: Backend,
    /// Run the command as this user
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pid", "tid", "cgroup", "all"])]
    user: Option<String>,
}

fn limit(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(values::size(text)?).ok_or_else(|| "it must be above zero".into())
}

fn share(text: &str) -> Result<f64, String> {
    Ok(values::percent(text, 1.0..=100.0, "it is a percentage from 1 to 100, such as 90")? / 100.0)
}

pub fn run(WatchArgs { target, reports, sampling, processing }: WatchArgs) -> Result<ExitCode> {
    // Free memory goes back to the kernel at once, since this process may share the cgroup that is running
    // out. Loading the BPF programs takes 70 MiB, and an idle process never reaches mimalloc's delayed purge.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    run::catch_early_write_request()?;
    let has_failed = Arc::new(AtomicBool::new(false));
    let (resolver, _) = processing.resolver()?;
    let live = sampling.collection.live().backend(sampling.source).heap_interval(sampling.heap_interval);
    let mut watch = Watch::new(reports.report_dir)
        .threshold(reports.threshold)
        .keep(reports.max_reports)
        .live(sampling.duration.0.into_iter().fold(live, Live::duration))
        .profiler(move |it| {
            processing
                .configure(it.resolver(resolver), Default::default())
                .sink(terminal::Warnings::default())
        })
        .on_end_without_report(terminal::note)
        .on_report(report_printer(has_failed.clone()));
    if let Some(bytes) = reports.memory_limit {
        watch = watch.memory_limit(bytes);
    }
    if let Some((user, group)) = sudo::caller() {
        watch = watch.owner(user, group);
    }

    let (watcher, child) = match Subject::new(&target.command, sampling.user.as_deref(), target.attached())? {
        Subject::Attach(target) => (watch.attach(target)?, None),
        Subject::AttachDuring(..) => bail_usage!("watch takes a command or a running target, but not both"),
        Subject::Launch(command) => watch.launch(*command).map(|(watcher, child)| (watcher, Some(child)))?,
    };
    let mut supervisor = Supervisor::live(child)?;
    terminal::note(format_args!("watching; `kill -USR1 {}` asks for a report", std::process::id()));
    supervisor.run(watcher.handle(), PERIOD, |phase| {
        if phase == Phase::AskedToWrite {
            watcher.report();
        }
        Ok(Action::Continue)
    })?;
    supervisor.finish(watcher.wait().map_err(terminal::error).is_ok() && !has_failed.load(Relaxed))
}

/// Prints a line for each report, and each distinct note about missing data once.
fn report_printer(has_failed: Arc<AtomicBool>) -> impl FnMut(Result<Report, WatchError>) {
    let mut printed = HashSet::new();
    move |written| match written {
        Ok(Report { path, summary, answer, notes, .. }) => {
            let new = notes.into_iter().filter(|note| printed.insert(note.clone()));
            new.for_each(terminal::warn);
            terminal::note(format_args!("{summary}; wrote {}", path.display()));
            answer.iter().for_each(terminal::note);
        }
        Err(error) => {
            has_failed.store(true, Relaxed);
            terminal::error(error);
        }
    }
}
