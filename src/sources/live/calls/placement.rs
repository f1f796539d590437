//! Gives each target process the probes of the files that it maps.
//!
//! A uprobe stays at its offset in a file that is overwritten, as by `cp`, and would corrupt the new code. So each
//! probed file has a lease, which makes a writer wait until the probes are gone.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use aya::programs::ProgramFd;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::ProbedFile;
use super::libraries::{self, Launch};
use super::probes::ProbeKey;
use super::search::{Findings, Search, is_stale, probed_files};
use crate::host::FileIdentity;
use crate::linux::clock;
use crate::linux::lease::Lease;
use crate::linux::perf::PerfEvent;
use crate::pipeline::{Change, Task, TaskEvent};
use crate::sources::live::uprobes::{self, Placer, Uprobes};

/// What has become of one name.
#[derive(Clone, Default)]
struct Progress {
    /// Whether some file has it with just the scopes that were given.
    is_in_full: bool,
    /// Whether a process that has its file mapped has had its probes.
    is_probed: bool,
    /// The first reason why it could not be probed somewhere.
    failure: Option<String>,
}

#[derive(Default)]
struct Process {
    /// Those of the files that it has mapped, or is expected to, and that have any.
    findings: Vec<Findings>,
    probes: FxHashMap<ProbeKey, PerfEvent>,
    cpu_time: u64,
}

impl Process {
    fn uses(&self, file: &FileIdentity) -> bool {
        self.probes.keys().any(|(identity, ..)| identity == file)
            || self.findings.iter().flat_map(probed_files).any(|it| it.identity == *file)
    }
}

pub(super) struct CallPlacer {
    search: Search,
    uprobes: Uprobes,
    program: ProgramFd,
    progress: Vec<Progress>,
    processes: FxHashMap<u32, Process>,
    /// The launched process, whose files are guessed before it maps them.
    launched: Option<(u32, Launch)>,
    follows_tail_calls: bool,
    has_begun: bool,
    /// What the processes with probes have used since they got them.
    cpu_time: u64,
    unneeded: Vec<PerfEvent>,
    /// It comes after the probes, so that it is dropped after them.
    leases: FxHashMap<FileIdentity, (Lease, Arc<ProbedFile>)>,
    /// Whether some process has run for a while without the probes that it was to have.
    pub was_late: bool,
}

impl Placer for CallPlacer {
    fn unneeded(&mut self) -> &mut Vec<PerfEvent> {
        &mut self.unneeded
    }
}

impl CallPlacer {
    pub(super) fn new(search: Search, uprobes: Uprobes, program: ProgramFd) -> Self {
        Self {
            progress: vec![Progress::default(); search.wanted.len()],
            search,
            uprobes,
            program,
            processes: FxHashMap::default(),
            launched: None,
            follows_tail_calls: true,
            has_begun: false,
            cpu_time: 0,
            unneeded: Vec::new(),
            leases: FxHashMap::default(),
            was_late: false,
        }
    }

    /// Covers the processes that run already, or the command that is about to. It fails with a name and the reason
    /// if it is clear by now that this name cannot be probed.
    pub(super) fn begin(&mut self, pids: &[u32], launch: Option<&Launch>) -> Result<(), (usize, String)> {
        let program = match (pids, launch) {
            ([pid], Some(launch)) => self.expect(*pid, launch),
            _ => pids.iter().map(|pid| self.adopt(*pid)).collect::<Vec<_>>().into_iter().next().flatten(),
        };
        let mut placed = FxHashSet::default();
        for &pid in pids {
            placed.extend(self.place(pid));
        }
        self.has_begun = true;
        for (name, progress) in self.progress.iter_mut().enumerate() {
            progress.is_probed = launch.is_none() && placed.contains(&name);
            // One file's failure counts even if another has the name, as the loader has its own `strlen`.
            let failure = match placed.contains(&name) {
                true => progress.failure.take_if(|_| pids.len() == 1),
                false => progress.failure.take().or_else(|| self.search.inlined_in(name, program.as_ref()?)),
            };
            failure.map_or(Ok(()), |failure| Err((name, failure)))?;
        }
        Ok(())
    }

