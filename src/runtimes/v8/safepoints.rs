//! Decodes the [safepoint table](https://github.com/v8/v8/blob/main/src/codegen/safepoint-table.h) that follows
//! optimized code, or [Maglev's](https://github.com/v8/v8/blob/main/src/codegen/maglev-safepoint-table.h).

use super::heap::Heap;

const MAX_CALLS: u32 = 1 << 16;
const MAGLEV_HEADER_BYTES: u64 = 16;

/// A call during which the code can be deoptimized.
pub(super) struct Call {
    /// The offset that it returns to, and that which it returns to once the code is deoptimized.
    pub offset: u32,
    pub trampoline: u32,
    /// The index of its deoptimization point.
    pub point: u32,
}

/// The calls in the table that follows the instructions at `end`.
pub(super) fn calls(heap: &Heap<'_>, end: u64, is_maglev: bool) -> Option<Vec<Call>> {
    let table = end.next_multiple_of(4);
    let count_at = table + heap.build.layout.safepoint_count;
    let header = u64::from_le_bytes(heap.memory.fixed(count_at)?);
    let (count, shape) = (header as u32, (header >> 32) as usize);
    if shape & 1 == 0 {
        return Some(Vec::new());
    }
    let [register_bytes, pc_bytes, point_bytes] = [1, 4, 7].map(|shift| shape >> shift & 7);
    let entry_bytes = 2 * pc_bytes + point_bytes + register_bytes + usize::from(is_maglev);
    (count <= MAX_CALLS && pc_bytes > 0).then_some(())?;
    let first = if is_maglev { table + MAGLEV_HEADER_BYTES } else { count_at + 8 };
    let entries = heap.memory.bytes(first, u64::from(count) * entry_bytes as u64)?;
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0u32, |sum, byte| sum << 8 | u32::from(*byte));
    let calls = entries.chunks_exact(entry_bytes).filter_map(|entry| {
        let (offset, rest) = entry.split_at(pc_bytes);
        let (point, rest) = rest.split_at(point_bytes);
        // These two are stored one too high, and are 0 at a call that cannot deoptimize.
        let (point, trampoline) = (number(point).checked_sub(1)?, number(&rest[..pc_bytes]).checked_sub(1)?);
        Some(Call { offset: number(offset), trampoline, point })
    });
    Some(calls.collect())
}
