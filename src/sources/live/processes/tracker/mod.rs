//! Turns the kernel's reports into events about the targets, and drops those about anyone else.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};

use super::jit::Jits;
use super::labeller::Labeller;
use super::modules::Modules;
use super::program_labels::ProgramLabels;
use super::selection::Selection;
use crate::formats::perf::MappedFile;
use crate::host::JitFile;
use crate::linux::procfs::{self, Stat};
use crate::pipeline::{Change, Event, Loss, Processes, RawSample, Stack, Task, TaskEvent, Time};
use crate::sources::live::runtimes::{Instances, RuntimeTable};
use crate::sources::live::sampling::{Report, Reports, Scope};

/// What only ended processes needed is released this often.
const EXPIRY_NANOSECONDS: u64 = 2_000_000_000;

const THROTTLED: &str =
    "the kernel paused sampling at times, so the profile's times are too low; lower the sample rate";
const DETACHED: &str =
    "a target began a program that is set-user-id or unreadable, which only root can profile";

/// Neither the idle task nor the profiler is a target, unless it was named.
fn may_follow(pid: u32) -> bool {
    pid != 0 && pid != std::process::id()
}

/// Whether a task that is reported to have exited lives on, closed to this user. The kernel reports an exit when
/// it takes the perf events off a program that gains privileges.
fn has_gained_privileges(task: Task) -> bool {
    task.pid == task.tid && procfs::is_closed(task.pid) && Stat::of(task).is_some_and(|stat| !stat.is_exiting)
}

/// Turns all but the last gap before `until` into plain warnings. Each CPU reports its own loss, and a gap has all
/// targets read from `/proc` again. `reports` are sorted.
fn keep_last_gap(reports: &mut Reports, until: Time) {
    let mut is_last = true;
    for (_, report) in reports.iter_mut().rev().skip_while(|(time, _)| *time >= until) {
        if let Report::Gap(warning) = *report
            && !std::mem::take(&mut is_last)
        {
            *report = Report::Warning(warning.into());
        }
    }
}

/// How far a launched command has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Launch {
    /// Its samples are still of this program's code.
    BeforeExec,
    /// It has mapped nothing yet, so the kernel is still tearing down its copy of this program.
    InExec,
    /// It runs its own program, or no command was launched.
    Done,
}

pub(crate) struct Tracker {
    scope: Scope,
    /// The processes that are followed.
    pub processes: Processes,
    modules: Modules,
    jits: Jits,
    pub instances: Instances,
    labeller: Labeller,
    /// Whether a program's labels are first read when it has a sample or a child, and not when it starts.
    pub labels_lazily: bool,
    pub selection: Selection,
    program_labels: ProgramLabels,
    /// When each process last forked or exec'd, by an exact report.
    began: FxHashMap<u32, Time>,
    last_expiry: Time,
    launch: Launch,
    /// A moment on both clocks.
    epoch: (Time, SystemTime),
    /// The cgroup's processes, listed at most once for each batch of reports.
    members: Option<FxHashSet<u32>>,
    warned: FxHashSet<String>,
}

impl Tracker {
    pub(crate) fn new(
        runtimes: RuntimeTable,
        scope: Scope,
        labeller: Labeller,
        epoch: (Time, SystemTime),
        events: &mut Vec<Event>,
    ) -> Self {
        let mut tracker = Self {
            launch: if matches!(scope, Scope::Launched(..)) { Launch::BeforeExec } else { Launch::Done },
            scope,
            processes: Processes::default(),
            modules: Modules::new(),
            jits: Jits::default(),
            instances: Instances::for_completing(runtimes),
            labeller,
            labels_lazily: false,
            selection: Selection::default(),
            program_labels: ProgramLabels::default(),
            began: FxHashMap::default(),
            last_expiry: Time(0),
            epoch,
            members: None,
            warned: FxHashSet::default(),
        };
        // Most of a machine's processes sleep, so each is looked up at its first sample.
        let (pids, closed) =
            if matches!(tracker.scope, Scope::All) { Default::default() } else { tracker.scope.list() };
        for pid in pids {
            if tracker.launch == Launch::BeforeExec {
                tracker.emit(epoch.0, Task::leader(pid), Change::Found, events);
                tracker.emit(epoch.0, Task::leader(pid), Change::Named("".into()), events);
                tracker.label(epoch.0, pid, events);
            } else {
                tracker.read_from_proc(epoch.0, pid, events);
            }
        }
        if let Some(first) = closed.first() {
            events.push(Event::Warning(format!(
                "{} of the target's descendants, such as process {first}, are left out, since this user may not \
                 inspect them; run as root",
                closed.len()
            )));
        }
        tracker
    }

