//! Chooses which waiting request to try next, and when. It does no I/O.
//!
//! Requests go in order, and a failure delays them all. But a server may refuse one request for ever
//! with a status that means "later", as Pyroscope does with one over its burst size. So when a request
//! has failed a few times, another is tried as a probe. If that one gets through, the server is up,
//! and the first is set aside: it is then retried only while nothing else waits.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const FAILURES_BEFORE_PROBE: u32 = 4;

/// The backoff after so many `failures` in a row. `jitter`, from 0 to 1, spreads out a fleet's retries.
fn delay(failures: u32, requested: Duration, jitter: f64) -> Duration {
    let most = FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST_DELAY);
    requested.max(most / 2) + (most / 2).mul_f64(jitter)
}

#[derive(Clone, Copy, Default)]
struct Request {
    failures: u32,
    is_set_aside: bool,
}

#[derive(Default)]
struct Backoff {
    /// The number of failures in a row.
    failures: u32,
    due: Option<Instant>,
}

/// Requests are known by their numbers in the queue. A time of `None` means at once.
#[derive(Default)]
pub(super) struct Schedule {
    failed: BTreeMap<u64, Request>,
    in_order: Backoff,
    set_aside: Backoff,
    /// The request that keeps failing, and the one to probe with.
    probe: Option<(u64, u64)>,
    /// The end of the server's `Retry-After`, which holds for all requests.
    not_before: Option<Instant>,
    is_flushing: bool,
}

impl Schedule {
    fn request(&self, number: u64) -> Request {
        self.failed.get(&number).copied().unwrap_or_default()
    }

    /// Which of the `waiting` requests, in ascending order, is next, and when.
    pub(super) fn next(&mut self, waiting: &[u64]) -> Option<(u64, Option<Instant>)> {
        let waits = |number: &u64| waiting.binary_search(number).is_ok();
        self.failed.retain(|number, _| waits(number));
        self.probe.take_if(|(_, probe)| !waits(probe));
        if let Some((_, probe)) = self.probe {
            return Some((probe, self.not_before));
        }
        if let Some(oldest) = waiting.iter().find(|number| !self.request(**number).is_set_aside) {
            return Some((*oldest, self.not_before.max(self.in_order.due)));
        }
        let least_tried = waiting.iter().min_by_key(|number| self.request(**number).failures)?;
        Some((*least_tried, self.not_before.max(self.set_aside.due)))
    }

    /// The request was not stored, and the server asked for a pause of `requested`.
    pub(super) fn failed(
        &mut self,
        number: u64,
        waiting: &[u64],
        now: Instant,
        requested: Duration,
        jitter: f64,
    ) {
        self.not_before = Some(now + requested);
        let request = self.failed.entry(number).or_default();
        request.failures += 1;
        let Request { failures, is_set_aside } = *request;
        if self.probe.take().is_some() {
            return;
        }
        let backoff = if is_set_aside { &mut self.set_aside } else { &mut self.in_order };
        backoff.failures += 1;
        backoff.due =
            Some(now + delay(if self.is_flushing { 1 } else { backoff.failures }, requested, jitter));
        if !is_set_aside && failures >= FAILURES_BEFORE_PROBE {
            // The newest is the least likely to share the fault, as a spool's old requests may.
            let others = waiting.iter().rev().filter(|it| **it != number && !self.request(**it).is_set_aside);
            self.probe = others.min_by_key(|it| self.request(**it).failures).map(|probe| (number, *probe));
        }
    }

    /// The server took the request, or refused it for good.
    pub(super) fn completed(&mut self, number: u64) {
        if self.failed.remove(&number).is_some_and(|request| request.is_set_aside) {
            self.set_aside = Backoff::default();
        }
        self.in_order = Backoff::default();
        if let Some((failing, _)) = self.probe.take() {
            self.failed.entry(failing).or_default().is_set_aside = true;
        }
    }

    /// The run is ending, so delays are as short as the server allows from now on.
    pub(super) fn flush(&mut self) {
        (self.is_flushing, self.in_order.due, self.set_aside.due) = (true, None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The requests that arrive within an hour of virtual time, with their seconds, and the number of tries.
    fn deliver(count: u64, is_taken: impl Fn(u64, u64) -> bool) -> (Vec<(u64, u64)>, usize) {
        let (mut schedule, mut waiting) = (Schedule::default(), Vec::from_iter(0..count));
        #[expect(clippy::disallowed_methods, reason = "an `Instant` has no other origin")]
        let start = Instant::now();
        let (mut now, mut arrived, mut tries) = (start, Vec::new(), 0);
        while let Some((number, due)) = schedule.next(&waiting).filter(|_| (now - start).as_secs() < 3600) {
            (now, tries) = (now.max(due.unwrap_or(now)), tries + 1);
            let second = (now - start).as_secs();
            if is_taken(number, second) {
                schedule.completed(number);
                waiting.retain(|it| *it != number);
                arrived.push((number, second));
            } else {
                schedule.failed(number, &waiting, now, Duration::ZERO, 1.0);
            }
        }
        (arrived, tries)
    }

    #[test]
    fn an_outage_keeps_the_order_and_costs_two_tries_a_minute() {
        let (arrived, tries) = deliver(50, |_, second| second >= 1800);
        assert_eq!(Vec::from_iter(arrived.iter().map(|it| it.0)), Vec::from_iter(0..50));
        assert!(arrived[49].1 <= 1860 && tries <= 50 + 2 * 36, "{arrived:?} in {tries} tries");
    }

    #[test]
    fn requests_that_always_fail_hold_no_others_up_and_are_still_tried() {
        let is_bad = |number| [0, 1, 5].contains(&number);
        let (arrived, tries) = deliver(20, |number, second| !is_bad(number) || second >= 1800);
        assert_eq!(arrived.len(), 20);
        assert!(arrived.iter().all(|(number, second)| is_bad(*number) || *second < 30), "{arrived:?}");
        assert!(tries < 80, "{tries}");
    }

    #[test]
    fn delays_double_up_to_a_minute_and_are_never_shorter_than_asked() {
        let millis = |failures, jitter| delay(failures, Duration::ZERO, jitter).as_millis();
        assert_eq!(
            [millis(1, 0.0), millis(1, 1.0), millis(3, 1.0), millis(u32::MAX, 1.0)],
            [250, 500, 2000, 60_000]
        );
        assert_eq!(delay(1, Duration::from_secs(90), 0.0).as_secs(), 90);
    }
}
