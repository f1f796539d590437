//! All that the pipeline's thread waits for. Events are bounded by their bytes: when the pipeline
//! falls behind, the source waits, and the kernel's ring takes the strain.

use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::pipeline::{Answer, BoxError, Event, Profile};

const MAX_BYTES: usize = 16 << 20;
/// For a source that [can wait](crate::pipeline::Source::can_wait).
const MAX_PATIENT_BYTES: usize = 4 << 20;
/// How late a profile in the midst of a live run may be for the sake of its names. A download can take
/// any time, and an agent has to push meanwhile.
const MAX_NAMING_DELAY: Duration = Duration::from_secs(30);

/// What the source's thread sends, in order.
pub(super) enum Letter {
    Events(Vec<Event>),
    /// Asks for the profile of the events before it.
    Snapshot(Sender<Profile>),
    /// Ends an interval.
    Cut,
    /// The last.
    Done(Result<(), BoxError>),
}

pub(super) enum Mail {
    Letter(Letter),
    Answer(Answer, Vec<String>),
}

#[derive(Default)]
struct State {
    letters: VecDeque<(Letter, usize, Instant)>,
    /// When the letter that was last received had been sent.
    sent: Option<Instant>,
    bytes: usize,
    answers: VecDeque<Mail>,
    is_closed: bool,
    /// Whether the source loses samples while it waits, and whether it is waiting for room.
    is_live: bool,
    is_waiting: bool,
}

pub(super) struct Mailbox {
    max_bytes: usize,
    state: Mutex<State>,
    has_mail: Condvar,
    has_room: Condvar,
}

impl Mailbox {
    pub(super) fn new(source_can_wait: bool) -> Self {
        let max_bytes = if source_can_wait { MAX_PATIENT_BYTES } else { MAX_BYTES };
        Self { max_bytes, state: Mutex::default(), has_mail: Condvar::new(), has_room: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room and sends, or returns `false` if nothing more is wanted.
    pub(super) fn send(&self, letter: Letter) -> bool {
        let bytes = match &letter {
            Letter::Events(events) => events.iter().map(Event::footprint).sum(),
            _ => 0,
        };
        let is_full = |state: &mut State| {
            state.is_waiting = !state.is_closed && state.bytes > 0 && state.bytes + bytes > self.max_bytes;
            if state.is_waiting {
                self.has_mail.notify_one();
            }
            state.is_waiting
        };
        let mut state =
            self.has_room.wait_while(self.lock(), is_full).unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return false;
        }
        state.is_closed = matches!(letter, Letter::Done(_));
        state.bytes += bytes;
        state.letters.push_back((letter, bytes, Instant::now()));
        self.has_mail.notify_one();
        true
    }

    pub(super) fn answer(&self, answer: Answer, warnings: Vec<String>) {
        self.lock().answers.push_back(Mail::Answer(answer, warnings));
        self.has_mail.notify_one();
    }

    /// Waits for an answer or, if letters are wanted, for either.
    pub(super) fn receive(&self, wants_letters: bool) -> Mail {
        let mut state = self.lock();
        loop {
            if let Some(answer) = state.answers.pop_front() {
                return answer;
            }
            if let Some((letter, bytes, sent)) = state.letters.pop_front_if(|_| wants_letters) {
                state.bytes -= bytes;
                state.sent = Some(sent);
                self.has_room.notify_one();
                return Mail::Letter(letter);
            }
            state = self.has_mail.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub(super) fn set_live(&self, is_live: bool) {
        self.lock().is_live = is_live;
    }

    /// Waits for an answer, but only for as long as that keeps no live source waiting, and makes none
    /// of its profiles very late.
    pub(super) fn receive_in_time(&self) -> Option<Mail> {
        let has_time = |state: &mut State| state.answers.is_empty() && !(state.is_live && state.is_waiting);
        let state = self.lock();
        let sent = state.sent.filter(|_| state.is_live);
        let left = sent.map_or(Duration::MAX, |sent| MAX_NAMING_DELAY.saturating_sub(sent.elapsed()));
        let waited = self.has_mail.wait_timeout_while(state, left, has_time);
        waited.unwrap_or_else(PoisonError::into_inner).0.answers.pop_front()
    }

    /// Whether the source may be waiting for room.
    pub(super) fn has_letters(&self) -> bool {
        !self.lock().letters.is_empty()
    }

    /// Drops what is unread, and turns the source away.
    pub(super) fn close(&self) {
        *self.lock() = State { is_closed: true, ..State::default() };
        self.has_room.notify_all();
    }
}
