//! Rewrites the frames in inferno's SVG. inferno prints only whole numbers, cuts long names without regard
//! to their parts, and compares two profiles only by each frame's own cost.

use std::io::{self, Write};

use quick_xml::escape::{escape, unescape};
use rustc_hash::FxHashMap;

use super::changes::Changes;
use crate::pipeline::ValueType;
use crate::sinks::common::variants::{labels, variant_tags};
use crate::symbolize::short_names::shorten;

const SCRIPT: &str = include_str!("labels.js");
/// How many characters fit across the picture at inferno's default width and font.
const CHARACTERS: f64 = 1180.0 / (12.0 * 0.59);

/// A frame, which inferno writes as `<title>name (figures)</title><rect …/><text …>label</text>`.
struct Frame<'a> {
    before: &'a str,
    name: String,
    figures: String,
    tags: String,
}

/// Copies `picture` with its frames rewritten.
pub(super) fn rewrite(
    picture: &str,
    kind: &ValueType,
    changes: Option<&Changes<'_>>,
    output: &mut impl Write,
) -> io::Result<()> {
    let (picture, end) = picture.split_at(picture.rfind("</svg>").unwrap_or(picture.len()));
    let parts = picture.split_inclusive("</text>").map(|part| Frame::read(part, kind, changes).ok_or(part));
    let parts: Vec<_> = parts.collect();
    let variants = variant_tags(parts.iter().flatten().map(|frame| frame.name.as_str()));
    for part in &parts {
        match part {
            Ok(frame) => frame.write(&variants, output)?,
            Err(text) => output.write_all(text.as_bytes())?,
        }
    }
    write!(output, "<script><![CDATA[{SCRIPT}]]></script>{end}")
}

/// The value of the first attribute `name` in `tags`.
fn attribute<'a>(tags: &'a str, name: &str) -> Option<&'a str> {
    tags.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

impl<'a> Frame<'a> {
    fn read(part: &'a str, kind: &ValueType, changes: Option<&Changes<'_>>) -> Option<Self> {
        let (before, rest) = part.strip_suffix("</text>")?.rsplit_once("<title>")?;
        let (title, rest) = rest.split_once("</title>")?;
        let (tags, _label) = rest.rsplit_once('>')?;
        let (name, figures) = title.strip_suffix(')')?.rsplit_once(" (")?;
        let (name, figures) = (unescape(name).ok()?, unescape(figures).ok()?);
        if let Some(changes) = changes {
            let (name, stack) = Changes::split_name(&name);
            let tags = tags.replacen(attribute(tags, "fill")?, &changes.color(stack), 1);
            return Some(Self { before, name: name.into(), figures: changes.figures(stack, kind), tags });
        }
        let (value, rest) = figures.split_once(' ')?;
        let value = if kind.decimals() > 0 {
            kind.number(value.replace(',', "").parse().ok()?)
        } else {
            value.into()
        };
        Some(Self { before, name: name.into(), figures: format!("{value} {rest}"), tags: tags.into() })
    }

    fn write(&self, variants: &FxHashMap<&str, String>, output: &mut impl Write) -> io::Result<()> {
        let Self { before, name, figures, tags } = self;
        let percent = attribute(tags, "width").and_then(|it| it.strip_suffix('%')?.parse::<f64>().ok());
        let room = Some((percent.unwrap_or(0.0) / 100.0 * CHARACTERS) as usize).filter(|room| *room >= 3);
        let (room, forms) = (room.unwrap_or(0), labels(name, variants.get(name.as_str())));
        let fitting = [name].into_iter().chain(&forms).find(|form| form.chars().count() <= room);
        let label = fitting.map_or_else(|| shorten(name, room), Into::into);
        write!(output, "{before}<title>{} ({})</title>{tags}", escape(name), escape(figures))?;
        if !forms.is_empty() {
            write!(output, r#" data-short="{}""#, escape(forms.join(";")))?;
        }
        write!(output, ">{}</text>", escape(label))
    }
}
