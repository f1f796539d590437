//! Compares two profiles function by function, and tells growth from sampling noise.
//!
//! ```
//! use stackreel::diff::{Comparison, DiffFormat};
//! use stackreel::{Profiler, sources::Replay};
//!
//! let read = |text: &'static str| -> Result<_, Box<dyn std::error::Error>> {
//!     Ok(Profiler::builder(Replay::new().reader("text", text.as_bytes())?).run()?)
//! };
//! let base = read("main;parse 1501\nmain;check 499")?;
//! let new = read("main;parse 1497\nmain;check 803")?;
//!
//! let diff = Comparison::new().fail_above(5.0).run(&base, &new)?;
//! let grown: Vec<_> = diff.regressions().map(|change| change.name.as_str()).collect();
//! assert_eq!(grown, ["check", "main"]);
//! diff.write(DiffFormat::Markdown, &mut std::io::stdout())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Functions match by name, without what a build adds to it. `docs/diff.md` states the test.

mod json;
mod markdown;
mod matched;
mod names;
mod namesakes;
mod noise;
mod pairing;
mod pictures;
mod report;
mod stable;
mod table;
mod threads;

use smart_default::SmartDefault;

use matched::{Matched, Sums};
use noise::Test;
use pairing::Input;
pub use report::DiffFormat;

use crate::pipeline::{Profile, Quality, SelectError, Selection, ValueType};

/// Why two profiles cannot be compared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiffError {
    /// One of them lacks the selected view or value.
    #[error("{input}: {cause}")]
    #[non_exhaustive]
    Select {
        /// Its name.
        input: String,
        /// What it lacks.
        cause: SelectError,
    },
    /// They measure different things.
    #[error("cannot compare {base} with {new}: they measure different things")]
    #[non_exhaustive]
    Unlike {
        /// The view and unit of the base.
        base: String,
        /// Those of the new profile.
        new: String,
    },
    /// One is folded stacks, which state no unit, and its sum is nowhere near the other's.
    #[error(
        "cannot compare {base} with {new}: their sums are too far apart to be in one unit; \
         compare counts with --value samples, or shares with --normalize"
    )]
    #[non_exhaustive]
    UnknownUnit {
        /// The view and unit of the base.
        base: String,
        /// Those of the new profile.
        new: String,
    },
}

/// How two profiles are to be compared.
#[derive(Clone, Debug, SmartDefault)]
#[must_use]
pub struct Comparison {
    selection: Selection,
    normalize: bool,
    all_views: bool,
    fail_above: Option<f64>,
    #[default(["the base", "the new profile"].map(String::from))]
    names: [String; 2],
}

/// How one function differs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// Its name, without what differs between builds. If another function has that name too, its
    /// file or its binary follows: `process  (returns.c)`.
    pub name: String,
    /// Its cost with its callees, in the base.
    pub base: i128,
    /// The same in the new profile.
    pub new: i128,
    /// Its own cost in the base.
    pub base_own: i128,
    /// The same in the new profile.
    pub new_own: i128,
    /// How much its total grew, in percent of the base's whole. If shares are compared, by how many
    /// points its share grew. It is infinite if the base is empty.
    pub growth: f64,
    /// The same for its own cost.
    pub own_growth: f64,
    /// The chance that noise alone moves one given function this far in this direction.
    pub p_value: f64,
    /// Whether it moved by more than sampling noise, given how many functions there are.
    pub is_significant: bool,
    /// Whether it is significant, and grew by more than [`Comparison::fail_above`] allows.
    pub is_regression: bool,
}

/// The result of a [`Comparison`].
#[derive(Clone, Debug)]
pub struct Diff {
    asked: Comparison,
    view: String,
    value: ValueType,
    qualities: [Quality; 2],
    matched: Matched,
    changes: Vec<Change>,
    /// Whether the sum of all samples moved by more than sampling noise.
    is_whole_significant: bool,
    warnings: Vec<String>,
    /// For the page, if [`Comparison::all_views`] asks for them.
    other_views: Vec<Self>,
}

