//! Reads threads' registers, stacks and states from outside, and never stops them.
//!
//! Registers come from a task iterator if eBPF can be used, and else from `/proc`, which has fewer.
//! A stack counts only if its thread did not run while it was copied.

mod go;
mod python;
#[cfg(test)]
mod python_damage;
pub(crate) mod stacks;
pub(super) mod task_iterator;

use std::io;

use rustc_hash::FxHashMap;

use super::sampling::{Hint, LiveError, Plan, Scope};
use crate::linux::bpf::{Among, Kernel};
use crate::linux::clock::now;
use crate::linux::procfs;
use crate::linux::procfs::{State, ThreadState};
use crate::pipeline::{Event, RawSample, Reservoir, Stack, Task, Time, ViewId};
pub(super) use python::{Pythons, Seen};
use stacks::Stacks;
use task_iterator::ThreadTable;

/// A thread that wakes during so many copies in a row counts as running.
const ATTEMPTS: usize = 3;
/// The most stack memory that is kept for threads that may not have run when they are next read.
const REMEMBERED_BYTES: usize = 24 << 20;
/// Asking for one thread costs about as much as listing this many with their process.
const LISTED_FOR_ONE: usize = 8;

/// A thread at one moment.
#[derive(Clone)]
pub(super) struct ThreadSnapshot {
    pub task: Task,
    pub time: Time,
    pub pose: ThreadState,
    /// Absent if the thread is running, or its memory cannot be read.
    pub stack: Stack,
    python: Option<Seen>,
}

impl ThreadSnapshot {
    pub(super) fn is_running(&self) -> bool {
        self.pose.state == State::Running
    }

    /// A sample with the label `state`.
    pub(super) fn into_sample(self, view: ViewId, values: &[i64]) -> RawSample {
        let Self { task, time, pose, stack, python } = self;
        let (task, labels, kernel) = (Some(task), pose.state.labels(), pose.kernel);
        let mut sample = RawSample { task, labels, kernel, ..RawSample::new(view, time, values, stack) };
        python.into_iter().for_each(|seen| sample.interpret(seen.stack, seen.holds_gil));
        sample
    }
}

#[derive(Default)]
struct Process {
    stacks: Stacks,
    /// How many threads it had when they were last listed.
    threads: usize,
    /// By tid, the latest stacks that were read.
    remembered: FxHashMap<u32, (ThreadState, Stack, Option<Seen>)>,
}

pub(super) struct Outside {
    table: Option<ThreadTable>,
    stack_bytes: u64,
    processes: FxHashMap<u32, Process>,
    remembered_bytes: usize,
    pub pythons: Pythons,
    /// Whether running threads get Python frames too, and all get Python's names for them and their tasks.
    shows_threads: bool,
    /// The first failure, until it is reported.
    failure: Option<String>,
    has_failed: bool,
}

impl Outside {
    /// Fails if a process that was named may not be read.
    pub(super) fn open(plan: &Plan, kernel: Option<&Kernel>) -> Result<Self, LiveError> {
        for &pid in plan.scope.pids().iter().filter(|_| !matches!(plan.scope, Scope::Launched(..))) {
            if procfs::threads(pid).next().is_some_and(|task| stacks::is_closed(task.tid)) {
                return Err(LiveError::Unreadable(pid));
            }
        }
        let table = kernel.map(|kernel| ThreadTable::open(kernel, plan.kernel_stacks));
        Ok(Self {
            table: table.transpose().map_err(LiveError::Ebpf)?,
            stack_bytes: plan.stack_bytes as u64,
            processes: FxHashMap::default(),
            remembered_bytes: 0,
            pythons: Pythons::default(),
            shows_threads: false,
            failure: None,
            has_failed: false,
        })
    }

    /// For a view of all threads, running or not.
    pub(super) fn showing_threads(self) -> Self {
        Self { shows_threads: true, ..self }
    }

    pub(super) fn hint(&mut self, pid: u32, hint: &Hint) {
        if self.pythons.hint(pid, hint) {
            self.forget_stacks(pid);
        }
        self.processes.entry(pid).or_default().stacks.hint(hint);
    }

    /// Those of `tasks` that still exist, by process. One that has not run since it was last read
    /// costs no copy.
    pub(super) fn read(&mut self, tasks: &[Task]) -> Vec<ThreadSnapshot> {
        let (mut tasks, mut snapshots) = (tasks.to_vec(), Vec::with_capacity(tasks.len()));
        tasks.sort_unstable();
        for threads in tasks.chunk_by(|a, b| a.pid == b.pid) {
            let mut process = self.processes.remove(&threads[0].pid).unwrap_or_default();
            process.stacks.may_have_changed();
            let mut listed = self.list(threads, &mut process);
            for &task in threads {
                match self.snapshot(task, listed.remove(&task.tid), &mut process) {
                    Ok(snapshot) => snapshots.extend(snapshot.map(|it| self.with_python(it, &mut process))),
                    Err(error) => self.fail(task.pid, &error),
                }
            }
            self.processes.insert(threads[0].pid, process);
        }
        snapshots
    }

    /// A sample of `view` with `weight` for each of the waiting tasks and greenlets of `threads`, or
    /// for those that `reservoir` chooses in each process.
    pub(super) fn suspended(
        &mut self,
        threads: &[Task],
        measure: (ViewId, i64),
        mut reservoir: Option<&mut Reservoir>,
    ) -> Vec<RawSample> {
        let mut threads: Vec<_> = threads.iter().copied().filter(|it| self.pythons.runs_in(it.pid)).collect();
        threads.sort_unstable();
        let mut samples = Vec::new();
        for threads in threads.chunk_by(|a, b| a.pid == b.pid) {
            if self.pythons.suspended(threads, measure, reservoir.as_deref_mut(), &mut samples) == Some(true)
            {
                self.forget_stacks(threads[0].pid);
            }
        }
        samples
    }