    /// Searches the files of a command that has not begun, and returns its program.
    fn expect(&mut self, pid: u32, launch: &Launch) -> Option<Arc<ProbedFile>> {
        self.launched = Some((pid, launch.clone()));
        let root = uprobes::root_of(Task::leader(pid)).ok()?;
        let program = launch.program.clone().and_then(|path| libraries::open(&root, path));
        let mentioned = launch.mentioned.iter().filter_map(|path| libraries::open(&root, path.clone()));
        let own = program.clone().map(|it| (it, true));
        for (file, is_own) in own.into_iter().chain(mentioned.map(|it| (it, false))) {
            let files = libraries::with_needed(file, &root, &launch.library_path);
            for file in &files {
                let findings = self.search.search(file.clone(), Some(&root), &|| files.clone());
                // The command may write a file that it only names, before it runs that.
                if is_own || self.lease(&findings) {
                    self.add(pid, findings);
                }
            }
        }
        program
    }

    /// Searches the files of a running process, and returns its program.
    fn adopt(&mut self, pid: u32) -> Option<Arc<ProbedFile>> {
        let code = uprobes::mapped_code(pid);
        code.iter().for_each(|(task, path, addresses)| drop(self.map(*task, path, addresses.clone())));
        let (task, path, addresses) = code.into_iter().next()?;
        ProbedFile::open(uprobes::locate_mapped(task, &path, addresses)?, path)
    }

    /// Searches a file that `task` has mapped.
    fn map(&mut self, task: Task, path: &Path, addresses: Range<u64>) -> Option<Findings> {
        let located = uprobes::locate_mapped(task, Some(path).filter(|it| it.is_absolute())?, addresses)?;
        let findings = self.search.known(&located.identity).or_else(|| {
            let (file, root) = (ProbedFile::open(located, path.into())?, uprobes::root_of(task).ok());
            let library_path = self.launched.as_ref().map_or(&[][..], |(_, it)| &it.library_path);
            // A program is mapped before its libraries are, so those are guessed too.
            let libraries = || {
                let mapped =
                    uprobes::mapped_code(task.pid).into_iter().filter_map(|(task, path, addresses)| {
                        ProbedFile::open(uprobes::locate_mapped(task, &path, addresses)?, path)
                    });
                let needed =
                    root.iter().flat_map(|it| libraries::with_needed(file.clone(), it, library_path));
                mapped.chain(needed).collect()
            };
            Some(self.search.search(file.clone(), root.as_ref(), &libraries))
        })?;
        self.add(task.pid, findings.clone());
        Some(findings)
    }

    /// Returns whether all files of `findings` now have leases.
    fn lease(&mut self, findings: &Findings) -> bool {
        for file in probed_files(findings) {
            if let Entry::Vacant(place) = self.leases.entry(file.identity)
                && let Ok(lease) = Lease::take(file.handle.as_fd())
            {
                place.insert((lease, file.clone()));
            }
        }
        probed_files(findings).all(|it| self.leases.contains_key(&it.identity))
    }

    /// Removes the probes from the files that somebody is waiting to write, and then lets that go ahead.
    pub(super) fn yield_to_writers(&mut self) {
        let wanted: Vec<_> = self.leases.extract_if(|_, (lease, _)| lease.has_writer()).collect();
        for (identity, (_lease, file)) in wanted {
            for pid in self.processes.keys().copied().collect::<Vec<_>>() {
                let findings = &mut self.processes.entry(pid).or_default().findings;
                for lost in findings.extract_if(.., |it| probed_files(it).any(|it| it.identity == identity)) {
                    for name in lost.iter().map(|it| it.name) {
                        let progress = &mut self.progress[name];
                        let cause = || format!("{} was opened for writing", file.path.display());
                        progress.failure = progress.failure.take().or_else(|| progress.is_probed.then(cause));
                    }
                }
                self.place(pid);
            }
            self.unneeded.clear();
        }
    }

    /// Drops the leases of the files that no process has probes in, or is to have them in.
    pub(super) fn drop_unused_leases(&mut self) {
        // Probes that wait to be removed are still in their files.
        if self.unneeded.is_empty() {
            self.leases.retain(|file, _| self.processes.values().any(|it| it.uses(file)));
        }
    }

    fn add(&mut self, pid: u32, findings: Findings) {
        self.lease(&findings);
        if findings.is_empty() || is_stale(&findings) {
            return;
        }
        findings.iter().for_each(|it| self.progress[it.name].is_in_full |= it.is_in_full);
        let known = &mut self.processes.entry(pid).or_default().findings;
        if !known.iter().any(|it| Arc::ptr_eq(it, &findings)) {
            known.push(findings);
        }
    }

