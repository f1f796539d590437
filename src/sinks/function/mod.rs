//! One function in detail: its callers, its callees, and its source with the cost of each line.

mod breakdown;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use breakdown::{Breakdown, Sum};

use super::names::printable;
use crate::host::SourceFiles;
use crate::pipeline::{Cost, Costs, Profile, Selection, Sink};

/// How many functions of one name are shown, and how many callers and callees of each.
const MAX_FUNCTIONS: usize = 5;
const MAX_NEIGHBOURS: usize = 20;
/// How many lines are shown before and after one that has a cost.
const CONTEXT: u32 = 3;
const LINE_WIDTH: usize = 200;

/// Writes one function's callers, callees and lines as text.
pub struct FunctionReport<W> {
    output: W,
    name: String,
    selection: Selection,
    sources: SourceFiles,
}

impl<W: Write> FunctionReport<W> {
    /// A sink that describes the function `name` in the first view to `output`. The name may lack
    /// its parameters and the beginning of its path. It fails if no function has that name.
    pub fn new(output: W, name: &str) -> Self {
        Self { output, name: name.into(), selection: Selection::default(), sources: SourceFiles::new() }
    }

    /// Describes it in another view or value.
    #[must_use]
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Shows the text of the lines too, from these files.
    #[must_use]
    pub fn sources(self, sources: SourceFiles) -> Self {
        Self { sources, ..self }
    }
}

impl<W: Write + Send> Sink for FunctionReport<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let (column, costs) = (self.selection.column(profile)?, profile.costs(&self.selection)?);
        let mut matching = breakdown::matching(&costs.functions, &self.name);
        if matching.is_empty() {
            return Err(not_found(&costs, &column.table.view.name, &self.name));
        }
        matching.sort_by_key(|function| std::cmp::Reverse(function.total.abs()));

        let mut text = Text { output: BufWriter::new(&mut self.output), costs: &costs };
        let (view, whole) = (&column.table.view.name, costs.value.amount(costs.whole));
        text.line(&format!("{view}: {whole} in {}", costs.quality))?;
        let functions = profile.functions();
        for function in matching.iter().take(MAX_FUNCTIONS) {
            text.function(function, &Breakdown::new(profile, &functions, &column, function), &self.sources)?;
        }
        if matching.len() > MAX_FUNCTIONS {
            text.line("")?;
            let rest =
                matching[MAX_FUNCTIONS..].iter().map(|it| (format!("{}{}", it.name, it.place()), it.total));
            text.list("Others of that name", &rest.collect::<Vec<_>>())?;
        }
        text.output.flush()
    }
}

fn not_found(costs: &Costs<'_>, view: &str, name: &str) -> io::Error {
    let part = name.to_lowercase();
    let near = costs.functions.iter().filter(|it| it.name.to_lowercase().contains(&part));
    let near = near.take(MAX_FUNCTIONS).map(|it| format!("{:.200}", it.name)).collect::<Vec<_>>().join(", ");
    let hint = if near.is_empty() { near } else { format!("; these come near: {near}") };
    io::Error::new(io::ErrorKind::NotFound, format!("no sample of {view} has a function {name}{hint}"))
}

struct Text<'a, W> {
    output: W,
    costs: &'a Costs<'a>,
}

impl<W: Write> Text<'_, W> {
    fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.output, "{}", printable(text).trim_end())
    }

    fn function(
        &mut self,
        function: &Cost<'_>,
        breakdown: &Breakdown<'_>,
        sources: &SourceFiles,
    ) -> io::Result<()> {
        self.line("")?;
        self.line(&format!("{}{}", function.name, function.place()))?;
        self.line(&format!("{}  self", self.costs.cell(function.own)))?;
        self.line(&format!("{}  total", self.costs.cell(function.total)))?;
        for (title, all) in [("Called by", &breakdown.callers), ("Calls", &breakdown.callees)] {
            self.list(title, all)?;
        }
        if breakdown.lines.is_empty() {
            self.line("The profile has no lines for it; they take debug information.")?;
        }
        breakdown
            .lines
            .iter()
            .try_for_each(|(file, lines)| self.source(file, lines, sources.read(file).as_deref()))
    }

    fn list(&mut self, title: &str, all: &[(String, i128)]) -> io::Result<()> {
        if !all.is_empty() {
            self.line(title)?;
        }
        for (name, value) in all.iter().take(MAX_NEIGHBOURS) {
            self.line(&format!("{}  {name}", self.costs.cell(*value)))?;
        }
        match all.len().saturating_sub(MAX_NEIGHBOURS) {
            0 => Ok(()),
            more => self.line(&format!("{:18}  and {more} more", "")),
        }
    }

    fn source(
        &mut self,
        file: &str,
        costs: &BTreeMap<u32, (Sum, Sum)>,
        text: Option<&str>,
    ) -> io::Result<()> {
        let lines: Vec<_> = text.unwrap_or_default().lines().collect();
        let fits = costs.keys().all(|line| *line as usize <= lines.len());
        self.line(&match text {
            None => format!("{file} (not read; give its folder with --source-dir)"),
            Some(_) if !fits => format!("{file} (not shown: it is shorter than when it was built)"),
            Some(_) => file.into(),
        })?;
        self.line(&format!("{:>18} {:>18} {:>6}", "self", "total", "line"))?;

        let lines = if fits { &lines[..] } else { &[] };
        let text_of = |line: u32| lines.get((line as usize).checked_sub(1)?);
        let near = costs.keys().filter(|line| **line > 0);
        let near = near.flat_map(|line| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT));
        let shown: BTreeSet<_> =
            near.filter(|line| text_of(*line).is_some()).chain(costs.keys().copied()).collect();
        for &line in &shown {
            if !lines.is_empty() && shown.range(..line).next_back().is_some_and(|before| before + 1 < line) {
                self.line(&format!("{:>44}", "⋮"))?;
            }
            let (own, total) = costs.get(&line).copied().unwrap_or_default();
            let [own, total] =
                [own, total].map(|it| if it.value == 0 { String::new() } else { self.costs.cell(it.value) });
            let code = text_of(line).map(|code| code.replace('\t', "    ")).unwrap_or_default();
            // Compilers give line 0 to code that belongs to no one line.
            let number = if line == 0 { "?".into() } else { line.to_string() };
            self.line(&format!("{own:18} {total:18} {number:>6}  {code:.LINE_WIDTH$}"))?;
        }
        Ok(())
    }
}
