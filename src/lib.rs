//! A Linux profiler with whole stacks for binaries as they ship: optimised, stripped and without
//! frame pointers.
//!
//! ```text
//! source ──Event──▶ unwinder ──▶ symbolizer ──▶ aggregator ──Profile──▶ sink
//! ```
//!
//! Each of the five stages is a trait in [`pipeline`], and can be replaced by itself. A [`Profiler`]
//! runs them on threads of its own, and returns a [`Profile`].
//!
//! # Replay a recording
//!
//! [`sources::Replay`] reads captures, perf.data, pprof and folded stacks, and needs no privileges.
//! [`Profile::costs`] sums a profile by function, and [`Profile::tables`] has every stack.
//!
//! ```
//! use stackreel::pipeline::Selection;
//! use stackreel::{Profiler, sources::Replay};
//!
//! let profile = Profiler::builder(Replay::new().file("fixtures/demo.reel")?).run()?;
//! let costs = profile.costs(&Selection::of_view("on-cpu"))?;
//! assert_eq!(costs.functions[0].name, "merge");
//! assert_eq!(profile.quality().lost, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Profile a running program
//!
//! `sources::Live` launches a command, or attaches to processes, this one among them. Its modes add
//! views beside time on the CPU: waiting, locks, file I/O and the heap.
//!
//! ```no_run
//! # #[cfg(feature = "live")] {
//! use std::process::Command;
//!
//! use stackreel::Profiler;
//! use stackreel::sinks::{FileSink, Format};
//! use stackreel::sources::{Live, Mode};
//!
//! let page = FileSink::new("make.html", Format::Page)?;
//! let (source, mut child) = Live::new().mode(Mode::OnCpu).mode(Mode::Wall).launch(Command::new("make"))?;
//! let profile = Profiler::builder(source).sink(page).run()?;
//! child.wait()?;
//! println!("{}", profile.quality());
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With [`Builder::start`] in place of `run`, a [`Handle`] pauses the run, changes its rate, takes a
//! snapshot or stops it. [`Builder::interval`] cuts a run without end into profiles, and
//! [`Builder::keep_last`] keeps only its latest part.
//!
//! # Write it out
//!
//! Each of the [`sinks`] writes one format to any [`Write`](std::io::Write), during a run or from a
//! finished profile. [`sinks::FileSink`] puts any of them into a file that appears whole or not at all.
//!
//! ```
//! use stackreel::pipeline::{Filter, Sink};
//! use stackreel::{Profiler, sinks::Folded, sources::Replay};
//!
//! let source = Replay::new().reader("text", &b"main;parse 3\nmain;print 1"[..])?;
//! let profile = Profiler::builder(source).filter(Filter::new().focus("parse")?).run()?;
//! let mut text = Vec::new();
//! Folded::new(&mut text).profile(&profile)?;
//! assert_eq!(text, b"main;parse 3\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Further
//!
//! | To | See |
//! |---|---|
//! | Compare two profiles, or fail a test on a regression | [`diff`] |
//! | Bring samples of your own | [`pipeline::Source`], `examples/custom_source.rs` |
//! | Write a format of your own | [`pipeline::Sink`], `examples/custom_sink.rs` |
//! | Name frames your own way | [`pipeline::Symbolizer`], `examples/custom_symbolizer.rs` |
//! | Read the frames of another language | [`runtimes`], `examples/custom_runtime.rs` |
//! | Look for binaries and debug files elsewhere | [`LocalResolver`], [`pipeline::Resolver`] |
//! | Run the stages with no threads and no I/O | [`pipeline::Pipeline`] |
//!
//! # Features
//!
//! With `default-features = false` the crate replays, compares and writes profiles, and builds
//! without aya, reqwest and clap.
//!
//! | Feature | Adds |
//! |---|---|
//! | `live` | `sources::Live`; `measure`, to benchmark commands; `watch`, for reports before memory runs out; `SamplingAllocator`, for a program's own heap |
//! | `debuginfod` | `debuginfod`, which fetches missing debug files |
//! | `push` | `sinks::Push`, for Pyroscope, Parca and OTLP |
//! | `cli`, the default | The command, and all of the above |
//! | `parquet` | `sinks::CallParquet`, for system calls as Parquet |
// What is released is kept for good, so whatever could not grow must say why it need not.
#![warn(clippy::exhaustive_enums, clippy::exhaustive_structs, unnameable_types)]
#![cfg_attr(
    not(feature = "live"),
    allow(dead_code, unused_imports, reason = "the core and the formats have helpers for the live source")
)]

#[cfg(feature = "debuginfod")]
pub mod debuginfod;
pub mod diff;
mod disassemble;
mod formats;
#[cfg(all(feature = "live", any(fuzzing, test)))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
#[cfg(feature = "live")]
mod linux;
#[cfg(feature = "live")]
pub mod measure;
pub mod pipeline;
mod profiler;
pub mod runtimes;
pub mod sinks;
pub mod sources;
pub mod symbolize;
pub mod unwind;
#[cfg(feature = "live")]
pub mod watch;

#[cfg(feature = "live")]
pub use crate::sources::live::heap::SamplingAllocator;
pub use host::{CodeFiles, LocalResolver, SourceFiles};
pub use pipeline::Profile;
pub use profiler::{Builder, ControlError, CpuTrigger, Handle, Pause, Profiler, Progress, RunError, Written};
