//! The stacks of the tasks and greenlets that no thread is running.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::asyncio::Asyncio;
use super::coroutines::{AwaitChain, Coroutine};
use super::frames::GeneratorState;
use super::gil;
use super::modules::{ASYNCIO, GREENLET};
use super::plumbing::PYTHON;
use super::reader::{Cache, Inspection, MAX_SEARCH_READS};
use super::threads::State;
use crate::pipeline::{Anchor, FrameKind, Location, ManagedFrame, ManagedStack};
use crate::runtimes::{Choose, ParkedTask, ParkedTasks};

/// How many tasks may await each other in a row.
const MAX_ANCESTORS: usize = 256;
/// A server names a task for each request, so names are bounded. Those past `Task-99` become `Task-N`, and
/// all past `MAX_NAMES` become `[other]`.
const MAX_NUMBER: u64 = 99;
const MAX_NAMES: usize = 2048;
const MAX_REMEMBERED: usize = 16_384;

#[derive(Default)]
pub(super) struct Suspended {
    /// `tasks`, `parents` and `read` are caches, which stay valid until the process runs.
    tasks: Vec<u64>,
    /// How many of `tasks` have been searched, and the parents that were found.
    parents: (usize, FxHashSet<u64>),
    read: FxHashMap<u64, Option<ParkedTask>>,
    greenlets: usize,
    markers: FxHashMap<String, Arc<Location>>,
    keeps_all_names: bool,
}

impl Suspended {
    pub(super) fn has_any(&self) -> bool {
        self.tasks.len() + self.greenlets > 0
    }

    /// Whether any task has `task` for its parent. The search goes on where the last one ended, so
    /// one look reads each task once at most.
    fn is_parent(&mut self, asyncio: &Asyncio<'_>, task: u64) -> bool {
        let (searched, parents) = &mut self.parents;
        while !parents.contains(&task)
            && let Some(listed) = self.tasks.get(*searched)
        {
            *searched += 1;
            parents.extend(asyncio.task(*listed).and_then(|it| asyncio.parent(it)));
        }
        parents.contains(&task)
    }

    fn shown_name<'a>(&self, kind: &str, name: &'a str) -> std::borrow::Cow<'a, str> {
        let numbered = name.split_once('-').filter(|(stem, number)| {
            ["Task", "Greenlet"].contains(stem) && number.parse().is_ok_and(|it: u64| it > MAX_NUMBER)
        });
        let is_new = || !self.markers.contains_key(&format!("[{kind} {name}]"));
        match numbered {
            _ if self.keeps_all_names => name.into(),
            Some((stem, _)) => format!("{stem}-N").into(),
            None if self.markers.len() >= MAX_NAMES && is_new() => "[other]".into(),
            None => name.into(),
        }
    }

    /// The frame that names a task or a greenlet.
    pub(super) fn marker(&mut self, kind: &str, name: &str) -> ManagedFrame {
        let location = self.markers.entry(format!("[{kind} {}]", self.shown_name(kind, name)));
        let location = location.or_insert_with_key(|it| {
            Arc::new(Location { kind: FrameKind::Task(&PYTHON), ..Location::named(it) })
        });
        ManagedFrame { location: location.clone(), anchor: Anchor::Caller }
    }
}

