//! Turns the profiles that the targets' runtimes keep themselves into samples.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::table::{RuntimeTable, open_elf};
use super::ticks::Ticks;
use crate::linux::memory::read_memory;
use crate::linux::procfs::{self, Stat};
use crate::pipeline::warning::unavailable_profile;
use crate::pipeline::{Mapping, Processes, RawSample, Stack, Task, Time, Values, ViewId};
use crate::runtimes::{self, Instance, OwnProfile, Pages, ProfileKind, RecordedStack, RunningTask};
use crate::sources::live::sampling::stackless;

const NOT_ALLOWED: &str = "its memory may not be read; run as root, or with CAP_SYS_PTRACE";
const UNREAD: &str = "the process ended before it could be read";

type Rows = IndexMap<RecordedStack, (u64, Values), FxBuildHasher>;

struct Process {
    runtime: &'static str,
    /// Why its binary gives no profiles, if that is so.
    refusal: Option<String>,
    mapping: Mapping,
    instance: Box<dyn Instance>,
    /// What the samples of each view add up to so far.
    reported: BTreeMap<ViewId, Rows>,
    tasks: OwnProfile,
    /// For each view that has been read, why the latest reading failed, if it did.
    failures: BTreeMap<ViewId, Option<String>>,
}

/// The targets whose runtimes keep profiles.
#[derive(Default)]
pub(crate) struct RuntimeProfiles {
    table: RuntimeTable,
    by_pid: BTreeMap<u32, Process>,
    ticks: Ticks,
}

/// Whether these are some processes, and all have executables whose runtimes keep profiles.
pub(crate) fn all_keep_profiles(pids: &[u32]) -> bool {
    let program = |pid| open_elf(Path::new(&format!("/proc/{pid}/exe")));
    !pids.is_empty()
        && pids.iter().all(|pid| program(pid).is_some_and(|file| runtimes::keeps_profiles(&file)))
}

/// A view, and the time of the samples that are made for it.
type At = (ViewId, Time);

fn sample(pid: u32, (view, time): At, key: &RecordedStack, count: u64, values: &[i64]) -> RawSample {
    let (task, labels) = (Some(Task::leader(pid)), key.labels.clone());
    RawSample { task, labels, count, ..RawSample::new(view, time, values, key.stack()) }
}

impl Process {
    fn is_running(&self, pid: u32, targets: &Processes) -> bool {
        let mapped = targets.space(pid).find(self.mapping.start);
        targets.is_running(pid) && mapped.is_some_and(|it| it.module.id == self.mapping.module.id)
    }

    /// A process that has ended, or has yet to start its runtime, keeps the outcome of its last reading.
    fn read(&mut self, pid: u32, view: ViewId, kind: ProfileKind, ticks: &mut Ticks) -> Option<OwnProfile> {
        self.refusal.is_none().then_some(())?;
        // A runtime starts a second thread before it runs any of the program.
        let is_up = || Stat::of(Task::leader(pid)).is_some_and(|it| it.threads > 1 && !it.is_exiting);
        // Records of one kind lie side by side, and a system call for each would take seconds.
        let (pages, is_refused) = (Pages::default(), Cell::new(false));
        let memory = pages.of(|address, buffer: &mut [u8]| {
            let read = read_memory(pid, address, buffer);
            is_refused.set(read.as_ref().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied));
            (read.ok()? == buffer.len()).then_some(())
        });
        let result = is_up().then(|| self.instance.profile(&memory, kind, &mut || ticks.per_second()))?;
        let result =
            is_up().then_some(result)?.map_err(|it| if is_refused.get() { NOT_ALLOWED.into() } else { it });
        self.failures.insert(view, result.as_ref().err().cloned());
        result.ok()
    }

    /// Appends the samples that make those of a view add up to `rows`.
    fn report(&mut self, pid: u32, at: At, rows: Rows, samples: &mut Vec<RawSample>) {
        let (before, nothing) = (self.reported.remove(&at.0).unwrap_or_default(), (0, Values::default()));
        let gone = before.keys().filter(|key| !rows.contains_key(*key));
        for key in rows.keys().chain(gone) {
            let [old, new] = [&before, &rows].map(|it| it.get(key).unwrap_or(&nothing));
            let mut change = new.1.clone();
            change.add(&old.1.iter().map(|value| value.saturating_neg()).collect::<Vec<_>>());
            if change.iter().any(|value| *value != 0) {
                samples.push(sample(pid, at, key, new.0.saturating_sub(old.0), &change));
            }
        }
        self.reported.insert(at.0, rows);
    }
}

