//! The blocking driver, which runs a [`Pipeline`](crate::pipeline::Pipeline) between a source and
//! its sinks.
//!
//! ```text
//! Handle ──requests──▶ source thread ──events──▶  queue  ──▶ pipeline thread ──▶ sinks
//!                                                  ▲               │ needs
//!                                                  └──answers── resolver threads
//! ```
#![expect(clippy::disallowed_methods, reason = "the edge at which threads are started")]

mod builder;
mod flight_recorder;
mod handle;
mod interim;
mod pipeline_thread;
mod queue;
mod resolver_threads;
mod sinks;
mod snapshot;
mod source_thread;
mod threads;
mod trigger;

use std::thread::JoinHandle;

pub use builder::Builder;
pub use handle::{ControlError, Handle, Pause, Progress};
pub use snapshot::Written;
pub use trigger::CpuTrigger;

use crate::pipeline::{BoxError, Profile};

/// A run that did not go wholly well.
#[derive(Debug, thiserror::Error)]
#[error("{}", itertools::join(.causes, "; "))]
#[non_exhaustive]
pub struct RunError {
    /// What went wrong: with the source, or with any of the sinks.
    pub causes: Vec<BoxError>,
    /// The profile of the events that came through.
    pub profile: Box<Profile>,
    /// The places, in the order in which they were added, of the sinks that completed their output.
    /// If the source failed, none was asked to.
    pub completed_sinks: Vec<usize>,
}

/// A run in progress. Dropping it stops the run and completes its outputs.
///
/// In a forked child it is inert: nothing that is done to it there reaches the parent's run.
#[must_use = "dropping a profiler stops it"]
pub struct Profiler {
    handle: Handle,
    pipeline: Option<JoinHandle<Result<Profile, RunError>>>,
}

impl Profiler {
    /// The controls of this run, which can be cloned and sent to other threads.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Waits until the source has ended and the sinks have written.
    pub fn wait(mut self) -> Result<Profile, RunError> {
        match self.pipeline.take_if(|_| self.handle.is_in_its_process()) {
            Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => Err(RunError::before_any_event(ControlError::NotRunning.into())),
        }
    }

    /// Ends the run now, with complete outputs.
    pub fn stop(self) -> Result<Profile, RunError> {
        self.handle.stop();
        self.wait()
    }
}

impl RunError {
    fn before_any_event(cause: BoxError) -> Self {
        Self { causes: vec![cause], profile: Box::default(), completed_sinks: Vec::new() }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        match self.pipeline.take() {
            Some(thread) if self.handle.is_in_its_process() => {
                self.handle.stop();
                drop(thread.join());
            }
            // The thread does not exist in a forked child, so it cannot even be detached.
            thread => std::mem::forget(thread),
        }
    }
}
