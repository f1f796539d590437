//! Places uprobes on each target's allocator where the preloaded library does not see it, and warns of the
//! allocations that neither can see.

use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::{self, Binaries, Binary};
use super::budget::{ProbeBudget, ProbeUsage};
use super::image::{Image, LATE};
use super::library::Preload;
use super::record::pid_of;
use super::recorded::Binding;
use super::rings::Field;
use super::uprobes::{Probe, Prober};
use crate::host::{FileIdentity, HeldFile};
use crate::linux::clock;
use crate::linux::perf::PerfEvent;
use crate::linux::procfs::{self, Stat};
use crate::pipeline::{Change, Language, Task, TaskEvent, Time};
use crate::runtimes;
use crate::sources::live::uprobes::{self, Placer};

/// The kernel's table is searched for the blocks of ended processes after this many.
const ENDS_BETWEEN_SWEEPS: usize = 256;
/// A program that has loaded the library has started it after this long.
const START_NANOSECONDS: u64 = 500_000_000;

/// A return probe replaces its function's return address, which truncates the stacks that the library takes
/// inside that function. So a `malloc` that probably forwards to the library gets this long to show that it does.
pub(super) const FORWARDING_WAIT_NANOSECONDS: u64 = 100_000_000;

const PROBING: &str = "an allocator is watched by uprobes, which add microseconds to each of its \
                       calls; a launched, dynamically linked program needs none";
const UNATTACHED: &str = "the heaps of some programs are missing: they loaded the library, but as another \
                          user, in other namespaces, or without STACKREEL_HEAP in their environment";
const IN_PART: &str = "a program's allocator has a `new` or other functions of its own, whose calls are missing; \
                       launch that program itself, or name its allocator in stackreel's LD_PRELOAD";
const LEADERLESS: &str = "a process went on without its first thread, and uprobes ended with that, so its \
                          later allocations and frees are missing";

#[derive(Default)]
struct Process {
    image: Image,
    probes: FxHashMap<FileIdentity, Vec<PerfEvent>>,
    /// The warnings about probes that may turn out not to be needed. They are given at its end.
    held_warnings: Vec<&'static str>,
}

#[derive(Default)]
pub(super) struct ProbePlacer {
    prober: Option<Prober>,
    preload: Option<Arc<Preload>>,
    library: Option<Arc<Binary>>,
    binaries: Binaries,
    processes: FxHashMap<u32, Process>,
    /// Probes that are no longer needed. Removing one takes tens of milliseconds.
    unneeded: Vec<PerfEvent>,
    budget: Option<ProbeBudget>,
    /// The binaries with an allocator and the names of the programs in which their probes were over the budget.
    too_costly: FxHashSet<(FileIdentity, Arc<str>)>,
    has_begun: bool,
    ends: usize,
    loads: u64,
    warnings: Option<Sender<String>>,
}

/// Orders a binary's probes so that those on `malloc` and `free` are the first to be removed.
fn busiest_last(binary: &Binary, probes: Vec<PerfEvent>) -> impl Iterator<Item = PerfEvent> {
    const BY_RISING_USE: [Probe; 6] =
        [Probe::Realloc, Probe::Calloc, Probe::Ret, Probe::New, Probe::Malloc, Probe::Free];
    let wanted = || binary.allocator.iter().flat_map(|(_, wanted)| wanted);
    let mut placed: Vec<_> = wanted().zip(probes).collect();
    placed.sort_by_key(|((_, offset), _)| {
        BY_RISING_USE.iter().position(|kind| wanted().any(|it| *it == (*kind, *offset)))
    });
    placed.into_iter().map(|(_, probe)| probe)
}

impl Placer for ProbePlacer {
    fn unneeded(&mut self) -> &mut Vec<PerfEvent> {
        &mut self.unneeded
    }
}

