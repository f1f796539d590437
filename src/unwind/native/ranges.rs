//! The address ranges of functions, which the CFI gives even for stripped code.

use std::ops::Range;

use super::cfi::{Cfi, CfiKind};
use crate::pipeline::{FileOffset, UnwindTables};

/// The code of each frame description entry of one file, by rising offset.
#[derive(Default)]
pub(crate) struct FunctionRanges(Vec<Range<FileOffset>>);

impl FunctionRanges {
    pub(crate) fn new(tables: &UnwindTables) -> Self {
        let in_file = |addresses: Range<u64>| {
            tables.segments.iter().find_map(|segment| {
                let within =
                    addresses.start.checked_sub(segment.address.0).filter(|it| *it < segment.size)?;
                let start = segment.offset.0.checked_add(within)?;
                Some(FileOffset(start)..FileOffset(start.checked_add(addresses.end - addresses.start)?))
            })
        };
        let mut ranges = Vec::new();
        for (section, kind) in
            [(&tables.eh_frame, CfiKind::EhFrame), (&tables.debug_frame, CfiKind::DebugFrame)]
        {
            let cfi = Cfi::new(section.clone(), kind, tables.arch, &tables.segments);
            ranges.extend(cfi.ranges().filter_map(in_file));
        }
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by_key(|range| range.start);
        Self(ranges)
    }

    /// The ranges that hold any of `offsets`, each once.
    pub(crate) fn holding(&self, offsets: &[FileOffset]) -> Vec<Range<FileOffset>> {
        let holding = |offset: &FileOffset| {
            let before = &self.0[..self.0.partition_point(|range| range.start <= *offset)];
            before.last().filter(|range| range.contains(offset)).cloned()
        };
        let mut ranges: Vec<_> = offsets.iter().filter_map(holding).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup();
        ranges
    }
}
