//! The formats of a diff, and the words and figures that they share.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::{Change, Diff, json, markdown, pictures, table};

/// How many functions that grew are listed, and how many that shrank.
const ROWS: usize = 20;
/// Regressions are listed past that, up to this many.
const MAX_REGRESSIONS: usize = 100;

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

/// The functions that grew, or those that shrank.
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

    /// Whether the gate tripped, as a sentence; nothing if there is no gate.
    pub fn verdict(&self) -> Option<String> {
        let most = self.asked.fail_above?;
        let (outcome, subject) = match self.regressions().count() {
            0 => ("Passed", "no function".into()),
            1 => ("Failed", "1 function".into()),
            count => ("Failed", format!("{count} functions")),
        };
        let measure = if self.asked.normalize { " points of share" } else { "% of the base's whole" };
        Some(format!(
            "{outcome}: {subject} grew by more than {most}{measure} and by more than sampling noise."
        ))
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
        let section = |(title, sign): (_, f64)| {
            let direction = |it: &Change| if it.growth == 0.0 { it.own_growth } else { it.growth };
            let mut listed: Vec<_> = self.changes.iter().filter(|it| direction(it) * sign > 0.0).collect();
            let rows = listed.iter().filter(|it| it.is_regression).count().clamp(ROWS, MAX_REGRESSIONS);
            let unlisted = listed.len().saturating_sub(rows);
            listed.truncate(rows);
            Section { title, listed, unlisted }
        };
        [("Grew", 1.0), ("Shrank", -1.0)].into_iter().map(section).filter(|it| !it.listed.is_empty())
    }

    /// A function's total in the base and now, the change of that and of its own cost, and a judgement.
    pub(super) fn cells(&self, change: &Change) -> [String; 5] {
        let cost = |part: i128, whole: i128| match self.asked.normalize && whole != 0 {
            true => format!("{:.1}%", 100.0 * part as f64 / whole.unsigned_abs() as f64),
            false => self.value.amount(part),
        };
        let judgement = match change {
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

fn percent(growth: f64) -> String {
    match growth {
        0.0 => "0".into(),
        _ if growth.is_finite() => format!("{growth:+.1}%"),
        _ => "new".into(),
    }
}
