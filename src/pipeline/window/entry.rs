//! An event as a window keeps it. Samples that differ only in their times and values share the rest.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::pipeline::{Event, RawSample, Stack, Time, Values};

#[derive(Clone)]
pub(super) enum Entry {
    /// A sample without its times and values, then its values and its lag.
    Sample(Arc<RawSample>, Values, u64),
    Event(Arc<Event>),
}

impl Entry {
    pub(super) fn event(&self, time: Time) -> Event {
        match self {
            Self::Sample(shared, values, lag) => {
                Event::Sample(RawSample { time, lag: *lag, values: values.clone(), ..(**shared).clone() })
            }
            Self::Event(event) => (**event).clone(),
        }
    }
}

/// The shared part of samples, each with the number of entries that have it.
#[derive(Default)]
pub(super) struct SharedSamples(HashTable<(Arc<RawSample>, usize)>);

fn hash(sample: &RawSample) -> u64 {
    let (unwound, named) = match &sample.stack {
        Stack::Unwound(stack) => (&stack.0[..], &[][..]),
        Stack::Named(locations) => (&[][..], &locations[..]),
        _ => Default::default(),
    };
    let durations = sample.timed_calls.as_ref().map(|calls| calls.durations.sum());
    let RawSample { view, task, cpu, count, labels, kernel, block, goroutine, file_call: call, .. } = sample;
    FxBuildHasher
        .hash_one((view, task, cpu, count, labels, kernel, block, goroutine, call, durations, unwound, named))
}

impl SharedSamples {
    pub(super) fn entry(&mut self, mut sample: RawSample) -> Entry {
        let (values, lag) = (std::mem::take(&mut sample.values), std::mem::take(&mut sample.lag));
        sample.time = Time(0);
        let place = self.0.entry(hash(&sample), |(it, _)| **it == sample, |(it, _)| hash(it));
        let (shared, users) = place.or_insert_with(|| (Arc::new(sample), 0)).into_mut();
        *users += 1;
        Entry::Sample(shared.clone(), values, lag)
    }

    /// Takes back an entry that has left the window.
    pub(super) fn release(&mut self, entry: Entry) {
        if let Entry::Sample(shared, ..) = entry
            && let Ok(mut place) = self.0.find_entry(hash(&shared), |(it, _)| Arc::ptr_eq(it, &shared))
        {
            place.get_mut().1 -= 1;
            if place.get().1 == 0 {
                place.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::FileCall;

    /// With one hash for all, a server that sends one file to many peers would take quadratic time.
    #[test]
    fn calls_that_differ_only_in_their_second_path_have_different_hashes() {
        let [one, other] = ["tcp:10.0.0.1:1", "tcp:10.0.0.1:2"].map(|peer| {
            let call = FileCall { second_path: Some(peer.into()), ..FileCall::default() };
            hash(&RawSample { file_call: Some(Box::new(call)), ..RawSample::default() })
        });
        assert_ne!(one, other);
    }
}
