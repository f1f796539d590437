//! Reads threads' registers, stacks and states from outside, and never stops them.
//!
//! Registers come from a task iterator if eBPF can be used, and else from `/proc`, which has fewer.
//! A stack counts only if its thread did not run while it was copied.

pub(crate) mod stacks;
mod task_iterator;

use std::io;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::runtimes::{Instances, NativeTasks};
use super::sampling::{LiveError, Plan, Report, Scope};
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::linux::procfs::{self, State, ThreadState};
use crate::pipeline::{Labels, RandomSubset, RawSample, Stack, Task, Time, ViewId};
use crate::runtimes::ThreadFrames;
use stacks::Stacks;
use task_iterator::ThreadTable;

/// A thread that wakes during so many copies in a row counts as running.
const ATTEMPTS: usize = 3;
/// The size limit of the cache of stacks, which serves threads that have not run since the last read.
const REMEMBERED_BYTES: usize = 24 << 20;
/// Another thread may rename one that sleeps, but a runtime's name for a thread takes many reads. So of the threads
/// of a process that have not run, about one is asked for its name in this time.
const RENAMING_NANOSECONDS: u64 = 50_000_000;

/// A thread at one moment.
#[derive(Clone)]
pub(super) struct ThreadSnapshot {
    pub task: Task,
    pub time: Time,
    pub status: ThreadState,
    /// Absent if the thread is running, or its memory cannot be read.
    pub stack: Stack,
    managed: Option<ThreadFrames>,
    /// The goroutine that it is blocked in, with its labels.
    goroutine: Option<(u64, Labels)>,
}

impl ThreadSnapshot {
    fn without_stack(task: Task, status: ThreadState) -> Self {
        Self { task, time: now(), status, stack: Stack::Absent, managed: None, goroutine: None }
    }

    pub(super) fn is_running(&self) -> bool {
        self.status.state == State::Running
    }

    /// A sample with the label `state`.
    pub(super) fn into_sample(self, view: ViewId, values: &[i64]) -> RawSample {
        let Self { task, time, status, stack, managed, goroutine } = self;
        let (goroutine, program_labels) = goroutine.map_or((None, Labels::new()), |it| (Some(it.0), it.1));
        let (task, labels, kernel) = (Some(task), status.state.labels(), status.kernel);
        let mut sample = RawSample {
            task,
            labels,
            kernel,
            goroutine,
            program_labels,
            ..RawSample::new(view, time, values, stack)
        };
        managed.into_iter().for_each(|frames| frames.add_to(&mut sample));
        sample
    }
}

#[derive(Default)]
struct Process {
    stacks: Stacks,
    /// The generation of its runtimes when `remembered` was read.
    generation: u64,
    /// How many threads it had at the last [`ThreadReader::retain`].
    threads: usize,
    /// By tid, the latest stacks that were read. The time of each is that at which its name was.
    remembered: FxHashMap<u32, ThreadSnapshot>,
}

#[derive(Default)]
pub(super) struct ThreadReader {
    table: Option<ThreadTable>,
    stack_bytes: u64,
    processes: FxHashMap<u32, Process>,
    remembered_bytes: usize,
    pub instances: Instances,
    native_tasks: NativeTasks,
    /// Whether to read the managed frames of running threads too, and the runtime's names of threads and
    /// tasks.
    shows_threads: bool,
    /// The first failure, until it is reported.
    failure: Option<String>,
    has_failed: bool,
}

impl ThreadReader {
    /// Fails if a process that was named may not be read.
    pub(super) fn open(plan: &Plan, kernel: Option<&Kernel>) -> Result<Self, LiveError> {
        for &pid in plan.scope.pids().iter().filter(|_| !matches!(plan.scope, Scope::Launched(..))) {
            if procfs::threads(pid).next().is_some_and(|task| stacks::is_forbidden(task.tid)) {
                return Err(LiveError::Unreadable(pid));
            }
        }
        let table = kernel.map(|kernel| ThreadTable::open(kernel, plan.kernel_stacks));
        let (table, instances) =
            (table.transpose().map_err(LiveError::Ebpf)?, Instances::new(plan.runtimes.clone()));
        let native_tasks = NativeTasks::new(plan.runtimes.clone());
        Ok(Self { table, instances, native_tasks, stack_bytes: plan.stack_bytes as u64, ..Self::default() })
    }

