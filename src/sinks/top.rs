//! The table of the functions that cost the most.

use std::io::{self, BufWriter, Write};

use super::memory_answer::MemoryAnswer;
use super::names::printable;
use super::{Exporter, MetricsFormat, file_table, shorten};
use crate::pipeline::{Cost, Profile, Rank, Sink, View};

sink_struct! {
    /// Writes a table of functions by their own cost, and the cost with their callees. For the view `io`
    /// tables of files and calls go before it, or stand alone if the calls have no stacks.
    Top, rows: usize = 50, width: usize = usize::MAX
}

impl<W: Write> Top<W> {
    /// Lists at most this many functions: by default 50.
    #[must_use]
    pub fn rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }

    /// [Shortens](shorten) names to this many characters.
    #[must_use]
    pub fn name_width(self, width: usize) -> Self {
        Self { width, ..self }
    }
}

impl<W: Write + Send> Sink for Top<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        if let Some(metrics) = profile.scheduling().filter(|_| profile.tables().is_empty()) {
            return MetricsFormat::Text.exporter(&mut self.output).export(metrics);
        }
        let column = self.selection.column(profile)?;
        if column.table.view.name == View::IO {
            file_table::write(profile, Rank::of(&column), self.rows, &mut self.output)?;
            if column.table.rows.iter().all(|row| profile.frames(row.stack).nth(1).is_none()) {
                return Ok(());
            }
        }
        let costs = profile.costs(&self.selection)?;
        let functions = &costs.functions[..self.rows.min(costs.functions.len())];
        let mut output = BufWriter::new(&mut self.output);
        let (view, sum) = (&column.table.view.name, costs.value.amount(costs.whole));
        if let Some(answer) =
            (view == View::RESIDENT).then(|| MemoryAnswer::of(profile, View::RESIDENT)).flatten()
        {
            let mut lines = answer.lines().into_iter().take(if self.rows == 0 { 1 } else { usize::MAX });
            lines.try_for_each(|line| writeln!(output, "{line}"))?;
        }
        let heading = format!("{view}: {sum} in {}", costs.quality);
        writeln!(output, "{}", printable(&heading))?;
        if !functions.is_empty() {
            writeln!(output, "{:>18} {:>18}  function", "self", "total")?;
        }
        for function @ Cost { name, own, total, .. } in functions {
            let (name, place) = (shorten(name, self.width), function.place());
            let line = format!("{} {}  {name}{place}", costs.cell(*own), costs.cell(*total));
            writeln!(output, "{}", printable(&line))?;
        }
        output.flush()
    }
}