    /// The targets' threads that run now.
    pub(crate) fn threads(&self) -> Vec<Task> {
        match self.scope {
            Scope::Launched(..) | Scope::Processes { .. } => self.processes.running().collect(),
            _ => self.scope.threads(),
        }
    }

    /// Prepares for a snapshot or the end of an interval: all JIT files are to be read, and the programs' own
    /// labels get room for new values.
    pub(crate) fn flush(&mut self) {
        self.jits.make_all_due();
        self.program_labels = ProgramLabels::default();
    }

    /// Takes in, in order, the reports from before `until`, and leaves the later ones.
    pub(crate) fn release(&mut self, reports: &mut Reports, until: Time, events: &mut Vec<Event>) {
        reports.sort_by_key(|(time, _)| *time);
        keep_last_gap(reports, until);
        self.members = None;
        self.modules.roots.outdate();
        // A compiler lists a function before it runs it, so its file is read before its samples are passed on.
        self.jits.make_due(reports.iter().filter_map(|(_, report)| report.sampled_process()));
        let first = reports.first().map_or(until, |(first, _)| until.min(*first));
        self.jits.poll(first, until, &self.processes, events);
        let count = reports.len();
        let mut reports_left = reports.drain(..);
        while reports_left.as_slice().first().is_some_and(|(time, _)| *time < until)
            && let Some((time, report)) = reports_left.next()
        {
            if let Report::Changed(task, Change::Exec(_) | Change::BornOf(_)) = &report
                && task.pid == task.tid
            {
                self.began.insert(task.pid, time);
                self.selection.forget(task.pid);
            }
            self.take(time, report, reports_left.as_slice(), events);
        }
        let later: Reports = reports_left.collect();
        reports.extend(later);
        // The buffer is kept, since new memory costs page faults, but halved while it is under a quarter full.
        if reports.capacity() > 4 * count {
            reports.shrink_to(reports.capacity() / 2);
        }
        self.processes.expire(until);
        events.extend(self.selection.expire(until).map(Event::Warning));
        if until.0 >= self.last_expiry.0 + EXPIRY_NANOSECONDS {
            self.last_expiry = until;
            self.expire();
        }
    }

    pub(crate) fn read_all_jit_files(&mut self, time: Time, events: &mut Vec<Event>) {
        self.jits.make_all_due();
        self.jits.read(time, &self.processes, events);
    }

    fn expire(&mut self) {
        self.modules.expire();
        self.modules.roots.retain(|pid| self.processes.contains(pid));
        self.instances.table.expire(&self.processes);
        self.instances.expire();
        self.program_labels.retain(|pid| self.processes.contains(pid));
        self.began.retain(|pid, _| self.processes.contains(*pid));
    }

    fn label(&mut self, time: Time, pid: u32, events: &mut Vec<Event>) {
        if let Some(change) = self.labeller.read(pid, time, &self.processes) {
            self.emit(time, Task::leader(pid), change, events);
        }
    }

    fn map(
        &mut self,
        time: Time,
        task: Task,
        file: &MappedFile,
        when: Option<SystemTime>,
        events: &mut Vec<Event>,
    ) {
        let mapping = self.modules.mapping(task, file, when);

        let path = &*mapping.module.path;
        let dump = JitFile::is_dump_path(path)
            .then(|| Some((path, Modules::locate(task, self.modules.roots.of(task).as_deref(), file, None)?)))
            .flatten();
        if dump.is_some() || mapping.module.is_anonymous() {
            self.jits.watch(task, || self.modules.roots.of(task), dump);
        }
        self.emit(time, task, Change::Mapped(mapping), events);
    }

