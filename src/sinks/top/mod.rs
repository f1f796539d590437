//! The text tables of what costs the most: functions, the call tree, processes, threads, binaries or files.

mod call_tree;
mod file_table;
mod groups;

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};

use super::common::memory_answer::MemoryAnswer;
use super::common::names::printable;
use super::common::shares::{MARGIN_WIDTH, Shares};
use super::common::variants::shorten_all;
use super::{Exporter, MetricsFormat};
use crate::pipeline::{Column, Profile, Rank, Sink, View};
use groups::TableRow;

/// What the rows of a table are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// Functions.
    #[default]
    Function,
    /// The heaviest frames of the call tree, with callees indented below their callers.
    Tree,
    /// Processes, with their commands.
    Process,
    /// Threads.
    Thread,
    /// Executables and shared libraries.
    Binary,
    /// Source files.
    File,
}

impl Grouping {
    /// That of the column of names.
    fn title(self) -> &'static str {
        match self {
            Self::Function | Self::Tree => "function",
            Self::Process => "process",
            Self::Thread => "thread",
            Self::Binary => "binary",
            Self::File => "file",
        }
    }
}

/// The column by which a table is sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sort {
    /// A row's own cost.
    #[default]
    Own,
    /// Its cost with all that it calls.
    Total,
}

/// The shape of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, smart_default::SmartDefault)]
#[non_exhaustive]
pub struct Layout {
    /// What its rows are.
    pub by: Grouping,
    /// How they are sorted; in a tree, the callees of each frame.
    pub sort: Sort,
    /// The most rows: by default 50.
    #[default(50)]
    pub rows: usize,
}

sink_struct! {
    /// Writes a table of functions by their own cost, and the cost with their callees. For the view `io`
    /// tables of files and calls go before it, or stand alone if the calls have no stacks.
    /// With fewer than 1,000 samples, each share is followed by its error in points, at 95% confidence.
    Top, layout: Layout = Layout::default(), width: usize = usize::MAX, is_brief: bool = false
}

impl<W: Write> Top<W> {
    /// Lists at most this many functions: by default 50.
    #[must_use]
    pub fn rows(self, rows: usize) -> Self {
        Self { layout: Layout { rows, ..self.layout }, ..self }
    }

    /// Lists other things than functions, or in another order.
    #[must_use]
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// [Shortens](super::shorten) names to this many characters.
    #[must_use]
    pub fn name_width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    /// For a summary of memory: leaves out the functions that only call others, and begins `heap` and `peak` with
    /// the lines that hold the most. Other views stay as they are.
    #[must_use]
    pub fn brief(self, is_brief: bool) -> Self {
        Self { is_brief, ..self }
    }

    /// The table's rows in their order, and how many more to mention. A table of functions mentions none.
    fn rows_of(
        &self,
        profile: &Profile,
        column: &Column<'_>,
        is_brief: bool,
    ) -> io::Result<(Vec<TableRow>, usize)> {
        let Layout { by, sort, rows: limit } = self.layout;
        let mut rows = match by {
            Grouping::Tree => return Ok(call_tree::rows(profile, column, limit, sort)),
            Grouping::Function => {
                let mut functions = profile.costs(&self.selection)?.functions;
                functions.truncate(if sort == Sort::Own { limit } else { usize::MAX });
                functions.iter().map(TableRow::of_function).collect()
            }
            Grouping::Process => groups::by_process(column),
            Grouping::Thread => groups::by_thread(column),
            Grouping::Binary => groups::by_binary(profile, column),
            Grouping::File => groups::by_file(profile, column),
        };
        rows.retain(|row| row.own != 0 || (row.total != 0 && !is_brief));
        rows.sort_by_key(|TableRow { own, total, .. }| match sort {
            Sort::Own => Reverse((own.abs(), total.abs())),
            Sort::Total => Reverse((total.abs(), own.abs())),
        });
        let more = if by == Grouping::Function { 0 } else { rows.len().saturating_sub(limit) };
        rows.truncate(limit);
        Ok((rows, more))
    }
}

impl<W: Write + Send> Sink for Top<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        if let Some(metrics) = profile.scheduling().filter(|_| profile.tables().is_empty()) {
            return MetricsFormat::Text.exporter(&mut self.output).export(metrics);
        }
        let column = self.selection.column(profile)?;
        let Layout { by, rows: limit, .. } = self.layout;
        if column.table.view.name == View::IO && by == Grouping::Function {
            file_table::write(profile, Rank::of(&column), limit, &mut self.output)?;
            if column.table.rows.iter().all(|row| profile.frames(row.stack).nth(1).is_none()) {
                return Ok(());
            }
        }
        let of_memory = [View::HEAP, View::ALLOCS, View::PEAK, View::TEMPORARY, View::RESIDENT];
        let is_brief =
            self.is_brief && by == Grouping::Function && of_memory.contains(&&*column.table.view.name);
        let (rows, more) = self.rows_of(profile, &column, is_brief)?;

        let (mut output, shares) = (BufWriter::new(&mut self.output), Shares::new(profile, &column));
        let is_resident = column.table.view.name == View::RESIDENT;
        if let Some(answer) = is_resident.then(|| MemoryAnswer::of(profile, View::RESIDENT)).flatten() {
            let mut lines = answer.lines().into_iter().take(if limit == 0 { 1 } else { usize::MAX });
            lines.try_for_each(|line| writeln!(output, "{line}"))?;
        }
        if is_brief && limit > 0 && self.selection.value.is_none() {
            let lines = MemoryAnswer::lines_of_heap(profile, column.table, column.error());
            lines.iter().try_for_each(|line| writeln!(output, "{line}"))?;
        }
        shares.heading().iter().try_for_each(|line| writeln!(output, "{}", printable(line)))?;
        // A process or a thread calls no other, so it has one figure.
        let has_own = !matches!(by, Grouping::Process | Grouping::Thread);
        let figures = |own: String, total: String| if has_own { format!("{own} {total}") } else { total };
        let has_errors = rows.iter().any(|row| row.errors != [0; 2]);
        let cell = |part, error| if has_errors { shares.estimate(part, error) } else { shares.cell(part) };
        let column_title = |text| " ".repeat(if has_errors { MARGIN_WIDTH } else { 0 }) + &shares.title(text);
        if !rows.is_empty() {
            writeln!(output, "{}  {}", figures(column_title("self"), column_title("total")), by.title())?;
        }
        let width = if matches!(by, Grouping::Function | Grouping::Tree) { self.width } else { usize::MAX };
        let names = shorten_all(
            rows.iter().map(|it| (&*it.name, width.saturating_sub(it.indent.len()).max(width / 2))),
        );
        for (TableRow { own, total, errors, indent, place, .. }, name) in rows.into_iter().zip(names) {
            let line =
                format!("{}  {indent}{name}{place}", figures(cell(own, errors[0]), cell(total, errors[1])));
            writeln!(output, "{}", printable(&line))?;
        }
        if more > 0 && limit > 0 {
            writeln!(output, "{}  and {more} more", figures(shares.title(""), shares.title("")))?;
        }
        output.flush()
    }
}
