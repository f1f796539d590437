//! Adds to a recording what its processes' JIT compilers listed, in perf maps and jitdumps.
//!
//! A jitdump on the recording's clock says what was where at each sample. Any other list is read at
//! the end or at an exec, when it is complete, and names only the addresses that it gives one name.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::host::{HeldFile, JitFile};
use crate::pipeline::warning::unreadable_file;
use crate::pipeline::{Change, Event, Routine, RuntimeAddress, Task, TaskEvent, Time};

struct Dump {
    path: Arc<str>,
    /// Closed once its process has ended.
    file: Option<JitFile>,
    /// What has been read, and is not yet due.
    routines: VecDeque<Routine>,
}

impl Dump {
    fn read_rest(&mut self, events: &mut Vec<Event>) {
        if let Some(mut file) = self.file.take() {
            self.routines.extend(read(&self.path, &mut file, events));
        }
    }

    /// Gives out all that is left, as compiled by process `pid`.
    fn finish(mut self, time: Time, pid: u32, is_monotonic: bool, events: &mut Vec<Event>) {
        self.read_rest(events);
        let has_times = is_monotonic && self.routines.iter().all(|it| it.since.is_some());
        let routines = Vec::from(self.routines);
        events.extend(compiled(time, pid, if has_times { routines } else { timeless(&routines) }));
    }
}

#[derive(Default)]
pub(super) struct JitSymbols {
    pub recording: Option<PathBuf>,
    /// The jitdumps, if any, of each process that has generated code.
    processes: BTreeMap<u32, Vec<Dump>>,
    has_dumps: bool,
}

fn compiled(time: Time, pid: u32, routines: Vec<Routine>) -> Option<Event> {
    let change = (!routines.is_empty()).then(|| Change::Compiled(routines.into()))?;
    Some(Event::Task(TaskEvent::new(time, Task::leader(pid), change)))
}

fn read(path: &str, file: &mut JitFile, events: &mut Vec<Event>) -> Vec<Routine> {
    let mut routines = Vec::new();
    if let Err(error) = file.read(&mut routines) {
        events.push(Event::Warning(unreadable_file(path, error)));
    }
    routines
}

impl JitSymbols {
    /// Follows the events from `first` on, and puts others among them.
    pub(super) fn add_routines(&mut self, events: &mut Vec<Event>, first: usize, is_monotonic: bool) {
        if !self.has_dumps && events[first..].iter().all(|event| matches!(event, Event::Sample(_))) {
            return;
        }
        for event in events.split_off(first) {
            match &event {
                Event::Task(change) => self.follow(change, is_monotonic, events),
                Event::Sample(sample) if is_monotonic && self.has_dumps => {
                    let pid = sample.task.unwrap_or_default().pid;
                    let is_due = |it: &mut Routine| it.since.is_some_and(|since| since <= sample.time);
                    for dump in self.processes.get_mut(&pid).into_iter().flatten() {
                        let due = std::iter::from_fn(|| dump.routines.pop_front_if(is_due));
                        events.extend(compiled(sample.time, pid, due.collect()));
                    }
                }
                Event::End(time) => self.finish(*time, is_monotonic, events),
                _ => {}
            }
            events.push(event);
        }
    }

