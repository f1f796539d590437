//! Makes the samples of `lock-holders`: each wait for a lock, under the stacks that released the lock meanwhile.
//!
//! A release wakes one waiter. So if several queue up behind a slow holder, all but the first are woken by another
//! waiter, which held the lock only briefly. The earlier part of their waits goes to those whom that one waited for.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::classify::Lock;
use super::{End, FutexWait, LOCK_LABEL, WAITER_LABEL};
use crate::pipeline::{Change, Event, LabelValue, Location, RawSample, Stack, Task, TaskEvent, Time, ViewId};

/// The frames for time that has no holder's stack.
const NOT_RELEASED: &str = "[not released]";
const UNKNOWN_HOLDER: &str = "[unknown holder]";

/// The most holders that share one wait. The briefest are left out.
const MAX_HOLDERS: usize = 4;
const REMEMBERED_LOCKS: usize = 4;
/// A thread that waits for the same lock again within this time has been waiting all along.
const RETRY_NANOSECONDS: u64 = 100_000_000;
/// How long a wait that timed out is kept for its release, and a release for the waits behind it.
const KEPT_NANOSECONDS: u64 = 10_000_000_000;
const EXPIRY_NANOSECONDS: u64 = 1_000_000_000;

/// The stack of a release, and the time up to which waiting is charged to it.
type Holding = (Time, Arc<RawSample>);

/// One thread's waits for one lock that are not charged yet. The GIL's and Java's waiters time out and try again.
struct Uncharged {
    view: ViewId,
    task: Task,
    names_waiter: bool,
    lock: Lock,
    since: Time,
    until: Time,
    /// When the first of them was reported.
    reported: Time,
    count: u64,
    nanoseconds: i64,
}

impl Uncharged {
    fn frame(&self, name: &str) -> Arc<RawSample> {
        let stack = Stack::Named(vec![Arc::new(Location::named(name))]);
        Arc::new(RawSample { task: Some(self.task), stack, ..RawSample::default() })
    }

    fn sample(&self, (end, holder): &Holding, time: Time, count: u64, nanoseconds: i64) -> RawSample {
        let (values, lag) = ([count as i64, nanoseconds][..].into(), time.0.saturating_sub(end.0));
        let mut sample = RawSample { view: self.view, time, lag, count, values, ..(**holder).clone() };
        sample.labels.insert(LOCK_LABEL.into(), LabelValue::Text(self.lock.name.clone()));
        sample.labels.extend(
            self.names_waiter.then(|| (WAITER_LABEL.into(), LabelValue::Number(self.task.tid.into()))),
        );
        sample
    }

    fn not_released(&self, time: Time) -> RawSample {
        self.sample(&(self.until, self.frame(NOT_RELEASED)), time, self.count, self.nanoseconds)
    }

    /// The length of each of `holdings`, which follow one another from `since` on.
    fn lengths(&self, holdings: &[Holding]) -> Vec<u64> {
        let starts = [self.since].into_iter().chain(holdings.iter().map(|(end, _)| *end));
        holdings.iter().zip(starts).map(|((end, _), start)| end.0.saturating_sub(start.0)).collect()
    }

    /// Shares the time out by the lengths of `holdings`. The longest gets the count, and what rounding leaves.
    fn share(&self, holdings: &[Holding]) -> Vec<RawSample> {
        let lengths = self.lengths(holdings);
        let whole = i128::from(lengths.iter().sum::<u64>().max(1));
        let part = |length: &u64| (i128::from(self.nanoseconds) * i128::from(*length) / whole) as i64;
        let mut parts: Vec<_> = lengths.iter().map(|length| (0, part(length))).collect();
        let rest = self.nanoseconds - parts.iter().map(|(_, part)| part).sum::<i64>();
        if let Some(longest) = parts.iter_mut().max_by_key(|(_, part)| *part) {
            *longest = (self.count, longest.1 + rest);
        }
        let each = holdings.iter().zip(parts).filter(|(_, (_, part))| *part > 0);
        each.map(|(holding, (count, part))| self.sample(holding, self.until, count, part)).collect()
    }
}

