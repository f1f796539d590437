//! What reading Python needs to know of 64-bit Arm.

use std::ops::Range;

/// Where the C library keeps the id of the thread `pthread`. musl's first word is that pointer again.
pub(super) fn tid_place(pthread: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    Some(pthread + if word(pthread)? == pthread { 0x20 } else { 0xd0 })
}

/// Compilers split no cold part off a function here, since a conditional branch reaches only 1 MiB.
pub(super) fn cold_part(_: &Range<u64>, _: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Option<Range<u64>> {
    None
}
