//! Reads the parked tasks of the runtimes whose tasks are native code, such as goroutines and tokio's.

use rustc_hash::FxHashMap;

use super::RuntimeTable;
use super::memory::TargetMemory;
use super::parked::{TaskLister, parked_sample, suspended};
use super::thread_pointers::{AskKernel, ThreadPointers};
use crate::linux::clock::now;
use crate::pipeline::{RandomSubset, RawSample, Task, ViewId};
use crate::runtimes::{Instance, Pages};

struct Process {
    generation: u64,
    instance: Box<dyn Instance>,
    lister: TaskLister,
    thread_pointers: ThreadPointers,
}

/// One mode's readers of such processes. Each is made when it is first needed.
#[derive(Default)]
pub(crate) struct NativeTasks {
    table: RuntimeTable,
    by_pid: FxHashMap<u32, Process>,
    pages: Pages,
    /// Why a program's tasks are missing, until that is reported. A run reports only the first such program.
    pub warning: Option<String>,
    has_warned: bool,
}

impl NativeTasks {
    pub(crate) fn new(table: RuntimeTable) -> Self {
        Self { table, ..Self::default() }
    }

    /// Drops the readers of processes that have ended or begun another program.
    pub(crate) fn expire(&mut self) {
        self.by_pid.retain(|pid, process| process.generation == self.table.generation(*pid));
    }

    /// A sample for each parked task that `subset` chooses. `threads` are of one process.
    ///
    /// Without a subset it is a dump, which reads all tasks, but only if their layouts are
    /// [loaded](RuntimeTable::load_task_layouts). A report of `watch` has no time for that.
    pub(crate) fn parked(
        &mut self,
        threads: &[Task],
        (view, weight): (ViewId, i64),
        subset: Option<&mut RandomSubset>,
        ask_kernel: AskKernel<'_>,
    ) -> Option<Vec<RawSample>> {
        let (first, is_dump) = (*threads.first()?, subset.is_none());
        // A runtime that keeps profiles has a view of its own for its tasks in a dump.
        let (generation, loaded) = self.table.find(first.pid, |it| {
            if is_dump { it.only_schedules_tasks() } else { it.runtime.has_native_tasks() }
        })?;
        if !is_dump {
            loaded.binary.load_task_layouts_meanwhile();
        }
        match loaded.binary.task_layouts.get()? {
            Ok(has_tasks) => has_tasks.then_some(())?,
            Err(cause) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let (runtime, pid) = (loaded.binary.runtime.name(), first.pid);
                    self.warning =
                        Some(format!("{runtime}'s parked tasks in process {pid} are missing: {cause}"));
                }
                return None;
            }
        }
        if self.by_pid.get(&first.pid).is_none_or(|it| it.generation != generation) {
            let instance = loaded.binary.build.clone().instance(first.pid, loaded.bias);
            let thread_pointers = ThreadPointers::default();
            self.by_pid.insert(
                first.pid,
                Process { generation, instance, lister: TaskLister::default(), thread_pointers },
            );
        }
        let (process, memory) = (self.by_pid.get_mut(&first.pid)?, self.pages.of(TargetMemory(first)));
        process
            .instance
            .find_schedulers(&memory, &mut || process.thread_pointers.of(threads, &memory, ask_kernel));
        let parked = process.lister.list(first.pid, &mut *process.instance, &memory, subset);

        let (time, weight) = (now(), RandomSubset::scale(weight, parked.share));
        let named = (parked.found.into_iter())
            .map(|found| parked_sample(view, time, Task { tid: found.tid, ..first }, weight, found));
        let suspended = suspended();
        let leader = threads.iter().find(|it| it.tid == it.pid);
        let native = parked.native.into_iter().filter_map(|(address, found)| {
            let sample = RawSample::new(view, time, &[weight], found.stack());
            Some(RawSample {
                task: Some(*leader?),
                labels: suspended.clone(),
                program_labels: found.labels,
                goroutine: Some(address),
                ..sample
            })
        });
        Some(named.chain(native).collect())
    }
}
