//! What makes a comparison less sure.

use super::pairing::Input;
use crate::pipeline::Quality;

/// The counts of all runs of one side together.
pub(super) fn quality(runs: &[Input<'_>]) -> Quality {
    let each = runs.iter().map(|run| run.profile.quality_of([run.column.table]));
    each.reduce(Quality::plus).unwrap_or_default()
}

/// The warnings about one side, given the other.
pub(super) fn of(
    runs: &[Input<'_>],
    others: &[Input<'_>],
    [quality, theirs]: [&Quality; 2],
    compares_shares: bool,
) -> Vec<String> {
    let (first, other) = (&runs[0], &others[0]);
    let (name, view) = (first.side, &first.column.table.view.name);
    let is_behind = |share: fn(&Quality) -> Option<f64>| {
        share(quality).zip(share(theirs)).is_some_and(|(a, b)| a + 0.05 < b)
    };
    let all = [
        runs.iter().find(|run| run.is_empty()).map(|run| format!("{} has no samples of {view}", run.name)),
        first.assumed_weight().map(|weight| {
            let weight = first.column.value_type().number(weight.into());
            format!("{} has no sample counts; its values divided by {weight} stand in for them", first.name)
        }),
        (first.is_folded() && !other.is_folded() && !compares_shares)
            .then(|| format!("{name} states no unit, and is taken to have that of {}", other.side)),
        (quality.lost > quality.samples / 100)
            .then(|| format!("{name} lost {} samples, so its functions seem cheaper", quality.lost)),
        is_behind(Quality::whole_share)
            .then(|| format!("{name} has more truncated stacks, so its callers seem cheaper")),
        is_behind(Quality::named_share)
            .then(|| format!("{name} has fewer names, so functions may not match")),
    ];
    all.into_iter().flatten().collect()
}
