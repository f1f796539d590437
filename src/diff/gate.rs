//! Turns the evidence for each function into the list of changes, and into the gate's outcome.

use super::evidence::{Design, Evidence, Test};
use super::matched::{Amounts, Matched, Sums};
use super::pairing::Input;
use super::{Change, Comparison, Outcome, causes, moved};
use crate::pipeline::{Location, Table, View};

/// The limit in percent that decides when a benchmark with no gate has seen enough.
pub(super) const DEFAULT_LIMIT: f64 = 5.0;

/// What the test found.
#[derive(Clone, Debug)]
pub(super) struct Findings {
    pub changes: Vec<Change>,
    /// The outcome at the gate's limit, or at [`DEFAULT_LIMIT`] if there is no gate.
    pub outcome: Outcome,
    /// Whether more runs are unlikely to change the outcome.
    pub is_settled: bool,
    pub is_whole_significant: bool,
    pub drift: f64,
}

/// Whether any program that runs has samples of `view`: time on the CPU, wall time, cycles or instructions. A program
/// may well have no waits, live allocations, calls or major faults.
fn always_has_samples(view: &View) -> bool {
    let is_counter = view.values[0].name == view.name && view.name != "cpu";
    let is_rare = is_counter && !["cycles", "instructions"].iter().any(|it| view.name.contains(it));
    view.is_sampled_cpu() && !is_rare || view.name == View::WALL
}

/// The side that is empty because nothing was measured, as after a mistyped filter or a failed recording. The gate
/// would take that for a program with no cost. `stated` is the run that says what is compared.
pub(super) fn unmeasured_side(
    inputs: &[Vec<Input<'_>>; 2],
    stated: &Input<'_>,
    asked: &Comparison,
) -> Option<usize> {
    // Folded stacks do not say what they measure, and it is mostly time on the CPU.
    let needs_samples = stated.is_folded() || always_has_samples(&stated.column.table.view);
    let is_blank = |tables: &[Table]| {
        tables.iter().all(|it| it.rows.is_empty()) && tables.iter().any(|it| always_has_samples(&it.view))
    };
    // A brief program can miss the timer in some of its runs, so one empty run only gets a warning.
    let is_empty = inputs.each_ref().map(|runs| runs.iter().all(Input::is_empty));
    let is_unmeasured = |side: &usize| {
        is_empty[*side] && (needs_samples || inputs[*side].iter().all(|it| is_blank(it.profile.tables())))
    };
    // An empty base has no shares, so whatever the new program added would pass.
    let lacks_shares = asked.normalize && is_empty == [true, false];
    let is_filtered_away = asked.is_filtered && is_empty == [true, true];
    (0..2).find(is_unmeasured).or((lacks_shares || is_filtered_away).then_some(0))
}

pub(super) fn judge(matched: &Matched, design: Design, is_timed: bool, fail_above: Option<f64>) -> Findings {
    let (functions, wholes) = (matched.functions(), matched.whole.values());
    let test = Test::new(matched, &functions, design, is_timed);
    let limit = fail_above.unwrap_or(DEFAULT_LIMIT) / 100.0 * wholes[0].abs();
    let one_percent = wholes[0].abs() / 100.0;
    let measured: Vec<_> = functions.iter().map(|function| test.of(&function.total)).collect();
    let mut evidence = measured.clone();
    let is_moved = moved::find(matched, &test, &functions, &mut evidence, limit.max(one_percent));
    let causes = causes::find(matched, &functions, &evidence, test.drift, limit.min(one_percent));

    let growth = |it: &Amounts| it.values()[1] / test.drift - it.values()[0];
    // What the base has more of in stacks that lack their callers may have been under any of those all along.
    let marks = functions.iter().filter(|it| [Location::TRUNCATED, Location::NO_STACK].contains(&it.name));
    let regained = (-marks.map(|it| growth(&it.total)).sum::<f64>()).max(0.0);
    let is_too_much = |index: usize| {
        let Sums { is_code, own, total, .. } = &functions[index];
        let doubtful = regained.min((growth(total) - growth(own)).max(0.0));
        *is_code && evidence[index].least_growth() - doubtful > limit
    };
    let is_proven = |index: usize| evidence[index].is_significant && is_too_much(index);
    // `main` has all of every run, so its own test cannot tell its growth from drift. Its cause's test can.
    let trips = |index: usize| is_proven(index) || is_too_much(index) && causes[index].is_some_and(is_proven);
    let percent = |part: f64| if part == 0.0 { 0.0 } else { 100.0 * part / wholes[0].abs() };
    let change = |(index, Sums { name, own, total, .. }): (usize, &Sums<'_>)| {
        let Evidence { p_value, is_significant, .. } = evidence[index];
        let own_growth = match design.compares_shares {
            true if wholes.contains(&0.0) => 0.0,
            true => own.values()[1] / test.drift - own.values()[0],
            false => own.values()[1] - own.values()[0],
        };
        Change {
            name: (*name).into(),
            base: total.mean[0].value,
            new: total.mean[1].value,
            base_own: own.mean[0].value,
            new_own: own.mean[1].value,
            growth: percent(measured[index].growth),
            own_growth: percent(own_growth),
            net_growth: percent(evidence[index].net_growth),
            p_value,
            is_significant: is_significant || causes[index].is_some(),
            is_regression: fail_above.is_some() && trips(index),
            is_cause: causes[index] == Some(index),
            is_moved: is_moved[index] && !is_significant && causes[index].is_none(),
            grew_with: causes[index].filter(|it| *it != index).map(|it| functions[it].name.into()),
        }
    };
    let mut changes: Vec<_> = functions.iter().enumerate().map(change).collect();
    changes.sort_unstable_by(|a, b| (rank(b), &a.name).cmp(&(rank(a), &b.name)));

    let code = functions.iter().zip(&evidence).filter(|(function, _)| function.is_code).map(|it| *it.1);
    let whole = (!design.compares_shares).then(|| test.of(&matched.whole));
    let outcome = match code.chain(whole).all(|it| it.upper_bound <= limit) {
        _ if (0..functions.len()).any(is_proven) => Outcome::Failed,
        true => Outcome::Passed,
        false => Outcome::Undecided,
    };
    // Stopping as soon as an estimate crosses the limit would fail too many changes that are just below it.
    let is_clear =
        |index: usize| is_proven(index) && evidence[index].least_growth() - evidence[index].error > limit;
    let is_settled = outcome == Outcome::Passed || (0..functions.len()).any(is_clear);
    Findings {
        changes,
        outcome,
        is_settled,
        is_whole_significant: test.is_whole_significant(),
        drift: test.drift,
    }
}

/// Changes with a higher rank are listed first.
fn rank(it: &Change) -> impl Ord {
    let sizes = [it.growth, it.own_growth].map(|growth| growth.abs().to_bits());
    // Of the functions that grew with a cause, the smallest are the nearest to it.
    let nearness = (it.is_regression && !it.is_cause).then_some(std::cmp::Reverse(it.new));
    (it.is_regression && it.is_cause, it.is_cause, nearness, it.is_significant, sizes)
}