impl RuntimeProfiles {
    pub(crate) fn new(table: RuntimeTable) -> Self {
        Self { table, ..Self::default() }
    }

    /// Learns that a process has mapped code, which may hold such a runtime.
    pub(crate) fn notice(&mut self, pid: u32, mapping: &Mapping) {
        let is_known =
            |it: &Process| (it.mapping.module.id, it.mapping.start) == (mapping.module.id, mapping.start);
        if !self.by_pid.get(&pid).is_some_and(is_known)
            && let Some(loaded) = self.table.keeping_profiles(mapping)
        {
            let inner_pid = procfs::inner_pid(pid);
            let instance = loaded.binary.build.clone().instance(inner_pid, loaded.bias);
            // This may parse the binary. Within a timed reading, that would put the next one off for seconds.
            let (runtime, refusal) = (loaded.binary.runtime.name(), loaded.binary.build.why_no_profiles());
            let (reported, tasks, failures) = Default::default();
            let mapping = mapping.clone();
            self.by_pid
                .insert(pid, Process { runtime, refusal, mapping, instance, reported, tasks, failures });
        }
    }

    /// Whether the process has such a runtime, or had one when it ended.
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
        self.by_pid.remove(&pid);
    }

    /// How a profile has changed since the last call.
    pub(crate) fn changes(&mut self, kind: ProfileKind, at: At, targets: &Processes) -> Vec<RawSample> {
        let mut samples = Vec::new();
        for (&pid, process) in self.by_pid.iter_mut().filter(|(pid, it)| it.is_running(**pid, targets)) {
            if let Some(profile) = process.read(pid, at.0, kind, &mut self.ticks) {
                process.report(pid, at, profile.rows.into_iter().collect(), &mut samples);
            }
        }
        samples
    }

    /// Reads the tasks, and keeps them for [`tasks`](Self::tasks).
    pub(crate) fn count_tasks(&mut self, view: ViewId, targets: &Processes) {
        for (&pid, process) in self.by_pid.iter_mut().filter(|(pid, it)| it.is_running(**pid, targets)) {
            if let Some(tasks) = process.read(pid, view, ProfileKind::Tasks, &mut self.ticks) {
                process.tasks = tasks;
            }
        }
    }

    /// The tasks as they were last read. A running one takes the stack of its thread among `threads`.
    pub(crate) fn tasks(&self, at: At, threads: &[&RawSample]) -> Vec<RawSample> {
        let mut samples = Vec::new();
        for (&pid, Process { tasks: OwnProfile { rows, running }, .. }) in &self.by_pid {
            samples.extend(rows.iter().map(|(key, (count, values))| sample(pid, at, key, *count, values)));
            samples.extend(running.iter().map(|RunningTask { stack, fallback, labels }| {
                let runs_it = |it: &&Stack| {
                    let Stack::Raw(snapshot) = it else { return false };
                    snapshot.coroutine.is_some_and(|it| it.low == stack.start)
                        || snapshot.registers().stack_pointer().is_some_and(|sp| stack.contains(&sp))
                };
                let own = threads.iter().filter(|it| it.task.is_some_and(|task| task.pid == pid));
                let stack = own.map(|it| &it.stack).find(runs_it).unwrap_or(fallback).clone();
                RawSample { stack, labels: labels.clone(), ..stackless(at.0, at.1, Task::leader(pid), &[1]) }
            }));
        }
        samples
    }

    /// For each program that lacks `view`, which is called `name`, a sentence that says why.
    pub(crate) fn lacks(&self, view: ViewId, name: &str, of: impl Fn(u32) -> bool) -> Vec<String> {
        let lack = |Process { runtime, refusal, mapping, failures, .. }: &Process| {
            let latest = || failures.get(&view).cloned().unwrap_or_else(|| Some(UNREAD.into()));
            let cause = refusal.clone().or_else(latest)?;
            Some(unavailable_profile(runtime, name, &mapping.module.path, &cause))
        };
        let mut lacks: Vec<_> =
            self.by_pid.iter().filter(|(pid, _)| of(**pid)).filter_map(|(_, it)| lack(it)).collect();
        lacks.sort_unstable();
        lacks.dedup();
        lacks
    }
}
