//! One function in detail: its callers, its callees, and the cost of each line or instruction.

mod breakdown;
mod instructions;
mod matching;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use breakdown::{Breakdown, Sum};
use instructions::Listing;

use super::common::assembly::Disassembler;
use super::common::names::printable;
use super::common::shares::Shares;
use super::shorten;
use crate::host::{CodeFiles, SourceFiles};
use crate::pipeline::{Cost, Profile, Selection, Sink};

/// How many functions of one name are shown, and how many callers and callees of each.
const MAX_FUNCTIONS: usize = 5;
const MAX_NEIGHBOURS: usize = 20;
/// How many lines are shown before and after one that has a cost.
const CONTEXT: u32 = 3;
const LINE_WIDTH: usize = 200;
const NAME_WIDTH: usize = 80;

/// Writes one function's callers, callees and lines as text.
pub struct FunctionReport<W> {
    output: W,
    name: String,
    selection: Selection,
    sources: SourceFiles,
    code: Option<CodeFiles>,
    rows: usize,
}

impl<W: Write> FunctionReport<W> {
    /// A sink that describes the function `name` in the first view to `output`. The name may lack
    /// its parameters, its template arguments, its trait and its outer scopes, or be one that
    /// [`shorten`] made. It fails if no function has that name.
    pub fn new(output: W, name: &str) -> Self {
        let (selection, sources) = Default::default();
        Self { output, name: name.into(), selection, sources, code: None, rows: MAX_NEIGHBOURS }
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

    /// Shows its instructions between its lines, from these binaries. It fails if they cannot be read.
    #[must_use]
    pub fn assembly(self, code: CodeFiles) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Lists at most this many callers, and as many callees: by default 20.
    #[must_use]
    pub fn rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }
}

impl<W: Write + Send> Sink for FunctionReport<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let (column, costs) = (self.selection.column(profile)?, profile.costs(&self.selection)?);
        let mut matching = matching::matching(&costs.functions, &self.name);
        if matching.is_empty() {
            return Err(not_found(profile, &costs.functions, &column.table.view.name, &self.name));
        }
        matching.sort_by_key(|function| std::cmp::Reverse(function.total.abs()));

        let (shares, sources) = (&Shares::new(profile, &column), &self.sources.for_profile(profile));
        let mut text = Text { output: BufWriter::new(&mut self.output), shares, rows: self.rows };
        shares.heading().iter().try_for_each(|line| text.line(line))?;
        let mut listing = self.code.as_ref().map(|code| {
            let costs = profile.stacks().sums_by_frame(column.values(), profile.locations().len());
            Listing { disassembler: Disassembler::new(profile, code), costs, shares, sources }
        });
        let (functions, mut problems) = (profile.functions(), Vec::new());
        let (shown, others) = matching.split_at(matching.len().min(MAX_FUNCTIONS));
        for function in shown {
            let breakdown = Breakdown::new(profile, &functions, &column, function);
            text.function(function, &breakdown)?;
            match listing.as_mut().map(|it| it.lines(&function.name, breakdown.locations.clone())) {
                Some(Ok(lines)) => lines.iter().try_for_each(|line| text.line(line))?,
                failed => {
                    let name = shorten(&function.name, NAME_WIDTH);
                    let cause = failed.and_then(Result::err);
                    problems.extend(cause.map(|cause| format!("no instructions for {name}: {cause}")));
                    text.lines(&breakdown, sources)?;
                }
            }
        }
        if !others.is_empty() {
            text.line("")?;
            let named = |it: &&Cost<'_>| (format!("{}{}", it.name, it.place()), it.total);
            text.list("Others of that name", &others.iter().map(named).collect::<Vec<_>>())?;
        }
        if problems.len() == shown.len() {
            text.output.flush()?;
            return Err(io::Error::other(problems.swap_remove(0)));
        }
        problems.iter().try_for_each(|problem| text.line(problem))?;
        text.output.flush()
    }
}

