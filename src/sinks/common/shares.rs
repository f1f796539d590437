//! Writes the parts of a view's whole, and the error of those that rest on few samples.

use crate::pipeline::{Column, Profile, Quality, ValueType, View, is_parked};

/// With fewer samples than this, a share can be off by over three points, and its error is shown.
const FEW_SAMPLES: u64 = 1000;
/// The normal quantile of a 95% interval.
const Z: f64 = 1.96;
pub(crate) const MARGIN_WIDTH: usize = 6;

/// One value of one view, as a whole that tables show the parts of.
pub(crate) struct Shares {
    view: String,
    value: ValueType,
    pub whole: i128,
    /// The error of `whole`, if that is an estimate of memory.
    error: i128,
    quality: Quality,
    /// The part of wall time that is of waiting tasks, and so is counted beside their threads' own.
    of_tasks: i128,
    /// The number of independent samples, if they are few.
    few: Option<u64>,
}

impl Shares {
    pub(crate) fn new(profile: &Profile, column: &Column<'_>) -> Self {
        let (view, quality) = (&column.table.view, profile.quality_of([column.table]));
        let (mut whole, mut of_tasks) = (0, 0);
        for row in &column.table.rows {
            whole += i128::from(column.value(row));
            if view.name == View::WALL && is_parked(&row.origin.labels) {
                of_tasks += i128::from(column.value(row));
            }
        }
        // Waits and calls are traced one by one, and the heap's samples have unequal weights.
        let samples = match view.name.as_str() {
            View::WALL => quality.looks.min(quality.samples),
            _ if view.counted && view.is_sampled_cpu() => quality.samples,
            _ => 0,
        };
        let few = Some(samples).filter(|it| (1..FEW_SAMPLES).contains(it));
        // The kernel gives the total of `resident`.
        let error = if view.name == View::RESIDENT { 0 } else { column.error() };
        Self { view: view.name.clone(), value: column.value_type(), whole, error, quality, of_tasks, few }
    }

    /// The view's name, its sum and its quality.
    pub(crate) fn heading(&self) -> Vec<String> {
        let amount = |value| self.value.amount(value);
        let mut whole = amount(self.whole) + &margin(self.whole, self.error);
        if self.view == View::IO && self.value.unit == "count" {
            whole = format!("{whole} {}", self.value.name);
        }
        let mut lines = vec![format!("{}: {whole} in {}", self.view, self.quality)];
        if self.of_tasks != 0 {
            let (threads, tasks) = (amount(self.whole - self.of_tasks), amount(self.of_tasks));
            lines.push(format!("That is {threads} of threads, plus {tasks} of tasks that waited meanwhile."));
        }
        lines
    }

    /// `part` as a fraction of the whole.
    pub(crate) fn fraction(&self, part: i128) -> f64 {
        part as f64 / self.whole as f64
    }

    /// `part` as a percentage, and its error if the samples are few. All have the same width.
    pub(crate) fn percent(&self, part: i128) -> String {
        let share = self.fraction(part);
        let percent = if self.whole == 0 { "-".into() } else { format!("{:.1}%", 100.0 * share) };
        match self.few {
            None => format!("{percent:>6}"),
            Some(samples) if part != 0 && (0.0..=1.0).contains(&share) => {
                format!("{percent:>6} ±{:<2}", (100.0 * error(share, samples as f64)).ceil())
            }
            Some(_) => format!("{percent:>6}    "),
        }
    }

    /// `part` with its unit, and as a [`percent`](Self::percent).
    pub(crate) fn cell(&self, part: i128) -> String {
        format!("{:>11} {}", self.value.amount(part), self.percent(part))
    }

    /// A [`cell`](Self::cell) for an estimate with this `error`. It is wider by [`MARGIN_WIDTH`].
    pub(crate) fn estimate(&self, part: i128, error: i128) -> String {
        format!(
            "{:>11}{:<MARGIN_WIDTH$} {}",
            self.value.amount(part),
            margin(part, error),
            self.percent(part)
        )
    }

    /// The title of a column of [percentages](Self::percent).
    pub(crate) fn percent_title(&self, text: &str) -> String {
        format!("{text:>6}{}", if self.few.is_some() { "    " } else { "" })
    }

    /// The title of a column of [cells](Self::cell).
    pub(crate) fn title(&self, text: &str) -> String {
        format!("{:12}{}", "", self.percent_title(text))
    }
}

/// A duration as text, in a unit that suits it.
pub(crate) fn time(nanoseconds: impl Into<u128>) -> String {
    match nanoseconds.into() {
        0 => "0 ns".into(),
        some => ValueType::new("duration", "nanoseconds").amount(some as i128),
    }
}

/// What follows an estimate, such as ` ±20%`; nothing if its `error` would round to 0%.
pub(crate) fn margin(part: i128, error: i128) -> String {
    let percent = (100.0 * error as f64 / part.unsigned_abs().max(1) as f64).round();
    if percent < 1.0 { String::new() } else { format!(" ±{percent}%") }
}

/// The distance from `share` to the farther end of its [Wilson interval]. Unlike the usual formula, that is
/// not 0 for a share of 100%.
///
/// [Wilson interval]: https://en.wikipedia.org/wiki/Binomial_proportion_confidence_interval
fn error(share: f64, samples: f64) -> f64 {
    let centre = (samples * share + Z * Z / 2.0) / (samples + Z * Z);
    let half_width = Z * (samples * share * (1.0 - share) + Z * Z / 4.0).sqrt() / (samples + Z * Z);
    (centre - share).abs() + half_width
}
