//! Reads one process's threads from outside, and remembers what need not be read again.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::asyncio::Asyncio;
use super::code::Codes;
use super::frames::{MAX_FRAMES, RawFrame, interleave};
use super::greenlets::Greenlets;
use super::modules::Modules;
use super::objects::{Kinds, Objects};
use super::suspended::Suspended;
use super::threads::{State, Threads};
use super::{Interpreter, Memory};
use crate::pipeline::{Caller, Interpreted, InterpretedFrame, Time};

/// Enough for the deepest stack, and for a search of the largest heap.
const THREAD_FUEL: u64 = 1 << 20;
pub(super) const SEARCH_FUEL: u64 = 1 << 24;
/// A thread that runs can change its frames while they are read.
const ATTEMPTS: usize = 3;
/// How long a thread's name and a type's kind are taken to stay the same.
const FRESH_NANOSECONDS: u64 = 1_000_000_000;
/// The greenlet that runs is sought only among so many.
const MAX_RUNNING_SEARCH: usize = 128;

/// Threads go by the numbers that their process has for them.
pub(crate) struct Reader {
    interpreter: Interpreter,
    kinds: Kinds,
    fuel: Cell<u64>,
    known: Known,
}

#[derive(Default)]
pub(super) struct Known {
    pub pid: u32,
    pub codes: Codes,
    pub threads: Threads,
    pub modules: Modules,
    pub greenlets: Greenlets,
    pub suspended: Suspended,
    names: FxHashMap<u32, Arc<str>>,
    fresh_until: Time,
}

/// The process at about one moment.
pub(crate) struct Look<'a> {
    pub(super) objects: Objects<'a>,
    pub(super) interpreter: &'a Interpreter,
    pub(super) known: &'a mut Known,
    pub(super) now: Time,
}

impl Reader {
    /// `pid` is the process's own number for itself.
    pub(crate) fn new(pid: u32, interpreter: Interpreter) -> Self {
        Self {
            interpreter,
            kinds: Kinds::default(),
            fuel: Cell::new(0),
            known: Known { pid, ..Known::default() },
        }
    }

    /// Whether the process has tasks or greenlets, as of the last [`Look::suspended`].
    pub(crate) fn has_tasks(&self) -> bool {
        self.known.suspended.has_any()
    }

    pub(crate) fn look<'a>(&'a mut self, memory: &'a dyn Memory, now: Time) -> Look<'a> {
        let Self { interpreter, kinds, fuel, known } = self;
        if now >= known.fresh_until {
            known.fresh_until = Time(now.0.saturating_add(FRESH_NANOSECONDS));
            known.names.clear();
            kinds.get_mut().clear();
        }
        fuel.set(THREAD_FUEL);
        Look { objects: Objects { memory, at: interpreter.offsets(), kinds, fuel }, interpreter, known, now }
    }
}