    /// For a view of all threads, running or not.
    pub(super) fn showing_threads(self) -> Self {
        Self { shows_threads: true, ..self }
    }

    /// Snapshots of those `tasks` that still exist, sorted. A thread that has not run reuses its cached
    /// stack.
    pub(super) fn read(&mut self, tasks: &[Task]) -> Vec<ThreadSnapshot> {
        let (mut tasks, mut snapshots) = (tasks.to_vec(), Vec::with_capacity(tasks.len()));
        tasks.sort_unstable();
        for threads in tasks.chunk_by(|a, b| a.pid == b.pid) {
            self.follow_runtimes(threads[0].pid);
            let mut process = self.processes.remove(&threads[0].pid).unwrap_or_default();
            process.stacks.may_have_changed();
            let listed = self.table.as_mut().and_then(|it| it.states(threads, process.threads).ok());
            let mut listed = listed.unwrap_or_default();
            for &task in threads {
                match self.snapshot(task, listed.remove(&task.tid), &mut process) {
                    Ok(snapshot) => snapshots.extend(snapshot),
                    Err(error) => self.fail(task.pid, &error),
                }
            }
            self.processes.insert(threads[0].pid, process);
        }
        snapshots
    }

    /// A sample of `view` with `weight` for each of the parked tasks of `threads`, or
    /// for those that `subset` chooses in each process.
    pub(super) fn parked_tasks(
        &mut self,
        threads: &[Task],
        measure: (ViewId, i64),
        mut subset: Option<&mut RandomSubset>,
    ) -> Vec<RawSample> {
        let mut samples = Vec::new();
        for threads in self.with_runtimes(threads).chunk_by(|a, b| a.pid == b.pid) {
            if self.instances.parked_tasks(threads, measure, subset.as_deref_mut(), &mut samples) {
                self.forget_stacks(threads[0].pid);
            }
            samples.extend(self.native_tasks(threads, measure, subset.as_deref_mut()));
        }
        samples
    }

    /// Lists native tasks for the first time, which costs far more than later and so must not count as a look.
    pub(super) fn find_native_tasks(&mut self, threads: &[Task]) {
        for threads in self.with_runtimes(threads).chunk_by(|a, b| a.pid == b.pid) {
            self.native_tasks(threads, Default::default(), Some(&mut RandomSubset::new(1, 0)));
        }
    }

    /// Those of `threads` whose processes have a runtime, sorted.
    fn with_runtimes(&self, threads: &[Task]) -> Vec<Task> {
        let processes = threads.chunk_by(|a, b| a.pid == b.pid);
        let wanted = processes.filter(|it| self.instances.table.generation(it[0].pid) != 0);
        wanted.flatten().copied().sorted_unstable().collect()
    }

    fn native_tasks(
        &mut self,
        threads: &[Task],
        measure: (ViewId, i64),
        subset: Option<&mut RandomSubset>,
    ) -> Vec<RawSample> {
        let mut ask_kernel = |task: Task| self.table.as_mut()?.state(task.tid).ok()??.tls;
        self.native_tasks.parked(threads, measure, subset, &mut ask_kernel).unwrap_or_default()
    }

    /// Drops a process's cached stacks when its runtimes change, since they lack the new runtime's frames.
    fn follow_runtimes(&mut self, pid: u32) {
        let (table, process) = (&self.instances.table, self.processes.entry(pid).or_default());
        let generation = table.generation(pid);
        if std::mem::replace(&mut process.generation, generation) != generation {
            let found = table.find(pid, |it| it.build.has_own_stacks());
            process.stacks.runtime = found.map(|(_, it)| it.binary.build.clone());
            self.forget_stacks(pid);
        }
    }

    fn forget_stacks(&mut self, pid: u32) {
        let remembered = self.processes.get_mut(&pid).into_iter().flat_map(|it| it.remembered.drain());
        self.remembered_bytes -= remembered.map(|(_, it)| size(&it.stack)).sum::<usize>();
    }

