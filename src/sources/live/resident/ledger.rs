//! The sampled pages of each process, from their first touch until they are given back. It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::change::{MemoryChange, Touch, Traced};
use crate::linux::procfs::{MemoryCounts, PageState};
use crate::pipeline::{Event, Free, Location, RawSample, Stack, Task, Time, View, ViewId};
use crate::sources::live::sampling::{Report, Reports};

/// Looking a page up takes a system call, and the rings must not wait for long.
const PAGES_PER_CHECK: usize = 4096;
/// Samples and the kernel's counts may differ by this much for no reason but chance.
const SLACK_BYTES: u64 = 2 << 20;

struct Page {
    block: u64,
    bytes: u64,
    identity: Option<u64>,
    /// Whether the latest check did not find it.
    was_missing: bool,
}

/// How a process that has pages in common with other targets is counted.
#[derive(Clone, Copy)]
struct Sharing {
    /// The bytes of its anonymous memory that count in the others.
    anonymous_elsewhere: u64,
    /// The most shared memory that counts in it without samples. Its count also rises for pages that others have.
    most_shared: u64,
}

#[derive(Default)]
struct Process {
    pages: BTreeMap<u64, Page>,
    /// Pages that have left their addresses while the counts stayed, as after an `mremap` that was not seen.
    moved: Vec<Page>,
    /// The bytes of both.
    sampled: u64,
    program_break: u64,
    counts: MemoryCounts,
    /// What `sampled` was when `counts` were read.
    sampled_when_counted: u64,
    sharing: Option<Sharing>,
    /// Whether it has been no party to a fork since its program began.
    is_unforked: bool,
    /// The time of its latest change, and whether the total is still to be reported.
    latest: Time,
    is_total_due: bool,
    /// How many pages are still to be checked, and the address at which that goes on.
    unchecked: usize,
    next_checked: u64,
    /// By how much the total was above `sampled` after the latest check.
    unsampled: i64,
}

impl Process {
    /// Its memory, in which a page that it shares with another target counts once. The counts cannot tell a
    /// forked child's copy of a page from the page that it inherited, but its samples can.
    fn total(&self) -> u64 {
        let MemoryCounts { own, shared } = self.counts;
        let Some(sharing) = self.sharing else { return own + shared };
        let at_least = own.saturating_sub(sharing.anonymous_elsewhere) + shared.min(sharing.most_shared);
        at_least.max(self.sampled.min(own + shared))
    }

    /// By how much its samples have outgrown its total since the latest check.
    fn excess(&self) -> i64 {
        self.sampled as i64 + self.unsampled - self.total() as i64
    }

    fn count(&mut self, time: Time, counts: MemoryCounts) {
        if (counts, self.sampled) != (self.counts, self.sampled_when_counted) {
            (self.counts, self.sampled_when_counted, self.is_total_due) = (counts, self.sampled, true);
            self.unchecked = self.pages.len() + self.moved.len();
        }
        self.latest = self.latest.max(time);
    }

    fn take(&mut self, range: Range<u64>) -> Vec<(u64, Page)> {
        if range.is_empty() { Vec::new() } else { self.pages.extract_if(range, |_, _| true).collect() }
    }
}

pub(super) struct Ledger {
    view: ViewId,
    processes: FxHashMap<u32, Process>,
    /// The sampled pages of shared memory. Each counts in the first process that touched it.
    identities: FxHashSet<u64>,
    blocks: u64,
    unattributed: Stack,
}

fn named(name: &str) -> Stack {
    Stack::Named(vec![Arc::new(Location::named(name))])
}

impl Ledger {
    pub(super) fn new(view: ViewId) -> Self {
        let (processes, identities) = Default::default();
        Self { view, processes, identities, blocks: 0, unattributed: named(View::UNATTRIBUTED) }
    }

