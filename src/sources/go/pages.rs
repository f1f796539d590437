//! Reads memory by whole pages and remembers them. The runtime keeps records of a kind side by side,
//! and a system call for each would take seconds for a hundred thousand goroutines.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

const PAGE_BYTES: usize = 4096;
const MAX_PAGES: usize = 256;

/// Fills a buffer from an address on, as far as it can, and says how far that is.
pub(crate) type Memory<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

pub(super) struct Pages<'a> {
    memory: Memory<'a>,
    /// By a page's address, its place in `buffer` and how much of it could be read.
    known: FxHashMap<u64, (usize, usize)>,
    buffer: Vec<u8>,
}

impl<'a> Pages<'a> {
    pub(super) fn new(memory: Memory<'a>) -> Self {
        Self { memory, known: FxHashMap::default(), buffer: Vec::new() }
    }

    /// What is read from now on is no older than this moment.
    pub(super) fn forget(&mut self) {
        self.known.clear();
    }

    pub(super) fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let next = address.checked_add(bytes.len() as u64)?;
            let within = next as usize % PAGE_BYTES;
            let rest = self.page(next - within as u64).get(within..).filter(|rest| !rest.is_empty())?;
            bytes.extend_from_slice(&rest[..rest.len().min(length - bytes.len())]);
        }
        Some(bytes)
    }

    fn page(&mut self, address: u64) -> &[u8] {
        if self.known.len() == MAX_PAGES {
            self.forget();
        }
        let free = self.known.len() * PAGE_BYTES;
        let (start, length) = match self.known.entry(address) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(slot) => {
                self.buffer.resize(self.buffer.len().max(free + PAGE_BYTES), 0);
                *slot.insert((free, (self.memory)(address, &mut self.buffer[free..free + PAGE_BYTES])))
            }
        };
        &self.buffer[start..start + length]
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_page_is_read_once_until_it_is_forgotten_and_nothing_past_what_can_be_read() {
        let reads = Cell::new(0);
        let memory = |address: u64, page: &mut [u8]| {
            reads.set(reads.get() + 1);
            page.fill(reads.get());
            if address < 8192 { page.len() } else { 1 }
        };
        let mut pages = Pages::new(&memory);
        assert_eq!([pages.read(4094, 3), pages.read(4095, 2)], [Some(vec![1, 1, 2]), Some(vec![1, 2])]);
        pages.forget();
        assert_eq!(
            [pages.read(8191, 2), pages.read(8191, 3), pages.read(u64::MAX, 2)],
            [Some(vec![3, 4]), None, None]
        );
    }
}
