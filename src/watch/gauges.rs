//! The aggregator of a watch, in which each dump of the threads or tasks replaces the last.

use crate::pipeline::{Aggregator, Catalog, Event, Sums, SymbolizedSample, ViewId};

pub(super) struct LatestReadings {
    others: Sums,
    /// For each such view, the reading that is coming in and the latest whole one.
    by_view: [(ViewId, Sums, Sums); 2],
}

impl LatestReadings {
    pub(super) fn of(views: [ViewId; 2]) -> Self {
        Self { others: Sums::default(), by_view: views.map(|view| (view, Sums::default(), Sums::default())) }
    }
}

impl Aggregator for LatestReadings {
    fn observe(&mut self, event: &Event) {
        let Event::GaugeRead(read) = event else { return };
        for (_, coming, whole) in self.by_view.iter_mut().filter(|(view, ..)| view == read) {
            *whole = std::mem::take(coming);
        }
    }

    fn add(&mut self, sample: SymbolizedSample, catalog: &Catalog) {
        match self.by_view.iter_mut().find(|(view, ..)| *view == sample.view) {
            Some((_, coming, _)) => coming.add(sample, catalog),
            None => self.others.add(sample, catalog),
        }
    }

    fn sums(&self) -> Box<dyn Iterator<Item = SymbolizedSample> + '_> {
        Box::new(self.others.sums().chain(self.by_view.iter().flat_map(|(.., whole)| whole.sums())))
    }

    fn clear(&mut self) {
        *self = Self::of(self.by_view.each_ref().map(|(view, ..)| *view));
    }
}
