//! The table of the functions that cost the most.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::names::printable;
use crate::pipeline::{Column, Profile, Selection, Sink, StackId};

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

struct Function<'a> {
    name: Cow<'a, str>,
    file: &'a str,
    own: i128,
    total: i128,
}

impl<W: Write + Send> Sink for Top<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let (mut functions, whole) = functions(profile, &column);
        functions.retain(|it| it.own != 0 || it.total != 0);
        let order = |a: &Function<'_>, b: &Function<'_>| {
            (b.own.abs(), b.total.abs(), &a.name, a.file).cmp(&(a.own.abs(), a.total.abs(), &b.name, b.file))
        };
        if self.rows < functions.len() {
            functions.select_nth_unstable_by(self.rows, order);
            functions.truncate(self.rows);
        }
        functions.sort_by(order);

        let value = column.value_type();
        let share = |part: i128| match whole {
            0 => "-".into(),
            _ => format!("{:.1}%", 100.0 * part as f64 / whole as f64),
        };
        let mut output = BufWriter::new(&mut self.output);
        let (view, sum) = (&column.table.view.name, amount(whole, &value.unit));
        let heading = format!("{view}: {sum} in {}", profile.quality_of([column.table]));
        writeln!(output, "{}", printable(&heading))?;
        if !functions.is_empty() {
            writeln!(output, "{:>18} {:>18}  function", "self", "total")?;
        }
        for Function { name, file, own, total } in &functions {
            let name = match name.char_indices().nth(self.width) {
                Some((end, _)) => format!("{}…", &name[..end]),
                None => name.to_string(),
            };
            let file = if file.is_empty() { String::new() } else { format!("  ({file})") };
            let cell = |part: i128| format!("{:>11} {:>6}", amount(part, &value.unit), share(part));
            writeln!(output, "{}", printable(&format!("{} {}  {name}{file}", cell(*own), cell(*total))))?;
        }
        output.flush()
    }
}

/// Every function's costs, and the sum of the column.
fn functions<'a>(profile: &'a Profile, column: &Column<'_>) -> (Vec<Function<'a>>, i128) {
    let mut keys = IndexSet::<_, FxBuildHasher>::default();
    let mut numbers = |location: &'a crate::pipeline::Location| -> SmallVec<[usize; 2]> {
        let binary = location.binary.as_deref().filter(|_| !location.symbols.is_empty());
        let file = binary.map_or("", |binary| binary.file_name());
        location.function_names().map(|name| keys.insert_full((name, file)).0).collect()
    };
    let by_location: Vec<_> = profile.locations().iter().map(&mut numbers).collect();
    let mut functions: Vec<_> =
        keys.into_iter().map(|(name, file)| Function { name, file, own: 0, total: 0 }).collect();

    let stacks = profile.stacks();
    let mut totals = vec![0; stacks.len()];
    for row in &column.table.rows {
        totals[row.stack.index()] += i128::from(column.value(row));
    }
    let stackless = totals[StackId::EMPTY.index()];
    for (stack, _, location) in stacks.iter() {
        functions[by_location[location as usize][0]].own += totals[stack.index()];
    }
    for (stack, caller, _) in stacks.iter().rev() {
        totals[caller.index()] += totals[stack.index()];
    }

    // A function that recurses counts once a stack: where it is outermost.
    let (mut active, mut path) = (vec![0u32; functions.len()], Vec::new());
    for (stack, caller, location) in stacks.iter() {
        while let Some((_, left)) = path.pop_if(|(open, _)| *open != caller) {
            by_location[left as usize].iter().for_each(|function| active[*function] -= 1);
        }
        path.push((stack, location));
        for &function in &by_location[location as usize] {
            functions[function].total += if active[function] == 0 { totals[stack.index()] } else { 0 };
            active[function] += 1;
        }
    }
    functions.push(Function { name: "[no stack]".into(), file: "", own: stackless, total: stackless });
    (functions, totals[StackId::EMPTY.index()])
}

/// A value with a unit that suits its size.
fn amount(value: i128, unit: &str) -> String {
    let scales: &[(f64, &str)] = match unit {
        "nanoseconds" => &[(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")],
        "bytes" => &[(1_073_741_824.0, "GiB"), (1_048_576.0, "MiB"), (1024.0, "KiB"), (1.0, "B")],
        _ => &[],
    };
    match scales.iter().find(|(size, _)| value.abs() as f64 >= *size) {
        Some((size, name)) => format!("{:.2} {name}", value as f64 / size),
        None => value.to_string(),
    }
}
