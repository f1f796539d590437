//! Tells whether V8 has run a full garbage collection since a sample. Only those free or move functions and their code.
//!
//! V8 exports no count of them. But each one writes its number, modulo 4, into every live
//! [`DescriptorArray`](https://github.com/v8/v8/blob/main/src/objects/descriptor-array.h), and flags the heap's chunks
//! for as long as it is marking. So one such array is watched: that of a function of Node's own, which is never freed.

use std::time::Duration;

use super::chunks::ALIGNMENT;
use super::heap::{Heap, Object};
use crate::pipeline::Time;

/// `Map::instance_descriptors`.
const DESCRIPTORS: u64 = 40;
/// In a `DescriptorArray`: two counts of descriptors, and then 32 bits of the collector's.
const COUNTS_AND_MARK: u64 = 8;
/// Four collections would leave the number as it was. So it is not trusted for this long after a collection, nor if
/// it was not read for this long.
const SETTLING: Duration = Duration::from_millis(250);

/// What a collection changes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    descriptors: Object,
    /// 0 until the first collection.
    mark: u32,
    /// The start of the header of the array's chunk, which has the flags.
    chunk: [u64; 2],
}

impl State {
    fn of(heap: &Heap<'_>, map: Object) -> Option<Self> {
        let descriptors = heap.field(map, DESCRIPTORS)?;
        // The empty array is read-only, and never marked.
        let word = heap.word(descriptors, COUNTS_AND_MARK).filter(|it| *it as u32 != 0)?;
        let chunk = heap.memory.words(descriptors.at(0) / ALIGNMENT * ALIGNMENT)?;
        Some(Self { descriptors, mark: (word >> 32) as u32, chunk })
    }
}

/// The collections of one thread's heap.
#[derive(Default)]
pub(super) struct Collections {
    /// The map whose array is watched.
    watched: Option<(Object, State)>,
    pub checked: Time,
    /// From this time up to `checked`, there was none.
    none_from: Time,
    noticed: Option<Time>,
}

impl Collections {
    /// `find_closure` is asked for a closure of one of Node's own functions if none is watched.
    pub(super) fn check(&mut self, heap: &Heap<'_>, find_closure: impl FnOnce() -> Option<Object>) {
        let mut has_gap = std::mem::replace(&mut self.checked, heap.now).after(SETTLING) < heap.now;
        if let Some((map, before)) = self.watched
            && let state = State::of(heap, map)
            && state != Some(before)
        {
            (self.watched, self.none_from) = (None, heap.now.after(SETTLING));
            // If it cannot be read, the worker or the process has most likely ended.
            self.noticed = state.map(|_| heap.now).or(self.noticed);
        }
        if self.watched.is_none() {
            let map = find_closure().and_then(|closure| heap.field(closure, 0));
            (self.watched, has_gap) = (map.and_then(|map| Some((map, State::of(heap, map)?))), true);
        }
        if has_gap && self.watched.is_some_and(|(_, state)| state.mark != 0) {
            self.none_from = self.none_from.max(heap.now);
        }
    }

    /// Whether there was none from `time` up to the latest check.
    pub(super) fn none_since(&self, time: Time) -> bool {
        self.watched.is_some() && self.none_from <= time
    }

    /// Whether one was noticed shortly before `time`, or after it.
    pub(super) fn any_near(&self, time: Time) -> bool {
        self.noticed.is_some_and(|it| time < it.after(SETTLING))
    }
}
