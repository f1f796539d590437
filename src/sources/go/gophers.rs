//! Follows the Go processes among a run's targets, and turns their profiles into samples.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::goroutines::{Goroutines, Running};
use super::program::Program;
use super::runtime::{Key, Runtime, Tally};
use super::ticks::Ticks;
use super::{Moment, Unavailable};
use crate::formats::elf::Elf;
use crate::host::HeldFile;
use crate::pipeline::{
    IN_USE, Location, Mapping, ModuleId, Processes, RawSample, Stack, Task, Time, Values, ViewId, Whereabouts,
};
use crate::sources::procfs::{Stat, read_memory};

/// A profile that the runtime sums up over its whole life. Its samples are the changes since the last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sources) enum Sum {
    Heap(Moment),
    Block,
    Mutex,
    ThreadCreations,
}

type Binary = Result<Program, Unavailable>;

struct Gopher {
    binary: Arc<Binary>,
    mapping: Mapping,
    bias: u64,
    /// What the samples of each view add up to.
    reported: BTreeMap<ViewId, Tally>,
    goroutines: Goroutines,
    /// How the latest reading for each view went.
    outcomes: BTreeMap<ViewId, Result<(), Unavailable>>,
}

pub(in crate::sources) struct Gophers {
    by_pid: BTreeMap<u32, Gopher>,
    binaries: FxHashMap<ModuleId, Weak<Binary>>,
    others: FxHashSet<ModuleId>,
    ticks: Ticks,
}

/// Whether these are some processes, and all run Go programs.
pub(in crate::sources) fn are_all_go(pids: &[u32]) -> bool {
    let program =
        |pid| Elf::parse(Arc::new(HeldFile::open(Path::new(&format!("/proc/{pid}/exe"))).ok()?)).ok();
    !pids.is_empty() && pids.iter().all(|pid| program(pid).is_some_and(|file| file.is_go()))
}

fn sample(pid: u32, (view, time): (ViewId, Time), key: &Key, count: u64, values: &[i64]) -> RawSample {
    let (task, labels) = (Some(Task::leader(pid)), key.labels.clone());
    RawSample { task, labels, count, ..RawSample::new(view, time, values, key.stack()) }
}

impl Gopher {
    fn is_running(&self, pid: u32, targets: &Processes) -> bool {
        let mapped = targets.space(pid).find(self.mapping.start);
        targets.is_running(pid) && mapped.is_some_and(|it| it.module.id == self.mapping.module.id)
    }

    /// A runtime has a second thread before it runs any of the program. A process that has ended
    /// keeps the outcome of its last reading.
    fn read<T>(
        &mut self,
        pid: u32,
        view: ViewId,
        read: impl FnOnce(&mut Runtime<'_>) -> Result<T, Unavailable>,
    ) -> Option<T> {
        let is_up = || Stat::of(Task::leader(pid)).is_some_and(|it| it.threads > 1 && !it.is_exiting);
        let result = (*self.binary).as_ref().map_err(Clone::clone).and_then(|program| {
            let is_refused = Cell::new(false);
            let memory = |address, buffer: &mut [u8]| {
                let read = read_memory(pid, address, buffer);
                is_refused.set(read.as_ref().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied));
                read.is_ok_and(|length| length == buffer.len())
            };
            let code = |address| program.place(address);
            match is_up().then(|| read(&mut Runtime::new(&program.shape, self.bias, &memory, &code))) {
                Some(result) if is_up() => {
                    result.map_err(|it| if is_refused.get() { Unavailable::NotAllowed } else { it })
                }
                _ => Err(Unavailable::Unread),
            }
        });
        let outcome = result.as_ref().map(drop).map_err(Clone::clone);
        if outcome != Err(Unavailable::Unread) || !self.outcomes.contains_key(&view) {
            self.outcomes.insert(view, outcome);
        }
        result.ok()
    }

    /// Appends the samples that make those of a view add up to `tally`.
    fn report(&mut self, pid: u32, at: (ViewId, Time), tally: Tally, samples: &mut Vec<RawSample>) {
        let (before, nothing) = (self.reported.remove(&at.0).unwrap_or_default(), (0, Values::default()));
        let gone = before.rows.keys().filter(|key| !tally.rows.contains_key(*key));
        for key in tally.rows.keys().chain(gone) {
            let [old, new] = [&before, &tally].map(|it| it.rows.get(key).unwrap_or(&nothing));
            let mut change = new.1.clone();
            change.add(&old.1.iter().map(|value| value.saturating_neg()).collect::<Vec<_>>());
            if change.iter().any(|value| *value != 0) {
                samples.push(sample(pid, at, key, new.0.saturating_sub(old.0), &change));
            }
        }
        self.reported.insert(at.0, tally);
    }
}

impl Gophers {
    pub(in crate::sources) fn new() -> Self {
        Self {
            by_pid: BTreeMap::new(),
            binaries: Default::default(),
            others: Default::default(),
            ticks: Ticks::new(),
        }
    }

    /// Learns that a process has mapped code, which may be a Go runtime.
    pub(in crate::sources) fn notice(&mut self, pid: u32, mapping: &Mapping) {
        let (id, Whereabouts::Held(contents)) = (mapping.module.id, &mapping.module.whereabouts) else {
            return;
        };
        let is_known = |it: &Gopher| (it.mapping.module.id, it.mapping.start) == (id, mapping.start);
        if self.others.contains(&id) || self.by_pid.get(&pid).is_some_and(is_known) {
            return;
        }
        let Some(file) = Elf::parse(contents.clone()).ok().filter(Elf::is_go) else {
            self.others.insert(id);
            return;
        };
        let end = mapping.offset_of(mapping.end);
        let Some(code) = file.code.iter().rfind(|segment| segment.offset < end) else { return };
        let bias = mapping.start.0.wrapping_sub(mapping.offset.0).wrapping_add(code.offset.0);
        let binary = self.binaries.get(&id).and_then(Weak::upgrade);
        let binary = binary.unwrap_or_else(|| Arc::new(Program::read(&file)));
        self.binaries.insert(id, Arc::downgrade(&binary));
        let (reported, goroutines, outcomes) = Default::default();
        let (mapping, bias) = (mapping.clone(), bias.wrapping_sub(code.address.0));
        self.by_pid.insert(pid, Gopher { binary, mapping, bias, reported, goroutines, outcomes });
    }

