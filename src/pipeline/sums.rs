//! The standard aggregator.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{Aggregator, Catalog, OriginId, StackId, SymbolizedSample, Values, ViewId};

/// Adds up the samples that have the same view, thread, labels and stack.
#[derive(Debug, Default)]
pub struct Sums {
    sums: IndexMap<(ViewId, OriginId, StackId), (u64, Values), FxBuildHasher>,
}

impl Aggregator for Sums {
    fn add(&mut self, sample: SymbolizedSample, _: &Catalog) {
        let (count, values) = self.sums.entry((sample.view, sample.origin, sample.stack)).or_default();
        *count = count.saturating_add(sample.count);
        values.add(&sample.values);
    }

    fn sums(&self) -> Box<dyn Iterator<Item = SymbolizedSample> + '_> {
        Box::new(self.sums.iter().map(|(&(view, origin, stack), (count, values))| SymbolizedSample {
            view,
            origin,
            stack,
            count: *count,
            values: values.clone(),
        }))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
