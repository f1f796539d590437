//! Tracks whether each sampled heap block is still live, and whether it was live at the peak or temporary.
//! A format that lists samples needs that to agree with the profile's views of the heap, and likewise with `resident`.

use rustc_hash::FxHashMap;

use crate::pipeline::{Blocks, Event, HeapViews, IN_USE, RawSample, ResidentPages, ViewId};

/// A sampled block makes one entry in each of the first four views. The entry for `allocs` comes last.
#[derive(Clone, Copy, strum::FromRepr)]
#[repr(u32)]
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
    /// For a sample of `resident`, what it comes to in the end.
    resident_bytes: i64,
}

#[derive(Clone, Default)]
pub(super) struct HeapBlocks {
    /// How many blocks have been sampled. They are numbered in that order.
    count: usize,
    /// The blocks of earlier recordings that were live at their end or at their peak.
    of_earlier: FxHashMap<usize, Liveness>,
    /// A bit for each block.
    temporary: Vec<u64>,
    views: HeapViews,
    /// Each with its number, unless it is of an earlier interval.
    blocks: Blocks<Option<usize>>,
    pages: ResidentPages<Option<usize>>,
}

impl HeapBlocks {
    pub(super) fn observe(&mut self, event: &Event) {
        self.pages.observe(event);
        match event {
            Event::Start(_) => {
                let (of_earlier, temporary) = (self.all(), std::mem::take(&mut self.temporary));
                *self = Self { count: self.count, of_earlier, temporary, ..Self::default() };
            }
            Event::View(view) => self.views.declare(view),
            _ => {
                if let Some(number) = self.blocks.observe(event).flatten() {
                    self.temporary.resize(self.count.div_ceil(64), 0);
                    self.temporary[number / 64] |= 1 << (number % 64);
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
            self.blocks.add(sample.task.unwrap_or_default().pid, block, values[IN_USE + 1], Some(self.count));
            self.count += 1;
        }
        let is_resident = self.pages.view() == Some(sample.view);
        if is_resident {
            self.pages.add(sample, Some(self.count));
            self.count += 1;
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
        (self.count, self.of_earlier, self.temporary) = Default::default();
        self.blocks.begin_interval(|number| *number = None);
        self.pages.begin_interval(|number| *number = None);
    }

    /// The blocks that are live or were at the peak, and the pages that are resident.
    fn all(&self) -> FxHashMap<usize, Liveness> {
        let mut all = self.of_earlier.clone();
        self.blocks.live().flatten().for_each(|number| all.entry(*number).or_default().is_live = true);
        self.blocks.at_peak().flatten().for_each(|number| all.entry(*number).or_default().was_at_peak = true);
        for row in self.pages.rows() {
            row.about.iter().for_each(|number| all.entry(*number).or_default().resident_bytes = row.bytes);
        }
        all
    }

    /// A filter that must be given every entry in order. It says whether the entry is shown, and zeroes the
    /// in-use values of a block that was freed.
    pub(super) fn entry_filter(&self) -> impl FnMut(Option<HeapView>, &mut [i64]) -> bool {
        let (all, mut number) = (self.all(), 0);
        move |heap_view, values| {
            let Some(heap_view) = heap_view else { return true };
            let block = all.get(&number).copied().unwrap_or_default();
            match heap_view {
                HeapView::Heap => block.is_live,
                HeapView::Peak => block.was_at_peak,
                HeapView::Temporary => {
                    self.temporary.get(number / 64).is_some_and(|it| (it >> (number % 64)) & 1 == 1)
                }
                HeapView::Resident => {
                    values[0] = block.resident_bytes;
                    number += 1;
                    values[0] > 0
                }
                HeapView::Allocs => {
                    if !block.is_live {
                        values[IN_USE..].fill(0);
                    }
                    number += 1;
                    true
                }
            }
        }
    }
}
