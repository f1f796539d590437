//! Address ranges, which may nest or overlap, searched by an address in them.

use gimli::Range;

pub(super) struct RangeIndex<T> {
    /// By rising start, each with the highest end of it and all before it.
    entries: Vec<(Range, u64, T)>,
}

impl<T> RangeIndex<T> {
    pub(super) fn new(mut ranges: Vec<(Range, T)>) -> Self {
        // Code that the linker discarded keeps its DWARF, at address 0.
        ranges.retain(|(range, _)| range.begin != 0 && range.begin < range.end);
        ranges.sort_by_key(|(range, _)| range.begin);
        let mut reach = 0;
        let entries = ranges.into_iter().map(|(range, value)| {
            reach = range.end.max(reach);
            (range, reach, value)
        });
        Self { entries: entries.collect() }
    }

    /// The values of the ranges that hold `address`, the one that begins last first.
    pub(super) fn find(&self, address: u64) -> impl Iterator<Item = &T> {
        let before = &self.entries[..self.entries.partition_point(|(range, ..)| range.begin <= address)];
        let reaching = before.iter().rev().take_while(move |(_, reach, _)| *reach > address);
        reaching.filter(move |(range, ..)| address < range.end).map(|(.., value)| value)
    }
}
