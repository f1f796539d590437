//! Turns the flags about targets, modes and sampling into the settings of a live source.

use std::num::NonZeroU32;
use std::time::Duration;

use stackreel::sources::{Backend, Live, Mode, Target};

use crate::args::{self, Modes, Sampling, SourceName};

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

pub fn target(target: &args::Target) -> Target {
    match (target.tid, &target.cgroup) {
        (Some(tid), _) => Target::Thread(tid),
        (_, Some(path)) => Target::Cgroup(path.clone()),
        _ if target.all => Target::All,
        _ => Target::Processes(target.pid.clone()),
    }
}

pub fn settings(modes: &Modes, sampling: &Sampling, is_launched: bool) -> Live {
    let mut live = Live::new()
        .backend(sampling.source.into())
        .stack_bytes(sampling.stack_bytes)
        .kernel_stacks(sampling.kernel_stacks);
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
    if sampling.no_auto_labels {
        live = live.enricher(());
    }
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
