//! Recognizes cost that only went under another name, as when a function is renamed, moved or inlined.
//!
//! A function that one side all but lacks is judged by the place where it is called. That place is its
//! callers' own code, with all their callees that only one side has. A renamed function's old and new names
//! are both in it, and so is the code of a function that was inlined.

use super::evidence::{Evidence, Test};
use super::matched::{Matched, Sums};

/// A function that is this many times costlier on one side counts as missing from the other. It need not be
/// missing altogether, since a compiler may inline only some of its calls.
const LOPSIDED: f64 = 5.0;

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
    // For each stack, the innermost function that both sides have.
    let shared =
        matched.tree.derive(None, |caller, it| if is_one_sided[it as usize] { *caller } else { Some(it) });
    let each = functions.iter().zip(evidence).map(|(function, evidence)| {
        let is_notable = evidence.is_significant || evidence.upper_bound.max(-evidence.growth) > least;
        if !is_one_sided[function.number as usize] || !is_notable {
            return false;
        }
        let calls = matched.tree.iter().filter(|(_, _, it)| *it == function.number);
        let callers: rustc_hash::FxHashSet<_> = calls.map(|(stack, ..)| shared[stack.index()]).collect();
        let at_place =
            matched.tree.derive((None, false), |&(caller, is_inside), it| match is_one_sided[it as usize] {
                true => (caller, is_inside || callers.contains(&caller)),
                false => (Some(it), is_inside),
            });
        let mut place = test.of(&matched.amounts(|stack| {
            let (innermost, is_inside) = at_place[stack.index()];
            is_inside || callers.contains(&innermost)
        }));
        // A new function between a caller and its old callees adds to the place, but not to the caller's total.
        let path = matched.tree.derive((false, false), |&(is_below, is_wrapped), it| {
            (is_below || it == function.number, is_wrapped || is_below && !is_one_sided[it as usize])
        });
        let kept = |it: &Evidence| it.net_growth / evidence.net_growth;
        if kept(&place) >= 0.5 && kept(&test.of(&matched.amounts(|stack| path[stack.index()].1))) > 0.5 {
            let is_root = callers.contains(&None);
            let below = matched.tree.derive(is_root, |is_below, it| *is_below || callers.contains(&Some(it)));
            place = test.of(&matched.amounts(|stack| below[stack.index()]));
        }
        let is_moved = kept(&place) < 0.5;
        if is_moved {
            *evidence = Evidence { is_significant: place.is_significant && kept(&place) > 0.0, ..place };
        }
        is_moved
    });
    each.collect()
}
