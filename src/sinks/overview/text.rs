//! Lays an overview out in a given number of lines and columns.

use super::Overview;
use super::sums::Entry;
use crate::sinks::common::variants::shorten_all;
use crate::sinks::{printable, shorten};

const MIN_NAME_WIDTH: usize = 24;
const MAX_NAME_WIDTH: usize = 56;
const MAX_PLACE_WIDTH: usize = 32;
/// A function's main callee is named if it has this much of the function's cost. A thread's always is.
const MIN_CALLEE_SHARE: f64 = 0.25;

fn length(text: &str) -> usize {
    text.chars().count()
}

/// The end of `place`, which has the line's number.
fn end_of(place: &str) -> String {
    match length(place).saturating_sub(MAX_PLACE_WIDTH) {
        0 => place.into(),
        excess => ['…'].into_iter().chain(place.chars().skip(excess + 1)).collect(),
    }
}

/// Each of the `rows` as its figures, its name and its place, in columns.
fn columns(rows: &[(String, &Entry)], width: usize) -> Vec<String> {
    let widest = |of: fn(&(String, &Entry)) -> usize| rows.iter().map(of).max().unwrap_or(0);
    let taken = widest(|(figures, _)| length(figures)) + widest(|(_, it)| length(&end_of(&it.place))) + 2;
    let room = width.saturating_sub(taken).clamp(MIN_NAME_WIDTH, MAX_NAME_WIDTH);
    let names = shorten_all(rows.iter().map(|(_, entry)| (&*entry.name, room)));
    let starts: Vec<_> =
        rows.iter().zip(names).map(|((figures, _), name)| format!("{figures}{name}")).collect();
    let start_width = starts.iter().map(|start| length(start)).max().unwrap_or(0);
    let lines = rows.iter().zip(starts).map(|((_, entry), start)| {
        let mut line = format!("{start:start_width$}  {}", end_of(&entry.place));
        if let Some((callee, value)) = &entry.callee {
            let share = *value as f64 / entry.value as f64;
            let lead = format!("{}{:.0}% in ", if entry.place.is_empty() { "" } else { ", " }, 100.0 * share);
            let room = width.saturating_sub(length(&line) + length(&lead)).min(MAX_NAME_WIDTH);
            if (share >= MIN_CALLEE_SHARE || !entry.is_function)
                && room >= length(callee).min(MIN_NAME_WIDTH / 2)
            {
                line.extend([&*lead, &shorten(callee, room)]);
            }
        }
        line
    });
    lines.collect()
}

impl Overview {
    /// The view's heading, then its hottest path in at most `path_rows` lines, and at most `rows` functions.
    /// Names are shortened so that a line has about `width` characters.
    pub fn lines(&self, path_rows: usize, rows: usize, width: usize) -> Vec<String> {
        let mut lines = self.shares.heading();
        if path_rows > 0 && self.path.len() + self.path_end.len() > 1 {
            lines.push(format!("{}  hottest path", self.shares.percent_title("total")));
            lines.extend(self.path_lines(path_rows, width));
        }
        let functions = self.functions.iter().take(rows);
        let figures = |own, total| format!("{} {}  ", self.shares.cell(own), self.shares.percent(total));
        let functions: Vec<_> = functions.map(|(it, total)| (figures(it.value, *total), it)).collect();
        if !functions.is_empty() {
            let (own, total) = (self.shares.title("self"), self.shares.percent_title("total"));
            lines.push(format!("{own} {total}  function, with the library code that it calls"));
        }
        lines.extend(columns(&functions, width));
        lines.iter().map(|line| printable(line).trim_end().into()).collect()
    }

    /// A path that is too long keeps its first frame and its last ones.
    fn path_lines(&self, rows: usize, width: usize) -> Vec<String> {
        let marked = self.path.iter().map(|it| (it, if it.skipped > 0 { "… " } else { "" }));
        let marked = marked.chain(self.path_end.iter().map(|it| (it, "└ ")));
        let mut all: Vec<_> =
            marked.map(|(it, mark)| (format!("{}  {mark}", self.shares.percent(it.value)), it)).collect();
        let left_out =
            if all.len() > rows { (all.len() + 1 - rows).min(self.path.len().saturating_sub(2)) } else { 0 };
        let left_out: usize = all.drain(1..1 + left_out).map(|(_, it)| 1 + it.skipped).sum();
        let mut lines = columns(&all, width);
        if left_out > 0 {
            lines.insert(1, format!("{}  ⋮ {left_out} more", self.shares.percent_title("")));
        }
        lines
    }
}
