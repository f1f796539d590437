//! The aggregator through which the pipeline sends every sample and event.

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::profile::FileSums;
use super::{
    Aggregator, Catalog, Event, OriginId, RawSample, ResidentPages, ResidentRow, StackId, SymbolizedSample,
    ViewId,
};

/// Wraps the run's chosen aggregator, and adds the results that are not sums by stack: the heap that
/// is in use, resident memory, and file calls by path. So these work with any aggregator that a caller brings.
pub(super) struct Aggregation {
    inner: Box<dyn Aggregator>,
    heap: Heap,
    resident: ResidentPages<(OriginId, StackId)>,
    pub files: FileSums,
}

impl Aggregation {
    pub(super) fn new(inner: Box<dyn Aggregator>) -> Self {
        Self { inner, heap: Heap::default(), resident: ResidentPages::default(), files: FileSums::default() }
    }

    /// `view`, and the views whose rows are made of its samples.
    pub(super) fn views_fed_by(&self, view: ViewId) -> impl Iterator<Item = ViewId> + use<> {
        self.heap.views.derived_from(view).chain([view])
    }

    /// Drops all but the gauges and the live heap. `carry` copies the origin and the stack of what
    /// stays into `catalog`, which is that of the new interval.
    pub(super) fn begin_interval(
        &mut self,
        is_gauge: impl Fn(ViewId) -> bool,
        catalog: &mut Catalog,
        mut carry: impl FnMut(&mut Catalog, (OriginId, StackId)) -> (OriginId, StackId),
    ) {
        let levels: Vec<_> = self.inner.sums().filter(|sum| is_gauge(sum.view)).collect();
        self.inner.clear();
        for level in levels {
            let (origin, stack) = carry(catalog, (level.origin, level.stack));
            self.inner.add(SymbolizedSample { origin, stack, ..level }, catalog);
        }
        self.heap.begin_interval(|ids| carry(catalog, ids));
        let mut carried = FxHashMap::default();
        self.resident
            .begin_interval(|ids| *ids = *carried.entry(*ids).or_insert_with(|| carry(catalog, *ids)));
        self.files = FileSums::default();
    }
}

impl Aggregator for Aggregation {
    fn observe(&mut self, event: &Event) {
        self.heap.observe(event);
        self.resident.observe(event);
        self.inner.observe(event);
    }

    fn add(&mut self, sample: SymbolizedSample, catalog: &Catalog) {
        self.inner.add(sample, catalog);
    }

    fn add_sample(&mut self, raw: &RawSample, mut sample: SymbolizedSample, catalog: &Catalog) {
        if self.resident.view == Some(raw.view) {
            return self.resident.add(raw, (sample.origin, sample.stack));
        }
        raw.file_call.iter().for_each(|call| self.files.add(call, &sample));
        self.heap.take(raw, &mut sample);
        self.inner.add_sample(raw, sample, catalog);
    }

    fn sums(&self) -> Box<dyn Iterator<Item = SymbolizedSample> + '_> {
        let resident =
            self.resident.rows().filter_map(|ResidentRow { about: &(origin, stack), count, bytes }| {
                Some(SymbolizedSample {
                    view: self.resident.view?,
                    origin,
                    stack,
                    count,
                    values: [bytes][..].into(),
                })
            });
        Box::new(self.heap.complete(self.inner.sums()).chain(resident))
    }

    fn clear(&mut self) {
        (self.heap, self.resident, self.files) = Default::default();
        self.inner.clear();
    }
}
