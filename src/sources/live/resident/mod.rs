//! The mode `--memory`: resident pages, under the stacks that first touched them.
//!
//! Page faults see every allocator and runtime. A [`Tracer`] reports a sample of them, and the `Ledger` keeps the
//! sampled pages until they are given back. The kernel's own counts go along, so that the view adds up.

mod change;
mod ebpf;
mod heaps;
mod ledger;
mod perf;
mod sampler;

use change::{PageChooser, Tracer};
use sampler::ResidentSampler;

use super::sampling::{LiveError, Scope, Setup};
use super::{Live, ModeSpec};
use crate::pipeline::View;

const NO_FAULTS: &str = "resident memory has no stacks, since page faults are seen only through perf events";

pub(super) static MODE: ModeSpec = ModeSpec {
    views: |_, _| vec![View::resident(PageChooser::period())],
    open: |_, options, setup| open(options, setup),
    works_without_perf: |_| true,
    why_empty: |_, _| Some("the targets ended before their memory could be read".into()),
};

pub(crate) fn open(options: &Live, setup: &mut Setup<'_>) -> Result<(), LiveError> {
    let (plan, view, chooser) = (setup.plan, setup.view(View::RESIDENT), PageChooser::random());
    let tracer: Box<dyn Tracer> = match setup.kernel {
        Some(kernel) => {
            Box::new(ebpf::BpfTracer::open(plan, kernel, view, chooser).map_err(LiveError::Ebpf)?)
        }
        None if setup.polls_proc => {
            open_alone(setup);
            return Ok(());
        }
        None => Box::new(perf::PerfTracer::open(plan, view, chooser).map_err(LiveError::PerfEvents)?),
    };
    let mut sampler = ResidentSampler::new(plan, view, chooser, Some(tracer));
    // A running target may be growing fast, and other modes take a while to open.
    if setup.kernel.is_some() && options.delay.is_zero() && !matches!(plan.scope, Scope::Launched(..)) {
        sampler.begin(&plan.scope.processes(), &[]).map_err(LiveError::PerfEvents)?;
    }
    setup.add(sampler);
    Ok(())
}

/// Opens it where perf events are refused, with the kernel's totals alone.
pub(crate) fn open_alone(setup: &mut Setup<'_>) {
    setup.warnings.push(NO_FAULTS.into());
    setup.add(ResidentSampler::new(setup.plan, setup.view(View::RESIDENT), PageChooser::random(), None));
}
