//! What a live run can measure, and the samplers that it takes.

use super::{Live, LiveError, Plan, Sampler};
use crate::pipeline::{View, ViewId};
use crate::sources::ebpf::{CpuSampler, Kernel};
use crate::sources::perf_event::{self, PerfSampler, Place, SideBand};

/// Something that a live source measures. Modes combine freely, and their views come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Time on the CPU: the view `on-cpu`.
    OnCpu,
}

/// What the modes of a run add themselves to.
pub(in crate::sources) struct Opening<'a> {
    pub options: &'a Live,
    pub plan: &'a Plan,
    /// There if eBPF is to be used.
    pub kernel: Option<&'a Kernel>,
    pub views: Vec<View>,
    pub samplers: Vec<Box<dyn Sampler>>,
    pub warnings: Vec<String>,
}

impl Mode {
    /// Its views, given the nanoseconds between samples.
    pub(super) fn views(self, period: u64) -> Vec<View> {
        match self {
            Self::OnCpu => vec![View::on_cpu(period)],
        }
    }

    /// Adds its samplers. After [`LiveError::Ebpf`], the run may be opened again without a kernel.
    fn open(self, opening: &mut Opening<'_>) -> Result<(), LiveError> {
        match self {
            Self::OnCpu => on_cpu(opening),
        }
    }
}

impl Opening<'_> {
    /// The id of one of the views that the run's modes have.
    pub(in crate::sources) fn view(&self, name: &str) -> ViewId {
        ViewId(self.views.iter().position(|view| view.name == name).expect("its mode declares it") as u32)
    }

    pub(super) fn open_all(&mut self) -> Result<SideBand, LiveError> {
        let side_band = match self.kernel {
            Some(_) => SideBand::open(&[Place::Everyone], self.plan).map_err(LiveError::Ebpf)?,
            None => perf_event::side_band(self.plan).map_err(LiveError::PerfEvents)?,
        };
        self.options.chosen_modes().try_for_each(|mode| mode.open(self))?;
        Ok(side_band)
    }
}

fn on_cpu(opening: &mut Opening<'_>) -> Result<(), LiveError> {
    let (plan, view) = (opening.plan, opening.view(View::ON_CPU));
    opening.samplers.push(match opening.kernel {
        Some(_) => Box::new(CpuSampler::open(plan, view).map_err(LiveError::Ebpf)?),
        None => Box::new(PerfSampler::open(plan, view).map_err(LiveError::PerfEvents)?),
    });
    Ok(())
}
