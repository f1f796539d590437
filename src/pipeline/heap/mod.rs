//! Tracks which allocations are in use now and which were at the peak. Sums cannot tell that, since a
//! free takes away what an earlier sample added.

mod blocks;
mod levels;
mod views;

pub(crate) use blocks::Blocks;
pub(super) use blocks::ending;
use levels::Levels;
use rustc_hash::FxHashMap;
pub(crate) use views::{HeapViews, IN_USE};

use super::memory_history::ProcessLevels;
use super::{Event, OriginId, RawSample, StackId, SymbolizedSample, Time, Values, ViewId};

/// A sampled block of the heap was freed, or a sampled page was given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Free {
    /// When.
    pub time: Time,
    /// The process that allocated it.
    pub pid: u32,
    /// The [`block`](RawSample::block) of its sample.
    pub block: u64,
    /// Whether its thread made no other call of the allocator between its allocation and this.
    pub is_temporary: bool,
}

impl Free {
    /// The free of a block that was not temporary.
    pub fn new(time: Time, pid: u32, block: u64) -> Self {
        Self { time, pid, block, is_temporary: false }
    }
}

type RowKey = (OriginId, StackId);

/// What is in use of one recording's heaps.
#[derive(Default)]
pub(super) struct Heap {
    pub views: HeapViews,
    /// Each with its objects and bytes, and when it was allocated.
    blocks: Blocks<(RowKey, [i64; 2], Time)>,
    levels: Levels,
    /// The bytes in `levels`.
    level_bytes: ProcessLevels,
    /// The number of sampled blocks that were temporary, and the objects and bytes that they stand for.
    temporary: FxHashMap<RowKey, (u64, Values)>,
}

impl Heap {
    pub(super) fn observe(&mut self, event: &Event) {
        if let Event::View(view) = event {
            self.views.declare(view);
        }
        if let Some((key, values, _)) = self.blocks.observe(event) {
            let (count, sums) = self.temporary.entry(key).or_default();
            *count += 1;
            sums.add(&values);
        }
        self.levels.observe(event);
        self.level_bytes.observe(event);
    }

    /// How many bytes the running processes have in use.
    pub(super) fn bytes(&self) -> i128 {
        self.blocks.bytes() + self.level_bytes.sum
    }

    /// The live blocks, each with when it was allocated and with its values in the view `heap`.
    pub(super) fn live_blocks(&self) -> impl Iterator<Item = (RowKey, Time, Values)> {
        self.blocks
            .live()
            .map(|&(key, [objects, bytes], time)| (key, time, [0, 0, objects, bytes][..].into()))
    }

    /// Takes what is in use out of a sample of allocations, and leaves what can be summed.
    pub(super) fn take(&mut self, raw: &RawSample, sample: &mut SymbolizedSample) {
        let (true, &[objects, bytes, live_objects, live_bytes]) =
            (self.views.sampled() == Some(sample.view), &*raw.values)
        else {
            return;
        };
        let (key, live) = ((sample.origin, sample.stack), [live_objects, live_bytes]);
        let pid = raw.task.unwrap_or_default().pid;
        match raw.block {
            Some(block) => self.blocks.add(pid, block, live_bytes, (key, live, raw.time)),
            None => {
                self.levels.add(pid, key, &live);
                self.level_bytes.update(pid, |level| level.saturating_add(live_bytes));
            }
        }
        sample.values = [objects, bytes, 0, 0][..].into();
    }

    /// Forgets the heaps of processes that have ended, and seeks the peak from now on.
    /// `carry` gives what stays its new ids.
    pub(super) fn begin_interval(&mut self, mut carry: impl FnMut(RowKey) -> RowKey) {
        let mut carried = FxHashMap::default();
        let mut carry = |key| *carried.entry(key).or_insert_with(|| carry(key));
        self.blocks.begin_interval(|(key, ..)| *key = carry(*key));
        self.levels.begin_interval(carry);
        self.temporary.clear();
    }

    /// The aggregator's `sums`, and what the heap's views have beside them. A row's count is that of its
    /// samples in `allocs`, and of those that they show in the others.
    pub(super) fn complete<'a>(
        &'a self,
        sums: impl Iterator<Item = SymbolizedSample> + 'a,
    ) -> impl Iterator<Item = SymbolizedSample> + 'a {
        let (allocs, HeapViews { heap, peak, temporary, .. }) = (self.views.sampled(), self.views);
        let row = |view: Option<ViewId>, (origin, stack): RowKey, count, values: &[i64]| {
            Some(SymbolizedSample { view: view?, origin, stack, count, values: values.into() })
        };
        let sums = sums.flat_map(move |sum| {
            let heap = heap.filter(|_| allocs == Some(sum.view));
            [row(heap, (sum.origin, sum.stack), 0, &sum.values), Some(sum)]
        });
        let live = self.blocks.live().map(|&(key, live, _)| (key, live)).chain(self.levels.live()).flat_map(
            move |(key, [objects, bytes])| {
                [(allocs, 0), (heap, u64::from(objects != 0))]
                    .map(|(view, count)| row(view, key, count, &[0, 0, objects, bytes]))
            },
        );
        let at_peak = self.blocks.at_peak().map(move |(key, live, _)| row(peak, *key, 1, live));
        let freed_at_once =
            self.temporary.iter().map(move |(key, (count, sums))| row(temporary, *key, *count, sums));
        sums.chain(live).chain(at_peak).chain(freed_at_once).flatten()
    }
}