    pub(super) fn contains(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub(super) fn has_page_in(&self, pid: u32, range: Range<u64>) -> bool {
        self.processes.get(&pid).is_some_and(|it| it.pages.range(range).next().is_some())
    }

    /// Whether any process has pages in common with another.
    pub(super) fn has_sharing(&self) -> bool {
        self.processes.values().any(|it| it.sharing.is_some())
    }

    pub(super) fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    /// A row that no fault stands behind.
    fn row(&self, (time, pid): (Time, u32), bytes: u64, stack: Stack) -> RawSample {
        let sample = RawSample::new(self.view, time, &[bytes as i64], stack);
        RawSample { task: Some(Task::leader(pid)), count: 0, ..sample }
    }

    /// Takes in a process that was running already. `heaps` are the parts of its memory that have names.
    pub(super) fn adopt(
        &mut self,
        (time, pid): (Time, u32),
        (counts, elsewhere): (MemoryCounts, Option<MemoryCounts>),
        heaps: BTreeMap<&'static str, u64>,
        reports: &mut Reports,
    ) {
        let sharing = elsewhere
            .map(|it| Sharing { anonymous_elsewhere: it.own, most_shared: counts.shared - it.shared });
        let process = Process { counts, sharing, latest: time, is_total_due: true, ..Process::default() };
        let mut left = process.total();
        for (name, bytes) in
            heaps.into_iter().map(|(name, bytes)| (Some(name), bytes)).chain([(None, u64::MAX)])
        {
            let bytes = bytes.min(left);
            left -= bytes;
            self.blocks += 1;
            let row = self.row((time, pid), bytes, named(View::BEFORE_THE_RUN));
            let row = RawSample { block: Some(self.blocks), leaf: name.map(Arc::from), ..row };
            reports.extend((bytes > 0).then_some((time, Report::Sample(row))));
        }
        self.processes.insert(pid, Process { unsampled: process.total() as i64, ..process });
    }

    /// Drops a process that has ended, or begun another program. The pipeline learns of that by itself.
    pub(super) fn forget(&mut self, pid: u32) {
        let pages =
            self.processes.remove(&pid).into_iter().flat_map(|it| it.pages.into_values().chain(it.moved));
        for identity in pages.filter_map(|page| page.identity) {
            self.identities.remove(&identity);
        }
    }

    pub(super) fn apply(&mut self, Traced { time, pid, change, counts }: Traced, reports: &mut Reports) {
        if let MemoryChange::Exec = change {
            self.forget(pid);
        }
        let process = self.processes.entry(pid).or_default();
        process.latest = process.latest.max(time);
        let mut released = Vec::new();
        match change {
            MemoryChange::Touched(touch) => self.touch(pid, *touch, reports),
            MemoryChange::Released(range) => released = process.take(range),
            MemoryChange::Moved { from, to } => {
                let moved = process.take(from.clone()).into_iter();
                released = process.take(to.clone());
                let at =
                    |(address, page)| (address - from.start + to.start, Page { was_missing: false, ..page });
                process.pages.extend(moved.map(at));
            }
            MemoryChange::Break(end) => {
                let earlier = std::mem::replace(&mut process.program_break, end);
                released = process.take(end..earlier);
            }
            MemoryChange::Forked(child) => {
                process.is_unforked = false;
                let estimate =
                    (process.counts.own + process.sampled).saturating_sub(process.sampled_when_counted);
                let sharing =
                    Sharing { anonymous_elsewhere: counts.map_or(estimate, |it| it.own), most_shared: 0 };
                self.forget(child);
                let new = Process { sharing: Some(sharing), latest: time, ..Process::default() };
                self.processes.insert(child, new);
            }
            MemoryChange::Exec => process.is_unforked = true,
            MemoryChange::Other => {}
        }
        self.release((time, pid), released.into_iter().map(|(_, page)| page), reports);
        counts.into_iter().for_each(|counts| self.count((time, pid), counts));
    }

    fn touch(
        &mut self,
        pid: u32,
        Touch { sample, pages, identity, program_break, .. }: Touch,
        reports: &mut Reports,
    ) {
        let process = self.processes.entry(pid).or_default();
        process.program_break = process.program_break.max(program_break);
        if identity.is_some_and(|it| !self.identities.insert(it)) {
            return;
        }
        let (bytes, mut identity, count) = (sample.values[0] as u64, identity, pages.len());
        for (address, sample) in pages.into_iter().zip(std::iter::repeat_n(sample, count)) {
            if let Some(known) = process.pages.get_mut(&address) {
                known.was_missing = false;
                continue;
            }
            self.blocks += 1;
            process.sampled += bytes;
            let page = Page { block: self.blocks, bytes, identity: identity.take(), was_missing: false };
            process.pages.insert(address, page);
            reports.push((sample.time, Report::Sample(RawSample { block: Some(self.blocks), ..sample })));
        }
        identity.iter().for_each(|unused| _ = self.identities.remove(unused));
    }

    fn release(
        &mut self,
        (time, pid): (Time, u32),
        pages: impl IntoIterator<Item = Page>,
        reports: &mut Reports,
    ) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        for Page { block, bytes, identity, .. } in pages {
            process.sampled -= bytes;
            identity.iter().for_each(|it| _ = self.identities.remove(it));
            reports.push((time, Report::Event(Event::Released(Free::new(time, pid, block)))));
        }
    }

    /// Takes in the kernel's counts.
    pub(super) fn count(&mut self, (time, pid): (Time, u32), counts: MemoryCounts) {
        self.processes.get_mut(&pid).into_iter().for_each(|process| process.count(time, counts));
    }

