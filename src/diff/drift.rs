//! Estimates how much slower the machine was for the new runs, from the code that did not change.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::matched::{Both, Matched};

/// The largest change in the machine's speed that is allowed for.
pub(super) const MAX_DRIFT: f64 = 1.5;
/// The relative standard deviation of one function's time between runs, apart from drift and sampling. It is
/// assumed as far as the runs do not show it.
pub(super) const FUNCTION_SPREAD: f64 = 0.05;
/// The call tree is cut into at most this many parts, so that each has enough samples for a ratio.
const MAX_PARTS: f64 = 40.0;

/// A part of the call tree.
struct Part {
    costs: [f64; 2],
    /// The logarithm of its new cost over its old one, and the inverse of that number's variance.
    change: f64,
    weight: f64,
}

fn parts(matched: &Matched) -> Vec<Part> {
    let size = |it: &Both| it.0[0].amount() + it.0[1].amount();
    let sizes = || matched.rows().map(|row| (row.stack, row.sum.positive_size()));
    let least = sizes().map(|(_, size)| size).sum::<f64>() / MAX_PARTS;
    // Only a heavy stack can begin a part, so the light ones are added to their callers at once.
    let (coarse, mut sums) = (matched.tree.coarsening(sizes(), least), FxHashMap::<_, Both>::default());
    matched.rows().for_each(|row| sums.entry(coarse(row.stack)).or_default().0[row.side] += row.sum);

    let (mut sums, mut parts) = (BTreeMap::from_iter(sums), Vec::new());
    let runs = matched.run_counts().map(|count| count as f64);
    while let Some((stack, sum)) = sums.pop_last()
        && let Some((caller, _)) = matched.tree.pop(stack)
    {
        if size(&sum) < least {
            *sums.entry(caller).or_default() += sum;
        } else if sum.0.iter().all(|it| it.amount() > 0.0) {
            let costs = [0, 1].map(|side| sum.0[side].amount() / runs[side]);
            let variances =
                [0, 1].map(|side| 1.0 / sum.0[side].samples() + FUNCTION_SPREAD.powi(2) / runs[side]);
            parts.push(Part {
                costs,
                change: libm::log(costs[1] / costs[0]),
                weight: 1.0 / (variances[0] + variances[1]),
            });
        }
    }
    parts
}

/// The new cost over the old one, for the parts that agree with the weighted median of all.
pub(super) fn estimate(matched: &Matched) -> f64 {
    let mut parts = parts(matched);
    parts.sort_by(|a, b| a.change.total_cmp(&b.change));
    let all: f64 = parts.iter().map(|part| part.weight).sum();
    let quantile = |share: f64| {
        let mut below = 0.0;
        let found = parts.iter().find(|part| {
            below += part.weight;
            below >= share * all
        });
        found.map_or(0.0, |part| part.change)
    };
    // With two parts of like weight, either could be the median. The one that needs less drift is taken.
    let median = 0f64.clamp(quantile(1.0 / 3.0), quantile(2.0 / 3.0));
    let unchanged = parts.iter().filter(|part| (part.change - median).abs() * part.weight.sqrt() < 2.5);
    let [base, new] = [0, 1].map(|side| unchanged.clone().map(|part| part.costs[side]).sum::<f64>());
    if base > 0.0 { new / base } else { libm::exp(median) }
}
