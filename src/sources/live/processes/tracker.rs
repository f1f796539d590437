//! Turns the kernel's reports into events about the targets, and drops those about anyone else.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};

use super::command::{CommandLines, Commands};
use super::jit::Jits;
use super::modules::Modules;
use super::program_labels::ProgramLabels;
use super::selection::Selection;
use crate::formats::perf::MappedFile;
use crate::host::JitFile;
use crate::linux::procfs::{self, Stat};
use crate::pipeline::{Change, Event, Labels, Loss, Processes, RawSample, Stack, Task, TaskEvent, Time};
use crate::sources::live::Enricher;
use crate::sources::live::runtimes::{Instances, RuntimeTable};
use crate::sources::live::sampling::{Report, Reports, Scope};

/// A process can be moved to another cgroup at any time, and the kernel does not report that.
const LABELS_LAST_NANOSECONDS: u64 = 5_000_000_000;
/// JIT compilers' lists are read at most this often.
const HOUSEKEEPING_NANOSECONDS: u64 = 10_000_000;
/// Files that are no longer needed are closed this often.
const EXPIRY_NANOSECONDS: u64 = 2_000_000_000;

const THROTTLED: &str =
    "the kernel paused sampling at times, so the profile's times are too low; lower the sample rate";
const DETACHED: &str =
    "a target began a program that is set-user-id or unreadable, which only root can profile";

/// Neither the idle task nor the profiler is a target, unless it was named.
fn may_follow(pid: u32) -> bool {
    pid != 0 && pid != std::process::id()
}

