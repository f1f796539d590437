//! What the pipeline's thread hands over for a snapshot, or for a copy of the outputs. The caller's thread does the
//! rest, so that the run goes on meanwhile.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use crate::pipeline::{BoxError, Filter, KeptRecording, Profile, Resolver, Sink, Time};

pub(super) struct InterimRequest {
    pub wants_copies: bool,
    pub reply: Sender<Interim>,
}

#[derive(Default)]
pub(super) struct Copies {
    pub number: u32,
    /// Each with its original's place among those that were added.
    pub sinks: Vec<(usize, io::Result<Box<dyn Sink>>)>,
}

pub(super) struct Interim {
    pub data: InterimData,
    pub copies: Copies,
}

pub(super) enum InterimData {
    /// The profile so far, and the time of its latest event. The copies have seen the events.
    Summed { profile: Box<Profile>, now: Option<Time> },
    /// The events that a flight recorder holds. The copies have seen nothing.
    Kept { recording: Box<KeptRecording>, filter: Box<Filter>, resolver: Arc<dyn Resolver> },
}

/// What came of writing a profile to some sinks.
pub(super) struct Outcome {
    pub profile: Profile,
    /// The places of the sinks that completed their outputs.
    pub completed_sinks: Vec<usize>,
    /// Why the others did not.
    pub causes: Vec<BoxError>,
}
