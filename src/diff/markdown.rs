//! A diff for a pull request, in GitHub's flavour of Markdown.

use std::io::{self, Write};

use super::Diff;
use crate::sinks::{printable, shorten};

/// A comment holds 65,536 characters, and C++ has names of thousands.
const NAME_WIDTH: usize = 160;

pub(super) fn write(diff: &Diff, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "### {}\n", text(&diff.summary()))?;
    if let Some(verdict) = diff.verdict() {
        writeln!(output, "**{verdict}**\n")?;
    }
    for ((side, name), quality) in ["Base", "New"].iter().zip(&diff.asked.names).zip(&diff.qualities) {
        writeln!(output, "- {side}, {}: {quality}", code(name))?;
    }
    for warning in diff.warnings() {
        writeln!(output, "- Warning: {}", text(warning))?;
    }
    for section in diff.sections() {
        writeln!(output, "\n| {} | Base | New | Total | Self | |\n|:--|--:|--:|--:|--:|:--|", section.title)?;
        for change in section.listed {
            writeln!(output, "| {} | {} |", code(&change.name), diff.cells(change).join(" | "))?;
        }
        if section.unlisted > 0 {
            writeln!(output, "| and {} more | | | | | |", section.unlisted)?;
        }
    }
    writeln!(
        output,
        "\n{}",
        if diff.sections().next().is_some() { diff.legend() } else { "Nothing changed." }
    )
}

/// With a character reference for all that Markdown or HTML would act on.
fn text(plain: &str) -> String {
    let escaped = |it: char| match "\\`*_~[]<>&|$".contains(it) {
        true => format!("&#{};", u32::from(it)),
        false => it.into(),
    };
    printable(plain).chars().map(escaped).collect()
}

/// As code, in which nothing becomes a link or a mention. Backticks cannot hold everything in a table.
fn code(name: &str) -> String {
    let name = shorten(name, NAME_WIDTH);
    match name.contains(['`', '|', '\\', '<', '[']) {
        true => format!("<code>{}</code>", text(&name)),
        false => format!("`{}`", printable(&name)),
    }
}
