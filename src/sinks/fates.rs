//! What became of each sampled block of the heap, so that a list of samples agrees with the profile
//! in each of the heap's views.

use crate::pipeline::{Blocks, Event, HeapViews, IN_USE, RawSample, ViewId};

/// The view that one of the entries for a block is in. That for `allocs` comes last.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Heap,
    Peak,
    Allocs,
}

#[derive(Clone, Copy, Default)]
struct Fate {
    is_live: bool,
    was_at_peak: bool,
}

#[derive(Default)]
pub(super) struct Fates {
    /// Those of all blocks in order, but not filled in for the latest recording.
    earlier: Vec<Fate>,
    views: HeapViews,
    /// Each with its index in `earlier`, unless it is of an earlier interval.
    blocks: Blocks<Option<usize>>,
}

impl Fates {
    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(_) => *self = Self { earlier: self.all(), ..Self::default() },
            Event::View(view) => self.views.declare(view),
            _ => self.blocks.observe(event),
        }
    }

    /// Takes a sample in, and returns the entries that it makes, each with its view and its values.
    pub(super) fn add<'a>(
        &mut self,
        sample: &'a RawSample,
    ) -> impl Iterator<Item = (ViewId, Option<Role>, &'a [i64])> + use<'a> {
        let is_of_heap = self.views.sampled() == Some(sample.view);
        let (block, values) = (sample.block.filter(|_| is_of_heap), &*sample.values);
        if let Some(block) = block {
            self.blocks.add(
                sample.task.unwrap_or_default().pid,
                block,
                values[IN_USE + 1],
                Some(self.earlier.len()),
            );
            self.earlier.push(Fate::default());
        }
        let entries = [
            self.views.heap.filter(|_| is_of_heap).map(|view| (view, Role::Heap, values)),
            block.and(self.views.peak).map(|view| (view, Role::Peak, &values[IN_USE..])),
            Some((sample.view, Role::Allocs, values)),
        ];
        entries.into_iter().flatten().map(move |(view, role, values)| (view, block.map(|_| role), values))
    }

    /// Forgets the entries so far. Their blocks still count toward the next peak.
    pub(super) fn begin_interval(&mut self) {
        self.earlier.clear();
        self.blocks.begin_interval(|number| *number = None);
    }

    fn all(&self) -> Vec<Fate> {
        let mut all = self.earlier.clone();
        self.blocks.live().flatten().for_each(|number| all[*number].is_live = true);
        self.blocks.at_peak().flatten().for_each(|number| all[*number].was_at_peak = true);
        all
    }

    /// To be given every entry in turn. It says whether that is to be shown, and corrects its values.
    pub(super) fn judge(&self) -> impl FnMut(Option<Role>, &mut [i64]) -> bool + use<> {
        let (all, mut number) = (self.all(), 0);
        move |role, values| match role {
            None => true,
            Some(Role::Heap) => all[number].is_live,
            Some(Role::Peak) => all[number].was_at_peak,
            Some(Role::Allocs) => {
                if !all[number].is_live {
                    values[IN_USE..].fill(0);
                }
                number += 1;
                true
            }
        }
    }
}
