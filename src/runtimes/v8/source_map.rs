//! Reads a [source map](https://tc39.es/ecma426/), which leads from a generated script back to its sources.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use percent_encoding::percent_decode_str;
use serde_derive::Deserialize;

use super::cache::MAX_SCRIPTS_BYTES;
use crate::runtimes::Memory;

pub(super) const MAX_MAP_BYTES: u32 = 32 << 20;
const MAX_SEGMENTS: usize = 4 << 20;
const MAX_SOURCES: usize = 1 << 16;
/// A larger map would not stay in the cache, and so would be read again for every sample.
const MAX_FOOTPRINT: usize = MAX_SCRIPTS_BYTES / 4 * 3;
/// A longer name or path is not used.
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Json {
    source_root: Option<String>,
    sources: Vec<Option<String>>,
    #[serde(default)]
    names: Vec<String>,
    mappings: String,
}

/// A line and a column, both from 0.
pub(super) type Point = (u32, u32);

/// It holds from its start to the next segment or the end of the line. An absent index is `u32::MAX`.
struct Segment {
    start: Point,
    source: u32,
    line: u32,
    name: u32,
}

pub(super) struct SourceMap {
    sources: Vec<Option<Arc<str>>>,
    names: Vec<String>,
    segments: Vec<Segment>,
}

/// The path that a script's name stands for. ES modules are named by URLs. A `data:` URL is the script's
/// whole text, and a query or a URL's user may be a secret, so none of these is shown.
pub(super) fn path_of(name: &str) -> String {
    match name.split(['?', '#']).next().and_then(|url| url.split_once("://")) {
        _ if name.starts_with("data:") => "<data URL>".into(),
        Some(("file", path)) => percent_decode_str(path).decode_utf8_lossy().into(),
        Some((scheme @ ("http" | "https"), rest)) => {
            let authority = rest.split('/').next().unwrap_or_default();
            format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
        }
        _ => name.into(),
    }
}

/// `url` as seen from the file `base`. One with a scheme, such as `webpack://`, stays as it is.
fn resolve(base: &str, url: &str) -> String {
    if url.contains("://") || url.starts_with("data:") {
        return path_of(url);
    }
    let mut path = PathBuf::new();
    for part in
        Path::new(base).with_file_name("").join(&*percent_decode_str(url).decode_utf8_lossy()).components()
    {
        if part != Component::ParentDir || !path.pop() {
            path.push(part);
        }
    }
    path.to_string_lossy().into()
}

/// The numbers of one segment: five bits a digit, with the sign in the lowest.
fn numbers(text: &str) -> Option<([i32; 5], usize)> {
    let (mut numbers, mut count, mut value, mut shift) = ([0; 5], 0, 0u32, 0);
    for letter in text.bytes() {
        let digit = memchr::memchr(letter, base64::alphabet::STANDARD.as_str().as_bytes())? as u32;
        value |= (digit & 31).checked_shl(shift)?;
        shift += 5;
        if digit < 32 {
            *numbers.get_mut(count)? = if value & 1 == 1 { -1 } else { 1 } * (value >> 1) as i32;
            (count, value, shift) = (count + 1, 0, 0);
        }
    }
    (shift == 0).then_some((numbers, count))
}

impl SourceMap {
    /// The map that the script at `path`, of `length` characters, names by `url`. An error says why it cannot
    /// be used. Many packages name a map that they do not ship, so a missing one is no error.
    pub(super) fn find(
        memory: &dyn Memory,
        path: &str,
        length: u32,
        url: &str,
    ) -> Result<Option<Self>, String> {
        if let Some((_, encoded)) = url.strip_prefix("data:").and_then(|it| it.split_once(";base64,")) {
            let bytes = STANDARD_PAD_INDIFFERENT.decode(encoded).map_err(|error| error.to_string())?;
            return Self::parse(&bytes, path).map(Some);
        }
        let map_path = resolve(path, url);
        let read =
            |path: &str| memory.file(Path::new(path), MAX_MAP_BYTES.into()).filter(|_| path.starts_with('/'));
        let Some(bytes) = read(&map_path) else { return Ok(None) };
        // After a new build, the map describes another script than the one that is running. Node.js may
        // have dropped a byte order mark.
        let on_disk = read(path).map(|it| encoding_rs::UTF_8.decode(&it).0.encode_utf16().count());
        if on_disk.is_some_and(|it| it.abs_diff(length as usize) > 1) {
            return Err("the script has changed since it was loaded".into());
        }
        Self::parse(&bytes, &map_path).map(Some)
    }