    fn follow(&mut self, event: &TaskEvent, is_monotonic: bool, events: &mut Vec<Event>) {
        let TaskEvent { time, task, change, .. } = event;
        if matches!(change, Change::Found | Change::Exec(_)) || change.is_fork(*task) {
            let dumps = self.processes.remove(&task.pid);
            // An exec keeps the pid, and so the map. If another process has the pid, the map is taken to be that one's.
            let has_map = dumps.is_some() && matches!(change, Change::Exec(_));
            dumps.into_iter().flatten().for_each(|dump| dump.finish(*time, task.pid, is_monotonic, events));
            if has_map {
                self.read_map(*time, task.pid, events);
            }
        }
        match change {
            Change::BornOf(parent) if change.is_fork(*task) && self.processes.contains_key(&parent.pid) => {
                self.processes.insert(task.pid, Vec::new());
            }
            Change::Exited if task.pid == task.tid => {
                self.processes.get_mut(&task.pid).into_iter().flatten().for_each(|it| it.read_rest(events));
            }
            Change::Mapped(mapping) if mapping.module.is_anonymous() => {
                self.processes.entry(task.pid).or_default();
            }
            Change::Mapped(mapping) if JitFile::is_dump_path(&mapping.module.path) => {
                let path = &mapping.module.path;
                let is_new = |dumps: &Vec<Dump>| dumps.iter().all(|dump| dump.path != *path);
                if self.processes.get(&task.pid).is_none_or(is_new)
                    && let Some(mut file) = self.open(path, true, events)
                {
                    let routines = read(path, &mut file, events).into();
                    let dumps = self.processes.entry(task.pid).or_default();
                    dumps.push(Dump { path: path.clone(), file: Some(file), routines });
                    self.has_dumps = true;
                }
            }
            _ => {}
        }
    }

    fn open(&self, path: &str, is_dump: bool, events: &mut Vec<Event>) -> Option<JitFile> {
        let (path, recording) = (Path::new(path), self.recording.as_deref());
        let beside = recording.zip(path.file_name()).map(|(recording, name)| recording.with_file_name(name));
        let (place, found) = beside
            .into_iter()
            .chain([path.into()])
            .find_map(|it| HeldFile::locate(&it).ok().map(|found| (it, found)))?;
        // Anyone can write to `/tmp`, so a perf map's owner is checked. A jitdump is trusted, as the process
        // mapped it.
        let recorder = recording.and_then(|it| HeldFile::locate(it).ok()).map(|it| it.owner);
        let owners = [Some(0), Some(rustix::process::geteuid().as_raw()), recorder];
        if !is_dump && place == path && !owners.contains(&Some(found.owner)) {
            let text = "belongs to another user, so it is not used; copy it beside the recording";
            events.push(Event::Warning(format!("{} {text}", place.display())));
            return None;
        }
        let unreadable = |error| events.push(Event::Warning(unreadable_file(place.display(), error)));
        JitFile::new(&found, is_dump).map_err(unreadable).ok()
    }

    fn finish(&mut self, time: Time, is_monotonic: bool, events: &mut Vec<Event>) {
        for (pid, dumps) in std::mem::take(&mut self.processes) {
            dumps.into_iter().for_each(|dump| dump.finish(time, pid, is_monotonic, events));
            self.read_map(time, pid, events);
        }
    }

    fn read_map(&self, time: Time, pid: u32, events: &mut Vec<Event>) {
        let path = format!("/tmp/perf-{pid}.map");
        if let Some(mut file) = self.open(&path, false, events) {
            let routines = read(&path, &mut file, events);
            events.extend(compiled(time, pid, timeless(&routines)));
        }
    }
}

/// Routines that do not overlap, with no name where `routines` give several.
fn timeless(routines: &[Routine]) -> Vec<Routine> {
    let edges = routines
        .iter()
        .filter(|it| it.length > 0)
        .flat_map(|it| [(it.start.0, 1, &it.name), (it.start.0.saturating_add(it.length), -1, &it.name)]);
    let mut edges: Vec<_> = edges.collect();
    edges.sort_by_key(|(address, ..)| *address);
    let (mut open, mut pieces, mut start) = (BTreeMap::<&Arc<str>, isize>::new(), Vec::new(), 0);
    for (address, change, name) in edges {
        if let Some(first) = open.keys().next().filter(|_| address > start) {
            let name = if open.len() == 1 { Arc::clone(first) } else { Arc::default() };
            pieces.push(Routine { name, ..Routine::new(RuntimeAddress(start), address - start, "") });
        }
        let count = open.entry(name).or_default();
        *count += change;
        if *count == 0 {
            open.remove(name);
        }
        start = address;
    }
    pieces
}
