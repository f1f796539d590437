//! The aggregator of a watch, in which each count of the threads or goroutines replaces the last.

use crate::pipeline::{Aggregator, Catalog, Sums, SymbolizedSample, ViewId};

pub(super) struct Censuses {
    others: Sums,
    /// For each such view, the census that is coming in and the latest whole one.
    by_view: [(ViewId, Sums, Sums); 2],
}

impl Censuses {
    pub(super) fn of(views: [ViewId; 2]) -> Self {
        Self { others: Sums::default(), by_view: views.map(|view| (view, Sums::default(), Sums::default())) }
    }
}

impl Aggregator for Censuses {
    fn add(&mut self, sample: SymbolizedSample, catalog: &Catalog) {
        match self.by_view.iter_mut().find(|(view, ..)| *view == sample.view) {
            Some((_, coming, whole)) if sample.count == 0 => *whole = std::mem::take(coming),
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
