//! Tells whether an address is in Ruby's collected heap.
//!
//! The heap consists of pages that are aligned to their size. A page's first word points to its `heap_page`, which
//! points back to the page's first slot. See [`default.c`](https://github.com/ruby/ruby/blob/v3_4_0/gc/default/default.c).

use rustc_hash::FxHashSet;

use super::objects::Objects;

const MAX_SLOT_BYTES: u64 = 640;
const MAX_REMEMBERED: usize = 1 << 18;

/// The pages that have been found. They serve once the process has ended.
#[derive(Default)]
pub(super) struct HeapPages(FxHashSet<u64>);

/// The fields of a `heap_page` differ between versions. It has the size and the number of the slots among its
/// first, and they must fill the page.
fn is_described(objects: &Objects<'_>, page: u64, size: u64) -> bool {
    let Some(words) = objects.pointer(page).and_then(|it| objects.memory.words::<8>(it)) else {
        return false;
    };
    let (slot, count) = (words[0] & 0xffff, words[0] >> 16 & 0xffff);
    size.wrapping_sub(slot * count) <= 2 * MAX_SLOT_BYTES
        && words.iter().any(|it| (8..=8 + MAX_SLOT_BYTES).contains(&it.wrapping_sub(page)))
}

impl HeapPages {
    pub(super) fn contains(&mut self, objects: &Objects<'_>, address: u64) -> bool {
        let size = if objects.at.release < [3, 2, 0] { 16 << 10 } else { 64 << 10 };
        let page = address - address % size;
        if objects.word(address & !7).is_none() {
            return self.0.contains(&page);
        }
        let is_heap = is_described(objects, page, size);
        if is_heap && self.0.len() < MAX_REMEMBERED {
            self.0.insert(page);
        } else {
            self.0.remove(&page);
        }
        is_heap
    }
}
