//! Reads the targets that run Python: their threads' frames and names, and their tasks and greenlets.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::linux::clock::now;
use crate::linux::{clock, procfs};
use crate::pipeline::{
    FrameKind, Interpreted, LabelValue, Labels, RawSample, Reservoir, Stack, Task, ViewId,
};
use crate::sources::live::sampling::Hint;
use crate::unwind::memory::Pages;
use crate::unwind::python::{Look, Reader};

/// What Python says of a thread.
#[derive(Clone)]
pub(crate) struct Seen {
    pub stack: Arc<Interpreted>,
    pub holds_gil: Option<bool>,
}

struct Process {
    reader: Reader,
    /// If it has a PID namespace of its own: its numbers for its threads, by ours.
    inner_tids: Option<FxHashMap<u32, u32>>,
    /// Its CPU time when its tasks were last listed.
    listed_at: Option<u64>,
    /// The threads that have been seen to have tasks or greenlets.
    hosts: FxHashSet<u32>,
}

#[derive(Default)]
pub(crate) struct Pythons {
    by_pid: FxHashMap<u32, Process>,
    pages: Pages,
}

impl Process {
    fn inner_tid(&mut self, tid: u32) -> Option<u32> {
        let Some(known) = &mut self.inner_tids else { return Some(tid) };
        known.get(&tid).copied().or_else(|| Some(*known.entry(tid).or_insert(procfs::inner_tid(tid)?.1)))
    }

    /// The memory is read through `task`, since a process's first thread may have exited.
    fn look<T>(
        &mut self,
        pages: &Pages,
        task: Task,
        read: impl FnOnce(&mut Look<'_>, u32) -> Option<T>,
    ) -> Option<T> {
        let inner = self.inner_tid(task.tid)?;
        let memory = pages.of(|address: u64, bytes: &mut [u8]| {
            crate::linux::memory::read_exactly(task.tid, address, bytes)
        });
        read(&mut self.reader.look(&memory, now()), inner)
    }
}

impl Pythons {
    /// Returns whether it is news of Python.
    pub(crate) fn hint(&mut self, pid: u32, hint: &Hint) -> bool {
        let Hint::Python(runs) = hint else { return false };
        self.by_pid.remove(&pid);
        if let Some((interpreter, (is_nested, inner))) =
            runs.as_ref().and_then(|it| Some((it, procfs::inner_tid(pid)?)))
        {
            let (reader, inner_tids) =
                (Reader::new(inner, interpreter.clone()), is_nested.then(FxHashMap::default));
            self.by_pid
                .insert(pid, Process { reader, inner_tids, listed_at: None, hosts: FxHashSet::default() });
        }
        true
    }

    pub(crate) fn runs_in(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    /// Forgets the threads that are not among `alive`, which is sorted.
    pub(crate) fn retain(&mut self, alive: &[Task]) {
        self.by_pid.retain(|&pid, process| {
            let is_alive = |tid: &u32| alive.binary_search(&Task { pid, tid: *tid }).is_ok();
            process.inner_tids.iter_mut().for_each(|known| known.retain(|tid, _| is_alive(tid)));
            process.hosts.retain(is_alive);
            // It may be newer than the list, and would not be told of again.
            alive.binary_search_by_key(&pid, |task| task.pid).is_ok() || !procfs::is_gone(Task::leader(pid))
        });
    }

    /// A thread's frames, if it has any. With `marks`, its task or greenlet is named among them.
    pub(crate) fn frames(&mut self, task: Task, marks: bool) -> Option<Seen> {
        let process = self.by_pid.get_mut(&task.pid)?;
        let (stack, holds_gil) = process.look(&self.pages, task, |look, tid| look.thread(tid, marks))?;
        process
            .hosts
            .extend(stack.frames.iter().any(|it| it.location.kind == FrameKind::Task).then_some(task.tid));
        Some(Seen { stack: Arc::new(stack), holds_gil: Some(holds_gil) })
    }

    /// The frames of a thread that is running, if it runs tasks or greenlets. A timer's sample has
    /// the frames of one instant and the native ones too, but does not say whose they are.
    pub(super) fn frames_of_host(&mut self, task: Task) -> Option<Seen> {
        self.by_pid.get(&task.pid).filter(|process| process.reader.has_tasks())?;
        self.frames(task, true).filter(|_| self.by_pid[&task.pid].hosts.contains(&task.tid))
    }

    /// Has `seen` go by Python's name for the thread.
    pub(super) fn name(&mut self, task: Task, seen: &mut Option<Seen>) {
        let process = self.by_pid.get_mut(&task.pid);
        let name = process.and_then(|it| it.look(&self.pages, task, |look, tid| look.name(tid)));
        if name.is_some() && seen.as_ref().is_none_or(|seen| seen.stack.thread != name) {
            let seen = seen.get_or_insert_with(|| Seen { stack: Arc::default(), holds_gil: None });
            Arc::make_mut(&mut seen.stack).thread = name;
        }
    }

    /// Appends a sample for each waiting task and greenlet of `threads`, which are of one process,
    /// or for those that `reservoir` chooses. Returns whether new greenlets were found.
    pub(super) fn suspended(
        &mut self,
        threads: &[Task],
        (view, weight): (ViewId, i64),
        reservoir: Option<&mut Reservoir>,
        samples: &mut Vec<RawSample>,
    ) -> Option<bool> {
        let first = *threads.first()?;
        let (process, cpu_time) = (self.by_pid.get_mut(&first.pid)?, clock::process_cpu_time(first.pid));
        let has_run = std::mem::replace(&mut process.listed_at, cpu_time) != cpu_time || cpu_time.is_none();
        let waiters = process.look(&self.pages, first, |look, _| Some(look.suspended(has_run, reservoir)))?;
        let (time, weight) = (now(), Reservoir::scale(weight, waiters.share));
        let mut host: Option<(u32, Task)> = None;
        for waiter in waiters.found {
            if host.is_none_or(|(inner, _)| inner != waiter.tid) {
                let found = threads.iter().find(|task| process.inner_tid(task.tid) == Some(waiter.tid));
                host = found.map(|task| (waiter.tid, *task));
                process.hosts.extend(found.map(|task| task.tid));
            }
            let Some((_, task)) = host else { continue };
            let labels = [("state", "suspended".into()), ("task", waiter.name)];
            let labels = Labels::from(labels.map(|(key, text)| (key.into(), LabelValue::Text(text))));
            let mut sample = RawSample {
                task: Some(task),
                labels,
                ..RawSample::new(view, time, &[weight], Stack::Absent)
            };
            sample.interpret(waiter.stack, Some(false));
            samples.push(sample);
        }
        Some(waiters.has_new_greenlets)
    }
}
