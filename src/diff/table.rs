//! A diff for a terminal.

use std::io::{self, Write};

use super::Diff;
use crate::sinks::printable;

pub(super) fn write(diff: &Diff, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "{}", printable(&diff.summary()))?;
    for (side, title) in ["base", "new"].iter().enumerate() {
        writeln!(output, "{title:>6}  {}: {}", printable(&diff.asked.names[side]), diff.quality(side))?;
    }
    let usage_row = |name: &str, [base, new, growth, interval]: [&str; 4]| {
        format!("{name:11} {base:>22} {new:>22} {growth:>8}  {interval}")
    };
    if !diff.usage.is_empty() {
        writeln!(output, "\n{}", usage_row("", ["base ± σ", "new ± σ", "change", "95% interval"]))?;
    }
    for change in &diff.usage {
        writeln!(output, "{}", usage_row(&change.value.name, change.cells().each_ref().map(String::as_str)))?;
    }
    let row = |[base, new, total, own, judgement]: [&str; 5], name: &str| {
        format!("{base:>11} {new:>11} {total:>8} {own:>8}  {judgement:10}  {}", printable(name))
    };
    for section in diff.sections() {
        writeln!(output, "\n{}\n{}", section.title, row(["base", "new", "total", "self", ""], "function"))?;
        for change in section.listed {
            writeln!(output, "{}", row(diff.cells(change).each_ref().map(String::as_str), &change.name))?;
        }
        if section.unlisted > 0 {
            writeln!(output, "{}", row([""; 5], &format!("and {} more", section.unlisted)))?;
        }
    }
    writeln!(output, "\n{}", diff.legend())?;
    diff.caveats().try_for_each(|caveat| writeln!(output, "{caveat}"))?;
    diff.verdict().map_or(Ok(()), |verdict| writeln!(output, "{verdict}"))
}
