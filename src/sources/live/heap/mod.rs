//! The heap's samplers.
//!
//! A recorder, written in C, samples inside the target and writes into a buffer. It is in the library
//! that a launched command preloads, and in [`SamplingAllocator`]. All else takes uprobes.
#![expect(
    clippy::disallowed_methods,
    reason = "the edge at which a library is installed and probes are placed"
)]

mod allocator;
mod backpressure;
mod binaries;
mod budget;
mod buffer;
mod coverage;
mod functions;
mod image;
mod library;
mod placement;
mod polling;
mod probed;
mod record;
mod recorded;
mod recorded_frames;
pub(crate) mod rings;
mod runtime_heaps;
mod uprobes;

use std::num::NonZeroU32;
use std::process::Command;
use std::sync::Arc;

use allocator::AllocatorClaim;
pub use allocator::SamplingAllocator;
use library::Preload;
use probed::ProbedSampler;
use recorded::RecordedSampler;
use recorded_frames::RecordedFrames;
use rings::ReaderKind;

use super::runtimes::all_keep_profiles;
use super::sampling::{LiveError, Plan, Report, Reports, Setup};
use super::{Live, Mode, ModeSpec};
use crate::linux::procfs;
use crate::pipeline::{Task, Time, View, ViewId};

const DEFAULT_INTERVAL: u64 = 512 << 10;
/// Below this interval, samples come in bursts that no reader keeps up with, so buffers are larger.
const DENSE_INTERVAL: u64 = 16 << 10;

const LOST_BLOCKS: &str = "allocations came faster than they could be read, and some were lost, so the \
                           heap's figures are too low; sample at a larger interval";
const LOST_FREES: &str = "some frees were lost, so blocks that are shown as live may have been freed";

pub(super) static MODE: ModeSpec = ModeSpec {
    views: |_, options| {
        [View::heap, View::allocs, View::peak, View::temporary]
            .map(|view| view(options.heap.interval()))
            .into()
    },
    open,
    works_without_perf: has_only_runtime_heaps,
    why_empty: |view, run| match view.period {
        _ if view.name != View::ALLOCS => None,
        _ if run.lacks_runtime_heap => {
            Some("its runtime's own profile is unavailable; --memory works without it".into())
        }
        ..=1 => Some("nothing was allocated with malloc; --memory sees any allocator".into()),
        bytes => Some(format!(
            "an allocation is sampled once in {bytes} bytes, and fewer were allocated with malloc; \
             --heap-interval 1 records all, and --memory sees any allocator"
        )),
    },
};

/// The heap's part of a live source's settings.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// The mean number of bytes between samples.
    pub interval: Option<NonZeroU32>,
    /// The percentage of a process's CPU time that uprobes may cost.
    pub uprobe_overhead: Option<f64>,
    recorder: Recorder,
}

/// What samples inside the target.
#[derive(Clone, Default)]
enum Recorder {
    #[default]
    None,
    Preloaded(Arc<Preload>),
    Own,
}

impl Settings {
    fn interval(&self) -> u64 {
        self.interval.map_or(DEFAULT_INTERVAL, |bytes| bytes.get().into())
    }

    pub(super) fn of_own_process(&self) -> Self {
        Self { recorder: Recorder::Own, ..*self }
    }

    pub(crate) fn is_own(&self) -> bool {
        matches!(self.recorder, Recorder::Own)
    }

    /// Has `command` preload the library.
    pub(super) fn preload(&mut self, command: &mut Command, stack_bytes: usize) -> Result<(), LiveError> {
        let preload = Preload::add_to(command, self.interval(), stack_bytes).map_err(LiveError::Heap)?;
        self.recorder = Recorder::Preloaded(Arc::new(preload));
        Ok(())
    }
}

fn has_only_runtime_heaps(setup: &Setup<'_>) -> bool {
    all_keep_profiles(setup.plan.scope.pids())
}

