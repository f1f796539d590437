//! A diff for a pull request, in GitHub's flavour of Markdown.

use std::io::{self, Write};

use super::Diff;
use crate::sinks::{printable, shorten};

/// A comment on GitHub holds 65,536 characters, and a C++ name can have thousands.
const NAME_WIDTH: usize = 160;

pub(super) fn write(diff: &Diff, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "### {}\n", text(&diff.summary()))?;
    if let Some(verdict) = diff.verdict_with(code) {
        writeln!(output, "**{verdict}**\n")?;
    }
    for (side, title) in ["Base", "New"].iter().enumerate() {
        writeln!(output, "- {title}, {}: {}", code(&diff.asked.names[side]), diff.quality(side))?;
    }
    diff.caveats().try_for_each(|caveat| writeln!(output, "- {caveat}"))?;
    for warning in diff.warnings() {
        writeln!(output, "- Warning: {}", text(warning))?;
    }
    if !diff.usage.is_empty() {
        writeln!(output, "\n| | Base ± σ | New ± σ | Change | 95% interval |\n|:--|--:|--:|--:|--:|")?;
    }
    for change in &diff.usage {
        writeln!(output, "| {} | {} |", change.value.name, change.cells().join(" | "))?;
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
    writeln!(output, "\n{}", diff.legend())
}

/// Escapes, as character references, all that Markdown or HTML would interpret.
fn text(plain: &str) -> String {
    let escaped = |it: char| match "\\`*_~[]<>&|$".contains(it) {
        true => format!("&#{};", u32::from(it)),
        false => it.into(),
    };
    printable(plain).chars().map(escaped).collect()
}

/// `name` as code, so that nothing in it becomes a link or a mention. In a table, not every name fits in
/// backticks.
fn code(name: &str) -> String {
    let name = shorten(name, NAME_WIDTH);
    match name.contains(['`', '|', '\\', '<', '[']) {
        true => format!("<code>{}</code>", text(&name)),
        false => format!("`{}`", printable(&name)),
    }
}
