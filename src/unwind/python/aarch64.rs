//! What reading Python needs to know of 64-bit Arm.

use std::ops::Range;

/// Where glibc and musl keep a thread's id, from its `pthread_t`.
pub(super) const TID_PLACES: [i64; 2] = [0xd0, 0x20];

/// Compilers split no cold part off a function here, since a conditional branch reaches only 1 MiB.
pub(super) fn cold_part(_: &Range<u64>, _: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Option<Range<u64>> {
    None
}
