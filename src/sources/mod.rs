//! Sources: `Live` samples running programs (with the feature `live`), and [`Replay`] reads recordings.

#[cfg(feature = "live")]
mod ebpf;
mod folded;
#[cfg(feature = "live")]
pub(crate) mod go;
#[cfg(feature = "live")]
pub(crate) mod heap;
#[cfg(feature = "live")]
pub(crate) mod live;
mod named;
#[cfg(feature = "live")]
mod opening;
#[cfg(feature = "live")]
pub(crate) mod outside;
mod perf_data;
#[cfg(feature = "live")]
mod perf_event;
mod pprof;
#[cfg(feature = "live")]
pub(crate) mod procfs;
mod reel;
mod replay;
#[cfg(feature = "live")]
pub(crate) mod sampling;
#[cfg(feature = "live")]
mod waiting;

#[cfg(feature = "live")]
pub use ebpf::{IoOptions, KernelVersion};
#[cfg(feature = "live")]
pub use live::{
    Backend, CommandLines, ContainerLabels, Dump, Enricher, Live, LiveSource, Mode, Pacing, ServiceLabels,
};
pub use replay::{Replay, ReplayError};
#[cfg(feature = "live")]
pub use sampling::{Counter, LiveError, Target, UnknownCounter};

/// About how much of a recording is handed on at a time.
const BATCH_BYTES: usize = 1 << 20;
