//! The input of the pipeline's thread: the source's messages and the resolver's answers. Queued events are
//! limited in bytes. When the pipeline falls behind, the source blocks, and samples pile up in the kernel's ring.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::interim::InterimRequest;
use crate::pipeline::{Answer, BoxError, Event};

const MAX_BYTES: usize = 16 << 20;
/// For a source that [can wait](crate::pipeline::Source::can_wait).
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;
/// How long a snapshot or an interval of a live run waits for names. A download of debug files can take any
/// time, and an agent has to go on pushing meanwhile.
const MAX_NAMING_DELAY: Duration = Duration::from_secs(30);

/// An answer, or one of the messages that the source's thread sends in order.
pub(super) enum Input {
    /// An answer, with the resolver's warnings.
    Answer(Answer, Vec<String>),
    Events(Vec<Event>),
    /// Asks for the results of the events before it.
    Interim(InterimRequest),
    /// Ends an interval.
    Cut,
    /// The source has ended. Nothing follows.
    Done(Result<(), BoxError>),
}

#[derive(Default)]
struct State {
    messages: VecDeque<(Input, usize, Instant)>,
    /// When the message that was last received had been sent.
    sent: Option<Instant>,
    bytes: usize,
    answers: VecDeque<Input>,
    is_closed: bool,
    /// Whether the source loses samples while it waits, and whether it is waiting for room.
    is_live: bool,
    is_waiting: bool,
}

pub(super) struct InputQueue {
    max_bytes: usize,
    state: Mutex<State>,
    has_input: Condvar,
    has_room: Condvar,
}

impl InputQueue {
    pub(super) fn new(source_can_wait: bool) -> Self {
        let max_bytes = if source_can_wait { MAX_READ_AHEAD_BYTES } else { MAX_BYTES };
        Self { max_bytes, state: Mutex::default(), has_input: Condvar::new(), has_room: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room and sends, or returns `false` if nothing more is wanted.
    pub(super) fn send(&self, message: Input) -> bool {
        let bytes = match &message {
            Input::Events(events) => events.iter().map(Event::footprint).sum(),
            _ => 0,
        };
        let is_full = |state: &mut State| {
            state.is_waiting = !state.is_closed && state.bytes > 0 && state.bytes + bytes > self.max_bytes;
            if state.is_waiting {
                self.has_input.notify_one();
            }
            state.is_waiting
        };
        let mut state =
            self.has_room.wait_while(self.lock(), is_full).unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return false;
        }
        state.is_closed = matches!(message, Input::Done(_));
        state.bytes += bytes;
        state.messages.push_back((message, bytes, Instant::now()));
        self.has_input.notify_one();
        true
    }

    pub(super) fn answer(&self, answer: Answer, warnings: Vec<String>) {
        self.lock().answers.push_back(Input::Answer(answer, warnings));
        self.has_input.notify_one();
    }

    /// Waits for an answer or, if messages are wanted, for either.
    pub(super) fn receive(&self, wants_messages: bool) -> Input {
        let mut state = self.lock();
        loop {
            if let Some(answer) = state.answers.pop_front() {
                return answer;
            }
            if let Some((message, bytes, sent)) = state.messages.pop_front_if(|_| wants_messages) {
                state.bytes -= bytes;
                state.sent = Some(sent);
                self.has_room.notify_one();
                return message;
            }
            state = self.has_input.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub(super) fn set_live(&self, is_live: bool) {
        self.lock().is_live = is_live;
    }

    /// Waits for an answer. It gives up once a live source is blocked on the full queue, or after
    /// [`MAX_NAMING_DELAY`].
    pub(super) fn receive_in_time(&self) -> Option<Input> {
        let keeps_waiting =
            |state: &mut State| state.answers.is_empty() && !(state.is_live && state.is_waiting);
        let state = self.lock();
        let sent = state.sent.filter(|_| state.is_live);
        let left = sent.map_or(Duration::MAX, |sent| MAX_NAMING_DELAY.saturating_sub(sent.elapsed()));
        let waited = self.has_input.wait_timeout_while(state, left, keeps_waiting);
        waited.unwrap_or_else(PoisonError::into_inner).0.answers.pop_front()
    }

    /// Whether the source may be waiting for room.
    pub(super) fn has_messages(&self) -> bool {
        !self.lock().messages.is_empty()
    }

    /// Drops what is unread, and makes every later `send` fail.
    pub(super) fn close(&self) {
        *self.lock() = State { is_closed: true, ..State::default() };
        self.has_room.notify_all();
    }
}
