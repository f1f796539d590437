//! perf events and their ring buffers, as perf_event_open(2) describes them.

mod counter;
mod event;
mod hybrid;
mod ring;

pub use counter::{Counter, UnknownCounter};
pub(crate) use event::{EventTarget, PerfEvent, Settings, Uprobe};
pub(crate) use ring::Rings;
