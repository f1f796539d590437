//! The formats of a diff, and the words and figures that they share.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::drift::MAX_DRIFT;
use super::{Change, Diff, Outcome, UsageChange, json, markdown, pictures, table};
use crate::sinks::{printable, shorten};

/// How many functions that grew are listed, and how many that shrank.
const ROWS: usize = 20;
/// Regressions are listed past that, up to this many.
const MAX_REGRESSIONS: usize = 100;
/// A smaller drift, in percent, is not mentioned.
const NOTABLE_DRIFT: f64 = 2.0;
const VERDICT_NAME_WIDTH: usize = 80;

/// A format that a [`Diff`] can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiffFormat {
    /// What grew and shrank most, for a terminal.
    Table,
    /// The same for a pull request.
    Markdown,
    /// Every function, for scripts.
    Json,
    /// One offline page, with a flame graph and a table of the changes.
    Page,
    /// The new profile's flame graph, red where it grew and blue where it shrank.
    FlameGraph,
}

impl DiffFormat {
    /// The endings of each format's files, without the dot. Each is also a name for its format.
    pub const ENDINGS: &'static [(&'static str, Self)] = &[
        ("txt", Self::Table),
        ("md", Self::Markdown),
        ("markdown", Self::Markdown),
        ("json", Self::Json),
        ("html", Self::Page),
        ("svg", Self::FlameGraph),
    ];

    /// The format that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ENDINGS.iter().find(|(ending, _)| ending.eq_ignore_ascii_case(name)).map(|(_, format)| *format)
    }

    /// The format that the ending of `path` stands for.
    pub fn of_path(path: &Path) -> Option<Self> {
        Self::named(path.extension()?.to_str()?)
    }
}

/// The causes, the other functions that grew, or those that shrank.
pub(super) struct Section<'a> {
    pub title: &'static str,
    pub listed: Vec<&'a Change>,
    pub unlisted: usize,
}

impl Diff {
    /// Writes it in `format`.
    pub fn write(&self, format: DiffFormat, output: &mut (impl Write + ?Sized)) -> io::Result<()> {
        let mut output = BufWriter::new(output);
        match format {
            DiffFormat::Table => table::write(self, &mut output)?,
            DiffFormat::Markdown => markdown::write(self, &mut output)?,
            DiffFormat::Json => json::write(self, &mut output)?,
            DiffFormat::Page => pictures::write_page(self, &mut output)?,
            DiffFormat::FlameGraph => pictures::write_flame_graph(self, &mut output)?,
        }
        output.flush()
    }

    /// What the gate decided, as a sentence; nothing if there is no gate. A [`Bench`](super::Bench) with no
    /// gate still says if it is undecided.
    pub fn verdict(&self) -> Option<String> {
        self.verdict_with(|name| printable(&shorten(name, VERDICT_NAME_WIDTH)).to_string())
    }

    /// The verdict, with a function's name as `show` writes it.
    pub(super) fn verdict_with(&self, show: fn(&str) -> String) -> Option<String> {
        let most = self.asked.fail_above;
        let measure = if self.asked.normalize { " points of share" } else { "% of the base's whole" };
        let limit = format!("more than {}{measure}", most.unwrap_or(super::gate::DEFAULT_LIMIT));
        Some(match self.findings.outcome {
            Outcome::Undecided if most.is_some() || !self.usage.is_empty() => {
                format!("Undecided: a function may have grown by {limit}; it takes more runs to tell.")
            }
            _ if most.is_none() => return None,
            Outcome::Failed => {
                let first = self.regressions().next()?;
                let subject = match self.regressions().count() - 1 {
                    0 => String::new(),
                    1 => " and 1 other function".into(),
                    others => format!(" and {others} other functions"),
                };
                format!("Failed: {}{subject} grew by {limit}, and by more than noise.", show(&first.name))
            }
            _ => format!("Passed: no function grew by {limit}."),
        })
    }

    /// The factor by which the machine is taken to have been slower for the new runs.
    pub(super) fn drift(&self) -> f64 {
        if self.asked.normalize { 1.0 } else { self.findings.drift }
    }

