//! Reads managed frames, thread names and parked tasks of the targets from outside.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::RuntimeTable;
use super::memory::{TargetMemory, WithCode};
use super::parked::{TaskLister, parked_sample};
use crate::linux::clock::now;
use crate::linux::procfs;
use crate::pipeline::{
    Change, Event, FrameKind, Language, ManagedStack, Processes, RandomSubset, RawSample, Task, TaskEvent,
    ViewId,
};
use crate::runtimes::{Instance, Memory, Pages, ThreadFrames};

struct Process {
    generation: u64,
    language: &'static Language,
    instance: Box<dyn Instance>,
    /// If it has a PID namespace of its own: its numbers for its threads, by ours.
    inner_tids: Option<FxHashMap<u32, u32>>,
    lister: TaskLister,
    /// The threads that have been seen to have tasks.
    task_threads: FxHashSet<u32>,
}

/// One mode's readers of the processes that have managed frames. Each is made when it is first needed.
#[derive(Default)]
pub(crate) struct Instances {
    pub table: RuntimeTable,
    by_pid: FxHashMap<u32, Process>,
    pages: Pages,
    /// Whether it serves [`complete`](Self::complete), which also takes runtimes on the native stack.
    completes: bool,
    warned: FxHashSet<String>,
}

impl Process {
    fn inner_tid(&mut self, tid: u32) -> Option<u32> {
        let Some(known) = &mut self.inner_tids else { return Some(tid) };
        known.get(&tid).copied().or_else(|| Some(*known.entry(tid).or_insert(procfs::inner_tid(tid)?.1)))
    }
}

impl Instances {
    pub(crate) fn new(table: RuntimeTable) -> Self {
        Self { table, ..Self::default() }
    }

    pub(crate) fn for_completing(table: RuntimeTable) -> Self {
        Self { completes: true, ..Self::new(table) }
    }

    fn open(&mut self, task: Task) -> Option<(&mut Process, impl Memory)> {
        let on_native_stack =
            self.completes.then(|| self.table.find(task.pid, |it| it.runtime.is_on_native_stack()));
        let (generation, loaded) =
            on_native_stack.flatten().or_else(|| self.table.find(task.pid, |it| it.is_managed()))?;
        if self.by_pid.get(&task.pid).is_none_or(|it| it.generation != generation) {
            let (is_nested, inner_pid) = procfs::inner_tid(task.pid).unwrap_or((false, task.pid));
            let process = Process {
                generation,
                language: loaded.binary.runtime.language()?,
                instance: loaded.binary.build.clone().instance(inner_pid, loaded.bias),
                inner_tids: is_nested.then(FxHashMap::default),
                lister: TaskLister::default(),
                task_threads: FxHashSet::default(),
            };
            self.by_pid.insert(task.pid, process);
        }
        Some((self.by_pid.get_mut(&task.pid)?, self.pages.of(TargetMemory(task))))
    }

    /// Drops the readers of processes that have ended or begun another program.
    pub(crate) fn expire(&mut self) {
        self.by_pid.retain(|pid, process| process.generation == self.table.generation(*pid));
    }

    /// As [`expire`](Self::expire), and forgets the threads that are not among `alive`, which is sorted.
    pub(crate) fn retain(&mut self, alive: &[Task]) {
        self.expire();
        self.by_pid.retain(|&pid, process| {
            let is_alive = |tid: &u32| alive.binary_search(&Task { pid, tid: *tid }).is_ok();
            process.inner_tids.iter_mut().for_each(|known| known.retain(|tid, _| is_alive(tid)));
            process.task_threads.retain(is_alive);
            alive.binary_search_by_key(&pid, |task| task.pid).is_ok()
        });
    }

    /// Forgets a thread that has exited, since its number may be given to another.
    pub(crate) fn forget(&mut self, task: Task) {
        self.by_pid.get_mut(&task.pid).and_then(|it| it.inner_tids.as_mut()?.remove(&task.tid));
    }

    /// See [`Instance::complete`]. The events that must come before the sample go to `events`.
    pub(crate) fn complete(&mut self, sample: &mut RawSample, targets: &Processes, events: &mut Vec<Event>) {
        let Some(task) = sample.task else { return };
        let Some((process, memory)) = self.open(task) else { return };
        let (memory, tid) = (WithCode(memory, targets.space(task.pid)), process.inner_tid(task.tid));
        let routines = process.instance.complete(&memory, now(), tid, sample);
        sample.bpf_notes = Vec::new();
        let warning = process.instance.warning();
        drop(memory);
        events.extend(warning.filter(|text| self.warned.insert(text.clone())).map(Event::Warning));
        if !routines.is_empty() {
            let change = Change::Compiled(routines.into());
            events.push(Event::Task(TaskEvent::new(sample.time, Task::leader(task.pid), change)));
        }
    }

    /// See [`Instance::frames`].
    pub(crate) fn frames(&mut self, task: Task, with_task: bool) -> Option<ThreadFrames> {
        let (process, memory) = self.open(task)?;
        let tid = process.inner_tid(task.tid)?;
        let frames = process.instance.frames(&memory, now(), tid, with_task)?;
        if frames.stack.frames.iter().any(|it| matches!(it.location.kind, FrameKind::Task(_))) {
            process.task_threads.insert(task.tid);
        }
        Some(frames)
    }

    /// The frames of a running thread, but only if it runs tasks. For other threads a timer's sample is
    /// better, since it is of one instant; but that cannot say which task was running.
    pub(crate) fn frames_of_task(&mut self, task: Task) -> Option<ThreadFrames> {
        self.by_pid.get(&task.pid).filter(|process| process.instance.has_tasks())?;
        self.frames(task, true).filter(|_| self.by_pid[&task.pid].task_threads.contains(&task.tid))
    }

    /// Gives `frames` the runtime's name for the thread, if it has one.
    pub(crate) fn name_thread(&mut self, task: Task, frames: &mut Option<ThreadFrames>) {
        let Some((process, memory)) = self.open(task) else { return };
        let name =
            process.inner_tid(task.tid).and_then(|tid| process.instance.thread_name(&memory, now(), tid));
        if name.is_some() && frames.as_ref().is_none_or(|it| it.stack.thread != name) {
            let frames = frames.get_or_insert_with(|| ThreadFrames::new(ManagedStack::new(process.language)));
            Arc::make_mut(&mut frames.stack).thread = name;
        }
    }

    /// Appends a sample for each parked task of `threads`, which are of one process, or for those that
    /// `subset` chooses. Returns [`outdates_frames`](crate::runtimes::ParkedTasks::outdates_frames).
    pub(crate) fn parked_tasks(
        &mut self,
        threads: &[Task],
        (view, weight): (ViewId, i64),
        subset: Option<&mut RandomSubset>,
        samples: &mut Vec<RawSample>,
    ) -> bool {
        let Some((process, memory)) = threads.first().and_then(|first| self.open(*first)) else {
            return false;
        };
        let parked = process.lister.list(threads[0].pid, &mut *process.instance, &memory, subset);
        let (time, weight) = (now(), RandomSubset::scale(weight, parked.share));
        let mut owner: Option<(u32, Task)> = None;
        for found in parked.found {
            if owner.is_none_or(|(inner, _)| inner != found.tid) {
                let thread = threads.iter().find(|task| process.inner_tid(task.tid) == Some(found.tid));
                owner = thread.map(|task| (found.tid, *task));
                process.task_threads.extend(thread.map(|task| task.tid));
            }
            let Some((_, task)) = owner else { continue };
            samples.push(parked_sample(view, time, task, weight, found));
        }
        parked.outdates_frames
    }
}
