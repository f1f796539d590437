//! Sources: `Live` samples running programs (with the feature `live`), and [`Replay`] reads recordings.

#[cfg(feature = "live")]
pub(crate) mod live;
mod replay;

#[cfg(feature = "live")]
pub use crate::linux::{
    bpf::{BpfGeneration, KernelVersion},
    perf::{Counter, UnknownCounter},
};
#[cfg(feature = "live")]
pub use live::{
    Backend, CommandLines, ContainerLabels, Dump, Enricher, IoOptions, Live, LiveError, LiveSource, Mode,
    NotATracepoint, Pacing, Selector, ServiceLabels, Syscalls, Target, Tracepoint, UnknownCall,
};
pub use replay::{Replay, ReplayError};
