//! `stackreel record`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use stackreel::pipeline::View;
use stackreel::sinks::Format;

use crate::args::Record;
use crate::outputs::STANDARD_STREAM;
use crate::run::Run;
use crate::{live, selection};

const DEFAULT_OUTPUTS: &[(&str, Format)] =
    &[("-{view}.pb.gz", Format::Pprof), (".html", Format::Page), (".reel", Format::Capture)];

pub fn record(mut args: Record) -> Result<ExitCode> {
    if args.modes.pmu {
        args.outputs.pmu_output.get_or_insert(STANDARD_STREAM.into());
    }
    let live = live::settings(&args.modes, &args.sampling, !args.target.command.is_empty());
    let views = live.views();
    selection::check_outputs(&args.outputs, args.modes.pmu, &views)?;

    let prepare = |subject: &str| {
        let stem = default_stem(subject, &views);
        let defaults =
            DEFAULT_OUTPUTS.iter().filter(|(_, format)| !views.is_empty() || !format.has_one_view());
        let mut outputs = args
            .outputs
            .plan(defaults.map(|(it, format)| (format!("{stem}{it}").into(), *format)).collect())?;
        if let Some(output) = outputs
            .iter_mut()
            .find(|it| it.path == Path::new("auto") && matches!(it.format, Format::Metrics(_)))
        {
            output.path = format!("{stem}-pmu.txt").into();
        }
        let mut run = Run::prepare(outputs, args.outputs.selection(), &args.processing)?;
        run.server = args.serving.bind()?;
        Ok(run)
    };

    let (target, user) = (&args.target, args.sampling.user.as_deref());
    live::run(&live, (&target.command, user), live::target(target), prepare, &args.processing)
}

/// A process chooses its own name, so it is cut down to what is harmless in a file's.
fn default_stem(subject: &str, views: &[View]) -> String {
    let harmless = |it: char| if it.is_alphanumeric() || "+-._".contains(it) { it } else { '_' };
    let mut stem: String = subject.trim_start_matches(['-', '.']).chars().take(40).map(harmless).collect();
    if !stem.is_empty() {
        stem.push('-');
    }
    stem.push_str(&jiff::ZonedDateTime::now().strftime("%Y%m%d%H%M").to_string());
    // A second run within the minute must not cost the first its files.
    let mut stems = (1..).map(|run| if run == 1 { stem.clone() } else { format!("{stem}.{run}") });
    let is_free = |stem: &String| {
        let mut paths = DEFAULT_OUTPUTS.iter().flat_map(|(it, _)| {
            views.iter().map(|view| &*view.name).chain([""]).map(|view| it.replace("{view}", view))
        });
        paths.all(|ending| !Path::new(&format!("{stem}{ending}")).exists())
    };
    stems.find(is_free).unwrap_or_default()
}