impl ProbePlacer {
    /// Covers the processes that run already, or the command that is about to.
    pub(super) fn new(
        prober: Option<Prober>,
        preload: Option<Arc<Preload>>,
        pids: &[u32],
        budget: Option<ProbeBudget>,
        warnings: Sender<String>,
    ) -> Self {
        let library = preload.as_ref().and_then(|it| binaries::library(&it.library)).map(Arc::new);
        let mut placer =
            Self { prober, library, preload, budget, warnings: Some(warnings), ..Self::default() };
        for &pid in pids {
            match placer.preload.clone() {
                Some(preload) => {
                    let program = preload.program.as_deref().and_then(|path| HeldFile::locate(path).ok());
                    let program = program.and_then(|it| placer.binaries.read(it));
                    let program = program.filter(|it| !it.likely_forwards);
                    program.into_iter().for_each(|program| placer.place(pid, &program));
                }
                None => placer.adopt(pid),
            }
        }
        placer.has_begun = true;
        placer
    }

    /// Whether a target's heap can be seen only by uprobes.
    pub(super) fn needs_probes(&self) -> bool {
        self.processes.values().any(|it| !it.image.has_own_heap && !it.image.watched.is_empty())
    }

    fn adopt(&mut self, pid: u32) {
        let name = Stat::of(Task::leader(pid)).map(|stat| stat.name).unwrap_or_default();
        self.image(pid).name = name.into();
        for (task, path, addresses) in uprobes::mapped_code(pid) {
            self.map(Time(0), task, &path, addresses, false);
        }
    }

    fn image(&mut self, pid: u32) -> &mut Image {
        &mut self.processes.entry(pid).or_default().image
    }

    /// `is_runtime` says that the change maps a language's runtime.
    pub(super) fn change(&mut self, TaskEvent { time, task, change, .. }: TaskEvent, is_runtime: bool) {
        match change {
            Change::Exec(name) => {
                let old =
                    std::mem::replace(self.image(task.pid), Image { name, is_new: true, ..Image::default() });
                self.warn_of_gaps(&old);
                self.reset_budget(task.pid);
            }
            Change::BornOf(parent) => {
                self.end(task.pid);
                let image = Image { loaded: None, leader_exited: None, ..self.image(parent.pid).clone() };
                self.image(task.pid).name = image.name.clone();
                image.watched.iter().for_each(|binary| self.place(task.pid, binary));
                let library = self.library.clone().filter(|_| image.language.is_some());
                library.iter().for_each(|library| self.place(task.pid, library));
                *self.image(task.pid) = image;
            }
            Change::Mapped(it) => {
                self.map(time, task, Path::new(&*it.module.path), it.start.0..it.end.0, is_runtime)
            }
            Change::Exited => self.image(task.pid).leader_exited = Some(time),
            _ => {}
        }
    }

    fn map(&mut self, time: Time, task: Task, path: &Path, addresses: Range<u64>, is_runtime: bool) {
        let is_library = self.preload.as_ref().is_some_and(|it| it.library == path);
        let (is_launched, process) = (self.preload.is_some(), self.processes.entry(task.pid).or_default());
        let image = &mut process.image;
        image.files += usize::from(path.is_absolute());
        if is_library && !image.is_preloaded {
            (image.is_preloaded, image.loaded) = (true, Some(time));
            // An earlier program may have had probes on its C library, which would now count twice.
            let wanted =
                || image.watched.iter().chain(self.library.as_ref().filter(|_| image.language.is_some()));
            let is_stale = |file: &FileIdentity, _: &mut _| wanted().all(|it| it.identity != *file);
            self.unneeded.extend(process.probes.extract_if(is_stale).flat_map(|(_, probes)| probes));
        }
        // musl's loader is its C library, and comes before it is known whether the library will.
        let is_loader = is_launched && image.is_new && image.files == 2;
        if (image.is_preloaded && (is_library || !(image.binds_deep || is_runtime)))
            || !path.is_absolute()
            || is_loader
        {
            return;
        }
        // A process that has ended takes no probes, so a file at its path serves only to word a warning.
        let found = uprobes::locate_mapped(task, path, addresses).and_then(|it| self.binaries.read(it));
        let Some(binary) = found else { return image.is_unknown = true };
        if let Some(runtime) = binary.collector.filter(|_| self.prober.is_none()) {
            return self
                .warn(&format!("the allocations in {runtime}'s own heap are missing, since they take root"));
        }
        if image.is_preloaded && binary.collector.is_none() {
            if binary.allocator.is_some() && image.binds_deep {
                self.warn(&format!(
                    "{} has an allocator of its own, and what libraries that were loaded with RTLD_DEEPBIND \
                     take from that is missing",
                    path.display()
                ));
            }
            return;
        }
        image.has_own_heap |= binary.has_own_heap;
        if binary.allocator.is_some() && image.watched.iter().all(|it| it.identity != binary.identity) {
            if is_launched && binary.likely_forwards {
                return image.postponed.push((time, binary));
            }
            image.watched.push(binary.clone());
            self.place(task.pid, &binary);
        }
    }

