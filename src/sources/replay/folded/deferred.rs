//! Lines that can be interpreted only at the end of their file, when it is known how many decimals the values
//! need, and whether every line has two counts (as in the output of `difffolded.pl`).

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::pipeline::{ValueType, Values};

const DECIMALS: u32 = ValueType::MAX_DECIMALS;
const ONE: i128 = 10i128.pow(DECIMALS);
/// Decimals are dropped until the values' sum has at most 15 digits, as many as a double holds.
const MAX_SUM: u128 = 10u128.pow(15);

#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(i64),
    /// In units of 1 / [`ONE`].
    Fraction(i128),
}

impl Number {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse() {
            return Some(Self::Whole(whole));
        }
        let value = text.parse().ok().filter(|value: &f64| value.abs() < i64::MAX as f64)?;
        // A double prints as the shortest decimals that give it, so 0.1 stays exact.
        match value.to_string().split_once('.') {
            None => Some(Self::Whole(value as i64)),
            Some((whole, part)) => {
                format!("{whole}{part:0<0$.0$}", DECIMALS as usize).parse().ok().map(Self::Fraction)
            }
        }
    }

    pub(super) fn whole(self) -> Option<i64> {
        if let Self::Whole(whole) = self { Some(whole) } else { None }
    }

    fn parts(self) -> i128 {
        match self {
            Self::Whole(whole) => i128::from(whole) * ONE,
            Self::Fraction(parts) => parts,
        }
    }
}

/// Splits a line whose last count has been removed into its stack and its first count, if it has one.
pub(super) fn first_count(rest: &str) -> Option<(&str, Number)> {
    let (stack, last) = super::split(rest);
    Some((stack, Number::parse(last).filter(|_| !stack.is_empty())?))
}

/// For each line without its last number: how often it came, and the sum of those numbers.
#[derive(Default)]
pub(super) struct DeferredLines(IndexMap<Box<str>, (i128, i128), FxBuildHasher>);

impl DeferredLines {
    pub(super) fn add(&mut self, stack: &str, value: Number) {
        let (times, sum) = self.0.entry(stack.into()).or_default();
        (*times, *sum) = (*times + 1, sum.saturating_add(value.parts()));
    }

    /// What the values mean, and each stack with them. `is_all` tells that the file had no other lines.
    pub(super) fn finish(self, is_all: bool) -> (Vec<ValueType>, Vec<(Box<str>, Values)>) {
        let has_two = is_all && self.0.keys().all(|stack| first_count(stack).is_some());
        let (mut stacks, mut columns) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (stack, (times, sum)) in self.0 {
            let first = first_count(&stack).filter(|_| has_two);
            columns[0].extend(first.map(|(_, count)| count.parts().saturating_mul(times)));
            columns[1].push(sum);
            stacks.push(first.map(|(stack, _)| stack.into()).unwrap_or(stack));
        }
        let names: &[_] = if has_two { &["before", "after"] } else { &["samples"] };
        let (values, columns): (_, Vec<_>) = std::iter::zip(names, &columns[2 - names.len()..])
            .map(|(name, column)| {
                let (decimals, column) = rounded(column);
                (ValueType::new(name, "count").with_decimals(decimals), column)
            })
            .unzip();
        let row = |index: usize| columns.iter().map(|column| column[index]).collect::<Vec<_>>()[..].into();
        (values, stacks.into_iter().enumerate().map(|(index, stack)| (stack, row(index))).collect())
    }
}

/// The fewest decimals that the values need, and the values with them.
fn rounded(parts: &[i128]) -> (u32, Vec<i64>) {
    let sum = parts.iter().fold(0, |sum: u128, it| sum.saturating_add(it.unsigned_abs()));
    let dropped = (0..DECIMALS).find(|digits| sum / 10u128.pow(*digits) < MAX_SUM).unwrap_or(DECIMALS);
    // What rounding takes from a value is carried on to the next, so that the total stays true.
    let (unit, mut due) = (10i128.pow(dropped), 0i128);
    let round = |parts: &i128| {
        due = due.saturating_add(*parts);
        let value = due.saturating_add(unit / 2).div_euclid(unit);
        due = due.saturating_sub(value.saturating_mul(unit));
        value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    };
    let (mut decimals, mut values) = (DECIMALS - dropped, parts.iter().map(round).collect::<Vec<_>>());
    while decimals > 0 && values.iter().all(|value| value % 10 == 0) {
        values.iter_mut().for_each(|value| *value /= 10);
        decimals -= 1;
    }
    (decimals, values)
}
