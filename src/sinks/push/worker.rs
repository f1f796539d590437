//! The thread that takes requests from the queue to the server.
#![expect(clippy::disallowed_methods, reason = "the edge at which requests are sent and retried")]

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::client::Client;
use super::options::Warn;
use super::queue::Queue;
use super::schedule::Schedule;
use crate::formats::push_reply::Outcome;

/// One mistake can make requests fail in several ways by turns. Each is warned of once.
const MAX_REMEMBERED_FAILURES: usize = 4;

/// What has become of a [`Push`](super::Push)'s requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PushCounts {
    /// Requests that the server accepted.
    pub sent: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// Tries that failed, and are made again.
    pub retries: u64,
    /// Requests that the server refused, in whole or in part.
    pub refused: u64,
    /// Requests that were given up: the queue was full, or the run ended.
    pub dropped: u64,
    /// Requests that wait in the queue.
    pub queued: u64,
    /// Their bytes.
    pub queued_bytes: u64,
}

/// Gives a [`Push`](super::Push)'s counts to any thread.
#[derive(Clone)]
pub struct PushHealth(Arc<Mutex<PushCounts>>);

impl PushHealth {
    /// The counts so far.
    pub fn counts(&self) -> PushCounts {
        *self.0.lock()
    }
}

#[derive(Default)]
struct State {
    queue: Queue,
    counts: PushCounts,
    schedule: Schedule,
    is_closed: bool,
    latest_loss: Option<String>,
    latest_warning: Option<String>,
    /// The latest distinct reasons for which requests failed, oldest first. It is cleared when the queue is empty.
    failures: VecDeque<String>,
    is_spool_failing: bool,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    health: PushHealth,
    server: String,
    warn: Option<Warn>,
}

pub(super) struct PushWorker(Arc<Shared>);

impl Shared {
    fn warn(&self, text: &str) {
        self.warn.iter().for_each(|warn| warn(text));
    }

    /// Warns that a request was lost, unless the text is the same as last time.
    fn warn_of_loss(&self, state: &mut State, text: String) {
        if state.latest_loss.as_ref() != Some(&text) {
            self.warn(state.latest_loss.insert(text));
        }
    }

    fn publish(&self, state: &mut State) {
        (state.counts.queued, state.counts.queued_bytes) = (state.queue.len(), state.queue.bytes());
        *self.health.0.lock() = state.counts;
        self.changed.notify_all();
    }

    /// Waits for a request that is due.
    fn next(&self) -> Option<(u64, io::Result<Vec<u8>>)> {
        let mut state = self.state.lock();
        while !state.is_closed {
            let waiting = state.queue.numbers();
            match state.schedule.next(&waiting) {
                Some((_, Some(due))) if due > Instant::now() => _ = self.changed.wait_until(&mut state, due),
                Some((number, _)) => return Some((number, state.queue.body(number))),
                None => self.changed.wait(&mut state),
            }
        }
        None
    }

