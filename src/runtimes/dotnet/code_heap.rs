//! From an address to the method that the JIT compiler put there. See
//! [`ExecutionManager.md`](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/datacontracts/ExecutionManager.md).

use std::ops::Range;

use super::bounds::Bounds;
use super::layout::Layout;
use super::method_desc::MethodDesc;
use super::unwind::{RuntimeFunction, UnwindInfo};
use crate::runtimes::Memory;
use crate::runtimes::memory::ADDRESSES;

/// The range map has five levels of 256 entries, and this is the lowest bit of each level's index.
const LEVEL_SHIFTS: [u32; 5] = [49, 41, 33, 25, 17];
/// How many ranges can share 128 KiB.
const MAX_FRAGMENTS: usize = 64;
const MAX_CODE_BYTES: u32 = 1 << 20;
const MAX_FUNCLETS: u32 = 1024;

/// The flags of a `RangeSection`.
const COLLECTIBLE: u32 = 1;
const CODE_HEAP: u32 = 2;
const STUBS: u32 = 4;
/// In place of a pointer to its header, a stub has a number up to this.
const LAST_STUB_KIND: u64 = 0xf;

/// A nibble of the map covers a bucket, and eight of them make a unit.
const BUCKET_BYTES: u64 = 32;
const UNIT_BYTES: u64 = 8 * BUCKET_BYTES;

/// What the runtime has at an address.
pub(super) enum Block {
    Method(Box<JitMethod>),
    /// A ReadyToRun image, which begins here.
    Image(u64),
    /// A stub, or nothing that the runtime lists. It does not list all its stubs.
    Stub,
}

pub(super) struct JitMethod {
    pub start: u64,
    /// A copy, which still serves when the process has ended.
    pub code: Vec<u8>,
    /// The main body and then the funclets, by their offsets in `code`.
    pub functions: Vec<(Range<u32>, UnwindInfo)>,
    pub bounds: Bounds,
    pub description: Option<MethodDesc>,
    /// Whether the runtime may free it, and put another in its place.
    pub is_collectible: bool,
}

pub(super) struct RangeMap {
    pub layout: Layout,
    pub address: u64,
}

impl RangeMap {
    /// `None` if it cannot be read.
    pub(super) fn block_at(&self, memory: &dyn Memory, address: u64) -> Option<Block> {
        let layout = &self.layout;
        let Some(section) = self.section(memory, address)? else { return Some(Block::Stub) };
        let flags = layout.section_flags.number(memory, section, 4)?;
        if flags & STUBS != 0 {
            return Some(Block::Stub);
        } else if flags & CODE_HEAP == 0 {
            return layout.section_start.pointer(memory, section).map(Block::Image);
        }
        let heap = layout.section_heap.pointer(memory, section)?;
        let (base, map) =
            (layout.heap_base.pointer(memory, heap)?, layout.heap_nibble_map.pointer(memory, heap)?);
        let Some(start) = block_start(memory, map, address.checked_sub(base)?) else {
            return Some(Block::Stub);
        };
        if memory.word(base + start - 8)? <= LAST_STUB_KIND {
            return Some(Block::Stub);
        }
        let method = self.method(
            memory,
            (layout.section_start.pointer(memory, section)?, base + start),
            flags & COLLECTIBLE != 0,
        )?;
        (address - method.start < method.code.len() as u64).then(|| Block::Method(Box::new(method)))
    }

    fn section(&self, memory: &dyn Memory, address: u64) -> Option<Option<u64>> {
        let layout = &self.layout;
        // The lowest bit marks what can be unloaded.
        let follow = |slot: u64| memory.word(slot).map(|it| it & !1).filter(|it| *it < ADDRESSES.end);
        let mut node = self.address;
        for shift in LEVEL_SHIFTS {
            node = follow(node + 8 * (address >> shift & 0xff))?;
            if node == 0 {
                return Some(None);
            }
        }
        for _ in 0..MAX_FRAGMENTS {
            if (layout.fragment_start.word(memory, node)?..layout.fragment_end.word(memory, node)?)
                .contains(&address)
            {
                return layout.fragment_section.pointer(memory, node).map(Some);
            }
            node = follow(node + layout.fragment_next.offset())?;
            if node == 0 {
                return Some(None);
            }
        }
        None
    }

    /// The method that begins at `start`. The addresses in its unwind data count from `base`.
    fn method(
        &self,
        memory: &dyn Memory,
        (base, start): (u64, u64),
        is_collectible: bool,
    ) -> Option<JitMethod> {
        let (layout, offset) = (&self.layout, u32::try_from(start.checked_sub(base)?).ok()?);
        let header = memory.pointer(start - 8)?;
        let count =
            layout.header_function_count.number(memory, header, 4).filter(|it| *it <= MAX_FUNCLETS)?;
        let functions = (0..count).map(|index| {
            let function = RuntimeFunction::read(memory, header + layout.header_functions.offset(), index)?;
            let within = |address: u32| address.checked_sub(offset);
            let info = UnwindInfo::read(memory, base + u64::from(function.unwind_info))?;
            Some((within(function.start)?..within(function.end)?, info))
        });
        let functions: Vec<_> = functions.collect::<Option<_>>()?;
        functions.first().filter(|(main, _)| main.start == 0)?;
        // The header's first field leads to the debug information.
        let bounds = memory.pointer(header).and_then(|it| Bounds::of_jit(memory, it, layout));
        let description = MethodDesc::read(memory, layout, layout.header_method.pointer(memory, header)?);
        Some(JitMethod {
            start,
            code: memory.bytes(start, functions.last()?.0.end, MAX_CODE_BYTES)?,
            functions,
            bounds: bounds.unwrap_or_default(),
            is_collectible: is_collectible
                || matches!(description, Some(MethodDesc::Dynamic { can_be_freed: true, .. })),
            description,
        })
    }
}

/// The offset of the last block that begins at or before `offset`, by the nibble map at `map`.
///
/// A nibble is 0, or 1 plus a quarter of where in its bucket a block begins. The first bucket has a unit's
/// highest nibble. From .NET 10 on, a unit that one block covers has that block's offset instead, which is marked
/// by a lowest nibble above 8.
fn block_start(memory: &dyn Memory, map: u64, offset: u64) -> Option<u64> {
    let last = offset / UNIT_BYTES;
    for index in (last.saturating_sub(u64::from(MAX_CODE_BYTES) / UNIT_BYTES)..=last).rev() {
        let unit = u64::from(memory.number(map + 4 * index, 4)?);
        if unit & 15 > 8 {
            return Some((unit & !15) + 4 * ((unit & 15) - 9)).filter(|it| *it <= offset);
        }
        let starts = (0..8).rev().filter_map(|bucket| {
            let within = (unit >> (28 - 4 * bucket) & 15).checked_sub(1)?;
            Some(index * UNIT_BYTES + bucket * BUCKET_BYTES + 4 * within)
        });
        if let Some(start) = starts.into_iter().find(|it| *it <= offset) {
            return Some(start);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::bounded::memory_at;

    #[test]
    fn the_nibble_map_leads_back_to_a_start_in_both_forms() {
        // Blocks begin at 304 and 780.
        for covered in [0, 304 + 9] {
            let map = [0, 0x0500_0000, covered, 0x4000_0000].map(u32::to_le_bytes);
            let found =
                [302, 304, 600, 779, 780].map(|it| block_start(&memory_at(0, map.as_flattened()), 0, it));
            assert_eq!(found, [None, Some(304), Some(304), Some(304), Some(780)]);
        }
    }
}