fn not_found(profile: &Profile, functions: &[Cost<'_>], view: &str, name: &str) -> io::Error {
    let has_it = |view: &&str| {
        let costs = profile.costs(&Selection::of_view(view));
        costs.is_ok_and(|it| !matching::matching(&it.functions, name).is_empty())
    };
    let mut other_views = profile.tables().iter().map(|it| it.view.name.as_str()).filter(|it| *it != view);
    let near = matching::near_misses(functions, name);
    let near: Vec<_> = near.iter().take(MAX_FUNCTIONS).map(|it| shorten(&it.name, NAME_WIDTH)).collect();
    let hint = match other_views.find(has_it) {
        Some(other) => format!("; it is in --view {other}"),
        None if near.is_empty() => String::new(),
        None => format!("; these come near: {}", near.join(", ")),
    };
    io::Error::new(io::ErrorKind::NotFound, format!("no sample of {view} has a function {name}{hint}"))
}

/// A line of source as it is shown.
fn code_of(line: &str) -> String {
    format!("{:.LINE_WIDTH$}", line.replace('\t', "    "))
}

struct Text<'a, W> {
    output: W,
    shares: &'a Shares,
    rows: usize,
}

impl<W: Write> Text<'_, W> {
    fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.output, "{}", printable(text).trim_end())
    }

    fn function(&mut self, function: &Cost<'_>, breakdown: &Breakdown<'_>) -> io::Result<()> {
        self.line("")?;
        self.line(&format!("{}{}", function.name, function.place()))?;
        self.line(&format!("{}  self", self.shares.cell(function.own)))?;
        self.line(&format!("{}  total", self.shares.cell(function.total)))?;
        self.list("Called by", &breakdown.callers)?;
        self.list("Calls", &breakdown.callees)
    }

    fn lines(&mut self, Breakdown { lines, .. }: &Breakdown<'_>, sources: &SourceFiles) -> io::Result<()> {
        if lines.is_empty() {
            self.line("The profile has no lines for it; they take debug information.")?;
        }
        lines.iter().try_for_each(|(file, lines)| self.source(file, lines, sources.read(file).as_deref()))
    }

    fn list(&mut self, title: &str, all: &[(String, i128)]) -> io::Result<()> {
        if !all.is_empty() {
            self.line(title)?;
        }
        for (name, value) in all.iter().take(self.rows) {
            self.line(&format!("{}  {name}", self.shares.cell(*value)))?;
        }
        match all.len().saturating_sub(self.rows) {
            0 => Ok(()),
            more => self.line(&format!("{}  and {more} more", self.shares.title(""))),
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
        let [own, total, blank] = ["self", "total", ""].map(|it| self.shares.title(it));
        self.line(&format!("{own} {total} {:>6}", "line"))?;

        let lines = if fits { &lines[..] } else { &[] };
        let text_of = |line: u32| lines.get((line as usize).checked_sub(1)?);
        let near = costs.keys().filter(|line| **line > 0);
        let near = near.flat_map(|line| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT));
        let shown: BTreeSet<_> =
            near.filter(|line| text_of(*line).is_some()).chain(costs.keys().copied()).collect();
        for &line in &shown {
            if !lines.is_empty() && shown.range(..line).next_back().is_some_and(|before| before + 1 < line) {
                self.line(&format!("{blank} {blank} {:>6}", "⋮"))?;
            }
            let (own, total) = costs.get(&line).copied().unwrap_or_default();
            let [own, total] =
                [own, total].map(|it| if it.value == 0 { blank.clone() } else { self.shares.cell(it.value) });
            let code = text_of(line).map(|code| code_of(code)).unwrap_or_default();
            // Compilers give line 0 to code that belongs to no one line.
            let number = if line == 0 { "?".into() } else { line.to_string() };
            self.line(&format!("{own} {total} {number:>6}  {code}"))?;
        }
        Ok(())
    }
}
