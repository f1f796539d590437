//! Follows the Go processes among a run's targets, and turns their profiles into samples.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::gopher::{Binary, Gopher, sample};
use super::goroutines::{Goroutines, Running};
use super::program::Program;
use super::runtime::Key;
use super::ticks::Ticks;
use super::{Moment, Unavailable};
use crate::formats::elf::Elf;
use crate::host::HeldFile;
use crate::pipeline::{Location, Mapping, ModuleId, Processes, RawSample, Stack, Time, ViewId, Whereabouts};

/// A profile that the runtime sums up over its whole life. Its samples are the changes since the last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sum {
    Heap(Moment),
    Block,
    Mutex,
    ThreadCreations,
}

pub(crate) struct Gophers {
    by_pid: BTreeMap<u32, Gopher>,
    binaries: FxHashMap<ModuleId, Weak<Binary>>,
    others: FxHashSet<ModuleId>,
    ticks: Ticks,
}

/// Whether these are some processes, and all run Go programs.
pub(crate) fn are_all_go(pids: &[u32]) -> bool {
    let program =
        |pid| Elf::parse(Arc::new(HeldFile::open(Path::new(&format!("/proc/{pid}/exe"))).ok()?)).ok();
    !pids.is_empty() && pids.iter().all(|pid| program(pid).is_some_and(|file| file.is_go()))
}

impl Gophers {
    pub(crate) fn new() -> Self {
        Self {
            by_pid: BTreeMap::new(),
            binaries: Default::default(),
            others: Default::default(),
            ticks: Ticks::new(),
        }
    }

    /// Learns that a process has mapped code, which may be a Go runtime.
    pub(crate) fn notice(&mut self, pid: u32, mapping: &Mapping) {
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
    pub(crate) fn contains(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    pub(crate) fn pids(&self) -> impl Iterator<Item = u32> {
        self.by_pid.keys().copied()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    /// The processes that have ended, or begun another program.
    pub(crate) fn ended(&self, targets: &Processes) -> Vec<u32> {
        self.by_pid.iter().filter(|(pid, it)| !it.is_running(**pid, targets)).map(|(pid, _)| *pid).collect()
    }

    pub(crate) fn forget(&mut self, pid: u32) {
        if self.by_pid.remove(&pid).is_some() {
            self.binaries.retain(|_, binary| binary.strong_count() > 0);
        }
    }

    /// What has changed since the last call.
    pub(crate) fn sum(&mut self, sum: Sum, at: (ViewId, Time), targets: &Processes) -> Vec<RawSample> {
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
    pub(crate) fn count_goroutines(&mut self, view: ViewId, targets: &Processes) {
        for (&pid, gopher) in self.by_pid.iter_mut().filter(|(pid, it)| it.is_running(**pid, targets)) {
            if let Some(goroutines) = gopher.read(pid, view, |runtime| runtime.goroutines()) {
                gopher.goroutines = goroutines;
            }
        }
    }

    /// The goroutines as they were last read. One that was running takes the stack of the one of
    /// `threads` that was running it.
    pub(crate) fn goroutines(&self, at: (ViewId, Time), threads: &[&RawSample]) -> Vec<RawSample> {
        let mut samples = Vec::new();
        for (&pid, Gopher { goroutines: Goroutines { parked, running }, .. }) in &self.by_pid {
            samples.extend(
                parked.rows.iter().map(|(key, (count, values))| sample(pid, at, key, *count, values)),
            );
            samples.extend(running.iter().map(|Running { stack, start, labels }| {
                let runs_it = |it: &&Stack| {
                    matches!(it, Stack::Raw(snapshot) if snapshot.goroutine.is_some_and(|it| it.low == stack.start)
                        || snapshot.registers().stack_pointer().is_some_and(|sp| stack.contains(&sp)))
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
    pub(crate) fn lacks(&self, view: ViewId, name: &str, of: impl Fn(u32) -> bool) -> Vec<String> {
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
