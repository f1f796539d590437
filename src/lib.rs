//! A Linux profiler with whole stacks for binaries as they ship: optimised, stripped and without
//! frame pointers.
//!
//! Samples move through five stages, each behind a trait in [`pipeline`]:
//! source → unwinder → symbolizer → aggregator → sink. A [`Profiler`] runs them.
//!
//! ```no_run
//! use std::process::Command;
//!
//! use stackreel::Profiler;
//! use stackreel::sinks::{FileSink, Format};
//! use stackreel::sources::Live;
//!
//! let picture = FileSink::new("make.svg", Format::FlameGraph)?;
//! let (source, mut child) = Live::new().launch(Command::new("make"))?;
//! let profile = Profiler::builder(source).sink(picture).run()?;
//! child.wait()?;
//! println!("{}", profile.quality());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A replay takes the same way, with [`sources::Replay`] as its source.

#[cfg(feature = "debuginfod")]
pub mod debuginfod;
pub mod diff;
mod formats;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
pub mod pipeline;
mod profiler;
pub mod sinks;
pub mod sources;
pub mod symbolize;
pub mod unwind;
pub mod watch;

pub use host::{LocalResolver, SourceFiles};
pub use pipeline::Profile;
pub use profiler::{Builder, ControlError, Handle, Pause, Profiler, Progress, RunError};
pub use sources::heap::SamplingAllocator;
