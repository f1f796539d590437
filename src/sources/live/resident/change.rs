//! What the ways of tracing page faults report, and which pages they sample.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use crate::linux::procfs::MemoryCounts;
use crate::pipeline::{RawSample, Task, Time};
use crate::sources::live::sampling::Reports;

/// One page of each aligned group of this many is sampled.
pub(super) const GROUP_PAGES: u64 = 64;

/// A sampled page fault.
pub(super) struct Touch {
    /// Its value is the bytes that each of `pages` stands for.
    pub sample: RawSample,
    /// The page that was touched; of a huge page, the chosen one of each group.
    pub pages: Vec<u64>,
    /// How many other huge pages were touched around it without a sample of their own, at most.
    pub unsampled_huge_pages: u64,
    /// For shared memory, a number that the first of `pages` has in all processes that map it.
    pub identity: Option<u64>,
    /// The end of the heap that `brk` moves, or 0.
    pub program_break: u64,
    /// Where the thread's stack ends.
    pub stack_end: u64,
}

pub(super) enum MemoryChange {
    Touched(Box<Touch>),
    Released(Range<u64>),
    /// `mremap` is moving `from` to the beginning of `to`, which is no shorter.
    Moved {
        from: Range<u64>,
        to: Range<u64>,
    },
    Break(u64),
    Forked(u32),
    Exec,
    /// A call that changed only the counts.
    Other,
}

pub(super) struct Traced {
    pub time: Time,
    pub pid: u32,
    pub change: MemoryChange,
    /// The kernel's counts after the change, if the tracer knows them.
    pub counts: Option<MemoryCounts>,
}

/// A way of seeing page faults.
pub(super) trait Tracer: Send {
    /// Whether it reports the calls that give pages back. If not, only `/proc/PID/pagemap` tells.
    fn sees_calls(&self) -> bool;

    fn start(&mut self, threads: &[Task]) -> io::Result<()>;

    fn stop(&mut self);

    /// Learns whether a target may copy pages that it shares with its parent, which does not change its counts.
    fn expect_copies(&mut self, _are_expected: bool) -> io::Result<()> {
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Appends what has come, with losses in `reports`. Returns the time before which nothing more will.
    fn drain(&mut self, now: Time, traced: &mut Vec<Traced>, reports: &mut Reports) -> Time;
}

/// Chooses one page of each group by a hash, so that every page is equally likely to be sampled, and a long
/// run of pages is measured with no error.
#[derive(Clone, Copy)]
pub(super) struct PageChooser {
    pub seed: u64,
    pub page_bytes: u64,
}

impl PageChooser {
    pub(super) fn random() -> Self {
        Self { seed: RandomState::new().hash_one(0), page_bytes: rustix::param::page_size() as u64 }
    }

    /// The bytes that a chosen page stands for.
    pub(super) fn period() -> u64 {
        GROUP_PAGES * rustix::param::page_size() as u64
    }

    /// A huge page takes the place of one page table, whose entries have 8 bytes.
    pub(super) fn huge_page_bytes(self) -> u64 {
        self.page_bytes * self.page_bytes / 8
    }

    /// Numbers the pages of each group from 0, which is the chosen one. `is_chosen` in the BPF program mirrors it.
    pub(super) fn rank(self, address: u64) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let page = address / self.page_bytes;
        (page + ((page / GROUP_PAGES).wrapping_add(self.seed).wrapping_mul(GOLDEN_RATIO) >> 58)) % GROUP_PAGES
    }

    /// The pages that stand for a fault at `address`. A huge page has several, since it can be given back in parts.
    pub(super) fn pages(self, address: u64, is_huge: bool) -> Vec<u64> {
        if !is_huge {
            return vec![address - address % self.page_bytes];
        }
        let start = address - address % self.huge_page_bytes();
        let groups = (0..self.huge_page_bytes()).step_by((GROUP_PAGES * self.page_bytes) as usize);
        let chosen = |group: u64| group + (GROUP_PAGES - self.rank(group)) % GROUP_PAGES * self.page_bytes;
        groups.map(|offset| chosen(start + offset)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_page_is_sampled_at_the_pages_that_small_faults_would_be() {
        let (chooser, start) = (PageChooser { seed: 7, page_bytes: 4096 }, 0x7f12_3440_0000);
        let chosen = (start..start + (2 << 20)).step_by(4096).filter(|page| chooser.rank(*page) == 0);
        let pages = chooser.pages(start + 12_345, true);
        assert_eq!((pages.len(), pages), (8, chosen.collect()));
    }
}
