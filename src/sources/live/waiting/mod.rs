//! The samplers that see threads which are not running.

mod calls;
mod clocked;
mod polled;
mod previews;
mod running_stacks;
mod schedule;
mod thread_dump;
mod traced;
mod tracer;
mod wait;
mod wait_times;
mod wall;

pub(super) use clocked::ClockedSampler;
pub(crate) use thread_dump::ThreadDump;
pub(super) use wall::Limits;

use super::sampling::{LiveError, Setup};
use super::{Live, Mode, ModeSpec};
use crate::pipeline::View;
use polled::PolledWaits;
use traced::TracedWaits;
use wait::WaitViews;
use wall::WallSampler;

const ESTIMATED: &str = "without eBPF, the stacks of waits under 20 ms are sampled and no waker or holder is known; \
                         it takes root, or CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE";

pub(super) static OFF_CPU: ModeSpec = ModeSpec {
    views: |_, _| vec![View::off_cpu()],
    open: |_, _, setup| open_waits(setup, View::OFF_CPU),
    works_without_perf: |_| false,
    why_empty: |_, _| Some("no thread left the CPU".into()),
};

pub(super) static LOCKS: ModeSpec = ModeSpec {
    // A watch has no report of holders, so it need not pay for their stacks.
    views: |_, options| {
        [View::mutex()].into_iter().chain(options.custom_open.is_none().then(View::lock_holders)).collect()
    },
    open: |_, _, setup| open_waits(setup, View::MUTEX),
    works_without_perf: |_| false,
    why_empty: |view, _| (view.name == View::MUTEX).then(|| "no thread waited for a lock".into()),
};

pub(super) static WALL: ModeSpec = ModeSpec {
    views: |_, options| vec![View::wall(options.wall_period().unwrap_or(options.period()))],
    open: open_wall,
    works_without_perf: |_| true,
    why_empty: |_, _| Some("the run ended before the first look at the threads".into()),
};

/// Adds the one sampler of `off-cpu`, `mutex` and `lock-holders`, if `view` is the first of them in the run.
pub(crate) fn open_waits(setup: &mut Setup<'_>, view: &str) -> Result<(), LiveError> {
    let find = |name| setup.find_view(name);
    let views = WaitViews {
        off_cpu: find(View::OFF_CPU),
        mutex: find(View::MUTEX),
        holders: find(View::LOCK_HOLDERS),
        names_waiters: find(View::CALLS).is_some(),
    };
    if views.off_cpu.or(views.mutex) != find(view) {
        return Ok(());
    }
    setup.samplers.push(match setup.kernel {
        Some(kernel) => Box::new(TracedWaits::open(setup.plan, kernel, views)?),
        None => Box::new(PolledWaits::open(setup.plan, views)?),
    });
    setup.warnings.extend(setup.kernel.is_none().then(|| ESTIMATED.into()));
    Ok(())
}

fn open_wall(_: Mode, options: &Live, setup: &mut Setup<'_>) -> Result<(), LiveError> {
    let view = setup.view(View::WALL);
    setup.add(WallSampler::open(setup.plan, setup.kernel, options.wall_period(), options.limits, view)?);
    Ok(())
}