impl Inspection<'_> {
    /// The parked tasks and greenlets that `choose` picks, or without it all, under their exact names. A task
    /// that awaits another is left out, since it is part of that one's stack. `has_run` says whether the
    /// process may have run since the last call.
    pub(super) fn suspended(&mut self, has_run: bool, choose: Option<Choose<'_>>) -> ParkedTasks {
        let objects = self.objects;
        objects.reads_left.set(MAX_SEARCH_READS);
        if has_run && self.may_have_tasks() {
            self.update();
        }
        let Cache { modules, threads, greenlets, suspended, .. } = self.cache;
        if has_run || suspended.read.len() > MAX_REMEMBERED {
            suspended.read.clear();
        }
        let asyncio =
            (has_run || !suspended.tasks.is_empty()).then(|| Asyncio::find(&objects, modules)).flatten();
        if has_run {
            suspended.tasks = asyncio.and_then(|it| it.list(threads)).unwrap_or_default();
            suspended.parents = Default::default();
        }
        // Without the GIL, the collector has no lists.
        let main = threads.main.filter(|_| modules.has(GREENLET) && !objects.at.is_free_threaded());
        let has_new_greenlets =
            main.is_some_and(|it| greenlets.search(&objects, (self.interpreter, it), self.now, has_run));
        (suspended.greenlets, suspended.keeps_all_names) = (greenlets.known.len(), choose.is_none());

        let (tasks, all) = (suspended.tasks.len(), suspended.tasks.len() + suspended.greenlets);
        let chosen = choose.map_or_else(|| (0..all).collect(), |choose| choose(all));
        let mut loops = FxHashMap::default();
        let found = chosen.iter().filter_map(|&index| {
            let listed = self.cache.suspended.tasks.get(index);
            let object = *listed.or_else(|| self.cache.greenlets.known.get_index(index - tasks))?;
            if let Some(known) = self.cache.suspended.read.get(&object) {
                return known.clone();
            }
            let parked =
                if index < tasks { self.task(&asyncio?, object, &mut loops) } else { self.greenlet(object) };
            self.cache.suspended.read.insert(object, parked.clone());
            parked
        });
        ParkedTasks {
            found: found.collect(),
            native: Vec::new(),
            share: (chosen.len(), all),
            outdates_frames: has_new_greenlets,
        }
    }

    /// Whether a library of tasks has been imported. That takes fewer reads than an update of the threads.
    fn may_have_tasks(&mut self) -> bool {
        let Cache { modules, threads, .. } = self.cache;
        let is_current = threads.main.and_then(|main| modules.update(&self.objects, main)).is_some();
        !is_current || modules.has(ASYNCIO) || modules.has(GREENLET)
    }

    fn task(
        &mut self,
        asyncio: &Asyncio<'_>,
        listed: u64,
        loops: &mut FxHashMap<u64, Option<State>>,
    ) -> Option<ParkedTask> {
        let task = asyncio.task(listed).filter(|task| asyncio.is_pending(*task))?;
        let threads = &self.cache.threads;
        let state =
            (*loops.entry(asyncio.loop_of(task)?).or_insert_with_key(|it| asyncio.thread_of(*it, threads)))?;
        let chain = asyncio.chain(task);
        let runs = asyncio.root(task).is_some_and(|(_, progress)| progress == GeneratorState::Running);
        let innermost = chain.iter().flat_map(AwaitChain::frames).next().map(|frame| frame.address);
        if runs
            || asyncio.has_child(task, innermost)
            || (chain.as_ref().is_some_and(|it| asyncio.may_hide_children(it))
                && self.cache.suspended.is_parent(asyncio, task))
        {
            return None;
        }
        let mut frames = Vec::new();
        let own = chain.and_then(|chain| self.append_chain(chain, &mut frames));
        let is_cut = own.and_then(|is_cut| Some(is_cut | self.append_ancestry(asyncio, task, &mut frames)?));
        self.parked(state, ("task", &asyncio.name(task)?), is_cut.map(|is_cut| (frames, is_cut)))
    }

    /// Returns whether the chain is cut.
    fn append_chain(&mut self, chain: AwaitChain, frames: &mut Vec<ManagedFrame>) -> Option<bool> {
        for coroutine in chain.coroutines {
            match coroutine {
                Coroutine::Interpreted(frame) => self.append(&[frame], frames)?,
                Coroutine::Compiled(location) => {
                    frames.push(ManagedFrame { location, anchor: Anchor::Caller });
                }
            }
        }
        Some(chain.is_cut)
    }

    /// Appends the frame that names `task`, and then the frames of the tasks that await it. Returns
    /// whether some of their frames are missing.
    pub(super) fn append_ancestry(
        &mut self,
        asyncio: &Asyncio<'_>,
        task: u64,
        frames: &mut Vec<ManagedFrame>,
    ) -> Option<bool> {
        let (mut ancestors, mut is_cut) = (vec![task], false);
        loop {
            let task = *ancestors.last()?;
            frames.push(self.cache.suspended.marker("task", &asyncio.name(task)?));
            let Some(parent) = asyncio.parent(task).filter(|it| !ancestors.contains(it)) else {
                return Some(is_cut);
            };
            (ancestors.len() < MAX_ANCESTORS && frames.len() < super::frames::MAX_FRAMES).then_some(())?;
            is_cut |= self.append_chain(asyncio.chain(parent)?, frames)?;
            ancestors.push(parent);
        }
    }

    fn greenlet(&mut self, object: u64) -> Option<ParkedTask> {
        let greenlet = self.cache.greenlets.read(&self.objects, object).filter(|it| it.frame.is_some())?;
        let (state, name) =
            (greenlet.thread(&self.cache.threads, self.cache.pid)?, greenlet.name(&self.objects)?);
        let (mut raw, mut frames) = (Vec::new(), Vec::new());
        let is_whole =
            greenlet.walk(&self.objects, &mut raw).and_then(|()| self.append(&raw, &mut frames)).is_some();
        frames.push(self.cache.suspended.marker("greenlet", &name));
        self.parked(state, ("greenlet", &name), is_whole.then_some((frames, false)))
    }

    /// `read` has the task's frames, and whether some are missing. It is `None` if they changed during the
    /// read, and the stack is then only the `[task]` frame, marked as truncated.
    fn parked(
        &mut self,
        state: State,
        (kind, name): (&str, &str),
        read: Option<(Vec<ManagedFrame>, bool)>,
    ) -> Option<ParkedTask> {
        let (frames, is_cut) = read.unwrap_or_else(|| (vec![self.cache.suspended.marker(kind, name)], true));
        let stack = ManagedStack { thread: self.name(state.tid), ..self.interpreter.stack(frames, is_cut) };
        Some(ParkedTask {
            tid: state.tid,
            name: self.cache.suspended.shown_name(kind, name).into(),
            frames: gil::labelled(stack, false),
        })
    }
}
