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

pub(super) enum Interim {
    /// The profile so far, and the time of its latest event. The copies have seen the events.
    Summed(Box<Profile>, Option<Time>, Copies),
    /// The events that a flight recorder holds. The copies have seen nothing.
    Kept(Box<(KeptRecording, Filter)>, Arc<dyn Resolver>, Copies),
}

/// The profile, the places of the sinks that completed their outputs, and why the others did not.
pub(super) type Replayed = (Profile, Vec<usize>, Vec<BoxError>);