/// Some runtimes keep their own records, which take no eBPF.
fn open(_: Mode, options: &Live, setup: &mut Setup<'_>) -> Result<(), LiveError> {
    match open_native(setup, &options.heap) {
        Err(_) if setup.kernel.is_none() && has_only_runtime_heaps(setup) => {}
        opened => opened?,
    }
    setup.add(runtime_heaps::RuntimeHeapSampler::new(setup.plan.runtimes.clone(), setup.view(View::ALLOCS)));
    // A program that profiles itself also grows by what the profiler takes, which is left out of its heap.
    if !options.heap.is_own() && options.chosen_modes().all(|mode| mode != Mode::Resident) {
        setup.add(coverage::CoverageCheck::new(setup.view(View::ALLOCS)));
    }
    Ok(())
}

/// Adds the sampler of `malloc` and its like.
pub(crate) fn open_native(setup: &mut Setup<'_>, settings: &Settings) -> Result<(), LiveError> {
    let (plan, view, interval) = (setup.plan, setup.view(View::ALLOCS), settings.interval());
    let preload = match &settings.recorder {
        Recorder::Own => {
            let (claim, buffer) =
                AllocatorClaim::begin(interval, plan.stack_bytes).map_err(LiveError::Heap)?;
            setup.add(RecordedSampler::new(buffer, view, interval).polling(std::process::id(), Some(claim)));
            return Ok(());
        }
        Recorder::Preloaded(preload) => {
            let reader =
                if setup.polls_proc { ReaderKind::WithoutPerfEvents } else { ReaderKind::WithPerfEvents };
            ready(preload, plan, interval, reader)?;
            Some(preload.clone())
        }
        Recorder::None => None,
    };
    ProbedSampler::open(setup, preload, view, settings).map(|it| setup.add(it))
}

/// Opens the heap after perf events have failed with `refusal`, in a run that has no other mode but the resident one.
pub(super) fn open_alone(
    setup: &mut Setup<'_>,
    settings: &Settings,
    refusal: std::io::Error,
) -> Result<(), LiveError> {
    let refusal = LiveError::PerfEvents(refusal);
    let (Recorder::Preloaded(preload), &[pid]) = (&settings.recorder, setup.plan.scope.pids()) else {
        return Err(refusal);
    };
    ready(preload, setup.plan, settings.interval(), ReaderKind::WithoutPerfEvents)?;
    let mut sampler =
        RecordedSampler::new(preload.buffer.clone(), setup.view(View::ALLOCS), settings.interval());
    sampler.frames = Some(RecordedFrames::new(setup.plan.runtimes.clone()));
    setup.add(sampler.polling(pid, None));
    setup.add(coverage::CoverageCheck::new(setup.view(View::ALLOCS)));
    setup
        .warnings
        .push(format!("without perf events, programs that do not preload libraries go unnoticed; {refusal}"));
    Ok(())
}

/// Readies the buffer for a command that waits to exec, and is by now the user that it will run as.
fn ready(preload: &Preload, plan: &Plan, interval: u64, reader: ReaderKind) -> Result<(), LiveError> {
    let command = plan.scope.pids().first().and_then(|pid| procfs::Identity::of(Task::leader(*pid)));
    preload.buffer.open(interval, plan.stack_bytes, reader);
    command.map_or(Ok(()), |it| preload.buffer.give_to(it.user)).map_err(LiveError::Heap)
}

/// Reports how many blocks and how many frees were lost since the last report.
fn report_losses(lost: [u64; 2], time: Time, view: ViewId, reports: &mut Reports) {
    for (count, text) in lost.into_iter().zip([LOST_BLOCKS, LOST_FREES]).filter(|(count, _)| *count > 0) {
        reports.extend([(time, Report::Lost(view, count)), (time, Report::Warning(text.into()))]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_loss_is_counted_and_lost_frees_warn_of_false_leaks() {
        let mut reports = Reports::new();
        [[0, 0], [2, 0], [0, 3]]
            .into_iter()
            .for_each(|it| report_losses(it, Time(0), ViewId(0), &mut reports));
        let said = reports.iter().map(|(_, report)| match report {
            Report::Lost(_, count) => count.to_string(),
            Report::Warning(text) => text.clone(),
            _ => String::new(),
        });
        assert_eq!(said.collect::<Vec<_>>(), ["2", LOST_BLOCKS, "3", LOST_FREES]);
    }
}