    /// Whether its memory has changed since all its pages were last checked.
    pub(super) fn needs_check(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|it| it.unchecked > 0)
    }

    /// Whether its counts show that a few percent of its sampled pages are gone.
    pub(super) fn has_released_much(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|it| it.excess() > SLACK_BYTES.max(it.sampled / 32) as i64)
    }

    /// The most that it is known to hold, by its counts or by its samples.
    pub(super) fn bytes(&self, pid: u32) -> u64 {
        self.processes.get(&pid).map_or(0, |it| it.total().max(it.sampled))
    }

    /// Releases the pages that `state_of` does not find resident. If the tracer `sees_calls`, a page must be missing
    /// twice, since the report of its move may still be on its way.
    pub(super) fn check(
        &mut self,
        (time, pid): (Time, u32),
        sees_calls: bool,
        mut state_of: impl FnMut(u64) -> Option<PageState>,
        reports: &mut Reports,
    ) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let in_turn =
            process.pages.range(process.next_checked..).chain(process.pages.range(..process.next_checked));
        let states = in_turn.take(PAGES_PER_CHECK).map(|(address, _)| Some((*address, state_of(*address)?)));
        let Some(states) = states.collect::<Option<Vec<_>>>() else { return };
        process.next_checked = states.last().map_or(0, |(address, _)| address + 1);
        process.unchecked = process.unchecked.min(process.pages.len()).saturating_sub(states.len());

        let (mut released, mut missing, mut shared_left) = (Vec::new(), Vec::new(), process.counts.shared);
        let mut is_settled = true;
        for (address, state) in states {
            let Some(page) = process.pages.get_mut(&address) else { continue };
            let was_missing = std::mem::replace(&mut page.was_missing, state == PageState::Absent);
            let list = match state {
                PageState::Absent if sees_calls && !was_missing => {
                    (process.unchecked, is_settled) = (process.pages.len(), false);
                    continue;
                }
                PageState::Absent => &mut missing,
                // The page map does not tell shared memory from files, but the counts say how much there is.
                PageState::OfFile if sees_calls || shared_left > 0 => {
                    shared_left = shared_left.saturating_sub(page.bytes);
                    continue;
                }
                // Without a fork, the only anonymous page that is shared is the zero page.
                PageState::SharedAnonymous if process.is_unforked => &mut released,
                PageState::OfFile => &mut released,
                PageState::Anonymous | PageState::SharedAnonymous => continue,
            };
            list.extend(process.pages.remove(&address));
        }

        let bytes = |pages: &[Page]| pages.iter().map(|page| page.bytes as i64).sum::<i64>();
        let (mut excess, gone) = (process.excess() - bytes(&released), bytes(&missing));
        if gone as u64 > SLACK_BYTES / 2 && excess < gone / 4 {
            process.moved.append(&mut missing);
        } else {
            excess -= gone;
        }
        if is_settled && excess > SLACK_BYTES as i64 {
            while let Some(page) = process.moved.pop_if(|_| excess > 0) {
                excess -= page.bytes as i64;
                released.push(page);
            }
        }
        // The pipeline scales the pages to the total that it has, by what they added up to when that came.
        process.is_total_due |= !released.is_empty() || !missing.is_empty();
        self.release((time, pid), released.into_iter().chain(missing), reports);
        if let Some(process) = self.processes.get_mut(&pid).filter(|_| is_settled) {
            process.unsampled = process.total() as i64 - process.sampled as i64;
        }
    }

    /// Reports the totals that have changed.
    pub(super) fn report_totals(&mut self, reports: &mut Reports) {
        let due = self.processes.iter_mut().filter(|(_, it)| it.is_total_due).map(|(pid, process)| {
            process.is_total_due = false;
            ((process.latest, *pid), process.total())
        });
        for (at, total) in due.collect::<Vec<_>>() {
            reports.push((at.0, Report::Sample(self.row(at, total, self.unattributed.clone()))));
        }
    }

    /// Reports once more, at `end`, the totals that were reported after it and so are dropped.
    pub(super) fn report_final_totals(&mut self, end: Time, reports: &mut Reports) {
        for process in self.processes.values_mut().filter(|it| it.latest > end) {
            (process.latest, process.is_total_due) = (end, true);
        }
        self.report_totals(reports);
    }

    /// The time of the process's latest change.
    pub(super) fn latest(&self, pid: u32) -> Time {
        self.processes.get(&pid).map_or(Time(0), |it| it.latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// A ledger in which each sample stands for 1 MiB. Addresses and counts are in MiB.
    struct Test(Ledger, Reports);

    impl Test {
        fn new() -> Self {
            Self(Ledger::new(ViewId(0)), Reports::new())
        }

        fn apply(&mut self, pid: u32, change: MemoryChange) {
            self.0.apply(Traced { time: Time(1), pid, change, counts: None }, &mut self.1);
        }

        fn touch(&mut self, pid: u32, range: Range<u64>, is_shared: bool) {
            for place in range {
                let sample = RawSample::new(ViewId(0), Time(1), &[MIB as i64], Stack::Absent);
                let identity = is_shared.then_some(place);
                let touch = Touch {
                    sample,
                    pages: vec![place * MIB],
                    identity,
                    unsampled_huge_pages: 0,
                    program_break: 20 * MIB,
                    stack_end: 0,
                };
                self.apply(pid, MemoryChange::Touched(touch.into()));
            }
        }

        fn count(&mut self, pid: u32, own: u64, shared: u64) -> u64 {
            self.0.count((Time(1), pid), MemoryCounts { own: own * MIB, shared: shared * MIB });
            self.0.processes[&pid].total() / MIB
        }

        fn check(&mut self, sees_calls: bool, present: Range<u64>) {
            let state = |at| {
                Some(if present.contains(&(at / MIB)) { PageState::Anonymous } else { PageState::Absent })
            };
            self.0.check((Time(1), 1), sees_calls, state, &mut self.1);
        }

        /// The samples that have not been released, by the reports.
        fn held(&self) -> usize {
            let samples = self.1.iter().filter(|(_, it)| matches!(it, Report::Sample(_))).count();
            2 * samples - self.1.len()
        }
    }

    #[test]
    fn pages_count_once_and_follow_munmap_brk_and_mremap() {
        let mut test = Test::new();
        [0..20, 5..10].into_iter().for_each(|range| test.touch(1, range, false));
        assert_eq!(test.held(), 20);
        test.apply(1, MemoryChange::Break(18 * MIB));
        test.apply(1, MemoryChange::Released(0..2 * MIB));
        assert_eq!(test.held(), 16);
        test.apply(1, MemoryChange::Moved { from: 2 * MIB..12 * MIB, to: 50 * MIB..70 * MIB });
        test.apply(1, MemoryChange::Released(0..12 * MIB));
        assert_eq!(test.held(), 16);
        test.apply(1, MemoryChange::Released(50 * MIB..58 * MIB));
        assert_eq!(test.held(), 8);
    }

    #[test]
    fn a_child_has_its_copies_and_new_pages_but_nothing_that_it_shares() {
        let mut test = Test::new();
        test.touch(1, 200..210, true);
        assert_eq!(test.count(1, 100, 10), 110);
        test.apply(1, MemoryChange::Forked(2));
        test.touch(2, 200..210, true);
        assert_eq!(test.count(2, 100, 10), 0);
        test.touch(2, 0..7, false);
        assert_eq!([test.count(2, 100, 10), test.count(2, 130, 10)], [7, 30]);
        test.apply(2, MemoryChange::Exec);
        assert_eq!(test.count(2, 3, 0), 3);
    }

    #[test]
    fn without_calls_pages_that_vanish_have_moved_unless_the_count_falls() {
        let mut test = Test::new();
        test.touch(1, 0..30, false);
        for (count, present, held) in [(30, 0..30, 30), (20, 0..20, 20), (20, 0..5, 20), (5, 0..5, 5)] {
            test.count(1, count, 0);
            test.check(false, present);
            assert_eq!(test.held(), held);
        }
    }

    #[test]
    fn a_check_that_comes_after_the_count_has_fallen_reports_the_total_again() {
        let mut test = Test::new();
        test.touch(1, 0..30, false);
        test.count(1, 30, 0);
        assert!(!test.0.has_released_much(1));
        test.count(1, 20, 0);
        test.0.report_totals(&mut Reports::new());
        assert!(test.0.needs_check(1) && test.0.has_released_much(1));
        test.check(false, 0..20);
        let mut totals = Reports::new();
        test.0.report_totals(&mut totals);
        assert_eq!((test.held(), totals.len(), test.0.has_released_much(1)), (20, 1, false));
    }

    #[test]
    fn shared_pages_that_had_moved_in_an_ended_process_count_in_the_next() {
        let mut test = Test::new();
        test.touch(1, 0..10, true);
        test.count(1, 0, 10);
        test.check(false, 0..0);
        test.0.forget(1);
        test.touch(2, 0..10, true);
        assert_eq!(test.0.bytes(2), 10 * MIB);
    }

    #[test]
    fn with_calls_a_page_must_be_missing_twice() {
        let mut test = Test::new();
        test.touch(1, 0..10, false);
        test.count(1, 6, 0);
        test.check(true, 0..2);
        test.apply(1, MemoryChange::Moved { from: 2 * MIB..6 * MIB, to: 50 * MIB..54 * MIB });
        assert_eq!((test.held(), test.0.needs_check(1)), (10, true));
        test.check(true, 0..2);
        assert_eq!(test.held(), 6);
    }
}
