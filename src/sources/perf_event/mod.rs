//! Plain perf events: the side band of both live sources, and the sampler that needs no eBPF.

mod event;
mod reach;
mod ring;
mod sampler;
mod side_band;
mod steal;
mod switches;

pub(super) use event::{PerfEvent, Place, Settings};
pub(super) use reach::{is_user_only, try_counter};
pub(super) use sampler::PerfSampler;
pub(super) use side_band::SideBand;
pub(super) use switches::Switches;