#[derive(Default)]
struct Thread {
    active: Time,
    /// The release that has woken it, and the start of the wait that this ended.
    woken_by: Option<(Time, Arc<RawSample>)>,
    uncharged: Option<Uncharged>,
    /// Its latest wait that was released.
    waited: Option<(Lock, Vec<Holding>)>,
    /// Its latest release of each of a few locks, the newest first. In a flood, that stands in for the releases of
    /// the same lock whose stacks were not copied.
    released: Vec<(Lock, Arc<RawSample>)>,
}

#[derive(Default)]
pub(super) struct Holders {
    /// By tid.
    threads: FxHashMap<u32, Thread>,
    next_expiry: Time,
}

impl Holders {
    fn thread(&mut self, tid: u32, now: Time) -> &mut Thread {
        let thread = self.threads.entry(tid).or_default();
        thread.active = now;
        thread
    }

    pub(super) fn add_release(&mut self, waiter: u32, since: Time, release: RawSample) {
        let thread = self.thread(waiter, release.time);
        thread.woken_by = Some((since, Arc::new(release)));
    }

    /// Takes in a `sample` of `mutex`, and returns the samples of `lock-holders` that are due.
    pub(super) fn charge(&mut self, sample: &RawSample, wait: &FutexWait, lock: Lock) -> Vec<RawSample> {
        let (Some(view), Some(task), &[_, nanoseconds]) = (wait.holders, sample.task, &sample.values[..])
        else {
            return Vec::new();
        };
        let (since, until, count, names_waiter) = (wait.since, sample.time, sample.count, wait.names_waiter);
        let mut uncharged =
            Uncharged { view, task, names_waiter, lock, since, until, reported: until, count, nanoseconds };
        let (thread, mut due) = (self.thread(task.tid, until), Vec::new());
        match thread.uncharged.take() {
            Some(it)
                if !wait.is_unreported
                    && it.lock == uncharged.lock
                    && since.0 <= it.until.0.saturating_add(RETRY_NANOSECONDS) =>
            {
                let (count, nanoseconds) = (count + it.count, nanoseconds + it.nanoseconds);
                uncharged = Uncharged { until, count, nanoseconds, ..it };
            }
            earlier => due.extend(earlier.map(|it| it.not_released(until))),
        }
        let release = thread.woken_by.take_if(|(woken, _)| *woken == since).map(|(_, release)| release);
        match wait.end {
            End::NotWoken => thread.uncharged = Some(uncharged),
            End::Unknown => due.extend(uncharged.share(&[(until, uncharged.frame(UNKNOWN_HOLDER))])),
            End::Woken { tid, .. } => {
                let released = release.as_ref().map_or(until, |it| it.time);
                let mut holdings = self.holdings(&uncharged, tid, release);
                if !wait.is_unreported {
                    due.extend(uncharged.share(&holdings));
                }
                // For the waiters behind it, the lock is this thread's from the release on, though it runs later.
                holdings.last_mut().into_iter().for_each(|(end, _)| *end = released);
                self.thread(task.tid, until).waited = Some((uncharged.lock, holdings));
            }
        }
        due
    }

    /// Who held the lock during `wait`, which the thread `waker` ended, at the stack `release` if that was copied.
    fn holdings(&mut self, wait: &Uncharged, waker: u32, release: Option<Arc<RawSample>>) -> Vec<Holding> {
        let waker = self.thread(waker, wait.until);
        // Two places may take the same lock.
        let may_be_same = |lock: &Lock| *lock == wait.lock || (lock.is_by_place && wait.lock.is_by_place);
        let earlier = waker.waited.iter().filter(|(lock, _)| may_be_same(lock)).flat_map(|(_, it)| it);
        let released = release.as_ref().map_or(wait.until, |it| it.time);
        let mut holdings: Vec<_> =
            earlier.filter(|(end, _)| wait.since < *end && *end < released).cloned().collect();
        if let Some(release) = release {
            waker.released.retain(|(lock, _)| *lock != wait.lock);
            waker.released.insert(0, (wait.lock.clone(), release));
            waker.released.truncate(REMEMBERED_LOCKS);
        }
        let last = waker.released.iter().find(|(lock, _)| *lock == wait.lock);
        holdings.push((wait.until, last.map_or_else(|| wait.frame(UNKNOWN_HOLDER), |(_, it)| it.clone())));
        if holdings.len() > MAX_HOLDERS {
            let lengths = wait.lengths(&holdings);
            holdings.remove((0..MAX_HOLDERS).min_by_key(|place| lengths[*place]).unwrap_or(0));
        }
        holdings
    }

