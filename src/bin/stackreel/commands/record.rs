//! `stackreel record`: profiles a command or running processes.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use stackreel::pipeline::View;
use stackreel::sinks::Format;
use stackreel::sources::Live;

use crate::flags::values::{self, TimeLimit};
use crate::flags::{FlightRecorderFlags, LiveFlags, MetricsFlags, OutputFlags, TableFlags, with_groupings};
use crate::output::Output;
use crate::run::{Run, RunOptions};
use crate::stdio::STANDARD_STREAM;

#[derive(Args)]
#[command(mut_arg("by", with_groupings))]
pub struct RecordArgs {
    #[command(flatten)]
    live: LiveFlags,
    /// Keep only what happened inside the calls of --calls that took longer than this, such as 20ms
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Sampling")]
    #[arg(requires = "calls", conflicts_with = "when_cpu_above")]
    slower_than: Option<Duration>,
    #[command(flatten, next_help_heading = "Output")]
    outputs: OutputFlags,
    /// Write the page here, whatever the ending, beside the other outputs; auto makes a name up
    #[arg(long, value_name = "PATH")]
    flamegraph_output: Option<PathBuf>,
    #[command(flatten)]
    metrics: MetricsFlags,
    #[command(flatten)]
    tables: TableFlags,
    #[command(flatten)]
    recorder: FlightRecorderFlags,
}

const DEFAULT_OUTPUTS: &[(&str, Format)] =
    &[("-{view}.pb.gz", Format::Pprof), (".html", Format::Page), (".reel", Format::Capture)];

pub fn run(mut args: RecordArgs) -> Result<ExitCode> {
    let is_open_ended = args.recorder.is_open_ended();
    if is_open_ended || !args.live.target.command.is_empty() {
        args.live.sampling.duration.get_or_insert(TimeLimit(None));
    }
    let LiveFlags { target, modes, sampling, processing } = &args.live;
    if modes.pmu {
        args.outputs.pmu_output.get_or_insert(STANDARD_STREAM.into());
    }
    // The high rate for a command is meant for short runs.
    let live = sampling.live(modes, processing, target.attached().is_none() && !is_open_ended);
    let live = args.slower_than.into_iter().fold(live, Live::slow_call);
    let (views, layout) = (live.views(), args.tables.layout(processing)?);
    args.outputs.check(modes.pmu, &views)?;
    let trigger = args.recorder.trigger(&views)?;

    let prepare = |subject: &str| {
        let stem = default_stem(subject, &views);
        let defaults =
            DEFAULT_OUTPUTS.iter().filter(|(_, format)| !views.is_empty() || !format.has_one_view());
        let defaults = defaults.map(|(ending, format)| (format!("{stem}{ending}").into(), *format));
        let page = args.flamegraph_output.clone();
        let page =
            page.map(|path| if path == Path::new("auto") { format!("{stem}.html").into() } else { path });
        let defaults = defaults.filter(|(_, format)| page.is_none() || *format != Format::Page);
        let mut outputs =
            args.outputs.plan_with(defaults.collect(), page.map(|path| (path, Format::Page)))?;
        outputs.iter_mut().for_each(|output| output.layout = layout);
        let is_auto = |it: &Output| it.path == Path::new("auto") && matches!(it.format, Format::Metrics(_));
        if let Some(output) = outputs.iter_mut().find(|it| is_auto(it)) {
            output.path = format!("{stem}-pmu.txt").into();
        }
        let mut run = Run::prepare(outputs, args.outputs.selection(), processing)?;
        run.options = RunOptions {
            server: args.metrics.bind()?,
            layout,
            slower_than: args.slower_than,
            samples_all_time: !target.all && sampling.delay.is_none() && sampling.cpus.is_none(),
            keep_last: args.recorder.keep_last,
            trigger: trigger.clone(),
            ..RunOptions::default()
        };
        Ok(run)
    };

    Run::record(&live, &target.command, sampling.user.as_deref(), target.attached(), prepare)
}

/// The start of the default outputs' names. A process chooses its own name, so only the characters that
/// are safe in a file name are kept.
fn default_stem(subject: &str, views: &[View]) -> String {
    let harmless = |it: char| if it.is_alphanumeric() || "+-._".contains(it) { it } else { '_' };
    let mut stem: String = subject.trim_start_matches(['-', '.']).chars().take(40).map(harmless).collect();
    if !stem.is_empty() {
        stem.push('-');
    }
    stem.push_str(&jiff::ZonedDateTime::now().strftime("%Y%m%d%H%M").to_string());
    // A second run within the same minute must not overwrite the first one's files.
    let mut stems = (1..).map(|run| if run == 1 { stem.clone() } else { format!("{stem}.{run}") });
    let is_free = |stem: &String| {
        let mut paths = DEFAULT_OUTPUTS.iter().flat_map(|(it, _)| {
            views.iter().map(|view| &*view.name).chain([""]).map(|view| it.replace("{view}", view))
        });
        paths.all(|ending| !Path::new(&format!("{stem}{ending}")).exists())
    };
    stems.find(is_free).unwrap_or_default()
}
