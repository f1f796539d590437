//! Puts records in time order, in bounded memory.
//!
//! perf drains one CPU's ring buffer after another, and writes `PERF_RECORD_FINISHED_ROUND` after each pass.
//! No record of a later round is older than the newest of the round before the last. See
//! `process_finished_round` in perf's
//! [`session.c`](https://github.com/torvalds/linux/blob/v6.1/tools/perf/util/session.c).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smart_default::SmartDefault;

/// Past this size the oldest records are released, even though older ones may still come.
const MAX_BYTES: usize = 96 << 20;

#[derive(SmartDefault)]
pub(super) struct ReorderQueue<T> {
    /// Each record's time and its sequence number, which breaks ties and is its key in `items`.
    order: BinaryHeap<Reverse<(u64, u64)>>,
    items: FxHashMap<u64, (T, usize)>,
    count: u64,
    bytes: usize,
    /// The latest time so far, and as of the last round.
    pub newest: u64,
    newest_of_last_round: u64,
    /// Records up to this time can be given out.
    pub complete: u64,
    given: u64,
    /// How many came after a later one had been given out.
    pub late: u64,
}

impl<T> ReorderQueue<T> {
    /// Time 0 marks the records that perf synthesizes for processes that were already running.
    pub(super) fn push(&mut self, time: u64, item: T, bytes: usize) {
        self.late += u64::from(time != 0 && time < self.given && self.given > self.complete);
        self.newest = self.newest.max(time);
        self.order.push(Reverse((time, self.count)));
        self.items.insert(self.count, (item, bytes));
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
    }

    pub(super) fn end_round(&mut self) {
        self.complete = self.complete.max(std::mem::replace(&mut self.newest_of_last_round, self.newest));
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// Whether [`pop`](Self::pop) has something to give.
    pub(super) fn is_due(&self) -> bool {
        self.order.peek().is_some_and(|Reverse((time, _))| *time <= self.complete || self.is_full())
    }

    pub(super) fn pop(&mut self) -> Option<(u64, T, usize)> {
        let Reverse((time, number)) = self.is_due().then(|| self.order.pop())??;
        let (item, bytes) = self.items.remove(&number)?;
        (self.given, self.bytes) = (self.given.max(time), self.bytes - bytes);
        Some((time, item, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(queue: &mut ReorderQueue<char>) -> String {
        std::iter::from_fn(|| queue.pop()).map(|(_, item, _)| item).collect()
    }

    #[test]
    fn a_record_waits_for_the_round_after_its_own() {
        let mut queue = ReorderQueue::default();
        queue.push(20, 'c', 1);
        queue.push(10, 'a', 1);
        queue.end_round();
        assert_eq!(drain(&mut queue), "");
        queue.push(30, 'd', 1);
        queue.push(10, 'b', 1);
        queue.end_round();
        assert_eq!((drain(&mut queue).as_str(), queue.late), ("abc", 0));
    }

    #[test]
    fn a_full_queue_gives_its_oldest_and_counts_those_that_come_too_late() {
        let mut queue = ReorderQueue::default();
        queue.push(30, 'c', MAX_BYTES);
        queue.push(20, 'b', 1);
        assert_eq!(drain(&mut queue), "b");
        queue.push(10, 'a', 1);
        assert_eq!((drain(&mut queue).as_str(), queue.late), ("a", 1));
    }
}
