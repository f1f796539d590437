//! The figures that `top` has gathered, the choices made by its keys, and the lines that result.

use std::collections::VecDeque;
use std::time::Duration;

use stackreel::sinks::{printable, shorten};

use super::ranking::Ranking;

/// How many intervals make up the recent past. One alone has few samples at 99 Hz.
const RECENT: usize = 5;
const KEYS: &str = "q quit   Tab next table   s sort   t recent or total   Space hold";

/// One interval's rankings, or the sum of several.
#[derive(Clone, Default)]
pub struct Window {
    pub length: Duration,
    pub rankings: Vec<Ranking>,
}

impl Window {
    fn extend(&mut self, next: &Self) {
        self.length += next.length;
        if self.rankings.is_empty() {
            return self.rankings.clone_from(&next.rankings);
        }
        self.rankings.iter_mut().zip(&next.rankings).for_each(|(ranking, next)| ranking.extend(next));
    }

    /// The first ranking of `view`, or else of every view, as plain text.
    pub fn text(&self, view: Option<&str>, when: &str, rows: usize) -> String {
        let views = self.rankings.chunk_by(|a, b| a.view == b.view).map(|rankings| &rankings[0]);
        let chosen = views.filter(|ranking| view.is_none_or(|view| ranking.view == view));
        chosen.map(|ranking| self.lines(ranking, when, 0, (rows, usize::MAX)).join("\n") + "\n\n").collect()
    }

    /// A heading, the columns' titles and at most `rows` rows. Function names are shortened to fit `columns`.
    fn lines(
        &self,
        ranking: &Ranking,
        when: &str,
        sort_column: usize,
        (rows, columns): (usize, usize),
    ) -> Vec<String> {
        let when = if ranking.is_gauge {
            "latest".into()
        } else {
            format!("{when} {:.1} s", self.length.as_secs_f64())
        };
        let (name, value) = &ranking.columns[0];
        let unit = if value.unit == "count" { &value.name } else { "" };
        let whole = format!("{} {unit}", value.amount(ranking.whole[0]));
        let start = format!("{}, {when}: {}", ranking.view, whole.trim());
        let heading = match ranking.counts {
            [0, 0, 0] if !ranking.rows.is_empty() => format!("{start} {name}"),
            [samples, lost, cut] => format!("{start} in {samples} samples, {lost} lost, {cut} truncated"),
        };
        // Shares for every column would leave no room for names.
        let has_shares = ranking.columns.len() <= 2;
        let width = if has_shares { 18 } else { 11 };
        let titles = ranking.columns.iter().enumerate().map(|(index, (title, _))| {
            format!("{:>width$} ", format!("{}{title}", if index == sort_column { "▾" } else { "" }))
        });
        let rows = ranking.top(sort_column, rows).into_iter().map(|(name, sums)| {
            let cells =
                ranking.columns.iter().zip(sums).zip(ranking.whole).map(|(((_, value), sum), whole)| {
                    let share = format!("{:5.1}% ", 100.0 * sum as f64 / whole.max(1) as f64);
                    format!("{:>11} {}", value.amount(sum), if has_shares { &share } else { "" })
                });
            let cells: String = cells.collect();
            let room = columns.saturating_sub(cells.chars().count() + 2);
            let room = if ranking.subject == "function" { room } else { usize::MAX };
            format!("{cells} {}", shorten(&name, room))
        });
        let all =
            [heading, format!("{} {}", titles.collect::<String>(), ranking.subject)].into_iter().chain(rows);
        all.map(|line| printable(&line).into()).collect()
    }
}

#[derive(Default)]
pub struct State {
    recent: VecDeque<Window>,
    pub total: Window,
    /// The recent past and the total, as they were when Space was pressed.
    frozen: Option<[Window; 2]>,
    ranking: usize,
    sort_column: usize,
    shows_total: bool,
    pub warnings: Vec<String>,
}

impl State {
    /// Takes the next interval. The first one also selects the ranking of `view`.
    pub fn add(&mut self, interval: Window, view: Option<&str>) {
        if self.recent.is_empty() {
            self.ranking =
                interval.rankings.iter().position(|ranking| Some(&*ranking.view) == view).unwrap_or(0);
        }
        self.total.extend(&interval);
        self.recent.push_back(interval);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
    }

    fn recent(&self) -> Window {
        let mut sum = Window::default();
        self.recent.iter().for_each(|interval| sum.extend(interval));
        sum
    }

    pub fn press(&mut self, key: u8) {
        match key {
            b'\t' => {
                (self.ranking, self.sort_column) = ((self.ranking + 1) % self.total.rankings.len().max(1), 0)
            }
            b's' => self.sort_column += 1,
            b't' => self.shows_total = !self.shows_total,
            b' ' => self.frozen = self.frozen.is_none().then(|| [self.recent(), self.total.clone()]),
            _ => {}
        }
    }

    /// At most `height` lines, of which the second names the columns.
    pub fn lines(&self, (height, width): (usize, usize)) -> Vec<String> {
        let recent = self.recent();
        let windows = self.frozen.as_ref().map_or([&recent, &self.total], <[_; 2]>::each_ref);
        let (window, when) = if self.shows_total { (windows[1], "all") } else { (windows[0], "last") };
        let warning = self.warnings.last().map(|text| format!("warning: {}", printable(text)));
        let keys = format!("{KEYS}{}", if self.frozen.is_some() { " (held)" } else { "" });
        let footer: Vec<_> = warning.into_iter().chain([keys]).collect();
        let mut lines = match window.rankings.get(self.ranking) {
            Some(ranking) => {
                window.lines(ranking, when, self.sort_column % ranking.columns.len(), (height, width))
            }
            None => vec!["waiting for the first interval".into()],
        };
        lines.resize(height.saturating_sub(footer.len()), String::new());
        lines.into_iter().chain(footer).take(height).collect()
    }
}
