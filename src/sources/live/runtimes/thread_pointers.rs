//! The TLS bases of one process's threads, from which a runtime finds its thread-local variables.

use crate::linux::clock::now;
use crate::linux::memory::robust_list;
use crate::pipeline::{Task, Time};
use crate::runtimes::Memory;

/// A process's first thread moves its base while it starts, so all are asked for again after this time.
const VALID_NANOSECONDS: u64 = 1_000_000_000;
/// How far into glibc's `struct pthread` its list of robust futexes may lie.
const MAX_DISTANCE: u64 = 1024;

/// Asks the kernel for a thread's TLS base, which takes eBPF.
pub(crate) type AskKernel<'a> = &'a mut dyn FnMut(Task) -> Option<u64>;

#[derive(Default)]
pub(super) struct ThreadPointers {
    /// Sorted by tid.
    known: Vec<(u32, u64)>,
    expires: Time,
}

impl ThreadPointers {
    /// The tids and bases of those of `threads`, which are sorted, whose bases can be found.
    pub(super) fn of(
        &mut self,
        threads: &[Task],
        memory: &dyn Memory,
        ask: AskKernel<'_>,
    ) -> Vec<(u32, u64)> {
        if now() > self.expires {
            *self = Self { known: Vec::new(), expires: Time(now().0 + VALID_NANOSECONDS) };
        }
        let each = threads.iter().filter_map(|&task| {
            let known = self.known.binary_search_by_key(&task.tid, |it| it.0).ok().map(|it| self.known[it].1);
            let base = known.or_else(|| ask(task)).or_else(|| of_glibc(memory, robust_list(task.tid).ok()?));
            Some((task.tid, base.filter(|it| *it != 0)?))
        });
        self.known = each.collect();
        self.known.clone()
    }
}

/// On x86-64, the base is the address of glibc's `struct pthread`. That begins with a `tcbhead_t`, whose first and
/// third words point to itself.
fn of_glibc(memory: &dyn Memory, robust_list: u64) -> Option<u64> {
    let mut starts = (3..MAX_DISTANCE / 8).filter_map(|words| robust_list.checked_sub(8 * words));
    starts.find(|start| [0, 16].iter().all(|offset| memory.word(start + offset) == Some(*start)))
}
