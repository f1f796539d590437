//! What a live source knows of a sample that waits on a futex, or that ends such a wait.

use crate::pipeline::{Time, ViewId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Futex {
    Wait(FutexWait),
    /// The sample's thread woke the thread `waiter`, which had waited `since` then. It comes before that wait.
    Release {
        waiter: u32,
        since: Time,
    },
}

/// The call's arguments are as in [futex(2)](https://man7.org/linux/man-pages/man2/futex.2.html).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FutexWait {
    /// `None` if it waits on several.
    pub address: Option<u64>,
    pub operation: u32,
    /// The value that the futex had when the thread went to sleep.
    pub expected: u32,
    /// If the futex is parking_lot's, the address of the lock that the thread is parked on; 0 if it was not read.
    pub parked_on: u64,
    pub since: Time,
    pub end: End,
    /// The view `lock-holders`, if the wait is to be charged there too.
    pub holders: Option<ViewId>,
    /// Whether the samples there get the label `waiter_tid`, by which they are matched to slow calls. Other runs
    /// do without, since each pair of threads is an origin of its own.
    pub names_waiter: bool,
    /// Whether it counts in no view, and only tells whom the later waiters for its lock waited for.
    pub is_unreported: bool,
}

/// How a wait ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum End {
    /// The source cannot tell.
    #[default]
    Unknown,
    /// By a futex call of the thread `tid`. If 2 or 3 was expected, `word` is the futex's value at that moment.
    Woken { tid: u32, word: u32 },
    /// By a timeout or a signal, or not yet.
    NotWoken,
}
