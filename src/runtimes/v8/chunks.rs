//! Tells whether an address is in V8's collected heap.
//!
//! The heap consists of [chunks](https://github.com/v8/v8/blob/main/src/heap/memory-chunk.h) that are aligned to
//! 256 KiB. Most have that size, and each large object has a longer one.

use std::ops::Range;

use crate::runtimes::Memory;

pub(super) const ALIGNMENT: u64 = 256 << 10;
/// How many possible starts before an address are tried, beside that of the latest chunk.
const MAX_STARTS: u64 = 32;
const MAX_HEADER_BYTES: u64 = 32 << 10;
/// A chunk of code ends in a guard page, and a large one is rounded up to pages.
const MAX_TRAILER_BYTES: u64 = 8 << 10;

#[derive(Default)]
pub(super) struct Chunks {
    /// The latest large chunk. Its pages are mostly touched in turn, ever further from its header.
    large: Range<u64>,
}

/// The size of the chunk at `start`, if there is one. Its header, or from Node.js 22 on the metadata that its
/// second word points to, has the size and the bounds of its objects. Their order differs between versions.
fn chunk_size(memory: &dyn Memory, start: u64) -> Option<u64> {
    let size_at = |address: u64| {
        let words: [u64; 16] = memory.words(address)?;
        let mut offsets = words.iter().map(|word| word.wrapping_sub(start));
        offsets.clone().find(|first| (1..MAX_HEADER_BYTES).contains(first))?;
        offsets.find_map(|end| {
            let is_size =
                |size: &u64| size.is_multiple_of(4096) && size.wrapping_sub(end) <= MAX_TRAILER_BYTES;
            words.into_iter().find(is_size).filter(|_| (MAX_HEADER_BYTES..1 << 36).contains(&end))
        })
    };
    size_at(start).or_else(|| size_at(memory.pointer(start + 8)?))
}

impl Chunks {
    pub(super) fn contains(&mut self, memory: &dyn Memory, address: u64) -> bool {
        let near = (0..MAX_STARTS)
            .map_while(|back| (address / ALIGNMENT).checked_sub(back))
            .map(|it| it * ALIGNMENT);
        // A chunk has no holes, so the search ends at memory that is not mapped.
        let near = near.take_while(|start| memory.word(*start).is_some());
        let mut starts = self.large.contains(&address).then_some(self.large.start).into_iter().chain(near);
        let Some(chunk) = starts.find_map(|start| Some(start..start + chunk_size(memory, start)?)) else {
            return false;
        };
        if chunk.end - chunk.start > ALIGNMENT {
            self.large = chunk.clone();
        }
        chunk.contains(&address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_chunk_is_found_from_any_of_its_pages_in_turn() {
        const START: u64 = 100 * ALIGNMENT;
        const SIZE: u64 = 50 * ALIGNMENT;
        let memory = |address: u64, bytes: &mut [u8]| {
            for (word, address) in bytes.as_chunks_mut().0.iter_mut().zip((address..).step_by(8)) {
                let words =
                    [(START + 8, 0x5000), (0x5030, SIZE), (0x5038, START + SIZE - 24), (0x5048, START + 64)];
                *word = words.iter().find(|it| it.0 == address).map_or(0, |it| it.1).to_le_bytes();
            }
            Some(())
        };
        let mut chunks = Chunks::default();
        let found = [START - 1, START + ALIGNMENT, START + SIZE - 1, START + SIZE]
            .map(|it| chunks.contains(&memory, it));
        assert_eq!(found, [false, true, true, false]);
    }
}
