//! The map from offsets in a method's machine code to offsets in its IL. See
//! [`DebugInfo.md`](https://github.com/dotnet/runtime/blob/v10.0.0/docs/design/datacontracts/DebugInfo.md).

use super::cursor::Nibbles;
use super::layout::Layout;
use crate::runtimes::Memory;

const MAX_BOUNDS_BYTES: u32 = 256 << 10;
/// Room for four numbers of 11 nibbles.
const HEADER_BYTES: u32 = 22;
/// The IL offsets below this stand for the epilogue, the prologue and no IL at all.
const IL_BIAS: u32 = 3;
/// Marks a header of a method that a profiler has instrumented, which then has two maps.
const INSTRUMENTED: u32 = u32::MAX;

/// The flags in the first byte of the JIT compiler's debug information, each for a part that precedes the map.
const HAS_PATCHPOINTS: u32 = 1;
const HAS_RICH_INFO: u32 = 2;
const FIRST_WITH_PACKED_BOUNDS: u32 = 10;

#[derive(Default)]
pub(super) struct Bounds {
    bytes: Vec<u8>,
    /// Whether entries have a fixed number of bits, as from .NET 10 on.
    is_packed: bool,
}

impl Bounds {
    /// Reads debug information that the JIT compiler wrote.
    pub(super) fn of_jit(memory: &dyn Memory, address: u64, layout: &Layout) -> Option<Self> {
        let flags = memory.number(address, 1).filter(|it| it & !(HAS_PATCHPOINTS | HAS_RICH_INFO) == 0)?;
        let mut at = address + 1;
        if flags & HAS_PATCHPOINTS != 0 {
            at += layout.patchpoints_size.offset()
                + 4 * u64::from(layout.patchpoints_locals.number(memory, at, 4)?);
        }
        if flags & HAS_RICH_INFO != 0 {
            at += 4 + u64::from(memory.number(at, 4)?);
        }
        Self::read(memory, at, layout.version >= FIRST_WITH_PACKED_BOUNDS)
    }

    pub(super) fn read(memory: &dyn Memory, address: u64, is_packed: bool) -> Option<Self> {
        // The header's length is unknown, and the readable memory may end soon after it.
        let header = (1..=HEADER_BYTES).rev().find_map(|it| memory.bytes(address, it, HEADER_BYTES))?;
        let mut header = Nibbles::new(&header);
        let (skipped, length) = match header.number()? {
            INSTRUMENTED => (header.number()?, header.number()?),
            length => (0, length),
        };
        let _variables_length = header.number()?;
        let start = address + header.bytes_taken() as u64 + u64::from(skipped);
        Some(Self { bytes: memory.bytes(start, length, MAX_BOUNDS_BYTES)?, is_packed })
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The IL offset of the latest statement that begins at or before `offset`.
    pub(super) fn il_offset(&self, offset: u32) -> Option<u32> {
        let mut nibbles = Nibbles::new(&self.bytes);
        let count = nibbles.number()?;
        let widths = if self.is_packed { Some([nibbles.number()?, nibbles.number()?]) } else { None };
        let mut bits =
            self.bytes[nibbles.bytes_taken()..].iter().flat_map(|it| (0..8).map(move |bit| it >> bit & 1));
        let mut take = |last_bit: u32| {
            (last_bit < 32).then_some(())?;
            (0..=last_bit).try_fold(0, |sum, bit| Some(sum | u32::from(bits.next()?) << bit))
        };
        let (mut start, mut found) = (0u32, 0);
        for _ in 0..count {
            let [step, il, _kind] = match widths {
                Some([step, il]) => take(1).and_then(|kind| Some([take(step)?, take(il)?, kind]))?,
                None => [nibbles.number()?, nibbles.number()?, nibbles.number()?],
            };
            start = start.checked_add(step)?;
            if start > offset {
                break;
            }
            found = il.checked_sub(IL_BIAS).unwrap_or(found);
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::bounded::memory_at;

    /// Both have the prologue at 0, IL 1 at 4, IL 4 at 6, and the epilogue at 7.
    const NIBBLES: [u8; 7] = [0x04, 0x21, 0x44, 0x22, 0x27, 0x01, 0x02];
    const PACKED: [u8; 6] = [0x24, 0x02, 0x22, 0x92, 0xea, 0x06];

    #[test]
    fn both_encodings_give_the_latest_statement() {
        for (bytes, is_packed) in [(&NIBBLES[..], false), (&PACKED, true)] {
            let bounds = Bounds { bytes: bytes.into(), is_packed };
            assert_eq!([0, 3, 4, 6, 9].map(|it| bounds.il_offset(it).unwrap()), [0, 0, 1, 4, 4]);
        }
    }

    #[test]
    fn what_precedes_the_map_is_skipped() {
        let mut patchpoints = [0; 40];
        patchpoints[8] = 2;
        let info = [&[3][..], &patchpoints, &[1, 0, 0, 0, 0xff], &[0x07], &NIBBLES].concat();
        let layout = Layout::new(8, &serde_json::Value::Null).unwrap();
        assert_eq!(Bounds::of_jit(&memory_at(0, &info), 0, &layout).unwrap().bytes, NIBBLES);
    }
}