    /// What was taken for drift, and what the runs cannot show.
    pub(super) fn caveats(&self) -> impl Iterator<Item = String> {
        let drift = 100.0 * (self.drift() - 1.0);
        let drift = (drift.abs() >= NOTABLE_DRIFT).then(|| {
            format!("Most code changed alike, by {}, which may be the machine's drift.", percent(drift))
        });
        let few = if self.runs() == [1, 1] { "one run a side" } else { "so few runs" };
        let blind = (self.is_timed && !self.asked.normalize && !self.matched.has_variance()).then(|| {
            format!(
                "With {few}, an even slowdown of up to {MAX_DRIFT}× cannot be told from a slower machine. \
                 Folders of runs, or stackreel bench, can show it."
            )
        });
        drift.into_iter().chain(blind)
    }

    /// One side's runs and samples.
    pub(super) fn quality(&self, side: usize) -> String {
        match self.runs()[side] {
            1 => self.qualities[side].to_string(),
            runs => format!("{runs} runs, {}", self.qualities[side]),
        }
    }

    /// Such as `on-cpu: 800.00 ms → 960.00 ms (+20.0%)`.
    pub(super) fn summary(&self) -> String {
        let [base, new] = self.wholes();
        let growth = match base {
            0 => String::new(),
            _ => format!(" ({})", percent(100.0 * (new - base) as f64 / base.unsigned_abs() as f64)),
        };
        format!("{}: {} → {}{growth}", self.view, self.value.amount(base), self.value.amount(new))
    }

    /// The line below the sections, which says what the columns of changes are in.
    pub(super) fn legend(&self) -> &'static str {
        match self.asked.normalize {
            _ if self.sections().next().is_none() => "Nothing changed.",
            true => "Changes are in points of each profile's whole.",
            false => "Changes are in percent of the base's whole.",
        }
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        let section = |(title, sign, are_causes): (_, f64, bool)| {
            let direction = |it: &Change| if it.growth == 0.0 { it.own_growth } else { it.growth };
            let is_listed = |it: &&Change| direction(it) * sign > 0.0 && it.is_cause == are_causes;
            let mut listed: Vec<_> = self.changes().iter().filter(is_listed).collect();
            let rows = listed.iter().filter(|it| it.is_regression).count().clamp(ROWS, MAX_REGRESSIONS);
            let unlisted = listed.len().saturating_sub(rows);
            listed.truncate(rows);
            Section { title, listed, unlisted }
        };
        [("Causes", 1.0, true), ("Grew", 1.0, false), ("Shrank", -1.0, false)]
            .into_iter()
            .map(section)
            .filter(|it| !it.listed.is_empty())
    }

    /// A function's total in the base and now, the change of that and of its own cost, and a judgement.
    pub(super) fn cells(&self, change: &Change) -> [String; 5] {
        let cost = |part: i128, whole: i128| match self.asked.normalize && whole != 0 {
            true => format!("{:.1}%", 100.0 * part as f64 / whole.unsigned_abs() as f64),
            false => self.value.amount(part),
        };
        let has_tripped = |name: &str| self.regressions().any(|it| *it.name == *name);
        let judgement = match change {
            // A caller can exceed the limit although none of its causes does.
            Change { is_regression: true, grew_with: Some(cause), .. } if !has_tripped(cause) => "REGRESSION",
            Change { grew_with: Some(_), .. } => "with cause",
            Change { is_moved: true, .. } => "moved",
            Change { is_regression: true, .. } => "REGRESSION",
            Change { is_significant: true, .. } => "real",
            _ => "noise?",
        };
        let [base, new] = self.wholes();
        [
            cost(change.base, base),
            cost(change.new, new),
            percent(change.growth),
            percent(change.own_growth),
            judgement.into(),
        ]
    }
}

impl UsageChange {
    /// Each side's mean and standard deviation, the growth, and its confidence interval.
    pub(super) fn cells(&self) -> [String; 4] {
        let amount = |value: f64| self.value.amount(value.round() as i128);
        let [base, new] = [0, 1].map(|side| match self.interval {
            _ if self.are_bounds[side] => format!("≤ {}", amount(self.means[side])),
            Some(_) => format!("{} ± {}", amount(self.means[side]), amount(self.deviations[side])),
            None => amount(self.means[side]),
        });
        let interval = self.interval.map(|[low, high]| format!("{} to {}", percent(low), percent(high)));
        let growth = (!self.are_bounds.contains(&true)).then(|| percent(self.growth));
        let [growth, interval] = [growth, interval].map(|it| it.unwrap_or_else(|| "unknown".into()));
        [base, new, growth, interval]
    }
}

fn percent(growth: f64) -> String {
    match growth {
        0.0 => "0".into(),
        _ if growth.is_finite() => format!("{growth:+.1}%"),
        _ => "new".into(),
    }
}
