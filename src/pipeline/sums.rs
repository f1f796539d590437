//! The standard aggregator.

use super::{Aggregator, Catalog, OriginId, PackedSums, StackId, Sum, SymbolizedSample, ViewId};

/// Adds up the samples that have the same view, thread, labels and stack.
#[derive(Debug, Default)]
pub struct Sums {
    sums: PackedSums<3>,
}

impl Aggregator for Sums {
    fn add(&mut self, sample: SymbolizedSample, _: &Catalog) {
        let key = [sample.view.0, sample.origin.0, sample.stack.index() as u32];
        self.sums.add(key, sample.count, &sample.values);
    }

    fn sums(&self) -> Box<dyn Iterator<Item = SymbolizedSample> + '_> {
        Box::new(self.sums.iter().map(|Sum { key: [view, origin, stack], count, values }| SymbolizedSample {
            view: ViewId(view),
            origin: OriginId(origin),
            stack: StackId::at(stack as usize),
            count,
            values: values[..].into(),
        }))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
