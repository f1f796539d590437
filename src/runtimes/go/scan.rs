//! Finds the list of goroutines without symbols, by its shape.

use std::ops::Range;

use super::reader::word_at;
use crate::runtimes::Memory;

pub(super) const MAX_GOROUTINES: u64 = 1 << 24;
/// Go's `.bss` has only the variables that hold pointers, and is seldom larger than 1 MiB.
const MAX_SCANNED_BYTES: u64 = 16 << 20;
/// The offset of `sched.g`, which in every goroutine's `g` is its own address.
const ITSELF: u64 = 72;

/// Searching `.bss` is slow, so what it finds serves this many calls.
const USES_OF_A_SEARCH: u32 = 256;

/// Finds the slice `runtime.allgs`. The collector keeps an older copy of it, so the longest slice of goroutines is
/// taken.
#[derive(Default)]
pub(super) struct ListFinder {
    /// The addresses of the variables that held such a slice at the last search.
    places: Vec<u64>,
    uses_left: u32,
}

impl ListFinder {
    /// The address and the length of the list, whose slice lies somewhere in `variables`.
    pub(super) fn find(&mut self, memory: &dyn Memory, variables: Range<u64>) -> Option<(u64, u64)> {
        if self.uses_left == 0 {
            let start = variables.start.checked_next_multiple_of(8)?;
            let mut bytes = vec![0; variables.end.checked_sub(start)?.min(MAX_SCANNED_BYTES) as usize];
            memory.read(start, &mut bytes)?;
            let offsets =
                (0..bytes.len()).step_by(8).filter(|at| goroutines(memory, &bytes[*at..]).is_some());
            (self.places, self.uses_left) = (offsets.map(|at| start + at as u64).collect(), USES_OF_A_SEARCH);
        }
        let lists = self.places.iter().filter_map(|place| {
            let mut slice = [0; 24];
            memory.read(*place, &mut slice).and_then(|()| goroutines(memory, &slice))
        });
        let longest = lists.max_by_key(|(_, length)| *length);
        self.uses_left = if longest.is_some() { self.uses_left - 1 } else { 0 };
        longest
    }
}

/// The address and the length of the slice that `bytes` begin with, if it is one of goroutines.
fn goroutines(memory: &dyn Memory, bytes: &[u8]) -> Option<(u64, u64)> {
    let list = Some(word_at(bytes, 0)).filter(|list| *list != 0 && list % 8 == 0)?;
    let (length, capacity) = (word_at(bytes, 8), word_at(bytes, 16));
    let is_goroutine = |index: u64| {
        let g = memory.word(list.wrapping_add(8 * index));
        g.is_some_and(|g| g != 0 && g != list && memory.word(g.wrapping_add(ITSELF)) == Some(g))
    };
    (0 < length && length <= capacity && capacity <= MAX_GOROUTINES && is_goroutine(0)).then_some(())?;
    // `append` may have stored the new length, but not yet the new goroutine.
    let length = length - u64::from(!is_goroutine(length - 1));
    is_goroutine(length.checked_sub(1)?).then_some((list, length))
}
