//! The tables of an assembly's precompiled code. See
//! [`readytorun-format.md`](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/coreclr/botr/readytorun-format.md),
//! and [`nativeformatreader.h`](https://github.com/dotnet/runtime/blob/v10.0.0/src/coreclr/vm/nativeformatreader.h)
//! for its arrays and hash tables.

use std::cell::OnceCell;
use std::ops::RangeInclusive;

use super::bounds::Bounds;
use super::cursor::{Cursor, partition_point};
use super::image::Directory;
use super::signature::method_row;
use super::unwind::RuntimeFunction;
use crate::runtimes::Memory;

/// Those of .NET 8 to 10.
const MAJOR_VERSIONS: RangeInclusive<u32> = 9..=16;
const FIRST_WITH_PACKED_BOUNDS: u32 = 16;
const MAX_SECTIONS: u32 = 64;
const MAX_SECTION_BYTES: u32 = 16 << 20;
const MAX_METHODS: u32 = 1 << 21;
/// How much of a hash table is parsed, in times its size. Entries can share signatures.
const MAX_REREADS: usize = 4;

const RUNTIME_FUNCTIONS: u32 = 102;
const METHOD_DEF_ENTRY_POINTS: u32 = 103;
const DEBUG_INFO: u32 = 105;
const DELAY_LOAD_THUNKS: u32 = 106;
const INSTANCE_METHOD_ENTRY_POINTS: u32 = 109;
const HOT_COLD_MAP: u32 = 120;

pub(super) struct ReadyToRun {
    version: u32,
    sections: Vec<(u32, Directory)>,
    /// Sorted: the index of each method's first function, and its row, or 0 if it is another assembly's method.
    methods: OnceCell<Vec<(u32, u32)>>,
    debug_info: OnceCell<Vec<u8>>,
}

/// The precompiled method that a function is part of.
pub(super) struct Owner {
    /// Its first function, which the others follow.
    pub index: u32,
    pub start: u32,
    pub row: Option<u32>,
}

impl ReadyToRun {
    pub(super) fn parse(image: &dyn Memory, header: u64) -> Option<Self> {
        let [magic, version, _, count] = image.numbers(header)?;
        let version = version & 0xffff;
        (magic.to_le_bytes() == *b"RTR\0" && MAJOR_VERSIONS.contains(&version)).then_some(())?;
        let sections = (0..count.min(MAX_SECTIONS)).map(|index| {
            let [kind, address, size] = image.numbers(header + 16 + 12 * u64::from(index))?;
            Some((kind, [address, size]))
        });
        let sections = sections.collect::<Option<_>>()?;
        let tables = Self { version, sections, methods: OnceCell::new(), debug_info: OnceCell::new() };
        // A method's cold part would be taken for a funclet of the last method.
        (tables.section(HOT_COLD_MAP)[1] == 0).then_some(tables)
    }

    fn section(&self, kind: u32) -> Directory {
        self.sections.iter().find(|it| it.0 == kind).map_or([0, 0], |it| it.1)
    }

    fn read(&self, image: &dyn Memory, kind: u32) -> Option<Vec<u8>> {
        match self.section(kind) {
            [_, 0] => Some(Vec::new()),
            [address, size] => image.bytes(address.into(), size, MAX_SECTION_BYTES),
        }
    }

    fn function(&self, image: &dyn Memory, index: u32) -> Option<RuntimeFunction> {
        RuntimeFunction::read(image, self.section(RUNTIME_FUNCTIONS)[0].into(), index)
    }

    /// The function that holds `address`, and its index.
    pub(super) fn function_at(&self, image: &dyn Memory, address: u32) -> Option<(u32, RuntimeFunction)> {
        let count = self.section(RUNTIME_FUNCTIONS)[1] / RuntimeFunction::BYTES;
        let index =
            partition_point(count, |it| Some(self.function(image, it)?.start <= address))?.checked_sub(1)?;
        Some((index, self.function(image, index).filter(|it| address < it.end)?))
    }

    /// Whether `address` is in the stubs that bind a call when it is first made.
    pub(super) fn is_thunk(&self, address: u32) -> bool {
        let [start, size] = self.section(DELAY_LOAD_THUNKS);
        address.wrapping_sub(start) < size
    }

    pub(super) fn owner(&self, image: &dyn Memory, function: u32) -> Option<Owner> {
        // With a method missing, its code would get the name of the one before it. So it is all or none.
        let methods = self.methods.get_or_init(|| {
            let tables =
                self.read(image, METHOD_DEF_ENTRY_POINTS).zip(self.read(image, INSTANCE_METHOD_ENTRY_POINTS));
            tables.and_then(|(plain, generic)| list_methods(&plain, &generic)).unwrap_or_default()
        });
        let &(index, row) = methods[..methods.partition_point(|it| it.0 <= function)].last()?;
        Some(Owner { index, start: self.function(image, index)?.start, row: (row != 0).then_some(row) })
    }

