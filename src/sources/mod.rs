//! Sources: [`Live`] samples running programs, and [`Replay`] reads recordings.

mod ebpf;
mod folded;
pub(crate) mod go;
pub(crate) mod heap;
pub(crate) mod live;
mod named;
pub(crate) mod outside;
mod perf_data;
mod perf_event;
mod pprof;
pub(crate) mod procfs;
mod reel;
mod replay;
mod waiting;

pub use ebpf::IoOptions;
pub use live::{
    Backend, ContainerLabels, Dump, Enricher, Live, LiveError, LiveSource, Mode, ServiceLabels, Target,
};
pub use perf_event::{Counter, UnknownCounter};
pub use replay::{Replay, ReplayError};

/// About how much of a recording is handed on at a time.
const BATCH_BYTES: usize = 1 << 20;
