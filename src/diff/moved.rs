//! Recognizes cost that only went under another name, as when a function is renamed, moved or inlined.
//!
//! A function that one side all but lacks is judged by the place where it is called. That place is its
//! callers' own code, with all their callees that only one side has. A renamed function's old and new names
//! are both in it, and so is the code of a function that was inlined.

use std::cell::LazyCell;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::evidence::{Evidence, Test};
use super::matched::{Matched, Row, Sums};
use crate::pipeline::{StackId, StackTree};

/// A function that is this many times costlier on one side counts as missing from the other. It need not be
/// missing altogether, since a compiler may inline only some of its calls.
const LOPSIDED: f64 = 5.0;

/// The runs with only the frames that tell places apart. Of several functions in a row that both sides have, only
/// the innermost is left. This is far smaller than the whole tree, and is searched once for each function.
struct Places {
    tree: StackTree,
    rows: Vec<Row>,
    /// For each stack, the innermost function that both sides have.
    shared: Vec<Option<u32>>,
}

impl Places {
    fn new(matched: &Matched, is_one_sided: &[bool]) -> Self {
        let (mut tree, mut rows) = (StackTree::default(), IndexMap::<_, Row, FxBuildHasher>::default());
        // A stack up to its last one-sided function, and the innermost function after that.
        let mut reduce =
            matched.tree.deriver((StackId::EMPTY, None), |&(outer, last), it| {
                match is_one_sided[it as usize] {
                    true => {
                        (last.into_iter().chain([it]).fold(outer, |caller, it| tree.push(caller, it)), None)
                    }
                    false => (outer, Some(it)),
                }
            });
        matched.rows().for_each(|row| {
            rows.entry((row.side, row.run, reduce(row.stack)))
                .and_modify(|it| it.sum += row.sum)
                .or_insert(row);
        });
        drop(reduce);
        let rows = rows.into_iter().map(|((.., (outer, last)), row)| Row {
            stack: last.map_or(outer, |it| tree.push(outer, it)),
            ..row
        });
        let rows = rows.collect();
        let shared =
            tree.derive(None, |caller, it| if is_one_sided[it as usize] { *caller } else { Some(it) });
        Self { tree, rows, shared }
    }

    /// The functions of both sides that `function` is called by, with at most one-sided ones between.
    fn callers(&self, function: u32) -> FxHashSet<Option<u32>> {
        self.tree.iter().filter(|it| it.2 == function).map(|(stack, ..)| self.shared[stack.index()]).collect()
    }

    /// The rows of the place that these `callers` make.
    fn of(&self, callers: &FxHashSet<Option<u32>>, is_one_sided: &[bool]) -> impl Iterator<Item = Row> {
        let marks =
            self.tree.derive((None, false), |&(caller, is_inside), it| match is_one_sided[it as usize] {
                true => (caller, is_inside || callers.contains(&caller)),
                false => (Some(it), is_inside),
            });
        self.rows.iter().copied().filter(move |row| {
            let (innermost, is_inside) = marks[row.stack.index()];
            is_inside || callers.contains(&innermost)
        })
    }

    /// The rows in which `function` leads on to a function that both sides have.
    fn wrapped_by(&self, function: u32, is_one_sided: &[bool]) -> impl Iterator<Item = Row> {
        let marks = self.tree.derive((false, false), |&(is_below, is_wrapped), it| {
            (is_below || it == function, is_wrapped || is_below && !is_one_sided[it as usize])
        });
        self.rows.iter().copied().filter(move |row| marks[row.stack.index()].1)
    }
}

/// For each of `functions`, whether its cost only moved. If it did, its evidence is replaced by that of the
/// place where it is called. Changes of `least` or less that are within noise are not looked into.
pub(super) fn find(
    matched: &Matched,
    test: &Test<'_>,
    functions: &[Sums<'_>],
    evidence: &mut [Evidence],
    least: f64,
) -> Vec<bool> {
    let mut is_one_sided = vec![false; matched.names().len()];
    for function in functions {
        let [base, new] = function.total.values().map(f64::abs);
        is_one_sided[function.number as usize] = base.max(new) > LOPSIDED * base.min(new);
    }
    let places = LazyCell::new(|| Places::new(matched, &is_one_sided));
    let each = functions.iter().zip(evidence).map(|(function, evidence)| {
        let is_notable = evidence.is_significant || evidence.upper_bound.max(-evidence.growth) > least;
        if !is_one_sided[function.number as usize] || !is_notable {
            return false;
        }
        let callers = places.callers(function.number);
        let mut place = test.of(&matched.amounts(places.of(&callers, &is_one_sided)));
        // A new function between a caller and its old callees adds to the place, but not to the caller's total.
        let wrapped = || test.of(&matched.amounts(places.wrapped_by(function.number, &is_one_sided)));
        let kept = |it: &Evidence| it.net_growth / evidence.net_growth;
        if kept(&place) >= 0.5 && kept(&wrapped()) > 0.5 {
            let is_root = callers.contains(&None);
            let mut is_below =
                matched.tree.deriver(is_root, |above, it| *above || callers.contains(&Some(it)));
            place = test.of(&matched.amounts(matched.rows().filter(|row| is_below(row.stack))));
        }
        let is_moved = kept(&place) < 0.5;
        if is_moved {
            *evidence = Evidence { is_significant: place.is_significant && kept(&place) > 0.0, ..place };
        }
        is_moved
    });
    each.collect()
}
