//! The address ranges of functions, which the CFI gives even for stripped code.

use std::ops::Range;

use itertools::Itertools;

use super::cfi::Cfi;
use crate::pipeline::{ElfAddress, FileOffset, Segment, UnwindTables};

/// The code of each frame description entry of one file, by rising offset.
#[derive(Default)]
pub(crate) struct FunctionRanges(Vec<Range<FileOffset>>);

impl FunctionRanges {
    pub(in crate::unwind) fn new(tables: &UnwindTables) -> Self {
        let in_file = |addresses: Range<u64>| {
            let start = Segment::offset_of(&tables.segments, ElfAddress(addresses.start))?;
            Some(start..FileOffset(start.0.checked_add(addresses.end - addresses.start)?))
        };
        let sections = Cfi::both(tables);
        let ranges = sections.iter().flat_map(Cfi::ranges).filter_map(in_file).sorted_by_key(|it| it.start);
        Self(ranges.dedup_by(|a, b| a.start == b.start).collect())
    }

    /// The ranges that hold any of `offsets`, each once.
    pub(crate) fn holding(&self, offsets: &[FileOffset]) -> Vec<Range<FileOffset>> {
        let holding = |offset: &FileOffset| {
            let before = &self.0[..self.0.partition_point(|range| range.start <= *offset)];
            before.last().filter(|range| range.contains(offset)).cloned()
        };
        offsets.iter().filter_map(holding).sorted_unstable_by_key(|range| range.start).dedup().collect()
    }
}

/// Whether `.eh_frame` leaves out more of `text` than the few functions that start a C program.
pub(crate) fn leaves_code_out(tables: &UnwindTables, text: Range<u64>) -> bool {
    const START_UP_BYTES: u64 = 256;
    let ([eh_frame, _], mut covered) = (Cfi::both(tables), text.start);
    for range in eh_frame.ranges().filter(|range| text.contains(&range.start)) {
        if range.start.saturating_sub(covered) > START_UP_BYTES {
            return true;
        }
        covered = range.end.max(covered);
    }
    text.end.saturating_sub(covered) > START_UP_BYTES
}
