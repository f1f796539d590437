//! Writes a full report before memory runs out, on other processes or on this one.
//!
//! A [`Watch`] profiles its targets all along, and looks at their memory as often as a [`Trigger`]
//! says. A report is a folder with `report.html`, `report.json` and pprof files: one of resident memory, and the six
//! that Go's runtime writes, here for programs in any language.
//!
//! A service needs no privileges and no second process to watch itself:
//!
//! ```no_run
//! use std::alloc::System;
//!
//! use stackreel::SamplingAllocator;
//! use stackreel::watch::Watch;
//!
//! #[global_allocator]
//! static ALLOCATOR: SamplingAllocator = SamplingAllocator::new(System);
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let watcher = Watch::new("/var/lib/service/reports").this_process()?;
//!     // The service runs here.
//!     watcher.stop()?;
//!     Ok(())
//! }
//! ```

mod cgroups;
mod deaths;
mod folder;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod gauges;
mod history;
mod lifecycle;
mod meter;
mod monitor;
mod options;
mod report;
mod sampler;
mod source;
mod summary;
mod targets;
mod trigger;
mod watcher;

pub use deaths::Kill;
pub use options::{Watch, WatchError};
pub use report::Report;
pub use trigger::{Cause, Trigger, Usage};
pub use watcher::Watcher;
