//! `stackreel record`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use stackreel::pipeline::View;
use stackreel::sinks::Format;
use stackreel::sources::{Live, Target};

use crate::args::{self, Processing, Record, WrongCall};
use crate::outputs::STANDARD_STREAM;
use crate::run::Run;
use crate::signals::Signals;
use crate::{child, live};

const DOING: &str = "recording (Ctrl-C to finish)";
const DEFAULT_OUTPUTS: &[(&str, Format)] =
    &[("-{view}.pb.gz", Format::Pprof), (".html", Format::Page), (".reel", Format::Capture)];

pub fn record(mut args: Record) -> Result<ExitCode> {
    if args.modes.pmu {
        args.outputs.pmu_output.get_or_insert(STANDARD_STREAM.into());
    } else if args.outputs.pmu_output.is_some() || args.outputs.per_pid {
        bail!(WrongCall("--pmu-output and --per-pid need --pmu".into()));
    }
    if args.sampling.heap_interval.is_some() && !args.modes.heap {
        bail!(WrongCall("--heap-interval needs --heap".into()));
    }
    let live = live::settings(&args.modes, &args.sampling, !args.target.command.is_empty());
    let views = live.views();
    check_selection(&args.outputs, &views)?;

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
    run_live(&live, (&target.command, user), live::target(target), prepare, &args.processing)
}

/// Records a command as a user or, if there is none, what is `attached`. `prepare` is given its name.
pub fn run_live(
    live: &Live,
    (command, user): (&[OsString], Option<&str>),
    attached: Target,
    prepare: impl Fn(&str) -> Result<Run>,
    processing: &Processing,
) -> Result<ExitCode> {
    let file_limit = child::raise_file_limit();
    let Some(program) = command.first() else {
        // Mistakes in the outputs are found before the target is touched.
        prepare("")?;
        let source = live.attach(attached)?;
        let run = prepare(source.subject())?;
        let outcome = run.run(source, processing, DOING, Some(&mut Signals::catch()?))?;
        return Ok(if outcome.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    let run = prepare(&Path::new(program).file_name().unwrap_or_default().to_string_lossy())?;
    let command = child::command(command, user, file_limit)?;
    let (source, launched) = live.launch(command)?;
    let mut signals = Signals::catch()?;
    let outcome = run.run(source, processing, DOING, Some(&mut signals))?;
    let status = child::wait(launched, &mut signals, outcome.stopped_by)?;
    Ok(if outcome.succeeded { status } else { ExitCode::FAILURE })
}

/// A live run's views are known beforehand, so a wrong name need not cost a recording.
pub fn check_selection(outputs: &args::Outputs, views: &[View]) -> Result<()> {
    if outputs.format.is_some() && outputs.output.is_empty() {
        bail!(WrongCall("--format needs a place to write to, such as -o -".into()));
    }
    check_names(outputs.view.as_deref(), outputs.value.as_deref(), views)?;
    for (view, output) in outputs.of_views() {
        if views.iter().all(|it| it.name != view) {
            let flag = if view == View::ON_CPU { "--profile" } else { "--offcpu" };
            bail!(WrongCall(format!(
                "{} is to hold the view {view}, which takes {flag}",
                output.path.display()
            )));
        }
    }
    Ok(())
}

/// Fails unless `--view` and `--value` name what `views` have.
pub fn check_names(view: Option<&str>, value: Option<&str>, views: &[View]) -> Result<()> {
    let names: Vec<_> = views.iter().map(|view| view.name.as_str()).collect();
    if let Some(view) = view.filter(|view| !names.contains(view)) {
        bail!(WrongCall(format!("--view {view}: this run has only {}", names.join(", "))));
    }
    let chosen = views.iter().filter(|it| view.is_none_or(|name| name == it.name));
    let mut values: Vec<_> =
        chosen.clone().flat_map(|view| &view.values).map(|it| it.name.as_str()).collect();
    values.push("samples");
    if let Some(value) = value
        .filter(|value| *value != "samples" && chosen.clone().all(|view| view.value_named(value).is_none()))
    {
        bail!(WrongCall(format!("--value {value}: this run has the values {}", values.join(", "))));
    }
    Ok(())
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
