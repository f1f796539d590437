//! Plain perf events: the side band of both live sources, and the sampler that needs no eBPF.

mod event;
mod reach;
mod ring;
mod sampler;
mod side_band;

pub(super) use event::{PerfEvent, Place, Settings};
pub(super) use reach::{is_user_only, side_band};
pub(super) use sampler::PerfSampler;
pub(super) use side_band::SideBand;
