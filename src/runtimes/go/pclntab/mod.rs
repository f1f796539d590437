//! Go's table of functions, lines and frame sizes, in the layouts from Go 1.18 on, for 64-bit
//! little-endian programs. The runtime needs it, so stripping leaves it in. See
//! <https://go.dev/src/runtime/symtab.go>.

mod locate;

use std::ops::Range;

use crate::formats::elf::Elf;
use crate::pipeline::{Bytes, ElfAddress};

/// A deeper chain of inlined calls is a cycle in a damaged table.
pub(super) const MAX_INLINING: usize = 256;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

// The words of the header. Most are the offsets of the table's parts.
const FUNCTION_COUNT: usize = 1;
const TEXT_START: usize = 3;
const NAMES: usize = 4;
const UNITS: usize = 5;
const FILES: usize = 6;
const VALUES: usize = 7;
const FUNCTIONS: usize = 8;

// Offsets in a function's record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILE_NUMBERS: usize = 20;
const LINES: usize = 24;
const VALUE_TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
/// From Go 1.20 on.
const START_LINE: usize = 36;

/// The runtime's `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINED_INDEX: usize = 2;
const INLINED_TREE: usize = 3;

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(index * 8..)?.first_chunk()?))
}

pub(super) struct Pclntab {
    bytes: Bytes,
    /// Where in `bytes` it begins.
    start: usize,
    /// The base address for the offsets of functions.
    text: u64,
    /// The file, and the base address for the offsets of funcdata.
    data: Option<(Elf, u64)>,
}

impl Pclntab {
    fn all(&self) -> &[u8] {
        &(*self.bytes).as_ref()[self.start..]
    }

    fn part(&self, header_word: usize) -> &[u8] {
        let part = word(self.all(), header_word).and_then(|offset| self.all().get(offset.try_into().ok()?..));
        part.unwrap_or_default()
    }

    fn is_from_1_20(&self) -> bool {
        u32_at(self.all(), 0) == Some(MAGIC_1_20)
    }

    /// The `functab`: each function's start and the offset of its record, and then the end of the last.
    fn index(&self) -> &[[u8; 8]] {
        let count = word(self.all(), FUNCTION_COUNT).and_then(|count| usize::try_from(count).ok());
        count.and_then(|count| self.part(FUNCTIONS).as_chunks().0.get(..=count)).unwrap_or_default()
    }

    fn start_of(&self, entry: &[u8; 8]) -> ElfAddress {
        ElfAddress(self.text.saturating_add(u32_at(entry, 0).unwrap_or_default().into()))
    }

    fn function(&self, number: usize) -> Option<Function<'_>> {
        let [entry, next] = self.index().get(number..)?.first_chunk()?;
        let (start, record) = (self.start_of(entry), self.part(FUNCTIONS).get(u32_at(entry, 4)? as usize..)?);
        let size = self.start_of(next).0.checked_sub(start.0)?.try_into().ok()?;
        Some(Function { table: self, record, start, size })
    }

    /// By rising address, unless the table is damaged.
    pub(super) fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.index().len()).filter_map(|number| self.function(number))
    }

    pub(super) fn function_at(&self, address: ElfAddress) -> Option<Function<'_>> {
        let number = self.index().partition_point(|entry| self.start_of(entry) <= address).checked_sub(1)?;
        self.function(number).filter(|function| function.start <= address)
    }

    /// The C string at `offset` in a part of the table. An offset into the middle of one gives `None`.
    fn text(&self, part: usize, offset: u32) -> Option<&[u8]> {
        let (before, text) = self.part(part).split_at_checked(offset as usize)?;
        let text = std::ffi::CStr::from_bytes_until_nul(&text[..text.len().min(64 << 10)]).ok()?.to_bytes();
        (before.last().is_none_or(|byte| *byte == 0) && !text.is_empty()).then_some(text)
    }

    /// The names of all functions, also of those that were only inlined.
    #[cfg(feature = "live")]
    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        let names = self.part(NAMES);
        names[..names.len().saturating_sub(self.part(UNITS).len())].split(|byte| *byte == 0)
    }

    pub(super) fn size(&self) -> usize {
        self.all().len()
    }
}

/// One `_func` record. A `distance` is a byte offset from the function's start.
pub(super) struct Function<'a> {
    table: &'a Pclntab,
    record: &'a [u8],
    pub start: ElfAddress,
    pub size: u32,
}

