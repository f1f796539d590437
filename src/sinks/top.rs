//! The table of the functions that cost the most.

use std::io::{self, BufWriter, Write};

use super::names::printable;
use crate::pipeline::{Cost, Profile, Selection, Sink};

/// Writes a table of functions by their own cost, and the cost with their callees.
pub struct Top<W> {
    output: W,
    selection: Selection,
    rows: usize,
    width: usize,
}

impl<W: Write> Top<W> {
    /// A sink that lists the first 50 functions of the first view to `output`.
    pub fn new(output: W) -> Self {
        Self { output, selection: Selection::default(), rows: 50, width: usize::MAX }
    }

    /// Lists another view or value.
    #[must_use]
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Lists at most this many functions.
    #[must_use]
    pub fn rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }

    /// Cuts names after this many characters.
    #[must_use]
    pub fn name_width(self, width: usize) -> Self {
        Self { width, ..self }
    }
}

impl<W: Write + Send> Sink for Top<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let costs = profile.costs(&self.selection)?;
        let functions = &costs.functions[..self.rows.min(costs.functions.len())];
        let mut output = BufWriter::new(&mut self.output);
        let (view, sum) = (&column.table.view.name, costs.value.amount(costs.whole));
        let heading = format!("{view}: {sum} in {}", profile.quality_of([column.table]));
        writeln!(output, "{}", printable(&heading))?;
        if !functions.is_empty() {
            writeln!(output, "{:>18} {:>18}  function", "self", "total")?;
        }
        for Cost { name, binary: file, own, total } in functions {
            let name = match name.char_indices().nth(self.width) {
                Some((end, _)) => format!("{}…", &name[..end]),
                None => name.to_string(),
            };
            let file = if file.is_empty() { String::new() } else { format!("  ({file})") };
            writeln!(
                output,
                "{}",
                printable(&format!("{} {}  {name}{file}", costs.cell(*own), costs.cell(*total)))
            )?;
        }
        output.flush()
    }
}
