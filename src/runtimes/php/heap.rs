//! Tells whether an address is in the heap of PHP's own allocator.
//!
//! A [heap](https://github.com/php/php-src/blob/master/Zend/zend_alloc.c) consists of chunks of 2 MiB, aligned to that,
//! whose first word points to it. Larger blocks have no header, and are in a list. So are the chunks that are kept for
//! the next request, whose headers are cleared. None of these structures is in a header file.

use std::ops::Range;

use crate::runtimes::Memory;

const CHUNK_BYTES: u64 = 2 << 20;
/// Where a heap is in its first chunk.
const HEAP_IN_CHUNK: u64 = 64;
const MAX_HEAP_WORDS: usize = 64;
/// The most blocks that are looked at for one address.
const MAX_BLOCKS: usize = 4096;

#[derive(Default)]
pub(super) struct Heaps {
    /// The chunk or block that was found last. Its last pages may be asked about after its process has ended.
    latest: Range<u64>,
}

impl Heaps {
    /// `inside` gives an address in a chunk of each heap, of which a thread-safe build has one for each thread.
    pub(super) fn contains(
        &mut self,
        memory: &dyn Memory,
        address: u64,
        inside: impl FnOnce() -> Vec<u64>,
    ) -> bool {
        let chunk = address / CHUNK_BYTES * CHUNK_BYTES;
        // All of a heap's blocks are aligned as chunks are, so this word is in the same block as the address.
        if memory.word(chunk).is_none() {
            return self.latest.contains(&address);
        }
        let found = heap_of(memory, chunk).map(|_| chunk..chunk.saturating_add(CHUNK_BYTES)).or_else(|| {
            let heaps = inside().into_iter().filter_map(|it| heap_of(memory, it / CHUNK_BYTES * CHUNK_BYTES));
            let blocks = heaps.filter_map(|heap| listed_blocks(memory, heap)).flatten();
            blocks.take(MAX_BLOCKS).find(|block| block.contains(&address))
        });
        found.map(|block| self.latest = block).is_some()
    }
}

/// The heap that `chunk` is a chunk of.
fn heap_of(memory: &dyn Memory, chunk: u64) -> Option<u64> {
    let heap = memory.pointer(chunk).filter(|it| it % CHUNK_BYTES == HEAP_IN_CHUNK)?;
    (memory.word(heap - HEAP_IN_CHUNK) == Some(heap)).then_some(heap)
}

/// A heap's huge blocks and its cached chunks. The fields before their lists vary by version and build, but the two
/// lists always stand around the pointer to the first chunk.
fn listed_blocks(memory: &dyn Memory, heap: u64) -> Option<impl Iterator<Item = Range<u64>>> {
    let fields: [u64; MAX_HEAP_WORDS] = memory.words(heap)?;
    let first_chunk = heap + 8 + 8 * fields[1..].iter().position(|it| *it == heap - HEAP_IN_CHUNK)? as u64;
    // A node has the block's address, its size and the next node.
    let huge = memory.list(first_chunk - 8, 16, MAX_BLOCKS).map_while(|node| {
        let [start, size] = memory.words(node)?;
        Some(start..start.checked_add(size)?)
    });
    Some(huge.chain(memory.list(first_chunk + 8, 8, MAX_BLOCKS).map(|chunk| chunk..chunk + CHUNK_BYTES)))
}