    /// Whether the process has a Go runtime, or had one when it ended.
    pub(in crate::sources) fn contains(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub(in crate::sources) fn pids(&self) -> impl Iterator<Item = u32> {
        self.by_pid.keys().copied()
    }

    pub(in crate::sources) fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    /// The processes that have ended, or begun another program.
    pub(in crate::sources) fn ended(&self, targets: &Processes) -> Vec<u32> {
        self.by_pid.iter().filter(|(pid, it)| !it.is_running(**pid, targets)).map(|(pid, _)| *pid).collect()
    }

    pub(in crate::sources) fn forget(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    /// The samples that say that nothing of a process's heap is in use any more.
    pub(in crate::sources) fn empty_heap(&mut self, pid: u32, at: (ViewId, Time)) -> Vec<RawSample> {
        let rows =
            self.by_pid.get_mut(&pid).and_then(|it| it.reported.remove(&at.0)).unwrap_or_default().rows;
        let freed = |(key, (_, values)): (&Key, &(u64, Values))| {
            sample(pid, at, key, 0, &[0, 0, -values[IN_USE], -values[IN_USE + 1]])
        };
        rows.iter().filter(|(_, (_, values))| values[IN_USE] != 0).map(freed).collect()
    }

    /// What has changed since the last call.
    pub(in crate::sources) fn sum(
        &mut self,
        sum: Sum,
        at: (ViewId, Time),
        targets: &Processes,
    ) -> Vec<RawSample> {
        let mut samples = Vec::new();
        for (&pid, gopher) in self.by_pid.iter_mut().filter(|(pid, it)| it.is_running(**pid, targets)) {
            let tally = gopher.read(pid, at.0, |runtime| match sum {
                Sum::Heap(moment) => runtime.heap(moment),
                Sum::Block => runtime.block(self.ticks.per_second()),
                Sum::Mutex => runtime.mutex(self.ticks.per_second()),
                Sum::ThreadCreations => runtime.thread_creations(),
            });
            tally.into_iter().for_each(|tally| gopher.report(pid, at, tally, &mut samples));
        }
        samples
    }

    /// Reads the goroutines, and keeps them for [`goroutines`](Self::goroutines).
    pub(in crate::sources) fn count_goroutines(&mut self, view: ViewId, targets: &Processes) {
        for (&pid, gopher) in self.by_pid.iter_mut().filter(|(pid, it)| it.is_running(**pid, targets)) {
            if let Some(goroutines) = gopher.read(pid, view, |runtime| runtime.goroutines()) {
                gopher.goroutines = goroutines;
            }
        }
    }

    /// The goroutines as they were last read. One that was running takes the stack of the one of
    /// `threads` that was running it.
    pub(in crate::sources) fn goroutines(
        &self,
        at: (ViewId, Time),
        threads: &[&RawSample],
    ) -> Vec<RawSample> {
        let mut samples = Vec::new();
        for (&pid, Gopher { goroutines: Goroutines { parked, running }, .. }) in &self.by_pid {
            samples.extend(
                parked.rows.iter().map(|(key, (count, values))| sample(pid, at, key, *count, values)),
            );
            samples.extend(running.iter().map(|Running { stack, start, labels }| {
                let runs_it = |it: &&Stack| {
                    matches!(it, Stack::Raw(snapshot) if snapshot.goroutine.is_some_and(|it| it.low == stack.start)
                        || snapshot.registers().get(STACK_POINTER).is_some_and(|sp| stack.contains(&sp)))
                };
                let own = threads.iter().filter(|it| it.task.is_some_and(|task| task.pid == pid));
                let known = || ["[running]", start, "runtime.goexit"].map(|it| Arc::new(Location::named(it)));
                let stack = own.map(|it| &it.stack).find(runs_it).cloned();
                let key = Key { calls: Vec::new(), labels: labels.clone() };
                RawSample { stack: stack.unwrap_or_else(|| Stack::Named(known().into())), ..sample(pid, at, &key, 1, &[1]) }
            }));
        }
        samples
    }

    /// For each program that lacks `view`, which is called `name`, a sentence that says why.
    pub(in crate::sources) fn lacks(
        &self,
        view: ViewId,
        name: &str,
        of: impl Fn(u32) -> bool,
    ) -> Vec<String> {
        let lack = |gopher: &Gopher| {
            let cause = match (gopher.outcomes.get(&view), &*gopher.binary) {
                (Some(outcome), _) => outcome.as_ref().err()?,
                (None, binary) => binary.as_ref().err().unwrap_or(&Unavailable::Unread),
            };
            Some(format!("Go's {name} profile of {} is unavailable: {cause}", gopher.mapping.module.path))
        };
        let mut lacks: Vec<_> =
            self.by_pid.iter().filter(|(pid, _)| of(**pid)).filter_map(|(_, it)| lack(it)).collect();
        lacks.sort_unstable();
        lacks.dedup();
        lacks
    }
}

/// By its DWARF number on x86-64.
const STACK_POINTER: u16 = 7;