pub(crate) struct Tracker {
    scope: Scope,
    /// The processes that are followed.
    pub processes: Processes,
    modules: Modules,
    jits: Jits,
    pub instances: Instances,
    enricher: Arc<dyn Enricher>,
    commands: Commands,
    pub selection: Selection,
    program_labels: ProgramLabels,
    /// When each process's labels were last asked for.
    labelled: FxHashMap<u32, Time>,
    /// When each process last forked or exec'd, by an exact report.
    began: FxHashMap<u32, Time>,
    last_housekeeping: Time,
    /// Until a launched command has exec'd, its samples are of this program's code.
    awaits_exec: bool,
    /// Until it has mapped its program, the kernel is still tearing down its copy of this one.
    awaits_mapping: bool,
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
        enricher: Arc<dyn Enricher>,
        command_lines: CommandLines,
        epoch: (Time, SystemTime),
        events: &mut Vec<Event>,
    ) -> Self {
        let mut tracker = Self {
            awaits_exec: matches!(scope, Scope::Launched(..)),
            awaits_mapping: matches!(scope, Scope::Launched(..)),
            scope,
            processes: Processes::default(),
            modules: Modules::new(),
            jits: Jits::default(),
            instances: Instances::for_completing(runtimes),
            enricher,
            commands: Commands::new(command_lines),
            selection: Selection::default(),
            program_labels: ProgramLabels::default(),
            labelled: FxHashMap::default(),
            began: FxHashMap::default(),
            last_housekeeping: Time(0),
            epoch,
            members: None,
            warned: FxHashSet::default(),
        };
        // Most of a machine's processes sleep, so each is looked up at its first sample.
        let (pids, closed) =
            if matches!(tracker.scope, Scope::All) { Default::default() } else { tracker.scope.list() };
        for pid in pids {
            if tracker.awaits_exec {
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

    /// Makes room for new values of the programs' own labels, as a new interval begins.
    pub(crate) fn forget_program_labels(&mut self) {
        self.program_labels = ProgramLabels::default();
    }

    /// Takes in, in order, the reports from before `until`, and leaves the later ones.
    pub(crate) fn release(&mut self, reports: &mut Reports, until: Time, events: &mut Vec<Event>) {
        reports.sort_by_key(|(time, _)| *time);
        self.members = None;
        // A compiler lists a function before it runs it.
        if let Some((first, _)) =
            reports.first().filter(|_| until.0 > self.last_housekeeping.0 + HOUSEKEEPING_NANOSECONDS)
        {
            self.housekeep(until.min(*first), events);
        } else if until.0 > self.last_housekeeping.0 + 10 * HOUSEKEEPING_NANOSECONDS {
            self.housekeep(until, events);
        }
        let mut reports_left = std::mem::take(reports).into_iter();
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
        reports.extend(reports_left);
        self.processes.expire(until);
        events.extend(self.selection.expire(until).map(Event::Warning));
    }

    /// Reads what JIT compilers have listed, and lets go of what ended processes needed.
    pub(crate) fn housekeep(&mut self, time: Time, events: &mut Vec<Event>) {
        if time.0 / EXPIRY_NANOSECONDS
            != std::mem::replace(&mut self.last_housekeeping, time).0 / EXPIRY_NANOSECONDS
        {
            self.modules.expire();
            self.instances.table.expire(&self.processes);
            self.instances.expire();
        }
        let processes = &self.processes;
        self.jits.read(time, |pid| processes.is_running(pid), events);
        self.modules.roots.retain(|pid| processes.contains(pid));
        for times in [&mut self.labelled, &mut self.began] {
            if times.len() > 2 * processes.len() {
                times.retain(|pid, _| processes.contains(*pid));
            }
        }
    }

    fn label(&mut self, time: Time, pid: u32, events: &mut Vec<Event>) {
        self.labelled.insert(pid, time);
        self.relabel(time, pid, self.enricher.labels(pid), events);
    }

    /// With no `labels`, only the command may change.
    fn relabel(&mut self, time: Time, pid: u32, labels: Option<Labels>, events: &mut Vec<Event>) {
        let labels = self.commands.label(pid, labels, &self.processes);
        if let Some(labels) = labels.filter(|new| self.processes.labels(pid).map(|old| &**old) != Some(new)) {
            self.emit(time, Task::leader(pid), Change::Labelled(Arc::new(labels)), events);
        }
    }

    /// Labels are read again at doubling ages of a new program, since the first reading may fall within its exec.
    fn needs_labels(&self, pid: u32, now: Time) -> bool {
        self.labelled.get(&pid).is_none_or(|asked| {
            let age = self.began.get(&pid).map_or(u64::MAX, |began| asked.0.saturating_sub(began.0));
            now.0 > asked.0 + age.min(LABELS_LAST_NANOSECONDS)
        })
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
            .then(|| Some((path, self.modules.locate(task, file, None)?)))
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
            Report::Changed(task, Change::BornOf(parent)) => {
                if matches!(self.scope, Scope::All) && may_follow(parent.pid) {
                    self.find_if_new(time, parent.pid, later, events);
                }
                let is_process = task.pid != parent.pid;
                if self.processes.contains(parent.pid) && (!is_process || self.scope.takes_children()) {
                    self.emit(time, task, Change::BornOf(parent), events);
                } else if is_process {
                    self.processes.forget(task.pid);
                }
            }
            Report::Changed(task, Change::Exec(name)) if self.follows_exec(task.pid) => {
                self.awaits_exec = false;
                self.emit(time, task, Change::Exec(name), events);
                self.label(time, task.pid, events);
                // The kernel reports an exec before it has set up the environment.
                self.labelled.remove(&task.pid);
            }
            Report::Mapped(task, file) if self.processes.contains(task.pid) => {
                let when = self.epoch.1 + Duration::from_nanos(time.0.saturating_sub(self.epoch.0.0));
                self.awaits_mapping = false;
                self.map(time, task, &file, Some(when), events);
                // A new program has its arguments by now, and may be gone before its first sample is read.
                self.relabel(time, task.pid, None, events);
            }
            Report::Changed(task, change @ (Change::Named(_) | Change::Exited))
                if self.processes.contains(task.pid) =>
            {
                // The kernel reports an exit when it takes the perf events off a program that gains privileges.
                let is_alive = || Stat::of(task).is_some_and(|stat| !stat.is_exiting);
                let is_leader_exit = matches!(change, Change::Exited) && task.pid == task.tid;
                if is_leader_exit && procfs::mappings(task).is_err() && is_alive() {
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
                (self.awaits_exec, self.awaits_mapping) = (false, false);
                for pid in self.processes.running().map(|task| task.pid).collect::<BTreeSet<_>>() {
                    self.processes.forget(pid);
                    self.find_if_new(time, pid, later, events);
                }
            }
            Report::LookUp(pid) if self.scope.takes_children() && may_follow(pid) && !self.awaits_exec => {
                self.find_if_new(time, pid, later, events)
            }
            Report::Throttled => self.warn(THROTTLED, events),
            Report::Changed(..) | Report::Mapped(..) | Report::LookUp(_) => {}
        }
    }

    fn sample(&mut self, mut sample: RawSample, later: &[(Time, Report)], events: &mut Vec<Event>) {
        let pid = sample.task.unwrap_or_default().pid;
        // A thread's perf events are inherited by its children too.
        if !self.scope.takes_children() && !self.processes.contains(pid) {
            return;
        }
        let is_teardown = self.awaits_mapping && sample.stack == Stack::Absent && sample.file_call.is_none();
        if self.may_sample(pid) && !is_teardown && self.label_and_select(sample.time, pid, later, events) {
            self.instances.complete(&mut sample, &self.processes, events);
            if !sample.program_labels.is_empty() {
                self.program_labels.admit(&mut sample, self.processes.labels(pid).map(|it| &**it));
            }
            events.push(Event::Sample(sample));
        }
    }

    fn may_sample(&self, pid: u32) -> bool {
        (self.scope.pids().contains(&pid) || may_follow(pid)) && !self.awaits_exec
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
        if self.needs_labels(pid, now) {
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
            Change::Found | Change::Exec(_) => self.jits.forget(task.pid),
            Change::Exited => self.instances.forget(task),
            Change::BornOf(parent) if parent.pid != task.pid => {
                self.jits.forget(task.pid);
                self.labelled.remove(&task.pid);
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
        self.commands.follow(task, &event.change, &self.processes);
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
mod tests {
    use super::*;
    use crate::pipeline::{RuntimeAddress, ViewId};

    fn tracker_of(task: Task) -> Tracker {
        let (scope, epoch) = (Scope::Launched(task.pid, "a".into()), (Time(0), SystemTime::UNIX_EPOCH));
        Tracker::new(
            RuntimeTable::default(),
            scope,
            Arc::new(()),
            CommandLines::Omitted,
            epoch,
            &mut Vec::new(),
        )
    }

    #[test]
    fn each_warning_is_given_once() {
        let (mut tracker, mut events) = (tracker_of(Task::leader(i32::MAX as u32)), Vec::new());
        for texts in [["a", "a"], ["b", "a"]] {
            let mut reports = texts.map(|text| (Time(1), Report::Warning(text.into()))).into();
            tracker.release(&mut reports, Time(2), &mut events);
        }
        assert!(matches!(&events[..], [Event::Warning(a), Event::Warning(b)] if a == "a" && b == "b"));
    }

    #[test]
    fn a_command_is_not_charged_for_tearing_down_its_launcher() {
        let (task, mut events) = (Task::leader(i32::MAX as u32), Vec::new());
        let sample = |time| {
            let sample = RawSample::new(ViewId(0), Time(time), &[1], Stack::Absent);
            (sample.time, Report::Sample(RawSample { task: Some(task), ..sample }))
        };
        let exec = (Time(1), Report::Changed(task, Change::Exec("b".into())));
        let mapped = (Time(3), Report::Mapped(task, MappedFile::default()));
        tracker_of(task).release(&mut vec![exec, sample(2), mapped, sample(4)], Time(5), &mut events);
        let samples = events.iter().filter(|event| matches!(event, Event::Sample(_)));
        assert_eq!(samples.map(Event::time).collect::<Vec<_>>(), [Some(Time(4))]);
    }

    #[test]
    fn no_stack_is_reused_across_an_exec() {
        let (task, mut events) = (Task::leader(i32::MAX as u32), Vec::new());
        let mut tracker = tracker_of(task);
        tracker.awaits_mapping = false;
        let reused = |taken| {
            let sample = RawSample::new(ViewId(0), Time(30), &[1], Stack::Calls(vec![RuntimeAddress(1)]));
            (sample.time, Report::ReusedStack(Time(taken), RawSample { task: Some(task), ..sample }))
        };
        let exec = (Time(20), Report::Changed(task, Change::Exec("b".into())));
        tracker.release(&mut vec![exec, reused(10), reused(25)], Time(40), &mut events);
        let has_stack = events.iter().filter_map(|event| match event {
            Event::Sample(sample) => Some(sample.stack != Stack::Absent),
            _ => None,
        });
        assert_eq!(has_stack.collect::<Vec<_>>(), [false, true]);
    }
}
