//! Tells the functions that caused a growth from the callers and callees that grew with them.
//!
//! The function whose growth is largest for its size is a cause. Its stacks are then set aside, and whatever
//! loses most of its growth with them grew because of it. That repeats with the functions that are left.

use super::evidence::Evidence;
use super::matched::{Both, Matched, Sums};
use crate::pipeline::Cursor;

const MAX_CAUSES: usize = 20;
/// A caller that adds little to its callee's cost scores about the same. So among the functions with this
/// part of the best score, the innermost is the cause.
const NEAR_BEST: f64 = 0.8;

/// For each of `functions`, the index of the cause that it grew with. A cause has its own index, and
/// grew by more than `least`.
pub(super) fn find(
    matched: &Matched,
    functions: &[Sums<'_>],
    evidence: &[Evidence],
    drift: f64,
    least: f64,
) -> Vec<Option<usize>> {
    let mut causes = vec![None; functions.len()];
    let has_grown = |index: &usize| evidence[*index].least_growth() > 0.0;
    let mut open: Vec<_> = (0..functions.len()).filter(has_grown).collect();
    let is_candidate = |index: &usize| {
        functions[*index].is_code
            && evidence[*index].is_significant
            && evidence[*index].least_growth() > least
    };
    if !open.iter().any(is_candidate) {
        return causes;
    }
    let runs = matched.run_counts().map(|count| count as f64);
    let net = |[base, new]: [i128; 2]| new as f64 / runs[1] / drift - base as f64 / runs[0];
    // Each function's own sums and its totals, in the stacks that have no cause so far.
    let mut left: Vec<_> = functions.iter().map(|it| values(&it.of_all_runs)).collect();
    let (mut is_cause, depths) = (vec![false; matched.names().len()], depths(matched));
    for _ in 0..MAX_CAUSES {
        let number = |index: usize| functions[index].number as usize;
        let score = |index: usize| {
            let size: f64 = functions[index].total.values().iter().map(|it| it.abs()).sum();
            net(left[index].1).min(evidence[index].net_growth).max(0.0).powi(2) / size
        };
        let candidates = open.iter().copied().filter(is_candidate);
        let best = candidates.clone().map(score).fold(0.0, f64::max);
        let near_best = candidates.filter(|index| score(*index) >= NEAR_BEST * best);
        let grew_itself = |index: usize| net(left[index].0) > net(left[index].1) / 2.0;
        let Some(cause) = near_best.max_by_key(|index| (grew_itself(*index), depths[number(*index)])) else {
            break;
        };

        let taken = sums_below(matched, functions[cause].number, &is_cause);
        is_cause[number(cause)] = true;
        open.retain(|index| {
            let ((own, total), before) = (values(&taken[number(*index)]), left[*index]);
            left[*index] =
                ([0, 1].map(|it| before.0[it] - own[it]), [0, 1].map(|it| before.1[it] - total[it]));
            let [before, after] = [before.1, left[*index].1].map(net);
            let is_explained = *index == cause || after < before && after < evidence[*index].net_growth / 2.0;
            // A callee with a few more samples may have them by chance.
            let is_notable =
                evidence[*index].is_significant || before - after > evidence[cause].net_growth / 2.0;
            causes[*index] = (is_explained && is_notable).then_some(cause);
            !is_explained
        });
    }
    causes
}

/// A function's own sums and its totals, each on both sides.
fn values((own, total): &(Both, Both)) -> ([i128; 2], [i128; 2]) {
    (own.0.map(|it| it.value), total.0.map(|it| it.value))
}

/// Each function's sums in the stacks that have `cause`, and none of the earlier causes.
fn sums_below(matched: &Matched, cause: u32, is_earlier: &[bool]) -> Vec<(Both, Both)> {
    let mut found = matched.tree.deriver((false, false), |&(has_cause, has_earlier), it| {
        (has_cause || it == cause, has_earlier || is_earlier[it as usize])
    });
    matched.sums_by_function(|stack| found(stack) == (true, false), |_, _| {})
}

/// The least depth at which each function is called.
fn depths(matched: &Matched) -> Vec<u32> {
    let (mut depths, mut cursor) = (vec![u32::MAX; matched.names().len()], Cursor::new(&matched.tree, 0));
    matched.rows().for_each(|row| {
        cursor.go_to(row.stack, |above, _, function| {
            depths[function as usize] = depths[function as usize].min(above + 1);
            above + 1
        });
    });
    depths
}