    pub(super) fn parse(bytes: &[u8], path: &str) -> Result<Self, String> {
        let Json { source_root, sources, names, mappings } =
            serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).map_err(|error| {
                // Such an error would quote the file, which can be any that the target names.
                if error.is_data() {
                    "it has no plain `sources` and `mappings`".into()
                } else {
                    error.to_string()
                }
            })?;
        let mut segments = Self::segments(&mappings).ok_or("its mappings are damaged, or too many")?;
        segments.sort_by_key(|it| it.start);
        let root = source_root
            .filter(|it| !it.is_empty())
            .map(|it| format!("{}/", it.strip_suffix('/').unwrap_or(&it)));
        let root = root.filter(|it| it.len() <= MAX_TEXT_BYTES).unwrap_or_default();
        let sources = sources.iter().take(MAX_SOURCES).map(|it| {
            Some(
                resolve(path, &format!("{root}{}", it.as_ref().filter(|it| it.len() <= MAX_TEXT_BYTES)?))
                    .into(),
            )
        });
        let map = Self { sources: sources.collect(), names, segments };
        if map.footprint() <= MAX_FOOTPRINT { Ok(map) } else { Err("it has too many names".into()) }
    }

    /// Each number is the difference to the same field of the segment before.
    fn segments(mappings: &str) -> Option<Vec<Segment>> {
        let (mut segments, mut sums) = (Vec::new(), [0u32; 5]);
        for (text, generated_line) in mappings.split(';').zip(0..) {
            sums[0] = 0;
            for segment in text.split(',').filter(|it| !it.is_empty()) {
                let (differences, count) = numbers(segment).filter(|_| segments.len() < MAX_SEGMENTS)?;
                for (sum, difference) in sums.iter_mut().zip(differences) {
                    *sum = sum.checked_add_signed(difference)?;
                }
                let [column, source, line, _, name] = sums;
                let [source, name] =
                    [(source, 4), (name, 5)].map(|(it, needs)| if count < needs { u32::MAX } else { it });
                segments.push(Segment { start: (generated_line, column), source, line, name });
            }
        }
        Some(segments)
    }

    fn segment(&self, point: Point) -> Option<&Segment> {
        self.segments[..self.segments.partition_point(|it| it.start <= point)]
            .last()
            .filter(|it| it.start.0 == point.0)
    }

    /// The file and the line, from 1, that `point` was made from.
    pub(super) fn source(&self, point: Point) -> Option<(&Arc<str>, u32)> {
        let Segment { source, line, .. } = self.segment(point)?;
        Some((self.sources.get(*source as usize)?.as_ref()?, line.saturating_add(1)))
    }

    /// The original of the name that begins exactly at `point`.
    pub(super) fn name(&self, point: Point) -> Option<&str> {
        let name = self.names.get(self.segment(point).filter(|it| it.start == point)?.name as usize)?;
        (name.len() <= MAX_TEXT_BYTES).then_some(name)
    }

    pub(super) fn footprint(&self) -> usize {
        let texts =
            self.names.iter().map(String::len).chain(self.sources.iter().flatten().map(|it| it.len()));
        size_of_val(&*self.segments) + texts.map(|length| length + size_of::<String>()).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_holds_to_the_next_one_or_the_end_of_its_line() {
        let json = r#"{"sourceRoot": "../src", "sources": ["a%20b.ts"], "names": ["long"], "mappings": "AAAA,SAgBSA,C;;EAfT"}"#;
        let map = SourceMap::parse(format!("\u{feff}{json}").as_bytes(), "/app/out/a.js.map").unwrap();
        let lines =
            [(0, 8), (0, 9), (0, 10), (1, 0), (2, 1), (2, 50)].map(|it| map.source(it).map(|it| it.1));
        assert_eq!(lines, [Some(1), Some(17), None, None, None, Some(2)]);
        assert_eq!(&**map.source((0, 0)).unwrap().0, "/app/src/a b.ts");
        assert_eq!([map.name((0, 0)), map.name((0, 9))], [None, Some("long")]);
    }

    #[test]
    fn a_url_is_shown_without_its_user_and_its_query() {
        let names = ["https://me:secret@example.org/@shop/a.js?secret", "file:///a%20b.js#secret", "/a?.js"];
        assert_eq!(names.map(path_of), ["https://example.org/@shop/a.js", "/a b.js", "/a?.js"]);
    }

    #[test]
    fn damaged_mappings_are_refused() {
        for mappings in ["AAAg", "AADA", "A?AA", "AAAAAA", "gggggggggA"] {
            let json = format!(r#"{{"sources": [], "mappings": "{mappings}"}}"#);
            assert!(SourceMap::parse(json.as_bytes(), "/a.map").is_err(), "{mappings}");
        }
    }
}
