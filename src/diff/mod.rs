//! Compares two programs function by function, and tells growth from noise.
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
//! One run a side cannot tell a small, even slowdown from a slower machine. [`Comparison::run_many`] takes
//! several, and [`Bench`] asks for runs until its verdict is sure.
//!
//! Functions match by name, without what a build adds to it. `docs/diff.md` states the test.

mod bench;
mod causes;
mod drift;
mod evidence;
mod gate;
mod json;
mod markdown;
mod matched;
mod moved;
mod names;
mod namesakes;
mod noise;
mod pairing;
mod pictures;
mod report;
mod stable;
mod student;
mod table;
mod threads;
mod usage;
mod warnings;

use smart_default::SmartDefault;

pub use bench::{Bench, Side};
use evidence::Design;
use gate::Findings;
use matched::Matched;
pub use report::DiffFormat;
pub use usage::{Usage, UsageChange};

use crate::pipeline::{Profile, Quality, SelectError, Selection, ValueType};

/// Why two profiles cannot be compared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiffError {
    /// A side has no profile at all.
    #[error("there is no whole run of {input} to compare")]
    #[non_exhaustive]
    NoRuns {
        /// Its name.
        input: String,
    },
    /// There is a gate, and a side has no samples where that cannot be a true result.
    #[error(
        "{input} has no samples of {view}, so the gate cannot judge it; \
         check the filters, and that the program was recorded and ran long enough"
    )]
    #[non_exhaustive]
    NoSamples {
        /// Its name.
        input: String,
        /// The view that is compared.
        view: String,
    },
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
    is_filtered: bool,
    fail_above: Option<f64>,
    #[default(["the base", "the new profile"].map(String::from))]
    names: [String; 2],
}

/// How one function differs. With several runs, its costs are those of an average run.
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
    /// Its growth without the machine's drift, and without cost that only moved here from another name.
    pub net_growth: f64,
    /// The chance that noise alone moves one given function this far in this direction.
    pub p_value: f64,
    /// Whether it moved by more than noise, given how many functions there are.
    pub is_significant: bool,
    /// Whether it is significant, and grew by more than [`Comparison::fail_above`] allows.
    pub is_regression: bool,
    /// Whether it grew by more than noise, and no other function explains that.
    pub is_cause: bool,
    /// The cause that explains most of its growth, if that is another function: a callee or a caller.
    pub grew_with: Option<String>,
    /// Whether its cost only moved to or from another name, as when it is renamed or inlined.
    pub is_moved: bool,
}

/// What the gate decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// No function grew by more than the limit.
    Passed,
    /// One did, and by more than noise.
    Failed,
    /// One may have, but the runs cannot tell that from noise.
    Undecided,
}

/// The result of a [`Comparison`].
#[derive(Clone, Debug)]
pub struct Diff {
    asked: Comparison,
    view: String,
    value: ValueType,
    qualities: [Quality; 2],
    matched: Matched,
    findings: Findings,
    /// Whether the costs depend on the machine's speed.
    is_timed: bool,
    usage: Vec<UsageChange>,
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
    /// more than noise. A side that was not measured is then [`DiffError::NoSamples`].
    pub fn fail_above(self, percent: f64) -> Self {
        Self { fail_above: Some(percent), ..self }
    }

    /// Says whether a filter chose the profiles' samples. If it left none on either side, it may be mistyped, so
    /// with a gate that is [`DiffError::NoSamples`] in any view.
    pub fn filtered(self, is_filtered: bool) -> Self {
        Self { is_filtered, ..self }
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

    /// Compares one run of the new program with one of the base.
    pub fn run(&self, base: &Profile, new: &Profile) -> Result<Diff, DiffError> {
        self.run_many([base], [new])
    }

    /// Compares several runs of each, against the variance between them. The sides may differ in number.
    pub fn run_many<'a>(
        &self,
        base: impl IntoIterator<Item = &'a Profile>,
        new: impl IntoIterator<Item = &'a Profile>,
    ) -> Result<Diff, DiffError> {
        self.compare(&[base.into_iter().collect(), new.into_iter().collect()], self.design())
    }

    fn design(&self) -> Design {
        Design { compares_shares: self.normalize, is_paired: false, budget: 1.0 }
    }

    fn compare(&self, sides: &[Vec<&Profile>; 2], design: Design) -> Result<Diff, DiffError> {
        if let Some(side) = sides.iter().position(Vec::is_empty) {
            return Err(DiffError::NoRuns { input: self.names[side].clone() });
        }
        let inputs = pairing::pair_all(&self.names, sides, &self.selection, self.normalize)?;
        let (matched, stated) = (Matched::new(&inputs), &inputs[usize::from(inputs[0][0].is_folded())][0]);
        let (qualities, view) =
            (inputs.each_ref().map(|it| warnings::quality(it)), &stated.column.table.view.name);
        if self.fail_above.is_some()
            && let Some(side) = gate::unmeasured_side(&inputs, stated, self)
        {
            return Err(DiffError::NoSamples { input: self.names[side].clone(), view: view.clone() });
        }
        let warnings = [[0, 1], [1, 0]].into_iter().flat_map(|[side, other]| {
            warnings::of(&inputs[side], &inputs[other], [&qualities[side], &qualities[other]], self.normalize)
        });
        Ok(Diff {
            asked: self.clone(),
            view: view.clone(),
            value: stated.value_type(),
            warnings: warnings.collect(),
            qualities,
            findings: gate::judge(&matched, design, stated.is_timed(), self.fail_above),
            is_timed: stated.is_timed(),
            usage: Vec::new(),
            matched,
            other_views: self.other_views(sides, design, view),
        })
    }

    fn other_views(&self, sides: &[Vec<&Profile>; 2], design: Design, compared: &str) -> Vec<Diff> {
        let is_shared = |name: &&String| sides[1][0].tables().iter().any(|table| table.view.name == **name);
        let names = sides[0][0].tables().iter().map(|table| &table.view.name).filter(is_shared);
        let others = names.filter(|name| self.all_views && *name != compared).filter_map(|name| {
            let selection = Selection::of_view(name);
            Self { selection, all_views: false, fail_above: None, ..self.clone() }.compare(sides, design).ok()
        });
        others.collect()
    }
}

impl Diff {
    /// Every function of either side: causes first, then other regressions, other significant changes and the
    /// rest, each by size.
    pub fn changes(&self) -> &[Change] {
        &self.findings.changes
    }

    /// The functions that trip the gate, causes first.
    pub fn regressions(&self) -> impl Iterator<Item = &Change> {
        self.changes().iter().filter(|change| change.is_regression)
    }

    /// What the gate decided; nothing if there is no gate.
    pub fn outcome(&self) -> Option<Outcome> {
        self.asked.fail_above.map(|_| self.findings.outcome)
    }

    /// How many runs the base had, and how many the new program.
    pub fn runs(&self) -> [usize; 2] {
        self.matched.run_counts()
    }

    /// The changes in wall time, CPU time and peak memory, as far as a [`Bench`] was given them.
    pub fn usage(&self) -> &[UsageChange] {
        &self.usage
    }

    /// What the costs are measured in.
    pub fn value(&self) -> &ValueType {
        &self.value
    }

    /// The sum of all samples in an average run of the base, and in one of the new program.
    pub fn wholes(&self) -> [i128; 2] {
        self.matched.whole.mean.map(|whole| whole.value)
    }

    /// What makes the comparison less sure.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }
}
