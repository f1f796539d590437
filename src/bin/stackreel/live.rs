//! Turns the flags about targets, modes and sampling into a live source, and runs it.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use stackreel::sources::{Backend, CommandLines, Live, Mode, Target};

use crate::args::{self, Copying, Modes, Processing, Sampling, SourceName};
use crate::child;
use crate::run::Run;
use crate::signals::Signals;

const DOING: &str = "recording (Ctrl-C to finish)";
const LAUNCHED_RATE: NonZeroU32 = NonZeroU32::new(999).unwrap();
const WALL_RATE: NonZeroU32 = NonZeroU32::new(99).unwrap();
const ATTACHED_DURATION: Duration = Duration::from_secs(10);

impl From<SourceName> for Backend {
    fn from(name: SourceName) -> Self {
        match name {
            SourceName::Auto => Self::Auto,
            SourceName::Ebpf => Self::Ebpf,
            SourceName::Perf => Self::Perf,
        }
    }
}

impl Copying {
    pub fn live(&self) -> Live {
        let command_lines = match (self.full_command_lines, self.no_auto_labels) {
            (true, _) => CommandLines::Full,
            (_, true) => CommandLines::Omitted,
            _ => CommandLines::Redacted,
        };
        let live = Live::new().stack_bytes(self.stack_bytes).command_lines(command_lines);
        if self.no_auto_labels { live.enricher(()) } else { live }
    }
}

pub fn processes(pids: Vec<u32>, no_children: bool) -> Target {
    if no_children { Target::ProcessesAlone(pids) } else { Target::Processes(pids) }
}

pub fn target(target: &args::Target) -> Target {
    match (target.tid, &target.cgroup) {
        (Some(tid), _) => Target::Thread(tid),
        (_, Some(path)) => Target::Cgroup(path.clone()),
        _ if target.all => Target::All,
        _ => processes(target.pid.clone(), target.no_children),
    }
}

pub fn settings(modes: &Modes, sampling: &Sampling, is_launched: bool) -> Live {
    let mut live =
        sampling.copying.live().backend(sampling.source.into()).kernel_stacks(sampling.kernel_stacks);
    for (is_chosen, mode) in [
        (modes.profile, Mode::OnCpu),
        (modes.heap, Mode::Heap),
        (modes.io, Mode::Io),
        (modes.offcpu, Mode::OffCpu),
        (modes.wall, Mode::Wall),
        (modes.locks, Mode::Locks),
        (modes.pmu, Mode::Scheduler),
    ] {
        if is_chosen {
            live = live.mode(mode);
        }
    }
    live = modes.event.iter().copied().map(Mode::Event).fold(live, Live::mode);
    live = modes.pmu_counter.iter().copied().fold(live, Live::counter);
    live = sampling.heap_interval.into_iter().fold(live, Live::heap_interval);
    if let Some(rate) = sampling.sample_rate.or(is_launched.then_some(LAUNCHED_RATE)) {
        live = live.sample_rate(rate);
    }
    if sampling.sample_rate.is_none() {
        live = live.wall_rate(WALL_RATE);
    }
    if let Some(duration) = sampling.duration.map_or((!is_launched).then_some(ATTACHED_DURATION), |it| it.0) {
        live = live.duration(duration);
    }
    if let Some(cpus) = &sampling.cpus {
        live = live.cpus(cpus.0.iter().copied());
    }
    sampling.costs.apply(live, sampling.sample_rate.is_some()).delay(sampling.delay.unwrap_or_default())
}

/// Records a command as a user or, if there is none, what is `attached`. `prepare` is given its name.
pub fn run(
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
