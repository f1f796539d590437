//! Distributions of durations.

use std::collections::BTreeMap;
use std::sync::LazyLock;

const SIGNIFICANT_DIGITS: u8 = 3;

/// An empty histogram, which is only asked where the bounds of buckets are.
static LAYOUT: LazyLock<hdrhistogram::Histogram<u8>> = LazyLock::new(|| {
    hdrhistogram::Histogram::new(SIGNIFICANT_DIGITS).expect("up to five digits are allowed")
});

/// An [HDR histogram](https://hdrhistogram.org) of three significant digits, whose count, sum, least and greatest value are exact.
///
/// Only the buckets in use are stored. All of them would take 200 KB, for each of a machine's processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// Counts, by hdrhistogram's `lowest_equivalent` of their values.
    buckets: BTreeMap<u64, u64>,
    count: u64,
    sum: u64,
    range: Option<(u64, u64)>,
}

impl Histogram {
    /// Adds `value`, `count` times.
    pub fn record(&mut self, value: u64, count: u64) {
        if count > 0 {
            self.fill(value, count);
            self.add_totals(value.saturating_mul(count), (value, value));
        }
    }

    /// Adds `count` values of which only the sum is known, as if all were their mean.
    pub(crate) fn record_sum(&mut self, sum: u64, count: u64) {
        if let Some(mean) = sum.checked_div(count) {
            self.fill(mean, count);
            self.add_totals(sum, (mean, mean));
        }
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Self) {
        if let Some(range) = other.range {
            other.buckets().for_each(|(value, count)| self.fill(value, count));
            self.add_totals(other.sum, range);
        }
    }

    /// The histogram that gave these [`buckets`](Self::buckets) and figures.
    pub(crate) fn from_parts(
        buckets: impl Iterator<Item = (u64, u64)>,
        sum: u64,
        min: u64,
        max: u64,
    ) -> Self {
        let mut histogram = Self::default();
        buckets.filter(|(_, count)| *count > 0).for_each(|(value, count)| histogram.fill(value, count));
        if histogram.count > 0 {
            histogram.add_totals(sum, (min.min(max), max));
        }
        histogram
    }

    fn fill(&mut self, value: u64, count: u64) {
        // hdrhistogram adds counts up unchecked, and a damaged capture can state any.
        let count = count.min(u64::MAX - self.count);
        *self.buckets.entry(LAYOUT.lowest_equivalent(value)).or_default() += count;
        self.count += count;
    }

    fn add_totals(&mut self, sum: u64, (min, max): (u64, u64)) {
        self.sum = self.sum.saturating_add(sum);
        self.range = Some(self.range.map_or((min, max), |old| (old.0.min(min), old.1.max(max))));
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their sum.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The least, or 0 if there is none.
    pub fn min(&self) -> u64 {
        self.range.unwrap_or_default().0
    }

    /// The greatest, or 0 if there is none.
    pub fn max(&self) -> u64 {
        self.range.unwrap_or_default().1
    }

    /// For each share from 0 to 1, the value that this share of all does not exceed; 0 if there is none.
    pub fn quantiles<const N: usize>(&self, shares: [f64; N]) -> [u64; N] {
        let Some(dense) = self.dense() else { return [0; N] };
        shares.map(|share| dense.value_at_quantile(share).clamp(self.min(), self.max()))
    }

    /// The same counts in hdrhistogram's array, which spans only the range in use so that it stays small.
    fn dense(&self) -> Option<hdrhistogram::Histogram<u64>> {
        /// The widest unit with which three digits still fit in 64 bits.
        const MAX_UNIT: u64 = 1 << 52;
        let (first, last) = (*self.buckets.first_key_value()?.0, *self.buckets.last_key_value()?.0);
        let unit = LAYOUT.equivalent_range(first).min(MAX_UNIT);
        let mut dense =
            hdrhistogram::Histogram::new_with_bounds(unit, last.max(2 * unit), SIGNIFICANT_DIGITS).ok()?;
        self.buckets().for_each(|(value, count)| dense.saturating_record_n(value, count));
        Some(dense)
    }

    /// The buckets in use, rising: the least value that each can hold, and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().map(|(value, count)| (*value, *count))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_largest_values_and_counts_have_quantiles() {
        for values in [[0, 1 << 63], [1 << 63, u64::MAX], [1, 2]] {
            let mut histogram = Histogram::default();
            values.iter().for_each(|value| histogram.record(*value, u64::MAX / 3 * 2));
            let [low, high] = histogram.quantiles([0.5, 0.9]);
            assert!(LAYOUT.equivalent(low, values[0]) && LAYOUT.equivalent(high, values[1]), "{low} {high}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn merged_halves_have_the_quantiles_of_hdrhistogram(
            values in prop::collection::vec((any::<u64>(), 24..64u32), 1..200),
            share in 0.0..=1.0,
        ) {
            let values: Vec<_> = values.iter().map(|(bits, shift)| bits >> shift).collect();
            let (mut halves, mut oracle) = ([(); 2].map(|()| Histogram::default()), hdrhistogram::Histogram::<u64>::new(3).unwrap());
            for (index, value) in values.iter().enumerate() {
                halves[index % 2].record(*value, 2);
                oracle.record_n(*value, 2).unwrap();
            }
            let [mut whole, other] = halves;
            whole.merge(&other);
            let (min, max) = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
            prop_assert_eq!((whole.min(), whole.max(), whole.sum()), (min, max, 2 * values.iter().sum::<u64>()));
            prop_assert_eq!(whole.quantiles([share])[0], oracle.value_at_quantile(share).clamp(min, max));
            prop_assert_eq!(&Histogram::from_parts(whole.buckets(), whole.sum(), min, max), &whole);
        }
    }
}
