//! The error of a [`Pipeline`](super::Pipeline).

use std::io;

use super::MergeError;

/// Why the pipeline refused an event. It goes on with the next one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// The source broke the rules of [`Event`](super::Event).
    #[error("the source delivered {0}")]
    Protocol(&'static str),
    /// A recording does not fit the ones before it.
    #[error(transparent)]
    Merge(#[from] MergeError),
    /// The filter goes by the time of day, which a recording does not have.
    #[error(
        "the recording does not say at what time of day it began; give times since its start, such as 1.5s"
    )]
    NoTimeOfDay,
    /// The sink failed.
    #[error(transparent)]
    Sink(#[from] io::Error),
}