    /// Probes the allocators that had forwarded no call by `time`.
    pub(super) fn place_overdue(&mut self, time: Time) {
        let mut overdue = Vec::new();
        for (&pid, Process { image, .. }) in &mut self.processes {
            let is_overdue = |(mapped, _): &mut (Time, _)| mapped.0 + FORWARDING_WAIT_NANOSECONDS < time.0;
            for (_, binary) in image.postponed.extract_if(.., is_overdue) {
                image.watched.push(binary.clone());
                overdue.push((pid, binary));
            }
        }
        overdue.into_iter().for_each(|(pid, binary)| self.place(pid, &binary));
    }

    pub(super) fn bind(&mut self, pid: u32, binding: Binding) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match binding {
            Binding::Deep => process.image.binds_deep = true,
            Binding::ReadsFrames => process.image.reads_frames = true,
            Binding::Forwards => {
                process.held_warnings.clear();
                process.image.postponed.clear();
                let probes =
                    process.image.watched.drain(..).filter_map(|it| process.probes.remove(&it.identity));
                self.unneeded.extend(probes.flatten());
            }
        }
    }

    /// Takes in that the process has managed frames. A probe in the library reads them for each sampled block.
    pub(super) fn set_language(&mut self, pid: u32, language: &'static Language) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.image.language = Some(language);
        if self.preload.is_none()
            && let Some(objects) =
                runtimes::pooled_objects(language, &procfs::environment(pid).unwrap_or_default())
        {
            let name = process.image.name.clone();
            self.warn(&format!(
                "the heap of {name} lacks {objects}, which are seen only in a launched program; --memory shows \
                 all of its memory"
            ));
        }
        if let Some(library) = self.library.clone() {
            self.place(pid, &library);
        }
    }

    fn place(&mut self, pid: u32, binary: &Binary) {
        let (Some(prober), Some((file, wanted))) = (&self.prober, &binary.allocator) else { return };
        let process = self.processes.entry(pid).or_default();
        if process.probes.contains_key(&binary.identity)
            || self.too_costly.contains(&(binary.identity, process.image.name.clone()))
        {
            return;
        }
        let tid = uprobes::running_thread(pid);
        let probes = process.probes.entry(binary.identity).or_default();
        let placed =
            wanted.iter().try_for_each(|it| prober.place(tid, file.as_fd(), *it).map(|it| probes.push(it)));

        let is_allocator = binary.collector.is_none()
            && self.library.as_ref().is_none_or(|it| it.identity != binary.identity);
        match placed.err().as_ref().and_then(uprobes::refusal) {
            Some(cause) => self.warn(&format!("the heap is incomplete, since {cause}")),
            _ if !is_allocator => {}
            _ => {
                let notes = [(self.budget.is_none(), PROBING), (self.has_begun, LATE)];
                let notes = notes.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text);
                match binary.may_forward && self.preload.is_some() {
                    true => process.held_warnings.extend(notes),
                    false => notes.for_each(|text| self.warn(text)),
                }
            }
        }
    }

    /// Removes the probes that are over the budget. Returns the sampled blocks whose frees will now be missed.
    pub(super) fn keep_to_budget(&mut self) -> Vec<u64> {
        let (Some(budget), Some(prober)) = (&mut self.budget, &mut self.prober) else { return Vec::new() };
        let (mut stopped, mut warnings) = (Vec::new(), Vec::new());
        for (&pid, Process { image, probes, .. }) in &mut self.processes {
            if !image.watched.iter().any(|it| probes.contains_key(&it.identity)) {
                continue;
            }
            let Some(cpu_time) = clock::process_cpu_time(pid) else { continue };
            if !budget.is_exceeded(pid, ProbeUsage { time: clock::now(), hits: prober.hits(pid), cpu_time }) {
                continue;
            }
            prober.stop_sampling(pid);
            stopped.push(pid);
            for binary in &image.watched {
                self.too_costly.insert((binary.identity, image.name.clone()));
                self.unneeded
                    .extend(busiest_last(binary, probes.remove(&binary.identity).unwrap_or_default()));
            }
            warnings.push(format!(
                "the heap of {} is missing, since uprobes cost it more than {}% and were removed; the view resident \
                 (--memory) needs none",
                image.name, budget.percent
            ));
        }
        let blocks =
            if stopped.is_empty() { Vec::new() } else { prober.retain(|it| !stopped.contains(&pid_of(it))) };
        warnings.iter().for_each(|text| self.warn(text));
        blocks
    }

    fn reset_budget(&mut self, pid: u32) {
        self.budget.iter_mut().for_each(|it| it.forget(pid));
        self.prober.iter_mut().for_each(|it| it.reset_hits(pid));
    }

    pub(super) fn end(&mut self, pid: u32) {
        self.reset_budget(pid);
        let Some(Process { image, probes, held_warnings }) = self.processes.remove(&pid) else { return };
        held_warnings.into_iter().for_each(|text| self.warn(text));
        self.warn_of_gaps(&image);
        self.ends += usize::from(!probes.is_empty());
        self.unneeded.extend(probes.into_values().flatten());
        if let Some(prober) = self.prober.as_mut().filter(|_| self.ends >= ENDS_BETWEEN_SWEEPS) {
            prober.retain(|block| self.processes.contains_key(&pid_of(block)));
            self.ends = 0;
        }
    }

    /// Warns of what the heap profile lacks of a program.
    fn warn_of_gaps(&mut self, image: &Image) {
        self.loads += u64::from(image.loaded.is_some());
        image.gaps(self.prober.is_some()).for_each(|text| self.warn(&text));
    }

    /// Gives the remaining warnings, and queues all probes for removal.
    pub(super) fn finish(&mut self, end: Time) {
        let is_old = |time: &Time| time.0 + START_NANOSECONDS < end.0;
        for (_, Process { image, probes, held_warnings }) in std::mem::take(&mut self.processes) {
            held_warnings.into_iter().for_each(|text| self.warn(text));
            if !probes.is_empty() && !image.is_preloaded && image.leader_exited.as_ref().is_some_and(is_old) {
                self.warn(LEADERLESS);
            }
            if !image.is_starting() {
                self.warn_of_gaps(&Image { loaded: image.loaded.filter(is_old), ..image });
            }
            self.unneeded.extend(probes.into_values().flatten());
        }
        if let Some(preload) = self.preload.clone() {
            let rings = preload.buffer.rings();
            let notes = [
                (rings.get(Field::Programs) < self.loads, UNATTACHED),
                (rings.get(Field::ProgramsSeenInPart) > 0, IN_PART),
            ];
            notes.into_iter().filter(|(holds, _)| *holds).for_each(|(_, text)| self.warn(text));
        }
    }

    fn warn(&self, text: &str) {
        self.warnings.iter().for_each(|it| drop(it.send(text.into())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::Runtime;
    use crate::runtimes::python::Python;

    #[test]
    fn an_attached_python_is_said_to_lack_its_small_objects() {
        let (sender, warnings) = std::sync::mpsc::channel();
        let mut placer = ProbePlacer::new(None, None, &[], None, sender);
        for (name, language) in [("other", Language::OTHER), ("gunicorn", Python.language().unwrap())] {
            placer.image(u32::MAX).name = name.into();
            placer.set_language(u32::MAX, language);
        }
        let said: Vec<_> = warnings.try_iter().collect();
        let [warning] = &said[..] else { panic!("{said:?}") };
        assert!(warning.contains("gunicorn lacks Python's small objects") && warning.contains("--memory"));
    }

    #[test]
    fn a_python_that_takes_all_from_malloc_lacks_nothing() {
        let lacks = |environment| runtimes::pooled_objects(Python.language().unwrap(), environment).is_some();
        assert_eq!(["A=1\0PYTHONMALLOC=malloc\0", "PYTHONMALLOC=debug\0"].map(lacks), [false, true]);
    }
}
