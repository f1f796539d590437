//! What a live run can measure, and the samplers that it takes.

use super::cpu::{CpuSampler, PerfSampler};
use super::io::IoSampler;
use super::processes::{SideBand, Survey};
use super::sampling::{LiveError, Opening, perf_scope};
use super::scheduler::{MAX_COUNTERS, SchedulerSampler};
use super::watched::lookout;
use super::{Live, go, waiting};
use crate::linux::perf::Counter;
use crate::pipeline::View;

/// Something that a live source measures. Modes combine freely, and their views come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Time on the CPU: the view `on-cpu`.
    OnCpu,
    /// Time from switch-out to switch-in: the view `off-cpu`, with the labels `state`, `waker` and `waker_tid`.
    OffCpu,
    /// Each thread's time, running or not: the view `wall`, with the label `state`.
    Wall,
    /// Waits on futexes: the view `mutex`, with the futex's address as the label `lock`.
    Locks,
    /// File calls: the view `io`, and [`Profile::files`](crate::Profile::files). It takes eBPF.
    Io,
    /// Allocations and frees: the views `heap`, `allocs` and `peak`. A launched command preloads a
    /// library, and needs no privileges. Programs that are running already, or static, take eBPF.
    Heap,
    /// Samples on another event than time: a view of its name, whose values are numbers of events.
    Event(Counter),
    /// No view, but [`Profile::scheduling`](crate::Profile::scheduling). It takes eBPF.
    Scheduler,
}

impl Mode {
    /// Its views, given the nanoseconds between samples.
    pub(super) fn views(self, period: u64, options: &Live) -> Vec<View> {
        match self {
            Self::OnCpu => vec![View::on_cpu(period)],
            Self::OffCpu => vec![View::off_cpu()],
            Self::Wall => vec![View::wall(period)],
            Self::Locks => vec![View::mutex()],
            Self::Io => vec![View::io()],
            Self::Event(counter) => vec![counter.view()],
            Self::Heap => options.heap.views(),
            Self::Scheduler => Vec::new(),
        }
    }

    /// Adds its samplers. After [`LiveError::Ebpf`], the run may be opened again without a kernel.
    pub(super) fn open(self, options: &Live, opening: &mut Opening<'_>) -> Result<(), LiveError> {
        match self {
            Self::OnCpu => on_cpu(opening, None),
            Self::OffCpu => waiting::open_waits(opening, View::OFF_CPU),
            Self::Wall => waiting::open_wall(opening, options.wall_period(), options.limits),
            Self::Locks => waiting::open_waits(opening, View::MUTEX),
            Self::Event(counter) => on_cpu(opening, Some(counter)),
            Self::Io => io(opening, options),
            Self::Heap => heap(opening, options),
            Self::Scheduler => scheduler(opening, &options.counters),
        }
    }
}

impl Opening<'_> {
    pub(super) fn open_all(&mut self, options: &Live) -> Result<SideBand, LiveError> {
        let side_band = match self.kernel {
            Some(_) => SideBand::of_everyone(self.plan).map_err(LiveError::Ebpf)?,
            None if options.heap.is_own() => SideBand::none(),
            None => match SideBand::of_scope(self.plan) {
                Err(refusal) if options.chosen_modes().eq([Mode::Heap]) && !self.has_only_go() => {
                    return crate::sources::live::heap::open_alone(self, &options.heap, refusal)
                        .map(|()| SideBand::none());
                }
                opened => opened.or_else(|refusal| self.survey(options, refusal))?,
            },
        };
        // Its plain perf events take whatever memory a user may still lock.
        let (last, first): (Vec<_>, Vec<_>) = options.chosen_modes().partition(|mode| *mode == Mode::OnCpu);
        let mut modes = first.into_iter().chain(last);
        match &options.bulletin {
            Some(bulletin) => lookout::open(self, options, modes, bulletin)?,
            None => modes.try_for_each(|mode| mode.open(options, self))?,
        }
        Ok(side_band)
    }

    fn has_only_go(&self) -> bool {
        go::are_all_go(self.plan.scope.pids())
    }

    /// Wall time, Go's heap and a watch can do without perf events, which stock Debian and Ubuntu refuse
    /// their users.
    fn survey(&mut self, options: &Live, refusal: std::io::Error) -> Result<SideBand, LiveError> {
        let refusal = LiveError::PerfEvents(refusal);
        let is_enough = options.bulletin.is_some()
            || options
                .chosen_modes()
                .all(|mode| mode == Mode::Wall || (mode == Mode::Heap && self.has_only_go()));
        let Some(survey) = Survey::open(self.plan).filter(|_| is_enough) else { return Err(refusal) };
        self.samplers.push(Box::new(survey));
        self.is_surveyed = true;
        self.warnings = vec![format!("reading /proc alone, which misses brief processes; {refusal}")];
        Ok(SideBand::none())
    }
}

/// Go keeps its own records, which take no eBPF. A watch reads them by itself.
fn heap(opening: &mut Opening<'_>, options: &Live) -> Result<(), LiveError> {
    match crate::sources::live::heap::open(opening, &options.heap) {
        Err(_) if opening.kernel.is_none() && opening.has_only_go() => {}
        opened => opened?,
    }
    if options.bulletin.is_none() {
        opening.samplers.push(Box::new(go::HeapSampler::new(opening.view(View::ALLOCS))));
    }
    Ok(())
}

fn io(opening: &mut Opening<'_>, options: &Live) -> Result<(), LiveError> {
    let kernel = opening.kernel.ok_or_else(|| LiveError::needs_ebpf("tracing file calls"))?;
    let sampler = IoSampler::open(kernel, opening.plan, &options.io, opening.view(View::IO));
    opening.samplers.push(Box::new(sampler.map_err(LiveError::Ebpf)?));
    Ok(())
}

fn scheduler(opening: &mut Opening<'_>, counters: &[Counter]) -> Result<(), LiveError> {
    let kernel = opening.kernel.ok_or_else(|| LiveError::needs_ebpf("measuring the scheduler"))?;
    if counters.len() > MAX_COUNTERS {
        return Err(LiveError::TooManyCounters);
    }
    let sampler = SchedulerSampler::open(kernel, opening.plan, counters, &mut opening.warnings);
    opening.samplers.push(Box::new(sampler.map_err(LiveError::Ebpf)?));
    Ok(())
}

fn on_cpu(opening: &mut Opening<'_>, counter: Option<Counter>) -> Result<(), LiveError> {
    let plan = opening.plan;
    let view = opening.view(&counter.map_or(View::ON_CPU.into(), |it| it.to_string()));
    if let Some(counter) = counter {
        perf_scope::try_counter(counter, plan).map_err(|cause| match cause.raw_os_error() {
            Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL) => LiveError::NoCounter(counter),
            _ => LiveError::PerfEvents(cause),
        })?;
    }
    opening.samplers.push(match opening.kernel {
        Some(_) => Box::new(CpuSampler::open(plan, view, counter).map_err(LiveError::Ebpf)?),
        None => match PerfSampler::open(plan, view, counter).map_err(LiveError::PerfEvents)? {
            perf if counter.is_some() => Box::new(perf),
            perf => Box::new(waiting::ClockedSampler::new(perf, view)),
        },
    });
    Ok(())
}
