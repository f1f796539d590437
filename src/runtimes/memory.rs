//! Another process's memory, which changes while it is read and may hold anything.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::pipeline::AddressSpace;

/// What can be a pointer in user space. Small sums with these do not overflow.
pub(super) const ADDRESSES: Range<u64> = 4096..1 << 56;

const PAGE_BYTES: usize = 4096;
const MAX_PAGES: usize = 1024;

/// Where a process with this load `bias` has a file's `address`. The result is below the end of [`ADDRESSES`], so that
/// small offsets can be added to it whatever the file claims.
pub(super) fn loaded(address: u64, bias: u64) -> u64 {
    address.wrapping_add(bias) % ADDRESSES.end
}

/// A process's memory.
pub trait Memory {
    /// Fills `bytes` with what is at `address`, if all of that can be read.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()>;

    /// The little-endian word at `address`.
    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// Fills equal parts of `bytes` from the first of `addresses`, as many as it can read at once, and returns how many
    /// that were. There are from 1 to 1,024 addresses.
    fn read_many(&self, _addresses: &[u64], _bytes: &mut [u8]) -> usize {
        0
    }

    /// Says that `addresses` are about to be read, so that their pages can be cached with one system call.
    fn prefetch(&self, _addresses: &mut dyn Iterator<Item = u64>) {}

    /// Drops cached pages, so that later reads see the memory as it is then.
    fn refresh(&self) {}

    /// The regular file that the process has at `path`, if its user may read that and it has at most `max_bytes`.
    fn file(&self, _path: &Path, _max_bytes: u64) -> Option<Vec<u8>> {
        None
    }

    /// The process's executable mappings when the sample was taken. Their files can be read after it has ended.
    /// Only [`Instance::complete`](super::Instance::complete) is given them.
    fn code(&self) -> Option<&AddressSpace> {
        None
    }
}

impl dyn Memory + '_ {
    /// A little-endian number of up to four bytes.
    pub(super) fn number(&self, address: u64, bytes: usize) -> Option<u32> {
        let mut all = [0; 4];
        self.read(address, &mut all[..bytes]).map(|()| u32::from_le_bytes(all))
    }

    /// The word at `address`, unless that is null or cannot be an address.
    pub(super) fn pointer(&self, address: u64) -> Option<u64> {
        self.word(address).filter(|it| ADDRESSES.contains(it))
    }
}

impl<F: Fn(u64, &mut [u8]) -> Option<()>> Memory for F {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self(address, bytes)
    }
}

/// The pages that have been read since the last refresh. A read costs about as much for a page as
/// for a word, and what lies in one page is then seen as of one moment.
#[derive(Default)]
pub(crate) struct Pages(RefCell<Held>);

#[derive(Default)]
struct Held {
    /// By number, a page's index in `bytes`, or `None` if it cannot be read.
    index: FxHashMap<u64, Option<usize>>,
    bytes: Vec<[u8; PAGE_BYTES]>,
}

struct Paged<'a, M>(&'a Pages, M);

impl Pages {
    /// `memory`, read a page at a time.
    pub(crate) fn of(&self, memory: impl Memory) -> impl Memory {
        let paged = Paged(self, memory);
        paged.refresh();
        paged
    }
}

impl<M: Memory> Memory for Paged<'_, M> {
    fn read(&self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        if bytes.len() > PAGE_BYTES {
            return self.1.read(address, bytes);
        }
        let Held { index, bytes: pages } = &mut *self.0.0.borrow_mut();
        while !bytes.is_empty() {
            if index.len() >= MAX_PAGES {
                index.clear();
            }
            let (number, within) = (address / PAGE_BYTES as u64, address as usize % PAGE_BYTES);
            let free = index.len();
            let page = *index.entry(number).or_insert_with(|| {
                pages.resize(pages.len().max(free + 1), [0; PAGE_BYTES]);
                self.1.read(number * PAGE_BYTES as u64, &mut pages[free]).map(|()| free)
            });
            let part = bytes.split_off_mut(..bytes.len().min(PAGE_BYTES - within))?;
            part.copy_from_slice(&pages[page?][within..][..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }

    fn prefetch(&self, addresses: &mut dyn Iterator<Item = u64>) {
        let Held { index, bytes: pages } = &mut *self.0.0.borrow_mut();
        let numbers = addresses.filter(|it| ADDRESSES.contains(it)).map(|it| it / PAGE_BYTES as u64);
        let missing = numbers.filter(|it| !index.contains_key(it)).sorted_unstable().dedup();
        let free = index.len();
        let starts: Vec<_> = missing.take(MAX_PAGES - free).map(|it| it * PAGE_BYTES as u64).collect();
        if !starts.is_empty() {
            pages.resize(pages.len().max(free + starts.len()), [0; PAGE_BYTES]);
            let read = self.1.read_many(&starts, pages[free..][..starts.len()].as_flattened_mut());
            index.extend((0..read).map(|at| (starts[at] / PAGE_BYTES as u64, Some(free + at))));
        }
    }

    fn refresh(&self) {
        self.0.0.borrow_mut().index.clear();
    }

    fn file(&self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        self.1.file(path, max_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn each_page_is_read_once_until_a_refresh() {
        let (reads, pages) = (Cell::new(0), Pages::default());
        let memory = pages.of(|address: u64, bytes: &mut [u8]| {
            reads.set(reads.get() + 1);
            (address < 0x3000).then(|| bytes.fill((address >> 12) as u8))
        });
        let mut bytes = [0; 4];
        for _ in 0..2 {
            assert_eq!((memory.read(0x1ffe, &mut bytes), bytes), (Some(()), [1, 1, 2, 2]));
            assert_eq!(memory.read(0x2ffe, &mut bytes), None);
        }
        assert_eq!(reads.get(), 3);
        memory.refresh();
        memory.read(0x1000, &mut bytes);
        assert_eq!(reads.get(), 4);
    }

    /// Each page is filled with its number, and those from the fourth on cannot be read. It counts its calls.
    struct Numbered<'a>(&'a Cell<usize>);

    impl Memory for Numbered<'_> {
        fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
            (self.read_many(&[address], bytes) == 1).then_some(())
        }

        fn read_many(&self, addresses: &[u64], bytes: &mut [u8]) -> usize {
            self.0.set(self.0.get() + 1);
            let parts = addresses.iter().take_while(|it| **it < 0x4000).zip(bytes.chunks_mut(PAGE_BYTES));
            parts.fold(0, |count, (address, page)| {
                page.fill((address >> 12) as u8);
                count + 1
            })
        }
    }

    #[test]
    fn prefetched_pages_take_one_call_up_to_the_first_that_is_missing() {
        let (calls, pages) = (Cell::new(0), Pages::default());
        let memory: &dyn Memory = &pages.of(Numbered(&calls));
        memory.word(0x2000);
        memory.prefetch(&mut [0x3008, 0, 0x9000, 0x1010, 0x2000, 0x1020].into_iter());
        assert_eq!([0x1000, 0x2000, 0x3000].map(|it| memory.number(it, 1)), [Some(1), Some(2), Some(3)]);
        assert_eq!((calls.get(), memory.word(0x9000)), (2, None));
    }
}
