//! An interactive SVG flame graph, drawn by inferno.

use std::io::{self, BufWriter, Write};

use inferno::flamegraph::{self, Options};

use super::names::{NamedStacks, printable};
use crate::pipeline::{Profile, Selection, Sink, StackId};

/// A frame narrower than this part of the whole is drawn as part of its caller.
const FINEST: i128 = 20_000;
/// inferno takes every stack as text. Past this much of it, wider frames are left out too.
const MAX_TEXT_BYTES: usize = 24 << 20;

const EMPTY_PICTURE: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="40"><text x="10" y="25">The profile has no samples to draw.</text></svg>
"#;

/// Writes one view as a flame graph. Stacks whose value is negative are left out.
pub struct FlameGraph<W> {
    output: W,
    selection: Selection,
}

impl<W: Write> FlameGraph<W> {
    /// A sink that draws the first view's default value to `output`.
    pub fn new(output: W) -> Self {
        Self { output, selection: Selection::default() }
    }

    /// Draws another view or value.
    #[must_use]
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }
}

impl<W: Write + Send> Sink for FlameGraph<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let stacks = NamedStacks::new(profile, &column);
        let mut totals: Vec<_> = stacks.values.iter().map(|value| *value.max(&0)).collect();
        for (stack, caller, _) in stacks.tree.iter().rev() {
            totals[caller.index()] += totals[stack.index()];
        }
        let mut output = BufWriter::new(&mut self.output);
        let whole = totals[StackId::EMPTY.index()];
        if whole == 0 {
            output.write_all(EMPTY_PICTURE.as_bytes())?;
            return output.flush();
        }
        if u64::try_from(whole).is_err() {
            return Err(io::Error::other("the values add up to more than a flame graph can show"));
        }

        let mut options = Options::default();
        let title = profile.subjects().chain([column.table.view.name.as_str()]).collect::<Vec<_>>().join(" ");
        options.title = printable(&title).into();
        let mut subtitle = profile.quality_of([column.table]).to_string();
        if stacks.values.iter().any(|value| *value < 0) {
            subtitle.push_str("; negative values are not drawn");
        }
        options.subtitle = Some(subtitle);
        options.count_name = printable(&column.value_type().unit).into();
        options.deterministic = true;
        options.min_width = 0.0;
        flamegraph::from_lines(
            &mut options,
            lines(&stacks, &totals).iter().map(String::as_str),
            &mut output,
        )?;
        output.flush()
    }
}

/// The stacks that are wide enough to see, as folded lines.
fn lines(stacks: &NamedStacks, totals: &[i128]) -> Vec<String> {
    let lengths = stacks.tree.derive(0, |caller, name| caller + stacks.name(name).len() + 1);
    let mut narrowest = totals[StackId::EMPTY.index()] / FINEST;
    let own = loop {
        let mut own = vec![0; totals.len()];
        for (stack, caller, _) in stacks.tree.iter() {
            let total = totals[stack.index()];
            if total >= narrowest || caller == StackId::EMPTY {
                own[stack.index()] += total;
                own[caller.index()] -= total;
            }
        }
        let bytes = own.iter().zip(&lengths).filter(|(own, _)| **own > 0).map(|(_, length)| length);
        if bytes.sum::<usize>() <= MAX_TEXT_BYTES || narrowest > totals[StackId::EMPTY.index()] {
            break own;
        }
        narrowest = narrowest * 2 + 1;
    };
    let drawn = stacks.tree.iter().filter(|(stack, ..)| own[stack.index()] > 0);
    drawn
        .map(|(stack, ..)| {
            let mut names: Vec<_> = stacks.tree.frames(stack).map(|name| disarm(stacks.name(name))).collect();
            names.reverse();
            format!("{} {}", names.join(";"), own[stack.index()])
        })
        .collect()
}

/// inferno trims lines, takes `# ` for a comment, and a number at a name's end for a second value.
/// A blank that is no white space to it defeats all three.
fn disarm(name: &str) -> String {
    let last_word = name.rsplit(char::is_whitespace).next().unwrap_or_default();
    let is_risky = name.starts_with(|it: char| it == '#' || it.is_whitespace())
        || last_word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_risky { name.replace(char::is_whitespace, "\u{2800}") } else { name.into() }
}
