//! The few symbols of a binary that tell what a thread waits for.

use std::ops::Range;
use std::sync::Arc;

use crate::pipeline::{FileOffset, Mapping, Segment};

/// What a function in a waiting thread's stack says of the wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It takes a lock whose waiters all sleep on a futex within the lock.
    Lock,
    /// It takes a lock whose waiters each sleep on a futex of their own.
    ParkingLock,
    /// The same, by the crate parking_lot. Waiters may park a little past the address of a lock that is aligned.
    ParkingLot { alignment: u64 },
    /// It takes a lock whose waiters an interpreter's scheduler puts to sleep and wakes, as Ruby's does. The thread
    /// that wakes one is handing over the interpreter, and need not have held the lock.
    ScheduledLock,
    /// It takes a lock of Python's, which also serves for events. Only Python's own frames tell which it is.
    PythonLock { parks: bool },
    /// It takes Python's global interpreter lock.
    Gil,
    /// It waits for an event, even if it does so with a lock's code.
    Idle,
    /// It makes the call for others, so its callers decide.
    Helper,
}

/// A binary's functions that take locks, and its global variables, which may be locks.
#[derive(Clone, Debug, Default)]
pub struct LockSymbols {
    /// The executable segments.
    pub(crate) segments: Vec<Segment>,
    /// Each list is sorted, by ELF addresses.
    pub(crate) functions: Vec<(Range<u64>, Role)>,
    pub(crate) variables: Vec<(Range<u64>, Arc<str>)>,
    /// Whether it is glibc, or a program that is linked with it.
    pub(crate) is_glibc: bool,
}

fn covering<T>(sorted: &[(Range<u64>, T)], address: u64) -> Option<&(Range<u64>, T)> {
    let before = &sorted[..sorted.partition_point(|(range, _)| range.start <= address)];
    before.last().filter(|(range, _)| range.contains(&address))
}

impl LockSymbols {
    pub(super) fn role_at(&self, offset: FileOffset) -> Option<Role> {
        covering(&self.functions, Segment::translate(&self.segments, offset)?.0).map(|(_, role)| *role)
    }

    /// The variable at `address` in a process that has the binary's code at `mapping`: its name, its size, and how
    /// far into it the address is.
    pub(super) fn variable_at(&self, address: u64, mapping: &Mapping) -> Option<(&Arc<str>, u64, u64)> {
        // A mapping begins at a page's start, which may be before its segment's.
        let segment =
            self.segments.iter().find(|it| mapping.offset.0 < it.offset.0.saturating_add(it.size))?;
        let segment_start = mapping.start.0.wrapping_sub(mapping.offset.0).wrapping_add(segment.offset.0);
        let address = address.wrapping_sub(segment_start).wrapping_add(segment.address.0);
        let (range, name) = covering(&self.variables, address)?;
        Some((name, range.end - range.start, address - range.start))
    }
}
