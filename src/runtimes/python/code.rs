//! Code objects, each of which is read once, and the names that they give to frames.

use std::sync::Arc;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::frames::{INTERPRETED, RawFrame, UNPLACED};
use super::lines::Lines;
use super::objects::{Kind, Objects, as_pointer};
use super::plumbing::PYTHON;
use super::qualified::QualifiedNames;
use super::{Interpreter, Offsets};
use crate::pipeline::{Anchor, Location, ManagedFrame, Symbol};
use crate::runtimes::locations::managed_location;

const MAX_CODES: usize = 32_768;
const MAX_TABLE_BYTES: u64 = 4 << 20;
/// The bits of a code id that are hashed from the objects that the code object points to.
const INDIRECT: u64 = 0xffff;

impl Offsets {
    /// The offsets of the fields that are hashed into a code object's id.
    pub(super) fn id_fields(&self) -> [u64; 4] {
        [self.code_qualified, self.code_file, self.code_first_line, self.code_serial]
    }

    /// Before 3.12 a code object has no serial number, and a new one often reuses all the addresses of a
    /// freed one. So the id also covers these words: a pointer's offset, then an offset in its target.
    pub(super) fn indirect_id_fields(&self) -> Option<[[u64; 2]; 3]> {
        (self.minor < 12).then_some([
            [self.code_name, self.text_hash],
            [self.code_file, self.text_hash],
            [self.code_lines, self.bytes_data],
        ])
    }
}

fn mix_id(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A hash that identifies the code object at `code`, even when its address is reused.
pub(super) fn code_id(objects: &Objects<'_>, code: u64) -> Option<u64> {
    let add_field = |hash, at: u64| Some(mix_id(hash, objects.word(code + at)?));
    let direct = objects.at.id_fields().into_iter().try_fold(code, add_field)?;
    let indirect = objects.at.indirect_id_fields().and_then(|places| {
        let word = |[pointer, at]: [u64; 2]| objects.word(objects.pointer(code + pointer)? + at);
        places.into_iter().try_fold(0, |hash, place| Some(mix_id(hash, word(place)?)))
    });
    Some(direct & !INDIRECT | indirect.map_or(0, |hash| hash >> 48 | 1))
}

struct Code {
    /// `None` for the shim frame that the interpreter pushes before it calls an `__init__`.
    function: Option<Symbol>,
    lines: Lines,
    locations: FxHashMap<u32, Arc<Location>>,
}

/// The code objects that were met last, by id.
pub(super) struct Codes {
    known: LruCache<u64, Code, FxBuildHasher>,
    qualified: QualifiedNames,
}

impl Default for Codes {
    fn default() -> Self {
        Self { known: LruCache::unbounded_with_hasher(FxBuildHasher), qualified: QualifiedNames::default() }
    }
}

impl Codes {
    /// Appends `raw` with names and lines. Returns `None` at the first frame that is not valid.
    pub(super) fn name(
        &mut self,
        interpreter: &Interpreter,
        objects: &Objects<'_>,
        raw: &[RawFrame],
        frames: &mut Vec<ManagedFrame>,
    ) -> Option<()> {
        let first = frames.len();
        for frame in raw {
            if frame.code != 0 {
                let read = || Code::read(objects, interpreter, frame, &mut self.qualified).ok_or(());
                let code = self.known.try_get_or_insert_mut(frame.code_id, read).ok()?;
                if code.function.is_some() {
                    let location = code.location(frame.instruction)?;
                    frames.push(ManagedFrame { location, anchor: Anchor::Caller });
                }
                if self.known.len() > MAX_CODES {
                    self.known.pop_lru();
                }
            }
            if let Some(last) = frames[first..].last_mut().filter(|last| last.anchor == Anchor::Caller) {
                last.anchor = match frame.caller {
                    INTERPRETED => Anchor::Caller,
                    UNPLACED => Anchor::Loop,
                    state => Anchor::Stack(state),
                };
            }
        }
        Some(())
    }
}

impl Code {
    fn read(
        objects: &Objects<'_>,
        interpreter: &Interpreter,
        frame: &RawFrame,
        qualified: &mut QualifiedNames,
    ) -> Option<Self> {
        let (at, code) = (objects.at, as_pointer(frame.code)?);
        let is_code =
            Some(objects.type_of(code)?) == interpreter.code_type() || objects.kind(code) == Kind::Code;
        // BPF cannot fault pages in. If it could not read those objects, the id lacks their bits.
        let compared = if frame.code_id & INDIRECT == 0 { !INDIRECT } else { !0 };
        (is_code && code_id(objects, code)? & compared == frame.code_id).then_some(())?;

        let [name, file, table] =
            [at.code_qualified, at.code_file, at.code_lines].map(|it| objects.pointer(code + it));
        let (name, file, table) = (name?, file?, table?);
        let first_line = objects.int(code + at.code_first_line)?;
        let length = objects.length(table).filter(|length| *length <= MAX_TABLE_BYTES)?;
        let lines = Lines::parse(at.minor, first_line, &objects.bytes(table + at.bytes_data, length)?)?;
        let (plain, path) = (objects.text(name)?, objects.text(file)?);
        let found =
            as_pointer(frame.globals).and_then(|globals| qualified.of(objects, globals, code, &plain));
        let line = first_line.try_into().unwrap_or(0);
        let function = Symbol {
            file: Some(path.into()),
            line,
            start_line: line,
            ..Symbol::of(found.unwrap_or_else(|| plain.into()))
        };
        Some(Self { function: (name != file).then_some(function), lines, locations: FxHashMap::default() })
    }

    fn location(&mut self, instruction: i64) -> Option<Arc<Location>> {
        let function = self.function.as_ref()?;
        let line = match instruction {
            -2..0 => function.line,
            _ => self.lines.at(instruction.try_into().ok()?)?,
        };
        let location = self
            .locations
            .entry(line)
            .or_insert_with(|| managed_location(&PYTHON, vec![Symbol { line, ..function.clone() }]));
        Some(location.clone())
    }
}
