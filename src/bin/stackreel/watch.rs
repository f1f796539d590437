//! `stackreel watch`.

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
use stackreel::sources::Live;
use stackreel::watch::{Report, Watch, WatchError};

use crate::args::{Copying, Processing, SourceName, Target};
use crate::signals::Signals;
use crate::values::{self, Length};
use crate::{child, live, outputs, run, symbols, terminal};

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct WatchArgs {
    #[command(flatten, next_help_heading = "Target")]
    target: Target,
    #[command(flatten, next_help_heading = "Reports")]
    reports: Reports,
    #[command(flatten, next_help_heading = "Sampling")]
    sampling: WatchSampling,
    #[command(flatten)]
    processing: Processing,
}

#[derive(Args)]
struct Reports {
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
    #[arg(short, long, value_name = "TIME", default_value = "forever", value_parser = values::length)]
    duration: Length,
    /// The mean bytes between samples of a native program's heap; 1 records all
    #[arg(long, value_name = "BYTES", default_value = "512KiB", value_parser = values::heap_interval)]
    heap_interval: NonZeroU32,
    #[command(flatten)]
    copying: Copying,
    /// How to see waits and threads
    #[arg(long, value_enum, default_value_t = SourceName::Auto)]
    source: SourceName,
    /// Run the command as this user
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pid", "tid", "cgroup", "all"])]
    user: Option<String>,
}

fn limit(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(values::size(text)?).ok_or_else(|| "it must be above zero".into())
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| (1.0..=100.0).contains(percent));
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "it is a percentage from 1 to 100, such as 90".into())
}

pub fn watch(WatchArgs { target, reports, sampling, processing }: WatchArgs) -> Result<ExitCode> {
    // This process may share the starving cgroup, and is too idle to reach a delayed purge of the 70 MiB
    // that loading its BPF programs takes.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let (is_asked, has_failed) = <(Arc<AtomicBool>, Arc<AtomicBool>)>::default();
    // Before anything shows that the watch has begun, since the signal would else end it.
    signal_hook::flag::register(libc::SIGUSR1, is_asked.clone())?;
    let (resolver, _) = symbols::resolver(&processing)?;
    let mut watch = Watch::new(reports.report_dir)
        .threshold(reports.threshold)
        .keep(reports.max_reports)
        .live(settings(&sampling))
        .profiler(move |it| {
            run::configure(it.resolver(resolver), &processing, Default::default())
                .sink(terminal::Warnings::default())
        })
        .on_report(announcer(has_failed.clone()));
    if let Some(bytes) = reports.memory_limit {
        watch = watch.memory_limit(bytes);
    }
    if let Some((user, group)) = outputs::sudo_caller() {
        watch = watch.owner(user, group);
    }

    let file_limit = child::raise_file_limit();
    let (watcher, launched) = if target.command.is_empty() {
        (watch.attach(live::target(&target))?, None)
    } else {
        let command = child::command(&target.command, sampling.user.as_deref(), file_limit)?;
        watch.launch(command).map(|(watcher, launched)| (watcher, Some(launched)))?
    };
    let (mut signals, mut stopped_by) = (Signals::catch()?, None);
    terminal::note(format_args!("watching; `kill -USR1 {}` asks for a report", std::process::id()));
    while stopped_by.is_none() && !watcher.wait_timeout(TICK) {
        stopped_by = signals.arrived().next();
        if is_asked.swap(false, Relaxed) {
            watcher.report();
        }
    }
    let succeeded = watcher.stop().map_err(terminal::error).is_ok() && !has_failed.load(Relaxed);
    let status = launched.map_or(Ok(ExitCode::SUCCESS), |it| child::wait(it, &mut signals, stopped_by))?;
    Ok(if succeeded { status } else { ExitCode::FAILURE })
}

fn settings(sampling: &WatchSampling) -> Live {
    let live = sampling.copying.live().backend(sampling.source.into()).heap_interval(sampling.heap_interval);
    sampling.duration.0.into_iter().fold(live, Live::duration)
}

/// Says what was written, and once what the reports lack.
fn announcer(has_failed: Arc<AtomicBool>) -> impl FnMut(Result<Report, WatchError>) {
    let mut told = HashSet::new();
    move |written| match written {
        Ok(Report { path, summary, notes, .. }) => {
            let new = notes.into_iter().filter(|note| told.insert(note.clone()));
            new.for_each(|note| terminal::note(format_args!("warning: {note}")));
            terminal::note(format_args!("{summary}; wrote {}", path.display()));
        }
        Err(error) => {
            has_failed.store(true, Relaxed);
            terminal::error(error);
        }
    }
}