    /// Makes the probes of a process those that its files take. Returns the names that it has all probes for.
    fn place(&mut self, pid: u32) -> FxHashSet<usize> {
        let Some(process) = self.processes.get_mut(&pid) else { return FxHashSet::default() };
        let (mut earlier, mut placed) = (std::mem::take(&mut process.probes), FxHashSet::default());
        if earlier.is_empty() {
            process.cpu_time = clock::process_cpu_time(pid).unwrap_or(0);
        }
        let (tid, mut is_late) = (std::cell::LazyCell::new(|| uprobes::running_thread(pid)), false);
        for finding in process.findings.iter().flat_map(|it| it.iter()) {
            let progress = &mut self.progress[finding.name];
            let probes = match &finding.probes {
                _ if progress.is_in_full && !finding.is_in_full => continue,
                Ok(both) => &both[usize::from(!self.follows_tail_calls)],
                Err(cause) => {
                    progress.failure.get_or_insert_with(|| cause.clone());
                    continue;
                }
            };
            let outcome = probes.iter().try_for_each(|probe| {
                let event = earlier.remove(&probe.key()).map_or_else(
                    || {
                        is_late = self.has_begun && self.follows_tail_calls;
                        let event = self.uprobes.open(*tid, probe.file.handle.as_fd(), probe.uprobe)?;
                        event.run_with_cookie(self.program.as_fd(), bytemuck::cast(probe.cookie))?.enabled()
                    },
                    Ok,
                )?;
                self.unneeded.extend(process.probes.insert(probe.key(), event));
                Ok(())
            });
            match outcome.err().as_ref().and_then(uprobes::refusal) {
                Some(cause) => drop(progress.failure.get_or_insert(cause)),
                None => drop(placed.insert(finding.name)),
            }
        }
        self.unneeded.extend(earlier.into_values());
        self.was_late |= is_late;
        placed
    }

    pub(super) fn change(&mut self, TaskEvent { task, change, .. }: TaskEvent) {
        match change {
            Change::Exec(_) if self.launched.as_ref().is_none_or(|(pid, _)| *pid != task.pid) => {
                // Its probes stay until the next placing, since the new program may need the same.
                self.processes.get_mut(&task.pid).into_iter().for_each(|it| it.findings.clear());
            }
            Change::BornOf(parent) => {
                self.end(task.pid);
                let inherited = self.processes.get(&parent.pid).map(|it| it.findings.clone());
                match inherited.unwrap_or_default() {
                    all if all.iter().any(is_stale) => drop(self.adopt(task.pid)),
                    all => all.into_iter().for_each(|it| self.add(task.pid, it)),
                }
                self.place(task.pid);
            }
            Change::Mapped(it) => {
                let findings = self.map(task, Path::new(&*it.module.path), it.start.0..it.end.0);
                if let Some(findings) = findings.filter(|it| !it.is_empty()) {
                    let placed = self.place(task.pid);
                    findings
                        .iter()
                        .for_each(|it| self.progress[it.name].is_probed |= placed.contains(&it.name));
                }
            }
            _ => {}
        }
    }

    pub(super) fn end(&mut self, pid: u32) {
        self.unneeded.extend(self.processes.remove(&pid).into_iter().flat_map(|it| it.probes.into_values()));
    }

    /// From now on, a call ends at its tail call.
    pub(super) fn stop_following_tail_calls(&mut self) {
        self.follows_tail_calls = false;
        self.processes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| drop(self.place(pid)));
    }

    /// The nanoseconds that processes have run while they had probes, as far as their clocks could be read.
    pub(super) fn cpu_time(&mut self) -> u64 {
        for (pid, process) in &mut self.processes {
            let used = clock::process_cpu_time(*pid).unwrap_or(0).saturating_sub(process.cpu_time);
            (process.cpu_time, self.cpu_time) = (process.cpu_time + used, self.cpu_time + used);
        }
        self.cpu_time
    }

    /// Why this name has not been probed anywhere, if it has not.
    pub(super) fn failure(&self, name: usize) -> Option<String> {
        let Progress { is_probed, failure, .. } = &self.progress[name];
        (!is_probed).then(|| failure.clone().unwrap_or_else(|| self.search.explain_absence(name)))
    }

    /// Why this name, which has been probed somewhere, could not be in some other place.
    pub(super) fn partial_failure(&self, name: usize) -> Option<String> {
        self.progress[name].failure.clone().filter(|_| self.progress[name].is_probed)
    }
}