    fn take(&mut self, time: Time, report: Report, later: &[(Time, Report)], events: &mut Vec<Event>) {
        match report {
            Report::Sample(sample) => self.sample(sample, later, events),
            Report::ReusedStack(taken, mut sample) => {
                // The stack of the program before an exec means nothing in the mappings of the next.
                if self.began.get(&sample.task.unwrap_or_default().pid).is_some_and(|began| *began > taken) {
                    (sample.stack, sample.kernel, sample.managed) = Default::default();
                }
                self.sample(sample, later, events);
            }
            Report::Preview(mut sample) => self.instances.complete(&mut sample, &self.processes, events),
            Report::Untrusted(sample) if self.processes.contains(sample.task.unwrap_or_default().pid) => {
                self.sample(sample, later, events);
            }
            Report::Untrusted(sample) => events.push(Event::Lost(Loss::new(sample.view, sample.count))),
            Report::Changed(task, Change::BornOf(parent)) => self.fork(time, task, parent, later, events),
            Report::Changed(task, Change::Exec(name)) if self.follows_exec(task.pid) => {
                if self.launch == Launch::BeforeExec {
                    self.launch = Launch::InExec;
                }
                self.emit(time, task, Change::Exec(name), events);
                if !self.labels_lazily {
                    self.label(time, task.pid, events);
                }
                // The kernel reports an exec before it has set up the environment.
                self.labeller.outdate(task.pid);
            }
            Report::Mapped(task, file) if self.processes.contains(task.pid) => {
                if self.launch == Launch::InExec {
                    self.launch = Launch::Done;
                }
                let when = self.epoch.1 + Duration::from_nanos(time.0.saturating_sub(self.epoch.0.0));
                self.map(time, task, &file, Some(when), events);
                // A new program has its arguments by now, and may be gone before its first sample is read.
                if !self.labels_lazily
                    && let Some(change) = self.labeller.read_command(task.pid, &self.processes)
                {
                    self.emit(time, Task::leader(task.pid), change, events);
                }
            }
            Report::Changed(task, change @ (Change::Named(_) | Change::Exited))
                if self.processes.contains(task.pid) =>
            {
                if matches!(change, Change::Exited) && has_gained_privileges(task) {
                    self.warn(DETACHED, events);
                }
                self.emit(time, task, change, events);
            }
            Report::Polled { since, pid, report } => {
                if self.began.get(&pid).is_none_or(|began| *began < since) {
                    self.take(time, *report, later, events);
                }
            }
            Report::Warning(text) => self.warn(&text, events),
            Report::Lost(view, samples) => events.push(Event::Lost(Loss::new(view, samples))),
            Report::Event(Event::Scheduled(mut span)) if !self.selection.is_empty() => {
                let mut pids: FxHashSet<_> = span.processes().map(|process| process.pid).collect();
                pids.retain(|pid| self.may_sample(*pid) && self.label_and_select(time, *pid, later, events));
                span.retain(|process| pids.contains(&process.pid));
                events.push(Event::Scheduled(span));
            }
            Report::Event(event) => events.push(event),
            Report::Gap(warning) => {
                self.warn(warning, events);
                self.launch = Launch::Done;
                self.rescan(time, later, events);
            }
            Report::LookUp(pid)
                if self.scope.takes_children() && may_follow(pid) && self.launch != Launch::BeforeExec =>
            {
                self.find_if_new(time, pid, later, events)
            }
            Report::Throttled => self.warn(THROTTLED, events),
            Report::Changed(..) | Report::Mapped(..) | Report::LookUp(_) => {}
        }
    }

    /// Reads the targets from `/proc` again after reports were lost, and looks for those whose forks were among them.
    fn rescan(&mut self, time: Time, later: &[(Time, Report)], events: &mut Vec<Event>) {
        let known: BTreeSet<_> = self.processes.running().map(|task| task.pid).collect();
        let members = match self.scope {
            Scope::Cgroup(_) => self.scope.processes(),
            // The search begins at every known process, since an orphan no longer descends from a named one.
            Scope::Launched(..) | Scope::Processes { with_children: true, .. } => {
                Scope::Processes { named: known.iter().copied().collect(), with_children: true }.processes()
            }
            // A whole machine's processes are looked up at their first samples, and the other scopes never grow.
            Scope::All | Scope::Processes { .. } | Scope::Thread(_) => Vec::new(),
        };
        for pid in known {
            self.processes.forget(pid);
            self.find_if_new(time, pid, later, events);
        }
        members.into_iter().for_each(|pid| self.find_if_new(time, pid, later, events));
    }

    fn fork(
        &mut self,
        time: Time,
        task: Task,
        parent: Task,
        later: &[(Time, Report)],
        events: &mut Vec<Event>,
    ) {
        if matches!(self.scope, Scope::All) && may_follow(parent.pid) {
            self.find_if_new(time, parent.pid, later, events);
        }
        let is_process = task.pid != parent.pid;
        if self.processes.contains(parent.pid) && (!is_process || self.scope.takes_children()) {
            // A child that ends before its own labels are read keeps its parent's.
            if is_process && self.labels_lazily && !self.labeller.has_read(parent.pid) {
                self.label(time, parent.pid, events);
            }
            self.emit(time, task, Change::BornOf(parent), events);
        } else if is_process {
            self.processes.forget(task.pid);
        }
    }

