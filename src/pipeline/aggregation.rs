//! The aggregator through which the pipeline sends every sample and event.

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::memory_history::{MemoryHistory, ProcessLevels};
use super::profile::{FileSums, Latencies};
use super::{
    Aggregator, Catalog, Event, OriginId, RawSample, ResidentPages, ResidentRow, StackId, SymbolizedSample,
    Time, View, ViewId,
};

/// Wraps the run's chosen aggregator, and adds the results that are not sums by stack: the heap that
/// is in use, resident memory, file calls by path, and latencies. So these work with any aggregator that a caller brings.
pub(super) struct Aggregation {
    inner: Box<dyn Aggregator>,
    heap: Heap,
    /// Each with when it was first touched.
    resident: ResidentPages<((OriginId, StackId), Time)>,
    /// The kernel's totals of resident memory.
    resident_bytes: ProcessLevels,
    /// The same, with the pages that came and went since each total.
    resident_rows: ProcessLevels,
    history: MemoryHistory,
    pub files: FileSums,
    pub latencies: Latencies,
    /// When the recording began.
    start: Time,
}

impl Aggregation {
    pub(super) fn new(inner: Box<dyn Aggregator>) -> Self {
        let (heap, resident, resident_bytes, resident_rows, history, files) = Default::default();
        let (latencies, start) = Default::default();
        Self { inner, heap, resident, resident_bytes, resident_rows, history, files, latencies, start }
    }

    fn measures_memory(&self) -> bool {
        self.resident.view().or(self.heap.views.sampled()).is_some()
    }

    fn note_levels(&mut self, time: Option<Time>) {
        if self.measures_memory() {
            time.into_iter().for_each(|time| self.history.advance(time));
            self.history.set_levels([self.resident_bytes.sum, self.heap.bytes()]);
            self.history.resident = self.resident_rows.sum.min(i64::MAX.into()) as i64;
        }
    }

    fn count_resident(&mut self, pid: u32) {
        self.resident_rows.update(pid, |_| self.resident.bytes_of(pid));
    }

    /// Memory over time, if the recording measures memory.
    pub(super) fn memory_history(&self) -> Option<MemoryHistory> {
        let blocks = self.heap.live_blocks().map(|(ids, time, values)| (View::HEAP, ids, time, values));
        // Rows that are no sample stand for memory that came at an unknown time.
        let pages = self.resident.rows().filter(|row| row.count > 0);
        let pages = pages.map(|row| (View::RESIDENT, row.about.0, row.about.1, [row.bytes][..].into()));
        let mut history = self.measures_memory().then(|| self.history.with_held(blocks.chain(pages)))?;
        history.resident_at_end = self.resident.rows().map(|row| row.bytes).fold(0, i64::saturating_add);
        Some(history)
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
            .begin_interval(|(ids, _)| *ids = *carried.entry(*ids).or_insert_with(|| carry(catalog, *ids)));
        self.history = self.history.next_interval();
        self.files = FileSums::default();
        self.latencies = Latencies::default();
    }
}

impl Aggregator for Aggregation {
    fn observe(&mut self, event: &Event) {
        self.heap.observe(event);
        self.resident.observe(event);
        self.resident_bytes.observe(event);
        self.resident_rows.observe(event);
        if let Event::Released(free) = event {
            self.count_resident(free.pid);
        }
        if let Event::Start(run) = event {
            (self.history, self.start) = (MemoryHistory::starting(run.time), run.time);
        }
        if let Event::Probed(status) = event {
            self.latencies.add_status(status);
        }
        self.note_levels(event.time());
        self.inner.observe(event);
    }

    fn add(&mut self, sample: SymbolizedSample, catalog: &Catalog) {
        self.inner.add(sample, catalog);
    }

    fn add_sample(&mut self, raw: &RawSample, mut sample: SymbolizedSample, catalog: &Catalog) {
        if self.resident.view() == Some(raw.view) {
            if raw.block.is_none() {
                self.resident_bytes.update(raw.task.unwrap_or_default().pid, |_| raw.values[0]);
            }
            self.resident.add(raw, ((sample.origin, sample.stack), raw.time));
            self.count_resident(raw.task.unwrap_or_default().pid);
            return self.note_levels(Some(raw.time));
        }
        raw.file_call.iter().for_each(|call| self.files.add(call, &sample));
        self.latencies.add_sample(raw, sample.stack, self.start);
        self.heap.take(raw, &mut sample);
        self.note_levels(Some(raw.time));
        self.inner.add_sample(raw, sample, catalog);
    }

    fn sums(&self) -> Box<dyn Iterator<Item = SymbolizedSample> + '_> {
        let resident =
            self.resident.rows().filter_map(|ResidentRow { about: &((origin, stack), _), count, bytes }| {
                Some(SymbolizedSample {
                    view: self.resident.view()?,
                    origin,
                    stack,
                    count,
                    values: [bytes][..].into(),
                })
            });
        Box::new(self.heap.complete(self.inner.sums()).chain(resident))
    }

    fn clear(&mut self) {
        (self.heap, self.resident, self.resident_bytes, self.resident_rows, self.history, self.files) =
            Default::default();
        self.latencies = Latencies::default();
        self.inner.clear();
    }
}