    /// The samples that the waits without a release would get if the recording ended `now`.
    pub(super) fn unreleased(&self, now: Time) -> Vec<RawSample> {
        let waits = self.threads.values().filter_map(|it| it.uncharged.as_ref());
        waits.sorted_by_key(|it| it.task).map(|it| it.not_released(now)).collect()
    }

    /// Gives up on the waits that will get no release after `event`, and returns their samples.
    pub(super) fn expire(&mut self, event: &Event, now: Time) -> Vec<RawSample> {
        let is_old = |time: Time| now.0.saturating_sub(time.0) > KEPT_NANOSECONDS;
        let mut given_up: Vec<_> = match event {
            Event::Task(TaskEvent { task, change: Change::Exited | Change::Exec(_), .. }) => {
                self.threads.get_mut(&task.tid).and_then(|it| it.uncharged.take()).into_iter().collect()
            }
            Event::Tick(_) if now >= self.next_expiry => {
                self.next_expiry = Time(now.0.saturating_add(EXPIRY_NANOSECONDS));
                let old =
                    self.threads.values_mut().filter_map(|it| it.uncharged.take_if(|it| is_old(it.reported)));
                let old = old.collect();
                self.threads.retain(|_, it| !is_old(it.active));
                old
            }
            Event::End(_) => self.threads.drain().filter_map(|(_, it)| it.uncharged).collect(),
            _ => Vec::new(),
        };
        given_up.sort_unstable_by_key(|it| it.task);
        given_up.into_iter().map(|it| it.not_released(now)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn release(holders: &mut Holders, name: &str, (waiter, since): (u32, u64), at: u64) {
        let stack = Stack::Named(vec![Arc::new(Location::named(name))]);
        holders.add_release(waiter, Time(since * MS), RawSample::new(ViewId(1), Time(at * MS), &[], stack));
    }

    /// Each sample's frame and milliseconds.
    fn plain(samples: Vec<RawSample>) -> Vec<String> {
        let text = |sample: RawSample| {
            let Stack::Named(frames) = &sample.stack else { panic!("{sample:?}") };
            format!("{} {}", frames[0].symbols[0].function, sample.values[1] as u64 / MS)
        };
        samples.into_iter().map(text).collect()
    }

    fn wait(holders: &mut Holders, tid: u32, lock: &str, span: [u64; 2], waker: Option<u32>) -> Vec<String> {
        plain(charge(holders, tid, lock, span, waker))
    }

    fn charge(
        holders: &mut Holders,
        tid: u32,
        lock: &str,
        span: [u64; 2],
        waker: Option<u32>,
    ) -> Vec<RawSample> {
        let [since, until] = span.map(|it| Time(it * MS));
        let sample = RawSample::new(ViewId(0), until, &[1, (until.0 - since.0) as i64], Stack::Absent);
        let end = waker.map_or(End::NotWoken, |tid| End::Woken { tid, word: 0 });
        let wait = FutexWait { since, end, holders: Some(ViewId(1)), ..FutexWait::default() };
        let sample = RawSample { task: Some(Task { pid: 1, tid }), ..sample };
        holders.charge(&sample, &wait, Lock { name: lock.into(), is_by_place: false })
    }

    #[test]
    fn each_share_tells_when_it_ended() {
        let ends = |all: Vec<RawSample>| all.iter().map(|it| (it.time.0 - it.lag) / MS).collect::<Vec<_>>();
        let holders = &mut Holders::default();
        release(holders, "first", (2, 0), 50);
        wait(holders, 2, "a", [0, 51], Some(1));
        assert_eq!(ends(charge(holders, 3, "a", [0, 100], Some(2))), [50, 100]);
        wait(holders, 3, "a", [110, 120], None);
        assert_eq!(ends(holders.unreleased(Time(900 * MS))), [120]);
    }

    #[test]
    fn a_queue_of_any_length_is_charged_to_the_slow_holder() {
        let holders = &mut Holders::default();
        release(holders, "slow", (2, 0), 99);
        assert_eq!(wait(holders, 2, "a", [0, 100], Some(1)), ["slow 100"]);
        for tid in 3..20 {
            let until = 100 + 2 * u64::from(tid - 2);
            release(holders, "quick", (tid, 10), until - 1);
            let charged = wait(holders, tid, "a", [10, until], Some(tid - 1));
            assert!(charged[0] == "slow 89" && charged.len() <= MAX_HOLDERS, "{charged:?}");
        }
    }

    #[test]
    fn an_unreported_wait_counts_nowhere_but_leads_those_behind_it_to_the_holder() {
        let holders = &mut Holders::default();
        release(holders, "slow", (2, 0), 99);
        let sample = RawSample::new(ViewId(0), Time(100 * MS), &[1, 100 * MS as i64], Stack::Absent);
        let sample = RawSample { task: Some(Task { pid: 1, tid: 2 }), ..sample };
        let end = End::Woken { tid: 1, word: 0 };
        let unreported =
            FutexWait { end, holders: Some(ViewId(1)), is_unreported: true, ..FutexWait::default() };
        assert!(
            holders.charge(&sample, &unreported, Lock { name: "a".into(), is_by_place: false }).is_empty()
        );
        release(holders, "quick", (3, 10), 101);
        assert_eq!(wait(holders, 3, "a", [10, 102], Some(2)), ["slow 89", "quick 3"]);
    }

    #[test]
    fn a_holder_that_waited_for_another_lock_keeps_the_blame() {
        let holders = &mut Holders::default();
        release(holders, "inner", (2, 0), 99);
        wait(holders, 2, "a", [0, 100], Some(1));
        release(holders, "outer", (3, 10), 109);
        assert_eq!(wait(holders, 3, "b", [10, 110], Some(2)), ["outer 100"]);
    }

    #[test]
    fn waits_that_time_out_go_to_the_release_that_follows_or_to_none() {
        let holders = &mut Holders::default();
        assert!(wait(holders, 2, "a", [0, 5], None).is_empty());
        release(holders, "holder", (2, 5), 7);
        assert_eq!(wait(holders, 2, "a", [5, 8], Some(1)), ["holder 8"]);
        assert!(wait(holders, 2, "a", [10, 20], None).is_empty());
        assert_eq!(wait(holders, 2, "b", [20, 50], None), ["[not released] 10"]);
        let tick =
            |holders: &mut Holders, at| plain(holders.expire(&Event::Tick(Time(at * MS)), Time(at * MS)));
        assert!(tick(holders, 5000).is_empty());
        assert_eq!(tick(holders, 11_000), ["[not released] 30"]);
        assert!(holders.threads.is_empty());
    }

    #[test]
    fn a_release_without_a_stack_takes_only_one_of_the_same_thread_and_lock() {
        let holders = &mut Holders::default();
        release(holders, "holder", (2, 0), 1);
        wait(holders, 2, "a", [0, 2], Some(1));
        assert_eq!(wait(holders, 2, "a", [3, 5], Some(1)), ["holder 2"]);
        assert_eq!(wait(holders, 2, "b", [6, 8], Some(1)), ["[unknown holder] 2"]);
        assert_eq!(wait(holders, 2, "a", [9, 11], Some(7)), ["[unknown holder] 2"]);
    }
}
