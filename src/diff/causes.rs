//! Tells the functions that caused a growth from the callers and callees that grew with them.
//!
//! The function whose growth is largest for its size is a cause. Its stacks are then set aside, and whatever
//! loses most of its growth with them grew because of it. That repeats with the functions that are left.

use super::evidence::Evidence;
use super::matched::{Both, Matched, Sums};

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
    let net = |it: &Both| it.0[1].value as f64 / runs[1] / drift - it.0[0].value as f64 / runs[0];
    let mut growths: Vec<_> = matched.own.iter().map(net).collect();
    let (mut left, depths) = (matched.sums_by_function(growths.clone()), depths(matched));
    for _ in 0..MAX_CAUSES {
        let number = |index: usize| functions[index].number as usize;
        let score = |index: usize| {
            let size: f64 = functions[index].total.values().iter().map(|it| it.abs()).sum();
            left[number(index)].1.min(evidence[index].net_growth).max(0.0).powi(2) / size
        };
        let candidates = open.iter().copied().filter(is_candidate);
        let best = candidates.clone().map(score).fold(0.0, f64::max);
        let near_best = candidates.filter(|index| score(*index) >= NEAR_BEST * best);
        let grew_itself = |index: usize| left[number(index)].0 > left[number(index)].1 / 2.0;
        let Some(cause) = near_best.max_by_key(|index| (grew_itself(*index), depths[number(*index)])) else {
            break;
        };

        let is_below = matched.tree.derive(false, |is_below, it| *is_below || it == functions[cause].number);
        growths.iter_mut().zip(is_below).filter(|(_, is_below)| *is_below).for_each(|(it, _)| *it = 0.0);
        let before = std::mem::replace(&mut left, matched.sums_by_function(growths.clone()));
        open.retain(|index| {
            let [before, after] = [&before, &left].map(|it| it[number(*index)].1);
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

/// The least depth at which each function is called.
fn depths(matched: &Matched) -> Vec<u32> {
    let (of_stack, mut depths) =
        (matched.tree.derive(0, |depth, _| depth + 1), vec![u32::MAX; matched.names().len()]);
    for (stack, _, function) in matched.tree.iter() {
        depths[function as usize] = depths[function as usize].min(of_stack[stack.index()]);
    }
    depths
}
