//! `stackreel record`.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use stackreel::pipeline::View;
use stackreel::sinks::Format;
use stackreel::sources::{Backend, Live, Target};

use crate::args::{self, Record, Sampling, SourceName, WrongCall};
use crate::child;
use crate::run::Run;
use crate::signals::Signals;

const LAUNCHED_RATE: NonZeroU32 = NonZeroU32::new(999).unwrap();
const ATTACHED_DURATION: Duration = Duration::from_secs(10);
const DOING: &str = "recording (Ctrl-C to finish)";

pub fn record(args: Record) -> Result<ExitCode> {
    check_selection(&args.outputs)?;
    let file_limit = child::raise_file_limit();
    let prepare = |subject: &str| {
        Run::prepare(args.outputs.plan(default_outputs(subject))?, args.outputs.selection(), &args.processing)
    };

    let Some(program) = args.target.command.first() else {
        // Mistakes in the outputs are found before the target is touched.
        prepare("")?;
        let source = live(&args.sampling, false).attach(target(&args.target))?;
        let run = prepare(source.subject())?;
        let outcome = run.run(source, &args.processing, DOING, Some(&mut Signals::catch()?))?;
        return Ok(if outcome.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    let run = prepare(&Path::new(program).file_name().unwrap_or_default().to_string_lossy())?;
    let command = child::command(&args.target.command, args.sampling.user.as_deref(), file_limit)?;
    let (source, launched) = live(&args.sampling, true).launch(command)?;
    let mut signals = Signals::catch()?;
    let outcome = run.run(source, &args.processing, DOING, Some(&mut signals))?;
    let status = child::wait(launched, &mut signals, outcome.stopped_by)?;
    Ok(if outcome.succeeded { status } else { ExitCode::FAILURE })
}

/// A live run's views are known beforehand, so a wrong name need not cost a recording.
fn check_selection(outputs: &args::Outputs) -> Result<()> {
    if outputs.format.is_some() && outputs.output.is_empty() {
        bail!(WrongCall("--format needs a place to write to, such as -o -".into()));
    }
    if let Some(view) = outputs.view.as_deref().filter(|view| *view != View::ON_CPU) {
        bail!(WrongCall(format!("--view {view}: this run has only the view {}", View::ON_CPU)));
    }
    if let Some(value) = outputs.value.as_deref().filter(|value| !["cpu", "samples"].contains(value)) {
        bail!(WrongCall(format!("--value {value}: this run has the values cpu and samples")));
    }
    Ok(())
}

fn target(target: &args::Target) -> Target {
    match (target.tid, &target.cgroup) {
        (Some(tid), _) => Target::Thread(tid),
        (_, Some(path)) => Target::Cgroup(path.clone()),
        _ if target.all => Target::All,
        _ => Target::Processes(target.pid.clone()),
    }
}

fn live(sampling: &Sampling, is_launched: bool) -> Live {
    let backend = match sampling.source {
        SourceName::Auto => Backend::Auto,
        SourceName::Ebpf => Backend::Ebpf,
        SourceName::Perf => Backend::Perf,
    };
    let mut live =
        Live::new().backend(backend).stack_bytes(sampling.stack_bytes).kernel_stacks(sampling.kernel_stacks);
    if sampling.no_auto_labels {
        live = live.enricher(());
    }
    if let Some(rate) = sampling.sample_rate.or(is_launched.then_some(LAUNCHED_RATE)) {
        live = live.sample_rate(rate);
    }
    if let Some(duration) = sampling.duration.map_or((!is_launched).then_some(ATTACHED_DURATION), |it| it.0) {
        live = live.duration(duration);
    }
    if let Some(cpus) = &sampling.cpus {
        live = live.cpus(cpus.0.iter().copied());
    }
    live.delay(sampling.delay.unwrap_or_default())
}

/// A process chooses its own name, so it is cut down to what is harmless in a file's.
fn default_outputs(subject: &str) -> Vec<(PathBuf, Format)> {
    let harmless = |it: char| if it.is_alphanumeric() || "+-._".contains(it) { it } else { '_' };
    let mut stem: String = subject.trim_start_matches(['-', '.']).chars().take(40).map(harmless).collect();
    if !stem.is_empty() {
        stem.push('-');
    }
    stem.push_str(&jiff::ZonedDateTime::now().strftime("%Y%m%d%H%M").to_string());
    let endings =
        [("-{view}.pb.gz", Format::Pprof), (".svg", Format::FlameGraph), (".reel", Format::Capture)];
    // A second run within the minute must not cost the first its files.
    let mut stems = (1..).map(|run| if run == 1 { stem.clone() } else { format!("{stem}.{run}") });
    let is_free = |stem: &String| {
        endings
            .iter()
            .all(|(it, _)| !Path::new(&format!("{stem}{}", it.replace("{view}", View::ON_CPU))).exists())
    };
    let stem = stems.find(is_free).unwrap_or_default();
    endings.map(|(ending, format)| (format!("{stem}{ending}").into(), format)).into()
}
