//! Sources: [`Live`] samples running programs, and [`Replay`] reads recordings.

mod ebpf;
mod live;
mod perf_event;
pub(crate) mod procfs;
mod reel;
mod replay;

pub use live::{Backend, Live, LiveError, LiveSource, Target};
pub use replay::{Replay, ReplayError};
