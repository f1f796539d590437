//! Results from a run that goes on: its profile so far, and numbered copies of its outputs.

use super::builder::replay;
use super::handle::{ControlError, Handle};
use super::interim::{Copies, Interim, InterimRequest, Replayed};
use super::source_thread::Request;
use super::{Profiler, RunError};
use crate::pipeline::{Event, Profile, Sink};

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
        Ok(complete(self.interim(false)?).0)
    }

    /// Writes the outputs as they stand, while the run goes on. Each [`FileSink`](crate::sinks::FileSink) writes to
    /// its path with the next free number in it, such as `out-1.html`; see [`Sink::numbered_copy`].
    pub fn write_outputs(&self) -> Result<Written, RunError> {
        let interim = self.interim(true).map_err(|error| RunError::before_any_event(error.into()))?;
        let (Interim::Summed(.., Copies { number, .. }) | Interim::Kept(.., Copies { number, .. })) = interim;
        let (profile, completed_sinks, causes) = complete(interim);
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

fn complete(interim: Interim) -> Replayed {
    let mut causes = Vec::new();
    let mut opened = |copies: Copies| -> Vec<_> {
        let each = copies.sinks.into_iter().map(|(place, copy)| copy.map(|copy| (place, copy)));
        each.filter_map(|copy| copy.map_err(|error| causes.push(error.into())).ok()).collect()
    };
    match interim {
        Interim::Summed(profile, now, copies) => {
            let mut copies = opened(copies);
            copies.retain_mut(|(_, copy)| {
                let ended = now.map_or(Ok(()), |now| copy.event(&Event::End(now)));
                ended.and_then(|()| copy.profile(&profile)).map_err(|error| causes.push(error.into())).is_ok()
            });
            (*profile, copies.into_iter().map(|(place, _)| place).collect(), causes)
        }
        Interim::Kept(kept, resolver, copies) => {
            let (recording, filter) = *kept;
            let builder = Profiler::builder(recording).shared_resolver(resolver).filter(filter);
            let (profile, completed, failures) = replay(builder, opened(copies));
            causes.extend(failures);
            (profile, completed, causes)
        }
    }
}
