//! Finds the list of goroutines without symbols, by its shape.

use std::ops::Range;

use super::reader::word_at;
use crate::runtimes::Memory;

pub(super) const MAX_GOROUTINES: u64 = 1 << 24;
/// Go's `.bss` has only the variables that hold pointers, and is seldom larger than 1 MiB.
const MAX_SCANNED_BYTES: u64 = 16 << 20;
/// The offset of `sched.g`, which in every goroutine's `g` is its own address.
const ITSELF: u64 = 72;

/// The address and the length of the slice `runtime.allgs`, which lies somewhere in `variables`. The collector
/// keeps an older copy of it, so the longest slice of goroutines is taken.
pub(super) fn goroutine_list(memory: &dyn Memory, variables: Range<u64>) -> Option<(u64, u64)> {
    let start = variables.start.checked_next_multiple_of(8)?;
    let mut bytes = vec![0; variables.end.checked_sub(start)?.min(MAX_SCANNED_BYTES) as usize];
    memory.read(start, &mut bytes)?;
    let is_goroutine = |list: u64, index: u64| {
        let g = memory.word(list.wrapping_add(8 * index));
        g.is_some_and(|g| g != 0 && g != list && memory.word(g.wrapping_add(ITSELF)) == Some(g))
    };
    let slices = (0..bytes.len()).step_by(8).map(|at| [0, 8, 16].map(|field| word_at(&bytes, at + field)));
    let lists = slices.filter_map(|[list, length, capacity]| {
        let is_slice =
            list != 0 && list % 8 == 0 && 0 < length && length <= capacity && capacity <= MAX_GOROUTINES;
        (is_slice && is_goroutine(list, 0)).then_some(())?;
        // `append` may have stored the new length, but not yet the new goroutine.
        let length = length - u64::from(!is_goroutine(list, length - 1));
        is_goroutine(list, length.checked_sub(1)?).then_some((list, length))
    });
    lists.max_by_key(|(_, length)| *length)
}
