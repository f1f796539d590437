//! A diff for a terminal.

use std::io::{self, Write};

use super::Diff;
use crate::sinks::printable;

pub(super) fn write(diff: &Diff, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "{}", printable(&diff.summary()))?;
    for ((side, name), quality) in ["base", "new"].iter().zip(&diff.asked.names).zip(&diff.qualities) {
        writeln!(output, "{side:>6}  {}: {quality}", printable(name))?;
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
    diff.verdict().map_or(Ok(()), |verdict| writeln!(output, "{verdict}"))
}