    fn forget_stacks(&mut self, pid: u32) {
        let remembered = self.processes.get_mut(&pid).into_iter().flat_map(|it| it.remembered.drain());
        self.remembered_bytes -= remembered.map(|(_, (_, stack, _))| size(&stack)).sum::<usize>();
    }

    /// Forgets the threads that are not among `alive`.
    pub(super) fn retain(&mut self, alive: &[Task]) {
        let mut alive = alive.to_vec();
        alive.sort_unstable();
        self.pythons.retain(&alive);
        self.remembered_bytes = 0;
        self.processes.retain(|&pid, process| {
            process.remembered.retain(|&tid, _| alive.binary_search(&Task { pid, tid }).is_ok());
            self.remembered_bytes += process.remembered.values().map(|(_, it, _)| size(it)).sum::<usize>();
            alive.binary_search_by_key(&pid, |task| task.pid).is_ok()
        });
    }

    /// Says, once, why some thread could not be read.
    pub(super) fn warning(&mut self) -> Option<Event> {
        self.failure.take().map(Event::Warning)
    }

    fn fail(&mut self, pid: u32, error: &io::Error) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.failure = Some(match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    format!("some threads are missing: {}", LiveError::Unreadable(pid))
                }
                _ => format!("some threads are missing: cannot read those of process {pid}: {error}"),
            });
        }
    }

    /// The thread_states of all of a process's threads, if that is the cheaper way to see which have moved.
    fn list(&mut self, wanted: &[Task], process: &mut Process) -> FxHashMap<u32, ThreadState> {
        let is_cheaper = wanted.len() > 1 && wanted.len() * LISTED_FOR_ONE > process.threads;
        let Some(table) = self.table.as_mut().filter(|_| is_cheaper) else { return FxHashMap::default() };
        let thread_states = table.thread_states(Among::Process(wanted[0].pid)).unwrap_or_default();
        process.threads = thread_states.len();
        thread_states.into_iter().collect()
    }

    fn pose(&mut self, task: Task, earlier: Option<&ThreadState>) -> io::Result<Option<ThreadState>> {
        match &mut self.table {
            Some(table) => Ok(table.thread_states(Among::Thread(task.tid))?.pop().map(|(_, pose)| pose)),
            None => ThreadState::of(task, earlier),
        }
    }

    /// Adds what does not depend on the thread's having stayed still.
    fn with_python(&mut self, mut snapshot: ThreadSnapshot, of: &mut Process) -> ThreadSnapshot {
        let ThreadSnapshot { task, pose, python, .. } = &mut snapshot;
        if self.shows_threads && self.pythons.runs_in(task.pid) {
            if pose.state == State::Running {
                *python = if self.table.is_some() {
                    self.pythons.frames_of_host(*task)
                } else {
                    self.pythons.frames(*task, true)
                };
            }
            self.pythons.name(*task, python);
            of.remembered.entry(task.tid).and_modify(|(.., seen)| seen.clone_from(python));
        }
        snapshot
    }

    fn snapshot(
        &mut self,
        task: Task,
        listed: Option<ThreadState>,
        of: &mut Process,
    ) -> io::Result<Option<ThreadSnapshot>> {
        let found = |time, pose, stack, python| Ok(Some(ThreadSnapshot { task, time, pose, stack, python }));
        let (earlier, stack) =
            of.remembered.get(&task.tid).map(|(pose, stack, python)| (pose, (stack, python))).unzip();
        let is_still = |pose: &ThreadState| earlier.is_some_and(|earlier| pose.is_still(earlier));
        // The list is a while old by now, so a thread that moves is asked for again.
        let pose = listed.filter(is_still).map_or_else(|| self.pose(task, earlier), |pose| Ok(Some(pose)))?;
        let Some(mut pose) = pose else { return Ok(None) };
        if let Some((stack, python)) = stack.filter(|_| is_still(&pose)) {
            return found(now(), pose, stack.clone(), python.clone());
        }
        self.remembered_bytes -= of.remembered.remove(&task.tid).map_or(0, |(_, stack, _)| size(&stack));
        for _ in 0..ATTEMPTS {
            if pose.registers.is_none() {
                return found(now(), pose, Stack::Absent, None);
            }
            let (time, stack) = (now(), of.stacks.copy(task, &pose, self.stack_bytes)?);
            let python = self.pythons.frames(task, self.shows_threads);
            let Some(later) = self.pose(task, Some(&pose))? else { return Ok(None) };
            if later.is_still(&pose) {
                if self.remembered_bytes + size(&stack) <= REMEMBERED_BYTES {
                    self.remembered_bytes += size(&stack);
                    of.remembered.insert(task.tid, (pose.clone(), stack.clone(), python.clone()));
                }
                return found(time, pose, stack, python);
            }
            pose = later;
        }
        let kernel = Vec::new();
        found(
            now(),
            ThreadState { state: State::Running, registers: None, call: None, kernel, ..pose },
            Stack::Absent,
            None,
        )
    }
}

fn size(stack: &Stack) -> usize {
    if let Stack::Raw(snapshot) = stack { snapshot.size() } else { 0 }
}
