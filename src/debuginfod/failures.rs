//! The fetches that failed, and when each may be tried again. It does no I/O.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;
use smart_default::SmartDefault;

use super::protocol::Key;
use crate::pipeline::Unnamed;

const MAX_FAILURES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

#[derive(Clone, Copy)]
pub(super) struct Failed {
    pub reason: Unnamed,
    /// How long to wait before the next try.
    pub pause: Duration,
}

struct Entry {
    reason: Unnamed,
    due: Instant,
    /// Whether a continuous run polls for it. Its retries are then made in the background.
    is_polled: bool,
}

#[derive(SmartDefault)]
pub(super) struct Failures {
    #[default(LruCache::sparse(MAX_FAILURES))]
    entries: LruCache<Key, Entry>,
    /// The background retries that are due. The first is under way.
    retries: VecDeque<Key>,
}

impl Failures {
    /// Notes how a try ended.
    pub(super) fn record(&mut self, key: &Key, failed: Option<Failed>, now: Instant) {
        let is_polled = self.entries.pop(key).is_some_and(|entry| entry.is_polled);
        if let Some(Failed { reason, pause }) = failed {
            self.entries.put(key.clone(), Entry { reason, due: now + pause, is_polled });
        }
    }

    /// The reason of a failure that is too recent to ask a server again.
    pub(super) fn recent_failure(&mut self, key: &Key, now: Instant) -> Option<Unnamed> {
        self.entries.get(key).filter(|entry| entry.is_polled || now < entry.due).map(|entry| entry.reason)
    }

    /// Why the latest try failed, if it did. Queues another try if one is due.
    pub(super) fn poll(&mut self, key: &Key, now: Instant) -> Option<Unnamed> {
        let entry = self.entries.get_mut(key)?;
        entry.is_polled = true;
        if entry.due <= now && !self.retries.contains(key) {
            self.retries.push_back(key.clone());
        }
        Some(entry.reason)
    }

    pub(super) fn next_retry(&self) -> Option<Key> {
        self.retries.front().cloned()
    }

    pub(super) fn end_retry(&mut self) {
        self.retries.pop_front();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Artifact;

    #[test]
    fn a_failure_stands_for_its_pause_and_is_then_retried_once() {
        let (mut failures, key, start) = (Failures::default(), Key(vec![1], Artifact::Debug), Instant::now());
        let (at, reason) = (|second| start + Duration::from_secs(second), Unnamed::FetchFailed);
        failures.record(&key, Some(Failed { reason, pause: Duration::from_secs(20) }), at(0));
        assert_eq!([19, 20].map(|it| failures.recent_failure(&key, at(it))), [Some(reason), None]);
        assert_eq!((failures.poll(&key, at(19)), failures.next_retry()), (Some(reason), None));
        assert_eq!([20, 21].map(|it| failures.poll(&key, at(it))), [Some(reason); 2]);
        assert_eq!(
            (failures.next_retry(), failures.recent_failure(&key, at(21))),
            (Some(key.clone()), Some(reason))
        );
        failures.record(&key, None, at(22));
        failures.end_retry();
        assert_eq!((failures.poll(&key, at(23)), failures.next_retry()), (None, None));
    }
}
