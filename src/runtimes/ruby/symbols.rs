//! Finds the text of an `ID`, by which Ruby knows the name of a method or a variable.
//! See `get_id_serial_entry` in [`symbol.c`](https://github.com/ruby/ruby/blob/v3_4_0/symbol.c).

use std::cell::Cell;
use std::ops::Range;

use super::objects::Objects;

/// Where `ruby_global_symbols` has its array of arrays, each of which has a string and a symbol for 512 IDs.
const IDS: u64 = 16;
const IDS_PER_ARRAY: u64 = 512;
/// An ID that is no operator has its scope in so many bits, below its serial number.
const SCOPE_BITS: u32 = 4;
const MAX_SEARCH_BYTES: u64 = 1 << 20;

/// One process's `ruby_global_symbols`. Distributions strip its symbol, so it is sought among the binary's data.
pub(super) struct Symbols {
    data: Range<u64>,
    found: Cell<Option<u64>>,
}

fn text_in(objects: &Objects<'_>, table: u64, id: u64) -> Option<String> {
    let serial = if id > objects.at.last_operator { id >> SCOPE_BITS } else { id };
    let array = objects.element(objects.word(table.wrapping_add(IDS))?, serial / IDS_PER_ARRAY)?;
    objects.text(objects.element(array, 2 * (serial % IDS_PER_ARRAY))?)
}

impl Symbols {
    /// `data` is where the process has the section `.data`.
    pub(super) fn new(data: Range<u64>) -> Self {
        Self { data, found: Cell::new(None) }
    }

    pub(super) fn text(&self, objects: &Objects<'_>, id: u64) -> Option<String> {
        if self.found.get().is_none() {
            // The ID of an operator of one character is that character.
            let is_table = |table: &u64| text_in(objects, *table, b'+'.into()).is_some_and(|it| it == "+");
            self.found.set(self.data.clone().take(MAX_SEARCH_BYTES as usize).step_by(8).find(is_table));
        }
        text_in(objects, self.found.get()?, id)
    }
}
