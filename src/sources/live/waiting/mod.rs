//! The samplers that see threads which are not running.

mod catcher;
mod clocked;
mod ledger;
mod polled;
mod schedule;
mod switches;
mod thread_dump;
mod traced;
mod tracer;
mod wait;
mod wall;

pub(super) use clocked::ClockedSampler;
pub(super) use thread_dump::ThreadDump;
pub(super) use wall::Limits;

use super::sampling::{LiveError, Opening};
use crate::pipeline::{View, ViewId};
use polled::PolledWaits;
use traced::TracedWaits;
use wait::WaitViews;
use wall::WallSampler;

const ESTIMATED: &str = "without eBPF, the stacks of waits under 20 ms are sampled and no waker is known; \
                         it takes root, or CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE";

/// Adds the one sampler of the views `off-cpu` and `mutex`, if `view` is the first of them in the run.
pub(super) fn open_waits(opening: &mut Opening<'_>, view: &str) -> Result<(), LiveError> {
    let find = |name| opening.views.iter().position(|view| view.name == name).map(|it| ViewId(it as u32));
    let views = WaitViews { off_cpu: find(View::OFF_CPU), mutex: find(View::MUTEX) };
    if views.off_cpu.or(views.mutex) != find(view) {
        return Ok(());
    }
    opening.samplers.push(match opening.kernel {
        Some(kernel) => Box::new(TracedWaits::open(opening.plan, kernel, views)?),
        None => Box::new(PolledWaits::open(opening.plan, views)?),
    });
    opening.warnings.extend(opening.kernel.is_none().then(|| ESTIMATED.into()));
    Ok(())
}

pub(super) fn open_wall(
    opening: &mut Opening<'_>,
    own_period: Option<u64>,
    limits: Limits,
) -> Result<(), LiveError> {
    let sampler =
        WallSampler::open(opening.plan, opening.kernel, own_period, limits, opening.view(View::WALL))?;
    opening.samplers.push(Box::new(sampler));
    Ok(())
}