impl Comparison {
    /// Compares the totals of the first view that both profiles have, with no gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares another view or value.
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Whether to compare shares of the whole, as for runs of different lengths.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }

    /// Calls a function a regression if it grew by more than `percent` of the base's whole, and by
    /// more than sampling noise.
    pub fn fail_above(self, percent: f64) -> Self {
        Self { fail_above: Some(percent), ..self }
    }

    /// Whether to compare the other views that both profiles have too. Only [`DiffFormat::Page`] shows
    /// them, and they never trip the gate.
    pub fn all_views(self, all_views: bool) -> Self {
        Self { all_views, ..self }
    }

    /// What reports and errors call the two profiles.
    pub fn names(self, base: &str, new: &str) -> Self {
        Self { names: [base, new].map(String::from), ..self }
    }

    /// Compares `new` with `base`.
    pub fn run(&self, base: &Profile, new: &Profile) -> Result<Diff, DiffError> {
        let inputs = [(self.names[0].as_str(), base), (self.names[1].as_str(), new)];
        let inputs = pairing::pair(inputs, &self.selection, self.normalize)?;
        let matched = Matched::new(&inputs);
        let functions = matched.functions();
        let test = Test { whole: matched.whole.0, finest: matched.finest, functions: functions.len() };
        let mut changes: Vec<_> = functions.iter().map(|function| self.change(function, &test)).collect();
        changes.sort_unstable_by(|(a, a_score), (b, b_score)| {
            let order =
                |it: &Change, score: f64| (it.is_regression, it.is_significant, score.abs().to_bits());
            let sizes = |it: &Change| [it.growth, it.own_growth].map(|growth| growth.abs().to_bits());
            (order(b, *b_score), sizes(b), &a.name).cmp(&(order(a, *a_score), sizes(a), &b.name))
        });
        let stated = &inputs[usize::from(inputs[0].is_folded())];
        Ok(Diff {
            asked: self.clone(),
            view: stated.column.table.view.name.clone(),
            value: stated.value_type(),
            qualities: inputs.each_ref().map(|it| it.profile.quality_of([it.column.table])),
            changes: changes.into_iter().map(|(change, _)| change).collect(),
            is_whole_significant: !self.normalize && test.of_total(test.whole).is_significant,
            warnings: (0..2).flat_map(|side| self.warnings(&inputs[side], &inputs[1 - side])).collect(),
            matched,
            other_views: self.other_views([base, new], &stated.column.table.view.name),
        })
    }

    fn other_views(&self, [base, new]: [&Profile; 2], compared: &str) -> Vec<Diff> {
        let is_shared = |name: &&String| new.tables().iter().any(|table| table.view.name == **name);
        let names = base.tables().iter().map(|table| &table.view.name).filter(is_shared);
        let others = names.filter(|name| self.all_views && *name != compared).filter_map(|name| {
            let selection = Selection::of_view(name);
            Self { selection, all_views: false, fail_above: None, ..self.clone() }.run(base, new).ok()
        });
        others.collect()
    }

    fn growth(&self, [base, new]: [i128; 2], wholes: [i128; 2]) -> f64 {
        let percent = |part: i128, whole: i128| match part {
            0 => 0.0,
            _ => 100.0 * part as f64 / whole.unsigned_abs() as f64,
        };
        match self.normalize {
            true if wholes.contains(&0) => 0.0,
            true => percent(new, wholes[1]) - percent(base, wholes[0]),
            false => percent(new - base, wholes[0]),
        }
    }

    fn change(&self, function: &Sums<'_>, test: &Test) -> (Change, f64) {
        let evidence =
            if self.normalize { test.of_share(function.total.0) } else { test.of_total(function.total.0) };
        let [totals, own, wholes] =
            [function.total.0, function.own.0, test.whole].map(|it| it.map(|it| it.value));
        let growth = self.growth(totals, wholes);
        let is_too_much = function.is_code && self.fail_above.is_some_and(|most| growth > most);
        let change = Change {
            name: function.name.into(),
            base: totals[0],
            new: totals[1],
            base_own: own[0],
            new_own: own[1],
            growth,
            own_growth: self.growth(own, wholes),
            p_value: noise::p_value(evidence.score.abs()),
            is_significant: evidence.is_significant,
            is_regression: evidence.is_significant && evidence.score > 0.0 && is_too_much,
        };
        (change, evidence.score)
    }

    fn warnings(&self, input: &Input<'_>, other: &Input<'_>) -> Vec<String> {
        let (name, table) = (input.name, input.column.table);
        let (quality, theirs) =
            (input.profile.quality_of([table]), other.profile.quality_of([other.column.table]));
        let is_behind = |share: fn(&Quality) -> Option<f64>| {
            share(&quality).zip(share(&theirs)).is_some_and(|(a, b)| a + 0.05 < b)
        };
        let all = [
            table.rows.is_empty().then(|| format!("{name} has no samples of {}", table.view.name)),
            input.assumed_weight().map(|weight| {
                let weight = input.column.value_type().number(weight.into());
                format!("{name} has no sample counts; its values divided by {weight} stand in for them")
            }),
            (input.is_folded() && !other.is_folded() && !self.normalize)
                .then(|| format!("{name} states no unit, and is taken to have that of {}", other.name)),
            (table.lost > quality.samples / 100)
                .then(|| format!("{name} lost {} samples, so its functions seem cheaper", table.lost)),
            is_behind(Quality::whole_share)
                .then(|| format!("{name} has more cut stacks, so its callers seem cheaper")),
            is_behind(Quality::named_share)
                .then(|| format!("{name} has fewer names, so functions may not match")),
        ];
        all.into_iter().flatten().collect()
    }
}

impl Diff {
    /// Every function of either profile: regressions first, then by the strength of the evidence.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// The functions that trip the gate.
    pub fn regressions(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_regression)
    }

    /// What the costs are measured in.
    pub fn value(&self) -> &ValueType {
        &self.value
    }

    /// The sum of all samples of the base, and of the new profile.
    pub fn wholes(&self) -> [i128; 2] {
        self.matched.whole.0.map(|whole| whole.value)
    }

    /// What makes the comparison less sure.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }
}
