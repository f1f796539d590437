//! Reads a [`Script`](https://github.com/v8/v8/blob/main/src/objects/script.tq): its name, its lines and its
//! source map.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cache::MAX_SCRIPTS_BYTES;
use super::heap::{Characters, Heap, Object};
use super::source_map::{MAX_MAP_BYTES, Point, SourceMap, path_of};
use crate::pipeline::Time;

const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: u64 = 24;
const TYPE: u64 = 48;
pub(super) const ID: u64 = 64;

pub(super) const MAX_NAME_CHARACTERS: u32 = 1024;
/// A longer script has no lines.
const MAX_SOURCE_CHARACTERS: u32 = 32 << 20;
const MAX_LINES: usize = 4 << 20;
/// What V8's own stack traces call the script of an `eval`.
pub(super) const NO_NAME: &str = "<anonymous>";

pub(super) struct Script {
    pub path: Arc<str>,
    pub read_at: Time,
    /// The index of each line's first character. V8 makes such a list only when it needs one.
    line_starts: Vec<u32>,
    /// What the embedder adds to its lines.
    line_offset: i32,
    map: Option<SourceMap>,
}

/// The scripts that have been read, by id, length and name. Ids alone repeat among workers, and addresses change.
#[derive(Default)]
pub(super) struct Scripts {
    known: FxHashMap<(i32, u32, String), Arc<Script>>,
    pub footprint: usize,
    /// Why the first source map that could not be used was refused, until that is reported.
    pub warning: Option<String>,
    has_warned: bool,
}

impl Scripts {
    pub(super) fn clear(&mut self) {
        (self.known, self.footprint) = Default::default();
    }

    pub(super) fn get(&mut self, heap: &Heap<'_>, script: Object) -> Option<Arc<Script>> {
        let map_url = heap.build.layout.script_map_url;
        let text = |offset, limit| heap.text(heap.field(script, offset)?, limit).filter(|it| !it.is_empty());
        // `//# sourceURL=` names a script that has no name otherwise. Its field precedes that of the map's URL.
        let name = text(NAME, MAX_NAME_CHARACTERS).or_else(|| text(map_url - 8, MAX_NAME_CHARACTERS));
        let source = heap.field(script, SOURCE)?;
        let key =
            (heap.smi(script, ID)?, heap.string_length(source).unwrap_or(0), name.unwrap_or(NO_NAME.into()));
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }
        (self.footprint <= 2 * MAX_SCRIPTS_BYTES).then_some(())?;
        let (path, length) = (path_of(&key.2), key.1);
        let map = text(map_url, MAX_MAP_BYTES)
            .map(|url| SourceMap::find(heap.memory.unlimited(), &path, length, &url));
        let map = map.unwrap_or(Ok(None)).unwrap_or_else(|cause| {
            if !std::mem::replace(&mut self.has_warned, true) {
                self.warning = Some(format!("the source map of {path} is not used: {cause}"));
            }
            None
        });
        let line_starts = (length <= MAX_SOURCE_CHARACTERS).then(|| line_starts(heap, source, length));
        let line_starts = line_starts.flatten().unwrap_or_default();
        self.footprint += size_of::<Script>() + 2 * path.len() + size_of_val(&*line_starts);
        self.footprint += map.as_ref().map_or(0, SourceMap::footprint);
        let read = Script {
            path: path.into(),
            read_at: heap.now,
            line_starts,
            line_offset: heap.smi(script, LINE_OFFSET)?,
            map,
        };
        Some(self.known.entry(key).or_insert(Arc::new(read)).clone())
    }
}

pub(super) fn is_webassembly(heap: &Heap<'_>, script: Object) -> bool {
    const WASM: i32 = 3;
    heap.smi(script, TYPE) == Some(WASM)
}

/// Finds JavaScript's [line terminators](https://tc39.es/ecma262/#sec-line-terminators) in `source`.
fn line_starts(heap: &Heap<'_>, source: Object, length: u32) -> Option<Vec<u32>> {
    let (mut starts, mut passed, mut after_return) = (vec![0], 0, None);
    heap.visit_string(source, length, |part| {
        let mut add = |index: usize, terminator: u16| {
            let index = (passed + index) as u32;
            starts.pop_if(|_| terminator == 0x0a && after_return == Some(index));
            starts.extend((starts.len() <= MAX_LINES).then_some(index + 1));
            after_return = (terminator == 0x0d).then_some(index + 1);
        };
        passed += match part {
            Characters::Narrow(bytes) => {
                memchr::memchr2_iter(b'\n', b'\r', bytes).for_each(|index| add(index, bytes[index].into()));
                bytes.len()
            }
            Characters::Wide(units) => {
                for (index, unit) in units.iter().enumerate() {
                    if let unit @ (0x0a | 0x0d | 0x2028 | 0x2029) = u16::from_le_bytes(*unit) {
                        add(index, unit);
                    }
                }
                units.len()
            }
        };
    })?;
    (starts.len() <= MAX_LINES).then_some(starts)
}

impl Script {
    fn point(&self, character: u32) -> Option<Point> {
        let line = self.line_starts.partition_point(|start| *start <= character).checked_sub(1)?;
        Some((line as u32, character - self.line_starts[line]))
    }

    /// The file and the line of a character, by the source map if that covers it.
    pub(super) fn place(&self, character: u32) -> Option<(&Arc<str>, u32)> {
        let point = self.point(character)?;
        let own = || Some((&self.path, (point.0 + 1).checked_add_signed(self.line_offset)?));
        self.map.as_ref().and_then(|map| map.source(point)).or_else(own)
    }

    /// What a function was called before it was minified. Its `name` precedes its parameters at `start`.
    pub(super) fn original_name(&self, name: &str, start: u32) -> Option<&str> {
        let map = self.map.as_ref().filter(|_| !name.is_empty())?;
        map.name(self.point(start.checked_sub(name.encode_utf16().count() as u32)?)?)
    }
}