    /// Forgets the threads that are not among `alive`.
    pub(super) fn retain(&mut self, alive: &[Task]) {
        let mut alive = alive.to_vec();
        alive.sort_unstable();
        self.instances.retain(&alive);
        self.native_tasks.expire();
        self.remembered_bytes = 0;
        self.processes.retain(|&pid, process| {
            process.remembered.retain(|&tid, _| alive.binary_search(&Task { pid, tid }).is_ok());
            self.remembered_bytes += process.remembered.values().map(|it| size(&it.stack)).sum::<usize>();
            process.threads =
                alive.partition_point(|it| it.pid <= pid) - alive.partition_point(|it| it.pid < pid);
            process.threads > 0
        });
    }

    /// Says, once, why some thread or task could not be read.
    pub(super) fn warning(&mut self, time: Time) -> impl Iterator<Item = (Time, Report)> + use<> {
        let texts = [self.failure.take(), self.native_tasks.warning.take()];
        texts.into_iter().flatten().map(move |text| (time, Report::Warning(text)))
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

    fn status(&mut self, task: Task, earlier: Option<&ThreadState>) -> io::Result<Option<ThreadState>> {
        match &mut self.table {
            Some(table) => table.state(task.tid),
            None => ThreadState::of(task, earlier),
        }
    }

    /// `listed` is the thread's state in a listing of its process. It returns `None` if the thread has exited.
    fn snapshot(
        &mut self,
        task: Task,
        listed: Option<ThreadState>,
        of: &mut Process,
    ) -> io::Result<Option<ThreadSnapshot>> {
        let name_lasts = RENAMING_NANOSECONDS * of.remembered.len() as u64;
        let remembered = of.remembered.get_mut(&task.tid);
        let earlier = remembered.as_ref().map(|it| &it.status);
        let is_still = |status: &ThreadState| earlier.is_some_and(|earlier| status.is_still(earlier));
        // The listed state may be stale by now, so a thread that has run is asked for again.
        let status =
            listed.filter(is_still).map_or_else(|| self.status(task, earlier), |status| Ok(Some(status)))?;
        let Some(status) = status else { return Ok(None) };
        if let Some(remembered) = remembered.filter(|it| status.is_still(&it.status)) {
            let time = now();
            if time.0 > remembered.time.0 + name_lasts {
                remembered.time = time;
                self.add_name(remembered);
            }
            return Ok(Some(ThreadSnapshot { time, status, ..remembered.clone() }));
        }
        self.remembered_bytes -= of.remembered.remove(&task.tid).map_or(0, |it| size(&it.stack));
        let Some(mut snapshot) = self.read_anew(task, status, &mut of.stacks)? else { return Ok(None) };
        if self.shows_threads && snapshot.is_running() {
            snapshot.managed = match self.table {
                Some(_) => self.instances.frames_of_task(task),
                None => self.instances.frames(task, true),
            };
        }
        self.add_name(&mut snapshot);
        let bytes = self.remembered_bytes + size(&snapshot.stack);
        if snapshot.status.registers.is_some() && bytes <= REMEMBERED_BYTES {
            self.remembered_bytes = bytes;
            of.remembered.insert(task.tid, snapshot.clone());
        }
        Ok(Some(snapshot))
    }

    fn add_name(&mut self, snapshot: &mut ThreadSnapshot) {
        if self.shows_threads {
            self.instances.name_thread(snapshot.task, &mut snapshot.managed);
        }
    }

    /// Copies the stack of a thread that was just seen in `status`, unless it is running.
    fn read_anew(
        &mut self,
        task: Task,
        mut status: ThreadState,
        stacks: &mut Stacks,
    ) -> io::Result<Option<ThreadSnapshot>> {
        for _ in 0..ATTEMPTS {
            if status.registers.is_none() {
                return Ok(Some(ThreadSnapshot::without_stack(task, status)));
            }
            let (time, stack) = (now(), stacks.copy(task, &status, self.stack_bytes)?);
            let managed = self.instances.frames(task, self.shows_threads);
            let goroutine = stacks.current_task(task, &status, &stack);
            let Some(later) = self.status(task, Some(&status))? else { return Ok(None) };
            if later.is_still(&status) {
                return Ok(Some(ThreadSnapshot { task, time, status, stack, managed, goroutine }));
            }
            status = later;
        }
        let status =
            ThreadState { state: State::Running, registers: None, call: None, kernel: vec![], ..status };
        Ok(Some(ThreadSnapshot::without_stack(task, status)))
    }
}

fn size(stack: &Stack) -> usize {
    if let Stack::Raw(snapshot) = stack { snapshot.size() } else { 0 }
}
