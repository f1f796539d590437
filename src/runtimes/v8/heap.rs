//! Reads the objects of V8's heap: [tagged values](https://v8.dev/blog/pointer-compression#value-tagging-in-v8),
//! types, arrays and strings.

use super::build::V8Build;
use crate::pipeline::Time;
use crate::runtimes::Memory;
use crate::runtimes::bounded::Budgeted;
use crate::runtimes::memory::ADDRESSES;

/// The most that is read for one sample: enough for the longest script. Each read counts as some bytes more.
const BYTES_PER_SAMPLE: u64 = 96 << 20;
const BYTES_PER_READ: u64 = 256;
const MAX_ARRAY_BYTES: u64 = 4 << 20;
/// How many parts a string may be joined from.
const MAX_STRING_PARTS: usize = 4096;

/// Types below this are strings, and their low bits say which sort.
const FIRST_NON_STRING: u32 = 128;
const REPRESENTATION: u32 = 7;
const SEQUENTIAL: u32 = 0;
const CONS: u32 = 1;
const EXTERNAL: u32 = 2;
const SLICED: u32 = 3;
const THIN: u32 = 5;
const ONE_BYTE: u32 = 8;
/// Such an external string does not hold the address of its characters.
const UNCACHED: u32 = 16;

/// The address of an object, without its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Object(u64);

impl Object {
    /// The object that `word` refers to, if it is a strong reference.
    pub(super) fn of(word: u64) -> Option<Self> {
        (word & 7 == 1 && ADDRESSES.contains(&word)).then(|| Self(word - 1))
    }

    pub(super) fn at(self, offset: u64) -> u64 {
        self.0 + offset
    }
}

/// The value of `word`, if it is a small integer.
pub(super) fn smi(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

/// A part of a string: Latin-1, or little-endian UTF-16.
pub(super) enum Characters<'a> {
    Narrow(&'a [u8]),
    Wide(&'a [[u8; 2]]),
}

/// A process's heap, while one sample is read.
pub(super) struct Heap<'a> {
    pub build: &'a V8Build,
    pub memory: Budgeted<'a>,
    pub now: Time,
}

impl<'a> Heap<'a> {
    pub(super) fn new(build: &'a V8Build, memory: &'a dyn Memory, now: Time) -> Self {
        Self { build, memory: Budgeted::new(memory, BYTES_PER_SAMPLE, BYTES_PER_READ), now }
    }

    pub(super) fn word(&self, object: Object, offset: u64) -> Option<u64> {
        self.memory.fixed(object.at(offset)).map(u64::from_le_bytes)
    }

    pub(super) fn int(&self, object: Object, offset: u64) -> Option<u32> {
        self.memory.fixed(object.at(offset)).map(u32::from_le_bytes)
    }

    pub(super) fn smi(&self, object: Object, offset: u64) -> Option<i32> {
        smi(self.word(object, offset)?)
    }

    pub(super) fn field(&self, object: Object, offset: u64) -> Option<Object> {
        Object::of(self.word(object, offset)?)
    }

    /// The type of the objects that have `map`.
    pub(super) fn type_in(&self, map: Object) -> Option<u32> {
        Some(self.int(map, 12)? & 0xffff)
    }

    /// An object that has been moved has none, since its first word then says where it went.
    pub(super) fn type_of(&self, object: Object) -> Option<u32> {
        self.type_in(self.field(object, 0)?)
    }

    pub(super) fn typed(&self, object: Object, wanted: u32) -> Option<Object> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// The number of elements of any sort of array.
    pub(super) fn length(&self, array: Object) -> Option<u64> {
        u64::try_from(self.smi(array, 8)?).ok().filter(|it| *it <= MAX_ARRAY_BYTES)
    }

    pub(super) fn element(&self, array: Object, index: u64) -> Option<u64> {
        (index < self.length(array)?).then(|| self.word(array, 16 + 8 * index))?
    }

    /// The object that an element refers to, strongly or weakly.
    pub(super) fn object_in(&self, array: Object, index: u64) -> Option<Object> {
        Object::of(self.element(array, index)? & !2)
    }

    pub(super) fn byte_array(&self, array: Object) -> Option<Vec<u8>> {
        self.memory.bytes(array.at(16), self.length(array)?)
    }

    pub(super) fn string_length(&self, string: Object) -> Option<u32> {
        (self.type_of(string)? < FIRST_NON_STRING).then(|| self.int(string, 12))?
    }

    /// Gives `visit` the first `limit` characters of `string`, part by part.
    pub(super) fn visit_string(
        &self,
        string: Object,
        limit: u32,
        mut visit: impl FnMut(Characters<'_>),
    ) -> Option<()> {
        let mut parts = vec![(string, 0u64, u64::from(self.string_length(string)?.min(limit)))];
        for _ in 0..MAX_STRING_PARTS {
            let Some((part, from, length)) = parts.pop() else { return Some(()) };
            let kind = self.type_of(part).filter(|it| *it < FIRST_NON_STRING)?;
            let characters = match kind & REPRESENTATION {
                SEQUENTIAL => part.at(16),
                EXTERNAL if kind & UNCACHED == 0 => {
                    self.word(part, 24).filter(|it| ADDRESSES.contains(it))?
                }
                CONS => {
                    let first = self.field(part, 16)?;
                    let first_length = u64::from(self.string_length(first)?);
                    let of_first = first_length.saturating_sub(from).min(length);
                    let both = [
                        (self.field(part, 24)?, from.saturating_sub(first_length), length - of_first),
                        (first, from, of_first),
                    ];
                    parts.extend(both.into_iter().filter(|(.., length)| *length > 0));
                    continue;
                }
                sort @ (SLICED | THIN) => {
                    let offset = if sort == SLICED { u64::try_from(self.smi(part, 24)?).ok()? } else { 0 };
                    parts.push((self.field(part, 16)?, from + offset, length));
                    continue;
                }
                _ => return None,
            };
            match kind & ONE_BYTE {
                0 => visit(Characters::Wide(
                    self.memory.bytes(characters + 2 * from, 2 * length)?.as_chunks().0,
                )),
                _ => visit(Characters::Narrow(&self.memory.bytes(characters + from, length)?)),
            }
        }
        None
    }

    /// The first `limit` characters of `string`.
    pub(super) fn text(&self, string: Object, limit: u32) -> Option<String> {
        let mut text = String::new();
        self.visit_string(string, limit, |part| {
            text += &match part {
                Characters::Narrow(bytes) => encoding_rs::mem::decode_latin1(bytes),
                Characters::Wide(units) => {
                    encoding_rs::UTF_16LE.decode_without_bom_handling(units.as_flattened()).0
                }
            };
        })?;
        Some(text)
    }
}
