//! An interactive SVG flame graph, drawn by inferno.

mod changes;
mod labels;

use std::io::{self, BufWriter, Write};

use changes::Changes;
pub(crate) use changes::Verdict;
use indexmap::IndexMap;
use inferno::flamegraph::color::{BackgroundColor, Color, StrokeColor};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::common::names::{NamedStacks, printable, title_of};
use super::common::numbered::Numbered;
use crate::pipeline::{Profile, Sink, StackId, StackTree, ValueType};

/// A frame narrower than 1 / `RESOLUTION` of the whole is drawn as part of its caller.
const RESOLUTION: i128 = 10_000;
/// inferno takes every stack as text. Past this many bytes of it, wider frames are left out too.
const MAX_TEXT_BYTES: usize = 24 << 20;

const EMPTY_PICTURE: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="40"><text x="10" y="25">The profile has no samples to draw.</text></svg>
"#;

sink_struct! {
    /// Writes one view as a flame graph. Stacks whose value is negative are left out. Tasks and threads
    /// whose names differ only in a number are drawn as one.
    FlameGraph
}

impl<W: Write + Send> Sink for FlameGraph<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let stacks = NamedStacks::new(profile, &column, &Numbered::of(profile));
        let mut subtitle = profile.quality_of([column.table]).to_string();
        if stacks.values.iter().any(|value| *value < 0) {
            subtitle.push_str("; negative values are not drawn");
        }
        let picture = Picture {
            title: &title_of(profile, &column),
            subtitle: &subtitle,
            value: &column.value_type(),
            tree: &stacks.tree,
            name: &|number| stacks.name(number),
            values: &stacks.values,
            base: None,
        };
        picture.draw(&mut self.output)
    }
}

/// The input of a flame graph: its titles, and stacks whose names are safe in the folded format.
pub(crate) struct Picture<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    pub value: &'a ValueType,
    pub tree: &'a StackTree,
    pub name: &'a dyn Fn(u32) -> &'a str,
    /// The value of each stack itself, without its callees; indexed by [`StackId::index`].
    pub values: &'a [i128],
    /// If there is one, a frame is red if it grew, and blue if it shrank.
    pub base: Option<Base<'a>>,
}

/// The profile that a picture is compared with.
pub(crate) struct Base<'a> {
    /// As [`Picture::values`].
    pub values: &'a [i128],
    /// By the number of a frame's name.
    pub verdicts: FxHashMap<u32, Verdict>,
    pub whole: Verdict,
}

impl Picture<'_> {
    pub(crate) fn draw(&self, output: &mut dyn Write) -> io::Result<()> {
        let totals = self.totals(self.values);
        let mut output = BufWriter::with_capacity(64 << 10, output);
        if totals[StackId::EMPTY.index()] == 0 {
            output.write_all(EMPTY_PICTURE.as_bytes())?;
            return output.flush();
        }
        if totals[StackId::EMPTY.index()] > u64::MAX.into() {
            return Err(io::Error::other("the values add up to more than a flame graph can show"));
        }

        let mut options = Options::default();
        options.title = printable(self.title).into();
        options.subtitle = Some(printable(self.subtitle).into());
        options.count_name = printable(&self.value.with_decimals(0).unit).into();
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.deterministic = true;
        options.min_width = 0.0;
        if self.base.is_some() {
            // Neighbours often have the same colour.
            let white = Color { r: 255, g: 255, b: 255 };
            options.bgcolors = Some(BackgroundColor::Flat(white));
            options.stroke_color = StrokeColor::Color(white);
        }
        let lines = self.lines(&totals);
        let mut picture = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut picture)?;

        let base = self.base.as_ref().map(|base| self.totals(base.values));
        let verdict = |stack| match (&self.base, self.tree.pop(stack)) {
            (Some(base), None) => base.whole,
            (Some(base), Some((_, name))) => base.verdicts.get(&name).copied().unwrap_or(Verdict::Noise),
            (None, _) => Verdict::Noise,
        };
        let changes = base.as_deref().map(|base| Changes { totals: [base, &totals], verdict: &verdict });
        labels::rewrite(&String::from_utf8_lossy(&picture), self.value, changes.as_ref(), &mut output)?;
        output.flush()
    }

    /// Each stack's value with those of its callees, leaving out the negative ones.
    fn totals(&self, values: &[i128]) -> Vec<i128> {
        self.tree.totals(values.iter().enumerate().map(|(index, value)| (StackId::at(index), *value.max(&0))))
    }

    /// The stacks that are wide enough to see, as folded lines.
    fn lines(&self, totals: &[i128]) -> Vec<String> {
        let whole = totals[StackId::EMPTY.index()];
        let mut narrowest = whole / RESOLUTION;
        let drawn = loop {
            // For each stack that is drawn: the length of its names, and its own value.
            let mut drawn = IndexMap::<_, _, FxBuildHasher>::default();
            for (stack, caller, name) in self.tree.iter() {
                let total = totals[stack.index()];
                if total > 0 && (total >= narrowest || caller == StackId::EMPTY) {
                    let above = drawn.get_mut(&caller).map_or(0, |(length, own): &mut (usize, i128)| {
                        *own -= total;
                        *length
                    });
                    drawn.insert(stack, (above + (self.name)(name).len() + 1, total));
                }
            }
            drawn.retain(|_, (_, own)| *own != 0);
            if drawn.values().map(|(length, _)| length).sum::<usize>() <= MAX_TEXT_BYTES || narrowest > whole
            {
                break drawn;
            }
            narrowest = narrowest * 2 + 1;
        };
        let mut escaped = FxHashMap::default();
        let line = |(stack, (length, own)): (StackId, (usize, i128))| {
            let mut line = String::with_capacity(length + 48);
            let path = std::iter::successors(Some(stack), |it| Some(self.tree.pop(*it)?.0));
            for stack in path.collect::<Vec<_>>().into_iter().rev() {
                let Some((_, number)) = self.tree.pop(stack) else { continue };
                let name: &String =
                    escaped.entry(number).or_insert_with(|| escape_for_inferno((self.name)(number)));
                match self.base {
                    Some(_) => line.push_str(&Changes::name_with_stack(name, stack)),
                    None => line.push_str(name),
                }
                line.push(';');
            }
            line.pop();
            line + &format!(" {own}")
        };
        drawn.into_iter().map(line).collect()
    }
}

/// Keeps inferno from misreading a name: it trims lines, takes `# ` for a comment, and takes a number at a
/// name's end for a second value. A blank character that is not white space prevents all three.
fn escape_for_inferno(name: &str) -> String {
    let last_word = name.rsplit(char::is_whitespace).next().unwrap_or_default();
    let is_risky = name.starts_with(|it: char| it == '#' || it.is_whitespace())
        || last_word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_risky { name.replace(char::is_whitespace, "\u{2800}") } else { name.into() }
}
