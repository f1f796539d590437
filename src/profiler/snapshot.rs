//! Results from a run that goes on: its profile so far, and numbered copies of its outputs.

use itertools::Itertools;

use super::builder::replay;
use super::handle::{ControlError, Handle};
use super::interim::{Interim, InterimData, InterimRequest, Outcome};
use super::source_thread::Request;
use super::{Profiler, RunError};
use crate::pipeline::{BoxError, Event, Profile, Sink};

/// What [`Handle::write_outputs`] wrote.
#[derive(Debug)]
#[non_exhaustive]
pub struct Written {
    /// The number in the outputs' names, from 1.
    pub number: u32,
    /// What they show.
    pub profile: Profile,
    /// The places, in the order in which they were added, of the sinks that wrote a copy.
    pub completed_sinks: Vec<usize>,
}

impl Handle {
    /// The profile of all samples up to now, with their names. The run goes on. Names that
    /// take so long that a live source would lose samples are left to a later profile.
    pub fn snapshot(&self) -> Result<Profile, ControlError> {
        Ok(complete(self.interim(false)?).profile)
    }

    /// Writes the outputs as they stand, while the run goes on. Each [`FileSink`](crate::sinks::FileSink) writes to
    /// its path with the next free number in it, such as `out-1.html`; see [`Sink::numbered_copy`].
    pub fn write_outputs(&self) -> Result<Written, RunError> {
        let interim = self.interim(true).map_err(|error| RunError::before_any_event(error.into()))?;
        let number = interim.copies.number;
        let Outcome { profile, completed_sinks, causes } = complete(interim);
        match causes.is_empty() {
            true => Ok(Written { number, profile, completed_sinks }),
            false => Err(RunError { causes, profile: Box::new(profile), completed_sinks }),
        }
    }

    fn interim(&self, wants_copies: bool) -> Result<Interim, ControlError> {
        let reply = self.request(|reply| Request::Interim(InterimRequest { wants_copies, reply }))?;
        reply.recv().map_err(|_| ControlError::NotRunning)
    }
}

fn complete(Interim { data, copies }: Interim) -> Outcome {
    let opened = copies.sinks.into_iter().map(|(place, copy)| Ok((place, copy?)));
    let (copies, mut causes): (Vec<_>, Vec<BoxError>) = opened.partition_result();
    match data {
        InterimData::Summed { profile, now } => {
            let mut completed_sinks = Vec::new();
            for (place, mut copy) in copies {
                let ended = now.map_or(Ok(()), |now| copy.event(&Event::End(now)));
                match ended.and_then(|()| copy.profile(&profile)) {
                    Ok(()) => completed_sinks.push(place),
                    Err(error) => causes.push(error.into()),
                }
            }
            Outcome { profile: *profile, completed_sinks, causes }
        }
        InterimData::Kept { recording, filter, resolver } => {
            let outcome =
                replay(Profiler::builder(*recording).shared_resolver(resolver).filter(*filter), copies);
            causes.extend(outcome.causes);
            Outcome { causes, ..outcome }
        }
    }
}
