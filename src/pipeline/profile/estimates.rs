//! The error of the views of memory, whose values are estimated from a sample of bytes.

use super::{Column, Row};
use crate::pipeline::{StackId, View};

/// Half the width of the 95% confidence interval of a sum with this variance.
pub(crate) fn error_of(variance: f64) -> i128 {
    (2.0 * variance.sqrt()) as i128
}

impl View {
    /// Whether its values are estimates whose error is known.
    pub(crate) fn is_estimated(&self) -> bool {
        self.period > 1 && (self.is_of_heap() || self.name == Self::RESIDENT)
    }

    /// The variance that sampling gives to the value `index` of `row`. Those of several rows add up.
    pub(crate) fn variance(&self, row: &Row, index: usize) -> f64 {
        let value = |index: usize| row.values.get(index).map_or(0.0, |it| *it as f64);
        let interval = self.period as f64;
        if !self.is_estimated() || value(index) <= 0.0 {
            return 0.0;
        }
        if !self.is_of_heap() {
            // A sampled page stands for one interval. A larger sample is a huge page, all of which are recorded.
            let samples = row.count as f64;
            return samples * interval.min(value(index) / samples.max(1.0)).powi(2);
        }
        // A block of s bytes is sampled with the chance p = 1 - exp(-s / interval), and then counts 1/p times,
        // which has the variance (1 - p) / p. All blocks of a row are taken to have their mean size.
        let (objects, bytes) = (value(index / 2 * 2).max(1.0), value(index / 2 * 2 + 1));
        let size = bytes / objects;
        let of_objects = objects / ((size.max(0.0) + 1.0) / interval).exp_m1();
        if index.is_multiple_of(2) { of_objects } else { of_objects * size * size }
    }
}

impl Column<'_> {
    /// The error of its sum, as in [`Cost::own_error`](super::Cost::own_error).
    pub(crate) fn error(&self) -> i128 {
        error_of(self.variances().into_iter().flatten().map(|(_, variance)| variance).sum())
    }

    /// Each row's stack and variance, unless the values are exact or their error is unknown.
    pub(super) fn variances(&self) -> Option<impl Iterator<Item = (StackId, f64)> + Clone> {
        let index = self.index.filter(|_| self.table.view.is_estimated())?;
        Some(self.table.rows.iter().map(move |row| (row.stack, self.table.view.variance(row, index))))
    }
}
