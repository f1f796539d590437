//! Reads one process's threads from outside, and remembers what need not be read again.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Interpreter;
use super::asyncio::Asyncio;
use super::code::Codes;
use super::frames::{MAX_FRAMES, RawFrame, interleave};
use super::greenlets::Greenlets;
use super::modules::{Modules, THREADING};
use super::objects::{Kinds, Objects};
use super::suspended::Suspended;
use super::threads::{State, Threads};
use crate::pipeline::{Anchor, ManagedFrame, ManagedStack, Time};
use crate::runtimes::Memory;

/// Limits on reads: enough for the deepest stack, and for a search of the largest heap.
const MAX_THREAD_READS: u64 = 1 << 20;
pub(super) const MAX_SEARCH_READS: u64 = 1 << 24;
/// A thread that runs can change its frames while they are read.
const ATTEMPTS: usize = 3;
/// How long a thread's name and a type's kind are taken to stay the same.
const FRESH_NANOSECONDS: u64 = 1_000_000_000;
/// With more greenlets than this, the running one is not sought.
const MAX_RUNNING_SEARCH: usize = 128;

/// Reads one process. Thread ids are those of the process's own PID namespace.
pub(super) struct Reader {
    pub(super) interpreter: Interpreter,
    kinds: Kinds,
    reads_left: Cell<u64>,
    pub(super) cache: Cache,
}

/// What is cached between readings.
#[derive(Default)]
pub(super) struct Cache {
    pub pid: u32,
    pub codes: Codes,
    pub threads: Threads,
    pub modules: Modules,
    pub greenlets: Greenlets,
    pub suspended: Suspended,
    names: FxHashMap<u32, Arc<str>>,
    fresh_until: Time,
}

/// One reading of the process, at about one moment. The number of its reads is limited.
pub(super) struct Inspection<'a> {
    pub(super) objects: Objects<'a>,
    pub(super) interpreter: &'a Interpreter,
    pub(super) cache: &'a mut Cache,
    pub(super) now: Time,
}

impl Reader {
    /// `pid` is the process's id in its own PID namespace.
    pub(super) fn new(pid: u32, interpreter: Interpreter) -> Self {
        let cache = Cache { pid, ..Cache::default() };
        Self { interpreter, kinds: Kinds::default(), reads_left: Cell::new(0), cache }
    }

    pub(super) fn inspect<'a>(&'a mut self, memory: &'a dyn Memory, now: Time) -> Inspection<'a> {
        let Self { interpreter, kinds, reads_left, cache } = self;
        if now >= cache.fresh_until {
            cache.fresh_until = Time(now.0.saturating_add(FRESH_NANOSECONDS));
            cache.names.clear();
            kinds.get_mut().clear();
        }
        reads_left.set(MAX_THREAD_READS);
        let objects = Objects { memory, at: &interpreter.build.offsets, kinds, reads_left };
        Inspection { objects, interpreter, cache, now }
    }
}

impl Inspection<'_> {
    pub(super) fn update(&mut self) {
        let Cache { threads, modules, pid, .. } = self.cache;
        threads.update(&self.objects, self.interpreter, *pid);
        threads.main.and_then(|main| modules.update(&self.objects, main));
    }

    /// Python's name for a thread.
    pub(super) fn name(&mut self, tid: u32) -> Option<Arc<str>> {
        if let Some(name) = self.cache.names.get(&tid) {
            return Some(name.clone());
        }
        self.update();
        let state = self.cache.threads.find(&self.objects, tid)?;
        let active = self.cache.modules.global(&self.objects, THREADING, "_active");
        let Some(name) = active.and_then(|active| state.name(&self.objects, active)) else {
            return (tid == self.cache.pid).then(|| "MainThread".into());
        };
        Some(self.cache.names.entry(tid).or_insert(name.into()).clone())
    }

    /// A thread's frames, if it has any, and whether it holds the GIL. With `with_task`, the task or the
    /// greenlet that it runs is named among them. Frames that keep changing are dropped, and the
    /// stack is marked as cut.
    pub(super) fn thread(&mut self, tid: u32, with_task: bool) -> Option<(ManagedStack, bool)> {
        self.update();
        let state = self.cache.threads.find(&self.objects, tid)?;
        let others: Vec<_> = self.cache.threads.other_states(state).collect();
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
                && let Some(is_cut) = self.name_frames(state, &raw, with_task, &mut frames)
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

    pub(super) fn append(&mut self, raw: &[RawFrame], frames: &mut Vec<ManagedFrame>) -> Option<()> {
        self.cache.codes.name(self.interpreter, &self.objects, raw, frames)
    }

    /// Returns whether frames are missing among those of the tasks that await the running one.
    fn name_frames(
        &mut self,
        state: State,
        raw: &[RawFrame],
        with_task: bool,
        frames: &mut Vec<ManagedFrame>,
    ) -> Option<bool> {
        let objects = self.objects;
        let asyncio = with_task.then(|| Asyncio::find(&objects, &mut self.cache.modules)).flatten();
        let running = asyncio.and_then(|asyncio| {
            let states = [state].into_iter().chain(self.cache.threads.other_states(state));
            states.flat_map(|it| asyncio.running(it)).find_map(|task| {
                let root = asyncio.root(task)?.0;
                Some((asyncio, task, raw.iter().position(|frame| frame.address == root)?))
            })
        });
        let (mut rest, mut is_cut) = (raw, false);
        if let Some((asyncio, task, root)) = running {
            // From 3.12 an entry frame follows the task's root, and belongs with it.
            let length = root + 1 + usize::from(raw.get(root + 1).is_some_and(|frame| frame.code == 0));
            self.append(rest.split_off(..length)?, frames)?;
            is_cut = within_run(frames, |frames| self.append_ancestry(&asyncio, task, frames))?;
        }
        self.append(rest, frames)?;
        if let Some(name) = with_task.then(|| self.running_greenlet(state)).flatten() {
            within_run(frames, |frames| {
                frames.push(self.cache.suspended.marker("greenlet", &name));
                Some(())
            })?;
        }
        Some(is_cut)
    }

    fn running_greenlet(&mut self, state: State) -> Option<String> {
        let Cache { greenlets, threads, pid, .. } = self.cache;
        (0..Some(greenlets.known.len()).filter(|it| *it <= MAX_RUNNING_SEARCH)?).find_map(|index| {
            let greenlet = greenlets.read(&self.objects, greenlets.known[index])?;
            let runs = greenlet.frame.is_none()
                && !greenlet.is_main()
                && greenlet.thread(threads, *pid) == Some(state);
            runs.then(|| greenlet.name(&self.objects))?
        })
    }
}

/// Lets `extend` append callers to `frames`, and moves the anchor so that no native frame comes between them.
fn within_run<T>(
    frames: &mut Vec<ManagedFrame>,
    extend: impl FnOnce(&mut Vec<ManagedFrame>) -> Option<T>,
) -> Option<T> {
    let anchor = std::mem::replace(&mut frames.last_mut()?.anchor, Anchor::Caller);
    let result = extend(frames)?;
    frames.last_mut()?.anchor = anchor;
    Some(result)
}