impl Look<'_> {
    pub(super) fn update(&mut self) {
        let Known { threads, modules, pid, .. } = self.known;
        threads.update(&self.objects, self.interpreter, *pid);
        threads.main.and_then(|main| modules.update(&self.objects, main));
    }

    /// Python's name for a thread.
    pub(crate) fn name(&mut self, tid: u32) -> Option<Arc<str>> {
        if let Some(name) = self.known.names.get(&tid) {
            return Some(name.clone());
        }
        self.update();
        let state = self.known.threads.find(&self.objects, tid)?;
        let active = self.known.modules.global(&self.objects, "threading", "_active");
        let Some(name) = active.and_then(|active| state.name(&self.objects, active)) else {
            return (tid == self.known.pid).then(|| "MainThread".into());
        };
        Some(self.known.names.entry(tid).or_insert(name.into()).clone())
    }

    /// A thread's frames, if it has any, and whether it holds the GIL. With `marks`, the task or the
    /// greenlet that it runs is named among them. Frames that keep changing are dropped, and the
    /// stack is marked as cut.
    pub(crate) fn thread(&mut self, tid: u32, marks: bool) -> Option<(Interpreted, bool)> {
        self.update();
        let state = self.known.threads.find(&self.objects, tid)?;
        let others: Vec<_> = self.known.threads.beside(state).collect();
        for attempt in 0..ATTEMPTS {
            if attempt > 0 {
                self.objects.memory.refresh();
            }
            let holds = |it: &State| it.holds_gil(&self.objects, self.interpreter);
            let holds_gil = holds(&state)? || others.iter().any(|it| holds(it) == Some(true));
            let top = self.objects.top_of(state.address).filter(|(frame, _)| *frame != 0)?;
            let (mut raw, mut frames) = (Vec::new(), Vec::new());
            let walked = self.objects.walk(top, true, &mut raw);
            let is_whole = walked.and_then(|()| self.add_frames_of(&others, &mut raw)).is_some();
            if (is_whole || raw.len() == MAX_FRAMES)
                && let Some(is_cut) = self.name_frames(state, &raw, marks, &mut frames)
            {
                return Some((self.interpreter.stack(frames, is_cut || !is_whole), holds_gil));
            }
        }
        Some((self.interpreter.stack(Vec::new(), true), state.holds_gil(&self.objects, self.interpreter)?))
    }

    /// Adds the frames that a thread has in its `others` states, which are of other interpreters.
    fn add_frames_of(&self, others: &[State], raw: &mut Vec<RawFrame>) -> Option<()> {
        for state in others {
            self.objects.walk(self.objects.top_of(state.address)?, false, raw)?;
            *raw = interleave(raw);
        }
        Some(())
    }

    pub(super) fn append(&mut self, raw: &[RawFrame], frames: &mut Vec<InterpretedFrame>) -> Option<()> {
        self.known.codes.name((0, self.interpreter), &self.objects, raw, frames)
    }

    /// Returns whether frames are missing among those of the tasks that await the running one.
    fn name_frames(
        &mut self,
        state: State,
        raw: &[RawFrame],
        marks: bool,
        frames: &mut Vec<InterpretedFrame>,
    ) -> Option<bool> {
        let objects = self.objects;
        let asyncio = marks.then(|| Asyncio::find(&objects, &mut self.known.modules)).flatten();
        let running = asyncio.and_then(|asyncio| {
            let states = [state].into_iter().chain(self.known.threads.beside(state));
            states.flat_map(|it| asyncio.running(it)).find_map(|task| {
                let root = asyncio.root(task)?.0;
                Some((asyncio, task, raw.iter().position(|frame| frame.address == root)?))
            })
        });
        let (mut rest, mut is_cut) = (raw, false);
        if let Some((asyncio, task, root)) = running {
            // With the stand-in that began the coroutine's run of the loop.
            let length = root + 1 + usize::from(raw.get(root + 1).is_some_and(|frame| frame.code == 0));
            self.append(rest.split_off(..length)?, frames)?;
            is_cut = within_run(frames, |frames| self.append_ancestry(&asyncio, task, frames))?;
        }
        self.append(rest, frames)?;
        if let Some(name) = marks.then(|| self.running_greenlet(state)).flatten() {
            within_run(frames, |frames| {
                frames.push(self.known.suspended.mark("greenlet", &name));
                Some(())
            })?;
        }
        Some(is_cut)
    }

    fn running_greenlet(&mut self, state: State) -> Option<String> {
        let Known { greenlets, threads, pid, .. } = self.known;
        (0..Some(greenlets.known.len()).filter(|it| *it <= MAX_RUNNING_SEARCH)?).find_map(|index| {
            let greenlet = greenlets.read(&self.objects, greenlets.known[index])?;
            let runs = greenlet.frame.is_none()
                && !greenlet.is_main()
                && greenlet.thread(threads, *pid) == Some(state);
            runs.then(|| greenlet.name(&self.objects))?
        })
    }
}

/// Has `extend` add callers of the last of `frames` that no native frame will come between.
fn within_run<T>(
    frames: &mut Vec<InterpretedFrame>,
    extend: impl FnOnce(&mut Vec<InterpretedFrame>) -> Option<T>,
) -> Option<T> {
    let caller = std::mem::replace(&mut frames.last_mut()?.caller, Caller::Interpreted);
    let result = extend(frames)?;
    frames.last_mut()?.caller = caller;
    Some(result)
}