    pub(super) fn bounds(&self, image: &dyn Memory, owner: &Owner) -> Option<Bounds> {
        let section = self.debug_info.get_or_init(|| self.read(image, DEBUG_INFO).unwrap_or_default());
        let mut entry = SparseArray::parse(section)?.get(owner.index)?;
        let at = section.len() - entry.0.len();
        // Methods with the same information share it.
        let start = match entry.native()? {
            0 => section.len() - entry.0.len(),
            distance => at.checked_sub(distance as usize)?,
        };
        let address = u64::from(self.section(DEBUG_INFO)[0]) + start as u64;
        Bounds::read(image, address, self.version >= FIRST_WITH_PACKED_BOUNDS)
    }
}

/// A `NativeArray`: for each 16 indices, a binary tree of the entries that exist.
struct SparseArray<'a> {
    length: u32,
    offset_bytes: usize,
    blocks: Cursor<'a>,
}

impl<'a> SparseArray<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut blocks = Cursor(bytes);
        let header = blocks.native()?;
        Some(Self { length: header >> 2, offset_bytes: 1 << (header & 3).min(2), blocks })
    }

    fn get(&self, index: u32) -> Option<Cursor<'a>> {
        let block = (index < self.length).then_some(index as usize / 16)?;
        let offset = self.blocks.at(block * self.offset_bytes)?.fixed(self.offset_bytes)?;
        let mut node = self.blocks.at(offset as usize)?;
        for bit in [8, 4, 2, 1] {
            let mut left = node;
            let value = left.native()?;
            node = match (index & bit != 0, value & 3) {
                (false, 1 | 3) => left,
                (true, 2 | 3) => node.at(value as usize >> 2)?,
                // A subtree with one entry is that entry, after its index.
                (_, 0) if value >> 2 == index % 16 => return Some(left),
                _ => return None,
            };
        }
        Some(node)
    }
}

/// An entry point begins with the index of its function. The lowest bits say whether fixups follow.
fn function_index(mut entry_point: Cursor<'_>) -> Option<u32> {
    entry_point.native().map(|it| it >> (1 + (it & 1)))
}

/// `plain` is an array by row. `generic` is a hash table of signatures, each followed by its entry point.
pub(super) fn list_methods(plain: &[u8], generic: &[u8]) -> Option<Vec<(u32, u32)>> {
    let mut methods = Vec::new();
    if let Some(array) = SparseArray::parse(plain) {
        let blocks = array.length.div_ceil(16) as usize;
        (array.length <= MAX_METHODS && blocks <= plain.len()).then_some(())?;
        for (entry, row) in (0..array.length).filter_map(|index| Some((array.get(index)?, index + 1))) {
            methods.push((function_index(entry)?, row));
        }
    }
    if let Some((header, buckets)) = generic.split_first() {
        // The buckets' offsets are followed by that of their end. An entry is a byte of its hash and a distance.
        let (width, count) = (1usize << (header & 3).min(2), 1usize << (header >> 2).min(31));
        let offset = |bucket: usize| Some(Cursor(buckets).at(bucket * width)?.fixed(width)? as usize);
        let (mut entries, end) = (Cursor(buckets).at(offset(0)?)?, offset(count)?);
        let mut budget = MAX_REREADS * generic.len();
        while buckets.len() - entries.0.len() < end {
            entries.byte()?;
            let at = buckets.len() - entries.0.len();
            let start = at.checked_add_signed(entries.native_signed()? as isize)?;
            let mut value = Cursor(buckets).at(start)?;
            let row = method_row(&mut value)?;
            budget = budget.checked_sub(buckets.len() - value.0.len() - start)?;
            methods.push((function_index(value)?, row));
        }
    }
    methods.sort_unstable();
    Some(methods)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 16 rows, the first is function 5 and the tenth function 2, which has fixups.
    const PLAIN: [u8; 7] = [128, 1, (3 << 2 | 3) << 1, 0, 10 << 1, 9 << 3, 9 << 1];
    /// One bucket, with `Row7<int>()` as function 3.
    const GENERIC: [u8; 10] = [0, 2, 4, 0xaa, 1 << 1, 0x04, 7, 1, 0x08, 6 << 1];

    #[test]
    fn methods_are_listed_by_their_first_function() {
        assert_eq!(list_methods(&PLAIN, &GENERIC), Some(vec![(2, 10), (3, 7), (5, 1)]));
    }

    #[test]
    fn one_unreadable_entry_leaves_all_unnamed() {
        assert_eq!(list_methods(&PLAIN, &GENERIC[..9]), None);
    }
}