    fn sample(&mut self, mut sample: RawSample, later: &[(Time, Report)], events: &mut Vec<Event>) {
        let pid = sample.task.unwrap_or_default().pid;
        // A thread's perf events are inherited by its children too.
        if !self.scope.takes_children() && !self.processes.contains(pid) {
            return;
        }
        let is_teardown =
            self.launch == Launch::InExec && sample.stack == Stack::Absent && sample.file_call.is_none();
        if self.may_sample(pid) && !is_teardown && self.label_and_select(sample.time, pid, later, events) {
            self.instances.complete(&mut sample, &self.processes, events);
            if !sample.program_labels.is_empty() {
                self.program_labels.admit(&mut sample, self.processes.labels(pid).map(|it| &**it));
            }
            events.push(Event::Sample(sample));
        }
    }

    fn may_sample(&self, pid: u32) -> bool {
        (self.scope.pids().contains(&pid) || may_follow(pid)) && self.launch != Launch::BeforeExec
    }

    /// Brings the process's labels up to date, and says whether they match the selection.
    fn label_and_select(
        &mut self,
        now: Time,
        pid: u32,
        later: &[(Time, Report)],
        events: &mut Vec<Event>,
    ) -> bool {
        self.find_if_new(now, pid, later, events);
        if self.labeller.is_due(pid, self.began.get(&pid).copied(), now) {
            self.label(now, pid, events);
        }
        let age = || self.began.get(&pid).map_or(u64::MAX, |began| now.0.saturating_sub(began.0));
        self.selection.is_empty() || self.selection.admits(pid, self.processes.labels(pid), age())
    }

    fn follows_exec(&mut self, pid: u32) -> bool {
        let list = || self.scope.processes().into_iter().collect();
        match &self.scope {
            _ if self.processes.contains(pid) => true,
            Scope::All => may_follow(pid),
            Scope::Cgroup(_) => self.members.get_or_insert_with(list).contains(&pid),
            _ => false,
        }
    }

    /// Looks up a process that is new here. `/proc` shows it as it is now, which is not what it
    /// was at `time` if it has begun another program since; it then stays without mappings.
    fn find_if_new(&mut self, time: Time, pid: u32, later: &[(Time, Report)], events: &mut Vec<Event>) {
        if self.processes.contains(pid) {
            return;
        }
        let has_changed = later.iter().any(|(_, report)| match report {
            Report::Changed(task, Change::Exec(_)) => task.pid == pid,
            Report::Changed(task, Change::BornOf(_)) => task.tid == pid,
            _ => false,
        });
        if has_changed {
            self.emit(time, Task::leader(pid), Change::Found, events);
        } else {
            self.read_from_proc(time, pid, events);
        }
    }

    fn read_from_proc(&mut self, time: Time, pid: u32, events: &mut Vec<Event>) {
        self.emit(time, Task::leader(pid), Change::Found, events);
        let mut running = None;
        for task in procfs::threads(pid) {
            if let Some(stat) = Stat::of(task).filter(|stat| !stat.has_exited) {
                self.emit(time, task, Change::Named(stat.name.into()), events);
                running.get_or_insert(task);
            }
        }
        let Some(task) = running else { return self.emit(time, Task::leader(pid), Change::Exited, events) };
        for file in procfs::mappings(task).unwrap_or_default() {
            self.map(time, task, &file, None, events);
        }
        self.label(time, pid, events);
    }

    fn emit(&mut self, time: Time, task: Task, change: Change, events: &mut Vec<Event>) {
        match &change {
            Change::Found => self.jits.forget(task.pid),
            Change::Exec(_) => self.jits.finish(task.pid, time, events),
            Change::Exited => self.instances.forget(task),
            Change::BornOf(parent) if change.is_fork(task) => {
                self.jits.forget(task.pid);
                self.modules.roots.fork(parent.pid, task.pid);
                // A server that forks its workers has them go on compiling, each with a map of its own.
                if self.jits.watches(parent.pid) {
                    self.jits.watch(task, || self.modules.roots.of(task), None);
                }
            }
            _ => {}
        }
        let event = TaskEvent::new(time, task, change);
        self.processes.apply(&event);
        self.labeller.follow(task, &event.change, &self.processes);
        self.instances.table.follow(&event, &self.processes, events);
        events.push(Event::Task(event));
    }

    fn warn(&mut self, text: &str, events: &mut Vec<Event>) {
        if self.warned.insert(text.into()) {
            events.push(Event::Warning(text.into()));
        }
    }
}

#[cfg(test)]
mod tests;