    fn send_loop(&self, client: &Client) {
        while let Some((number, body)) = self.next() {
            let sent = body.map(|body| (body.len() as u64, client.send(body)));
            let state = &mut *self.state.lock();
            match sent {
                Ok((_, Outcome::Unavailable(reason, requested))) => {
                    self.retry_later(state, number, reason, requested)
                }
                Ok((bytes, outcome)) => self.complete(state, number, bytes, outcome),
                // The file is still there, and may be readable later, as when descriptors ran out.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    self.retry_later(state, number, error.to_string(), None);
                }
                Err(error) => {
                    state.counts.dropped += u64::from(state.queue.contains(number));
                    state.queue.remove(number);
                    self.warn_of_loss(state, error.to_string());
                }
            }
            self.publish(state);
        }
    }

    fn retry_later(&self, state: &mut State, number: u64, reason: String, requested: Option<Duration>) {
        state.counts.retries += 1;
        let (waiting, requested) = (state.queue.numbers(), requested.unwrap_or_default());
        state.schedule.failed(number, &waiting, Instant::now(), requested, fastrand::f64());
        if !state.failures.contains(&reason) {
            let when =
                Some(requested.as_secs()).filter(|it| *it > 0).map(|it| format!(" in {it} s, as it asks"));
            self.warn(&format!(
                "cannot push to {}, and will try again{}: {reason}",
                self.server,
                when.unwrap_or_default()
            ));
        }
        state.failures.retain(|it| *it != reason);
        state.failures.push_back(reason);
        if state.failures.len() > MAX_REMEMBERED_FAILURES {
            state.failures.pop_front();
        }
    }

    fn complete(&self, state: &mut State, number: u64, bytes: u64, outcome: Outcome) {
        // If the request was dropped from the queue while in flight, it no longer counts as dropped.
        state.counts.dropped -= u64::from(!state.queue.contains(number));
        state.queue.remove(number);
        state.schedule.completed(number);
        if state.queue.len() == 0 {
            state.failures.clear();
        }
        if let Outcome::Refused(reason) = outcome {
            state.counts.refused += 1;
            self.warn_of_loss(state, format!("{} refused a request: {reason}", self.server));
        } else {
            state.counts.sent += 1;
            state.counts.sent_bytes += bytes;
            state.latest_loss.take_if(|_| self.warn.is_some());
            if let Outcome::StoredWithWarning(text) = outcome
                && state.latest_warning.as_ref() != Some(&text)
            {
                self.warn(&format!("{} took a request, but warns: {text}", self.server));
                state.latest_warning = Some(text);
            }
        }
    }
}

impl PushWorker {
    pub(super) fn start(client: Client, queue: Queue, warn: Option<Warn>) -> io::Result<Self> {
        let state = Mutex::new(State { queue, ..State::default() });
        let (changed, health) = (Condvar::new(), PushHealth(Arc::default()));
        let shared = Arc::new(Shared { state, changed, health, server: client.name(), warn });
        shared.publish(&mut shared.state.lock());
        if let count @ 1.. = shared.state.lock().queue.of_other_protocols {
            shared.warn(&format!(
                "the spool has {count} requests of another protocol, which are kept and not sent"
            ));
        }
        let for_thread = shared.clone();
        std::thread::Builder::new()
            .name("stackreel-push".into())
            .spawn(move || for_thread.send_loop(&client))?;
        Ok(Self(shared))
    }

    pub(super) fn health(&self) -> PushHealth {
        self.0.health.clone()
    }

    pub(super) fn enqueue(&self, body: Vec<u8>) {
        let state = &mut *self.0.state.lock();
        let failure = state.queue.push(body).err();
        if let (false, Some(error)) =
            (std::mem::replace(&mut state.is_spool_failing, failure.is_some()), failure)
        {
            self.0.warn(&format!("{error}; requests wait in memory until it can be written again"));
        }
        let dropped = state.queue.trim();
        if dropped > 0 {
            state.counts.dropped += dropped;
            let text = format!("the queue for {} is full, so its oldest requests are dropped", self.0.server);
            self.0.warn_of_loss(state, text);
        }
        self.0.publish(state);
    }

    /// Tries at once, and for at most `timeout`, to send all that waits.
    pub(super) fn flush(&self, timeout: Duration) -> io::Result<()> {
        let Shared { changed, server, warn, .. } = &*self.0;
        let mut state = self.0.state.lock();
        state.schedule.flush();
        changed.notify_all();
        changed.wait_while_for(&mut state, |state| state.queue.len() > 0, timeout);
        let state = &mut *state;
        let dropped = state.queue.drop_unspooled();
        if dropped > 0 {
            state.counts.dropped += dropped;
            let reason = state.failures.back().cloned().unwrap_or("it is too slow".into());
            self.0.warn_of_loss(state, format!("{dropped} requests never reached {server}: {reason}"));
        }
        self.0.publish(state);
        let unreported = state.latest_loss.clone().filter(|_| warn.is_none());
        unreported.map_or(Ok(()), |loss| Err(io::Error::other(loss)))
    }
}

impl Drop for PushWorker {
    /// The thread may be in a request, and ends after it.
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closed = true;
        state.queue.release();
        self.0.changed.notify_all();
    }
}
