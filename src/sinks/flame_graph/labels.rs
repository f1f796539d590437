//! Rewrites the text in inferno's SVG, since inferno prints only whole numbers and cuts long names at the
//! end.

use std::io::{self, Write};

use quick_xml::escape::{escape, unescape};

use crate::pipeline::ValueType;
use crate::sinks::short_names::{short_forms, shorten};

const SCRIPT: &str = include_str!("labels.js");

/// Copies `picture`, in which each frame is `<title>name (value unit, share)</title><rect/><text>label</text>`.
pub(super) fn rewrite(picture: &str, kind: &ValueType, output: &mut impl Write) -> io::Result<()> {
    let (picture, end) = picture.split_at(picture.rfind("</svg>").unwrap_or(picture.len()));
    for part in picture.split_inclusive("</text>") {
        output.write_all(frame(part, kind).as_deref().unwrap_or(part).as_bytes())?;
    }
    write!(output, "<script><![CDATA[{SCRIPT}]]></script>{end}")
}

/// `part` rewritten, if it is a frame.
fn frame(part: &str, kind: &ValueType) -> Option<String> {
    let (before, rest) = part.strip_suffix("</text>")?.rsplit_once("<title>")?;
    let (title, rest) = rest.split_once("</title>")?;
    let (tags, label) = rest.rsplit_once('>')?;
    let (escaped, figures) = title.rsplit_once(" (")?;
    let (value, rest) = figures.split_once(' ')?;
    let value =
        if kind.decimals() > 0 { kind.number(value.replace(',', "").parse().ok()?) } else { value.into() };

    let (name, label) = (unescape(escaped).ok()?, unescape(label).ok()?);
    // The length of inferno's label shows how many characters fit.
    let label = escape(shorten(&name, label.chars().count()));
    let forms = short_forms(&name).join(";");
    let forms = if forms.is_empty() { forms } else { format!(r#" data-short="{}""#, escape(&forms)) };
    Some(format!("{before}<title>{escaped} ({value} {rest}</title>{tags}{forms}>{label}</text>"))
}
