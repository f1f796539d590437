//! An event as a window keeps it. Samples that differ only in their time and values share the rest.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::pipeline::{Event, RawSample, Stack, Time, Values};

#[derive(Clone)]
pub(super) enum Entry {
    /// A sample without its time and values, and its values.
    Sample(Arc<RawSample>, Values),
    Event(Arc<Event>),
}

impl Entry {
    pub(super) fn event(&self, time: Time) -> Event {
        match self {
            Self::Sample(shared, values) => {
                Event::Sample(RawSample { time, values: values.clone(), ..(**shared).clone() })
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
    let call = sample.file_call.as_ref().map(|call| (&call.path, call.result));
    let durations = sample.timed_calls.as_ref().map(|calls| calls.durations.sum());
    let RawSample { view, task, cpu, count, labels, kernel, block, goroutine, .. } = sample;
    FxBuildHasher
        .hash_one((view, task, cpu, count, labels, kernel, block, goroutine, call, durations, unwound, named))
}

impl SharedSamples {
    pub(super) fn entry(&mut self, mut sample: RawSample) -> Entry {
        let values = std::mem::take(&mut sample.values);
        sample.time = Time(0);
        let place = self.0.entry(hash(&sample), |(it, _)| **it == sample, |(it, _)| hash(it));
        let (shared, users) = place.or_insert_with(|| (Arc::new(sample), 0)).into_mut();
        *users += 1;
        Entry::Sample(shared.clone(), values)
    }

    /// Takes back an entry that has left the window.
    pub(super) fn release(&mut self, entry: Entry) {
        if let Entry::Sample(shared, _) = entry
            && let Ok(mut place) = self.0.find_entry(hash(&shared), |(it, _)| Arc::ptr_eq(it, &shared))
        {
            place.get_mut().1 -= 1;
            if place.get().1 == 0 {
                place.remove();
            }
        }
    }
}
