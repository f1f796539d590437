//! Warns if a process took far more memory than the heap that was seen of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::linux::procfs::{MemoryCounts, Stat};
use crate::pipeline::{Change, Event, IN_USE, Processes, Task, TaskEvent, Time, ViewId, amount_of_bytes};
use crate::sources::live::sampling::{PeriodicTask, Report, Reports, Sampler, Start};

const INTERVAL: Duration = Duration::from_millis(100);
/// Less than this may be no more than stacks, static data and the allocator's reserves.
const LEAST_MISSED_BYTES: i64 = 32 << 20;
/// Headers, fragmentation and a collector's garbage can make a heap take twice its size.
const FACTOR: i64 = 3;

#[derive(Default)]
struct Process {
    name: Arc<str>,
    /// Its resident bytes before its heap was watched. It is `None` until the first reading of a process that has
    /// memory from before the run or from its parent.
    baseline: Option<i64>,
    most_growth: i64,
    blocks: FxHashMap<u64, i64>,
    heap: i64,
    most_heap: i64,
}

impl Process {
    fn missed_bytes(&self) -> i64 {
        if self.most_heap < self.most_growth / FACTOR { self.most_growth - self.most_heap } else { 0 }
    }

    fn warning(&self) -> String {
        let [growth, heap] = [self.most_growth, self.most_heap].map(amount_of_bytes);
        format!(
            "{} took {growth} of memory, but at most {heap} of heap was seen in it; --memory shows all of its \
             memory, whatever allocated it",
            self.name
        )
    }
}

pub(super) struct CoverageCheck {
    view: ViewId,
    reading: PeriodicTask,
    running: FxHashMap<u32, Process>,
    /// Of the programs that have ended, the one of which most was missed.
    worst: Process,
}

impl CoverageCheck {
    /// `view` is `allocs`.
    pub(super) fn new(view: ViewId) -> Self {
        let (running, worst) = Default::default();
        Self { view, reading: PeriodicTask::every(INTERVAL), running, worst }
    }

    /// Ends the program that `pid` has run so far, and begins `next`.
    fn replace(&mut self, pid: u32, next: Option<Process>) {
        if let Some(ended) =
            self.running.remove(&pid).filter(|it| it.missed_bytes() > self.worst.missed_bytes())
        {
            self.worst = Process { blocks: FxHashMap::default(), ..ended };
        }
        self.running.extend(next.map(|it| (pid, it)));
    }

    fn change(&mut self, TaskEvent { task, change, .. }: &TaskEvent, targets: &Processes) {
        let found = || {
            let name = targets.thread_name(Task::leader(task.pid)).cloned().unwrap_or_default();
            Some(Process { name, ..Process::default() })
        };
        match change {
            Change::Exec(name) => {
                self.replace(
                    task.pid,
                    Some(Process { name: name.clone(), baseline: Some(0), ..Process::default() }),
                );
            }
            Change::Found => self.replace(task.pid, found()),
            _ if change.is_fork(*task) => self.replace(task.pid, found()),
            _ => {}
        }
    }
}

impl Sampler for CoverageCheck {
    fn start(&mut self, Start { threads, .. }: Start<'_>) -> io::Result<()> {
        for task in threads.iter().filter(|task| task.pid == task.tid) {
            let name = Stat::of(*task).map(|stat| stat.name).unwrap_or_default().into();
            self.running.entry(task.pid).or_insert(Process { name, ..Process::default() });
        }
        Ok(())
    }

    fn observe(&mut self, events: &[Event], targets: &Processes) {
        let mut exited = Vec::new();
        for event in events {
            match event {
                Event::Task(TaskEvent { task, change: Change::Exited, .. }) => exited.push(task.pid),
                Event::Task(event) => self.change(event, targets),
                Event::Sample(sample) if sample.view == self.view => {
                    let Some(process) = sample.task.and_then(|it| self.running.get_mut(&it.pid)) else {
                        continue;
                    };
                    let bytes = sample.values[IN_USE + 1];
                    process.blocks.extend(sample.block.map(|block| (block, bytes)));
                    process.heap = process.heap.saturating_add(bytes);
                    process.most_heap = process.most_heap.max(process.heap);
                }
                Event::Freed(free) => {
                    let Some(process) = self.running.get_mut(&free.pid) else { continue };
                    process.heap =
                        process.heap.saturating_sub(process.blocks.remove(&free.block).unwrap_or(0));
                }
                _ => {}
            }
        }
        exited.into_iter().filter(|pid| !targets.is_running(*pid)).for_each(|pid| self.replace(pid, None));
    }

    fn drain(&mut self, now: Time, _: &Processes, _: &mut Reports) -> Time {
        self.reading.run(false, || {
            for (&pid, process) in &mut self.running {
                if let Some(bytes) = MemoryCounts::of(Task::leader(pid)).map(|it| it.own as i64) {
                    process.most_growth =
                        process.most_growth.max(bytes - *process.baseline.get_or_insert(bytes));
                }
            }
        });
        now
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        let worst = self.running.values().chain([&self.worst]).max_by_key(|it| it.missed_bytes());
        let worst = worst.filter(|it| it.missed_bytes() >= LEAST_MISSED_BYTES);
        reports.extend(worst.map(|it| (end, Report::Warning(it.warning()))));
    }
}
