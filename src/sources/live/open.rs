//! Opens the side band and the samplers of a run.

use std::io;

use super::processes::{ProcPoller, SideBand};
use super::sampling::{LiveError, Setup};
use super::{Live, Mode, heap, resident};

/// Adds a run's samplers in place of its modes' own `open`. It must cope with modes that cannot be
/// opened, so such a run goes on without perf events, and does not explain its empty views.
pub(crate) type CustomOpen = dyn Fn(&Live, &mut Setup<'_>) -> Result<(), LiveError> + Send + Sync;

pub(super) fn open_samplers(options: &Live, setup: &mut Setup<'_>) -> Result<SideBand, LiveError> {
    let side_band = match (setup.kernel.is_some() || !options.heap.is_own()).then(|| SideBand::open(setup)) {
        None => SideBand::default(),
        Some(Ok(side_band)) => side_band,
        Some(Err(refusal)) if setup.kernel.is_some() => return Err(LiveError::Ebpf(refusal)),
        Some(Err(refusal))
            if options.chosen_modes().filter(|it| *it != Mode::Resident).eq([Mode::Heap])
                && !(heap::MODE.works_without_perf)(setup) =>
        {
            heap::open_alone(setup, &options.heap, refusal)?;
            if options.chosen_modes().any(|it| it == Mode::Resident) {
                resident::open_alone(setup);
            }
            return Ok(SideBand::default());
        }
        Some(Err(refusal)) => poll_proc(options, setup, refusal).map(|()| SideBand::default())?,
    };
    if let Some(open) = &options.custom_open {
        return open(options, setup).map(|()| side_band);
    }
    // The CPU's sampler comes last, since its perf rings take all the memory that a user may still lock.
    let (last, first): (Vec<_>, Vec<_>) = options.chosen_modes().partition(|mode| *mode == Mode::OnCpu);
    first.into_iter().chain(last).try_for_each(|mode| (mode.spec().open)(mode, options, setup))?;
    Ok(side_band)
}

/// Stock Debian and Ubuntu refuse perf events to their users, and some modes can do without them.
fn poll_proc(options: &Live, setup: &mut Setup<'_>, refusal: io::Error) -> Result<(), LiveError> {
    let refusal = LiveError::PerfEvents(refusal);
    let is_enough = options.custom_open.is_some()
        || options.chosen_modes().all(|mode| (mode.spec().works_without_perf)(setup));
    let Some(poller) = ProcPoller::open(setup.plan).filter(|_| is_enough) else { return Err(refusal) };
    setup.add(poller);
    setup.polls_proc = true;
    setup.warnings = vec![format!("reading /proc alone, which misses brief processes; {refusal}")];
    Ok(())
}
