//! Joins the HTML template, the styles, the script and a document into one file.

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use base64::write::EncoderWriter;
use flate2::{Compression, write::GzEncoder};
use quick_xml::escape::partial_escape;
use sha2::{Digest, Sha256};

use super::document::Document;

macro_rules! assets {
    ($($name:literal),*) => { concat!($(include_str!(concat!("assets/", $name))),*) };
}

const TEMPLATE: &str = assets!("page.html");
const STYLES: &str = assets!("theme.css", "graphs.css", "tables.css", "page.css");
/// Each comes after those that it imports.
const MODULES: &str = assets!(
    "data.js",
    "format.js",
    "dom.js",
    "state.js",
    "slice.js",
    "tally.js",
    "tree.js",
    "colors.js",
    "search.js",
    "names.js",
    "table.js",
    "functions.js",
    "flame-paint.js",
    "flame.js",
    "source.js",
    "assembly.js",
    "locks.js",
    "details.js",
    "processes.js",
    "lanes.js",
    "memory.js",
    "timeline.js",
    "filters.js",
    "quality.js",
    "scheduler.js",
    "io.js",
    "panels.js",
    "search-bar.js",
    "main.js"
);

/// Bundles the script's modules, by concatenating them and dropping their imports.
fn script() -> String {
    let (mut script, mut is_import) = (String::new(), false);
    for line in MODULES.split_inclusive('\n') {
        if is_import || line.starts_with("import ") {
            is_import = !line.trim_end().ends_with(';');
        } else {
            script.push_str(line);
        }
    }
    script
}

pub(super) fn write(document: &Document, output: &mut dyn Write) -> io::Result<()> {
    let script = script();
    let allowed = |text: &str| format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(text)));
    let mut output = BufWriter::with_capacity(64 << 10, output);
    // The template is split at its slots first, so that text which fills one is never taken for another slot.
    for (index, piece) in TEMPLATE.split("@@").enumerate() {
        match piece {
            _ if index % 2 == 0 => output.write_all(piece.as_bytes()),
            "policy" => write!(
                output,
                "default-src 'none'; img-src data:; script-src {}; style-src {}",
                allowed(&script),
                allowed(STYLES)
            ),
            "title" => write!(output, "{}", partial_escape(&document.head.title)),
            "styles" => write!(output, "<style>{STYLES}</style>"),
            "plain" => write!(output, "{}", partial_escape(&document.plain)),
            "data" => pack(document, &mut output),
            "script" => write!(output, "<script type=\"module\">{script}</script>"),
            unknown => unreachable!("page.html has the unknown slot {unknown}"),
        }?;
    }
    output.flush()
}

/// Writes the head, a newline and the numbers, gzipped and in base64, so that no name can be taken for
/// markup.
fn pack(document: &Document, output: &mut dyn Write) -> io::Result<()> {
    let mut packed = GzEncoder::new(EncoderWriter::new(output, &BASE64_STANDARD), Compression::new(3));
    for part in [&serde_json::to_vec(&document.head)?, &b"\n"[..], &document.numbers.0] {
        packed.write_all(part)?;
    }
    packed.finish()?.finish().map(drop)
}