/// A call that was inlined.
pub(super) struct Inlined<'a> {
    pub name: &'a [u8],
    /// The distance of an instruction whose file and line are those of the call site.
    pub call: u32,
    /// As [`Function::start_line`].
    pub start_line: u32,
}

impl<'a> Function<'a> {
    /// The line of its `func` keyword; 0 before Go 1.20.
    pub(super) fn start_line(&self) -> u32 {
        u32_at(self.record, START_LINE).filter(|_| self.table.is_from_1_20()).unwrap_or(0)
    }

    pub(super) fn name(&self) -> Option<&'a [u8]> {
        self.table.text(NAMES, u32_at(self.record, NAME)?)
    }

    /// The size of `_func`'s fixed fields. They end in the bytes `funcID`, `flag`, padding and `nfuncdata`.
    fn fixed_size(&self) -> usize {
        if self.table.is_from_1_20() { 44 } else { 40 }
    }

    /// Whether it has the flag `SPWRITE`: assembly that sets the stack pointer in a way that no table shows.
    pub(super) fn switches_stacks(&self) -> bool {
        self.record.get(self.fixed_size() - 3).is_some_and(|flags| flags & 2 != 0)
    }

    /// Decodes the pc-value table whose offset is at `field` in the record. It has pairs of varints: the
    /// zigzag-encoded change of the value, and for how many instruction units it holds.
    fn values(&self, field: usize) -> impl Iterator<Item = (Range<u32>, i32)> + use<'a> {
        let offset = u32_at(self.record, field).filter(|offset| *offset != 0);
        let mut rest =
            offset.and_then(|offset| self.table.part(VALUES).get(offset as usize..)).unwrap_or_default();
        let (unit, size) = (self.table.all().get(6).map_or(1, |unit| u32::from(*unit)), self.size);
        let (mut end, mut value) = (0u32, -1i32);
        std::iter::from_fn(move || {
            let mut number = || u32::try_from(prost::encoding::decode_varint(&mut rest).ok()?).ok();
            let change = number().filter(|change| (*change != 0 || end == 0) && end < size)?;
            let start = end;
            end = start.checked_add(number()?.checked_mul(unit).filter(|length| *length > 0)?)?.min(size);
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            Some((start..end, value))
        })
    }

    fn value(&self, field: usize, distance: u32) -> Option<u32> {
        self.values(field).find(|(range, _)| range.contains(&distance))?.1.try_into().ok()
    }

    /// The `pcsp` table: for each range of code, how far the stack pointer is below the return address.
    pub(super) fn frame_sizes(&self) -> impl Iterator<Item = (Range<u32>, i32)> + use<'a> {
        self.values(FRAME_SIZES)
    }

    pub(super) fn line(&self, distance: u32) -> Option<u32> {
        self.value(LINES, distance)
    }

    pub(super) fn file(&self, distance: u32) -> Option<&'a [u8]> {
        let number = u32_at(self.record, UNIT)? as usize + self.value(FILE_NUMBERS, distance)? as usize;
        self.table.text(FILES, u32_at(self.table.part(UNITS), number * 4)?)
    }

    /// The innermost function that was inlined at `distance`.
    pub(super) fn inlined(&self, distance: u32) -> Option<Inlined<'a>> {
        let (fixed, tables) = (self.fixed_size(), u32_at(self.record, VALUE_TABLE_COUNT)? as usize);
        if tables <= INLINED_INDEX || usize::from(*self.record.get(fixed - 1)?) <= INLINED_TREE {
            return None;
        }
        let index = self.value(fixed + 4 * INLINED_INDEX, distance)?;
        let tree = u32_at(self.record, fixed + 4 * (tables + INLINED_TREE)).filter(|it| *it != u32::MAX)?;
        let (size, name) = if self.table.is_from_1_20() { (16, 4) } else { (20, 12) };
        let (file, data) = self.table.data.as_ref()?;
        let fields: [u8; 12] =
            file.bytes_at(data.checked_add(u64::from(tree) + u64::from(index) * size + name)?)?;
        Some(Inlined {
            name: self.table.text(NAMES, u32_at(&fields, 0)?)?,
            call: u32_at(&fields, 4)?,
            start_line: if self.table.is_from_1_20() { u32_at(&fields, 8)? } else { 0 },
        })
    }
}

pub(super) fn is_go(file: &Elf) -> bool {
    file.is_64 && file.endian == object::Endianness::Little && file.section(".go.buildinfo").is_some()
}
