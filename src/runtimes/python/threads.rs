//! The interpreters' threads: whose they are, whether they hold the GIL, and what they are called.

use rustc_hash::FxHashMap;

use super::Interpreter;
use super::objects::{Objects, as_pointer};
use crate::runtimes::pthread::tid_place;

const MAX_INTERPRETERS: usize = 256;
const MAX_STATES: usize = 1 << 16;

/// A `PyThreadState`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct State {
    pub address: u64,
    pub interpreter: u64,
    pub pthread: u64,
    /// In the process's own PID namespace.
    pub tid: u32,
}

/// Listing thousands of states takes milliseconds, so they are listed only when they have changed.
#[derive(Default)]
pub(super) struct Threads {
    by_tid: FxHashMap<u32, State>,
    /// The additional states, with frames, of threads that have called into a subinterpreter.
    further: Vec<State>,
    /// The newest state at the last listing, or `None` if the next update must list again. The whole state is
    /// compared, since a new thread often reuses both addresses of one that has ended.
    listed: Option<State>,
    /// The oldest interpreter.
    pub main: Option<u64>,
}

impl Threads {
    pub(super) fn all(&self) -> impl Iterator<Item = State> {
        self.by_tid.values().chain(&self.further).copied()
    }

    /// The other states in which the thread of `state` has frames.
    pub(super) fn other_states(&self, state: State) -> impl Iterator<Item = State> {
        self.further.iter().copied().filter(move |it| it.tid == state.tid)
    }

    /// The state of the thread `tid`, if it has one.
    pub(super) fn find(&self, objects: &Objects<'_>, tid: u32) -> Option<State> {
        let (at, state) = (objects.at, *self.by_tid.get(&tid)?);
        // A freed state may look intact, so check that the list still links to it.
        let previous = objects.pointer(state.address + at.thread_previous);
        let link = previous.map_or(state.interpreter + at.interpreter_threads, |it| it + at.thread_next);
        let is_there = objects.word(link) == Some(state.address);
        (is_there && objects.word(state.address + at.thread_pthread) == Some(state.pthread)).then_some(state)
    }

    /// Lists the states again if they have changed. `pid` is the process's id in its own PID namespace.
    pub(super) fn update(&mut self, objects: &Objects<'_>, interpreter: &Interpreter, pid: u32) {
        let at = objects.at;
        let first = objects.pointer(interpreter.runtime() + at.runtime_interpreters);
        let newest =
            first.and_then(|it| State::read(objects, it, objects.pointer(it + at.interpreter_threads)?, pid));
        if newest.is_some() && newest == self.listed {
            return;
        }
        (self.listed, self.main) = (newest, None);
        self.by_tid.clear();
        self.further.clear();
        let has_frames = |state: &State| objects.top_of(state.address).is_some_and(|(frame, _)| frame != 0);
        for interpreter in objects.chain(first, at.interpreter_next).take(MAX_INTERPRETERS) {
            if self.main.replace(interpreter).is_some() {
                self.listed = None;
            }
            let states = objects.chain(objects.pointer(interpreter + at.interpreter_threads), at.thread_next);
            for address in states.take(MAX_STATES) {
                // Until its thread has begun, a state has no ids, or those of the thread that made it.
                let state = State::read(objects, interpreter, address, pid);
                let of_same_tid = state.and_then(|it| self.by_tid.get(&it.tid).copied());
                if state.is_none() || of_same_tid.is_some() {
                    self.listed = None;
                }
                if of_same_tid.as_ref().is_some_and(has_frames) {
                    self.further.extend(state.filter(has_frames));
                } else {
                    self.by_tid.extend(state.map(|it| (it.tid, it)));
                }
            }
        }
    }
}

impl State {
    fn read(objects: &Objects<'_>, interpreter: u64, address: u64, pid: u32) -> Option<Self> {
        let pthread = as_pointer(objects.word(address + objects.at.thread_pthread)?)?;
        let of_library = tid_place(pthread, |at| objects.word(at)).and_then(|at| objects.int(at));
        // Some releases keep the parent's id in a forked child.
        let tid = match of_library.map(|it| it as u32) {
            found if objects.at.thread_tid == 0 || found == Some(pid) => found?,
            _ => objects.int(address + objects.at.thread_tid)? as u32,
        };
        (tid != 0).then_some(Self { address, interpreter, pthread, tid })
    }

    /// Where there is no GIL, whether it is attached to its interpreter.
    pub(super) fn holds_gil(self, objects: &Objects<'_>, interpreter: &Interpreter) -> Option<bool> {
        let at = objects.at;
        let gil = match at.runtime_gil {
            _ if at.is_free_threaded() => return Some(objects.int(self.address + at.thread_attached)? == 1),
            0 => objects.pointer(self.interpreter + at.interpreter_gil)?,
            offset => interpreter.runtime() + offset,
        };
        Some(objects.int(gil + at.gil_locked)? == 1 && objects.word(gil + at.gil_holder)? == self.address)
    }

    /// Its name among the `active` threads of the module `threading`, which has them by `pthread_t`.
    pub(super) fn name(self, objects: &Objects<'_>, active: u64) -> Option<String> {
        // A number below 2⁶¹ is its own hash.
        let thread = objects.entries(active)?.into_iter().find(|entry| entry.hash == self.pthread)?.value;
        objects.text(objects.attribute(thread, "_name")?)
    }
}
