//! One view's rows while recordings are still being added.

use crate::pipeline::{StackId, Values, View};

#[derive(Clone)]
pub(super) struct TableBuilder {
    pub view: View,
    pub lost: u64,
    /// By origin and stack, of which a pair can come several times.
    pub rows: Vec<((u32, StackId), u64, Values)>,
    /// Whether it began as the nameless view of a pprof or folded file, and was named by the last merge.
    pub has_borrowed_name: bool,
    /// How many rows there were after the last [`Self::add_up`].
    distinct: usize,
    /// For each value, the decimals of the rows that come now; none while those are the view's.
    incoming: Vec<u32>,
    /// For each value, the sum of the rows' magnitudes, while there are `incoming` decimals.
    sizes: Vec<u128>,
}

impl TableBuilder {
    pub(super) fn new(view: View) -> Self {
        let (lost, rows, has_borrowed_name, distinct, incoming, sizes) = Default::default();
        Self { view, lost, rows, has_borrowed_name, distinct, incoming, sizes }
    }

    /// Prepares for the rows of `view`, which measures the same.
    pub(super) fn join(&mut self, view: &View) {
        if self.rows.len() > 2 * self.distinct {
            self.add_up();
        }
        let own = &mut self.view;
        (own.period, own.counted) = (own.period.max(view.period), own.counted && view.counted);
        self.has_borrowed_name = own.name == View::CONVERTED && view.name != own.name;
        if self.has_borrowed_name {
            (own.name, own.accumulation) = (view.name.clone(), view.accumulation);
        }
        self.incoming.clear();
        if own.values.iter().chain(&view.values).any(|value| value.decimals() > 0) {
            self.incoming.extend(view.values.iter().map(|value| value.decimals()));
            let size =
                |column: usize| self.rows.iter().map(|row| u128::from(row.2[column].unsigned_abs())).sum();
            self.sizes = (0..view.values.len()).map(size).collect();
            for column in 0..view.values.len() {
                let own = self.view.values[column].decimals();
                let fits =
                    |decimals: &u32| scaled(self.sizes[column] as i128, own, *decimals) <= i64::MAX.into();
                self.set_decimals(column, (own..=self.incoming[column]).rfind(fits).unwrap_or(own));
            }
        }
    }

    pub(super) fn add_row(&mut self, key: (u32, StackId), count: u64, values: &[i64]) {
        let values = match self.incoming.is_empty() {
            true => values.into(),
            false => (0..values.len()).map(|it| self.convert(it, values[it])).collect::<Vec<_>>()[..].into(),
        };
        self.rows.push((key, count, values));
    }

    /// An incoming value with the view's decimals, which become fewer if the sum would not fit.
    fn convert(&mut self, column: usize, value: i64) -> i64 {
        loop {
            let decimals = self.view.values[column].decimals();
            let value = scaled(value.into(), self.incoming[column], decimals);
            let size = self.sizes[column].saturating_add(value.unsigned_abs());
            if decimals == 0 || size <= i64::MAX as u128 {
                self.sizes[column] = size;
                return value as i64;
            }
            self.set_decimals(column, decimals - 1);
        }
    }

    fn set_decimals(&mut self, column: usize, decimals: u32) {
        let kind = &mut self.view.values[column];
        let before = std::mem::replace(kind, kind.with_decimals(decimals)).decimals();
        self.sizes[column] = scaled(self.sizes[column] as i128, before, decimals) as u128;
        for (.., values) in self.rows.iter_mut().filter(|_| before != decimals) {
            let mut all = values.to_vec();
            all[column] = scaled(all[column].into(), before, decimals) as i64;
            *values = all[..].into();
        }
    }

    /// Sorts the rows, and adds up those of one origin and stack.
    pub(super) fn add_up(&mut self) {
        self.rows.sort_unstable_by_key(|(key, ..)| *key);
        self.rows.dedup_by(|later, first| {
            if later.0 == first.0 {
                first.1 = first.1.saturating_add(later.1);
                first.2.add(&later.2);
            }
            later.0 == first.0
        });
        self.distinct = self.rows.len();
    }
}

/// `value`, which has `from` decimals, with `to` of them.
fn scaled(value: i128, from: u32, to: u32) -> i128 {
    let factor = 10i128.pow(from.abs_diff(to));
    if to >= from { value.saturating_mul(factor) } else { (value + factor / 2).div_euclid(factor) }
}
