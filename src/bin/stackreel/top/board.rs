//! What `top` knows and shows, apart from the terminal.

use std::collections::VecDeque;
use std::time::Duration;

use stackreel::sinks::{printable, shorten};

use super::sheet::Sheet;

/// How many intervals make up the recent past. One alone has few samples at 99 Hz.
const RECENT: usize = 5;
const KEYS: &str = "q quit   Tab next table   s sort   t recent or total   Space hold";

/// One interval's sheets, or the sum of several.
#[derive(Clone, Default)]
pub struct Span {
    pub length: Duration,
    pub sheets: Vec<Sheet>,
}

impl Span {
    fn extend(&mut self, next: &Self) {
        self.length += next.length;
        match self.sheets.is_empty() {
            true => self.sheets.clone_from(&next.sheets),
            false => self.sheets.iter_mut().zip(&next.sheets).for_each(|(sheet, next)| sheet.extend(next)),
        }
    }

    /// The first sheet of `view`, or else of every view, as plain text.
    pub fn text(&self, view: Option<&str>, when: &str, rows: usize) -> String {
        let views = self.sheets.chunk_by(|a, b| a.view == b.view).map(|sheets| &sheets[0]);
        let chosen = views.filter(|sheet| view.is_none_or(|view| sheet.view == view));
        chosen.map(|sheet| self.lines(sheet, when, 0, (rows, usize::MAX)).join("\n") + "\n\n").collect()
    }

    /// A heading, the columns' names and at most so many rows, in which functions fit into so many columns.
    fn lines(&self, sheet: &Sheet, when: &str, order: usize, (rows, columns): (usize, usize)) -> Vec<String> {
        let when = if sheet.is_gauge {
            "latest".into()
        } else {
            format!("{when} {:.1} s", self.length.as_secs_f64())
        };
        let (name, value) = &sheet.columns[0];
        let whole = format!(
            "{} {}",
            value.amount(sheet.whole[0]),
            if value.unit == "count" { &value.name } else { "" }
        );
        let [samples, lost, cut] = sheet.counts;
        let heading = match sheet.counts {
            [0, 0, 0] if !sheet.rows.is_empty() => format!("{}, {when}: {} {name}", sheet.view, whole.trim()),
            _ => format!(
                "{}, {when}: {} in {samples} samples, {lost} lost, {cut} truncated",
                sheet.view,
                whole.trim()
            ),
        };
        // Shares for every column would leave no room for names.
        let has_shares = sheet.columns.len() <= 2;
        let width = if has_shares { 18 } else { 11 };
        let titles = sheet.columns.iter().enumerate().map(|(index, (title, _))| {
            format!("{:>width$} ", format!("{}{title}", if index == order { "▾" } else { "" }))
        });
        let rows = sheet.top(order, rows).into_iter().map(|(name, sums)| {
            let cells = sheet.columns.iter().zip(sums).zip(sheet.whole).map(|(((_, value), sum), whole)| {
                let share = format!("{:5.1}% ", 100.0 * sum as f64 / whole.max(1) as f64);
                format!("{:>11} {}", value.amount(sum), if has_shares { &share } else { "" })
            });
            let cells: String = cells.collect();
            let room = columns.saturating_sub(cells.chars().count() + 2);
            format!("{cells} {}", shorten(&name, if sheet.subject == "function" { room } else { usize::MAX }))
        });
        let all =
            [heading, format!("{} {}", titles.collect::<String>(), sheet.subject)].into_iter().chain(rows);
        all.map(|line| printable(&line).into()).collect()
    }
}

#[derive(Default)]
pub struct Board {
    recent: VecDeque<Span>,
    pub total: Span,
    /// The recent past and the total, as they were when the display was held.
    held: Option<[Span; 2]>,
    sheet: usize,
    order: usize,
    shows_total: bool,
    pub warnings: Vec<String>,
}

impl Board {
    /// Takes the next interval. With the first, it turns to `view`.
    pub fn add(&mut self, interval: Span, view: Option<&str>) {
        if self.recent.is_empty() {
            self.sheet = interval.sheets.iter().position(|sheet| Some(&*sheet.view) == view).unwrap_or(0);
        }
        self.total.extend(&interval);
        self.recent.push_back(interval);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
    }

    fn recent(&self) -> Span {
        let mut sum = Span::default();
        self.recent.iter().for_each(|interval| sum.extend(interval));
        sum
    }

    pub fn press(&mut self, key: u8) {
        match key {
            b'\t' => (self.sheet, self.order) = ((self.sheet + 1) % self.total.sheets.len().max(1), 0),
            b's' => self.order += 1,
            b't' => self.shows_total = !self.shows_total,
            b' ' => self.held = self.held.is_none().then(|| [self.recent(), self.total.clone()]),
            _ => {}
        }
    }

    /// At most `height` lines, of which the second names the columns.
    pub fn lines(&self, (height, width): (usize, usize)) -> Vec<String> {
        let recent = self.recent();
        let spans = self.held.as_ref().map_or([&recent, &self.total], <[_; 2]>::each_ref);
        let (span, when) = if self.shows_total { (spans[1], "all") } else { (spans[0], "last") };
        let warning = self.warnings.last().map(|text| format!("warning: {}", printable(text)));
        let keys = format!("{KEYS}{}", if self.held.is_some() { " (held)" } else { "" });
        let foot: Vec<_> = warning.into_iter().chain([keys]).collect();
        let mut lines = match span.sheets.get(self.sheet) {
            Some(sheet) => span.lines(sheet, when, self.order % sheet.columns.len(), (height, width)),
            None => vec!["waiting for the first interval".into()],
        };
        lines.resize(height.saturating_sub(foot.len()), String::new());
        lines.into_iter().chain(foot).take(height).collect()
    }
}
