//! Tracks whether each sampled heap block is still live, and whether it was live at the peak or temporary.
//! A format that lists samples needs that to agree with the profile's views of the heap, and likewise with `resident`.

use crate::pipeline::{Blocks, Event, HeapViews, IN_USE, RawSample, ResidentPages, ViewId};

/// A sampled block makes one entry in each of the first four views. The entry for `allocs` comes last.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum HeapView {
    Heap,
    Peak,
    Temporary,
    Allocs,
    Resident,
}

#[derive(Clone, Copy, Default)]
struct Liveness {
    is_live: bool,
    was_at_peak: bool,
    was_temporary: bool,
    /// For a sample of `resident`, what it comes to in the end.
    resident_bytes: i64,
}

#[derive(Clone, Default)]
pub(super) struct HeapBlocks {
    /// One for each block, in the order of sampling. Those of the open recording are filled in by `all`.
    liveness: Vec<Liveness>,
    views: HeapViews,
    /// Each with its index in `liveness`, unless it is of an earlier interval.
    blocks: Blocks<Option<usize>>,
    pages: ResidentPages<Option<usize>>,
}

impl HeapBlocks {
    pub(super) fn observe(&mut self, event: &Event) {
        self.pages.observe(event);
        match event {
            Event::Start(_) => *self = Self { liveness: self.all(), ..Self::default() },
            Event::View(view) => self.views.declare(view),
            _ => {
                if let Some(number) = self.blocks.observe(event).flatten() {
                    self.liveness[number].was_temporary = true;
                }
            }
        }
    }

    /// Takes a sample in, and returns the entries that it makes, each with its view and its values.
    pub(super) fn add<'a>(
        &mut self,
        sample: &'a RawSample,
    ) -> impl Iterator<Item = (ViewId, Option<HeapView>, &'a [i64])> + use<'a> {
        let is_of_heap = self.views.sampled() == Some(sample.view);
        let (block, values) = (sample.block.filter(|_| is_of_heap), &*sample.values);
        if let Some(block) = block {
            self.blocks.add(
                sample.task.unwrap_or_default().pid,
                block,
                values[IN_USE + 1],
                Some(self.liveness.len()),
            );
            self.liveness.push(Liveness::default());
        }
        let is_resident = self.pages.view() == Some(sample.view);
        if is_resident {
            self.pages.add(sample, Some(self.liveness.len()));
            self.liveness.push(Liveness::default());
        }
        let entries = [
            self.views.heap.filter(|_| is_of_heap).map(|view| (view, HeapView::Heap, values)),
            block.and(self.views.peak).map(|view| (view, HeapView::Peak, &values[IN_USE..])),
            block.and(self.views.temporary).map(|view| (view, HeapView::Temporary, &values[..IN_USE])),
            Some((sample.view, HeapView::Allocs, values)),
        ];
        entries.into_iter().flatten().map(move |(view, heap_view, values)| {
            (view, block.map(|_| heap_view).or(is_resident.then_some(HeapView::Resident)), values)
        })
    }

    /// Forgets the entries so far. Their blocks still count toward the next peak.
    pub(super) fn begin_interval(&mut self) {
        self.liveness.clear();
        self.blocks.begin_interval(|number| *number = None);
        self.pages.begin_interval(|number| *number = None);
    }

    fn all(&self) -> Vec<Liveness> {
        let mut all = self.liveness.clone();
        self.blocks.live().flatten().for_each(|number| all[*number].is_live = true);
        self.blocks.at_peak().flatten().for_each(|number| all[*number].was_at_peak = true);
        for row in self.pages.rows() {
            row.about.iter().for_each(|number| all[*number].resident_bytes = row.bytes);
        }
        all
    }

    /// A filter that must be given every entry in order. It says whether the entry is shown, and zeroes the
    /// in-use values of a block that was freed.
    pub(super) fn entry_filter(&self) -> impl FnMut(Option<HeapView>, &mut [i64]) -> bool + use<> {
        let (all, mut number) = (self.all(), 0);
        move |heap_view, values| match heap_view {
            None => true,
            Some(HeapView::Heap) => all[number].is_live,
            Some(HeapView::Peak) => all[number].was_at_peak,
            Some(HeapView::Temporary) => all[number].was_temporary,
            Some(HeapView::Resident) => {
                values[0] = all[number].resident_bytes;
                number += 1;
                values[0] > 0
            }
            Some(HeapView::Allocs) => {
                if !all[number].is_live {
                    values[IN_USE..].fill(0);
                }
                number += 1;
                true
            }
        }
    }
}
