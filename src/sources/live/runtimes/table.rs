//! Follows which runtimes each target has loaded, through forks and execs, and keeps BPF's maps in step.

use std::path::Path;
use std::sync::{Arc, Once, OnceLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::formats::elf::Elf;
use crate::host::HeldFile;
use crate::linux::bpf::RawHashMap;
use crate::pipeline::{
    Change, Event, Language, Mapping, Module, ModuleId, ModuleStorage, Processes, Segment, TaskEvent,
};
use crate::runtimes::{BUILT_IN, Build, ElfFile, Runtime};

/// One BPF object's map for each runtime that has one, by the runtime's name.
pub(crate) type RuntimeMaps = FxHashMap<&'static str, RawHashMap>;

/// A binary that a runtime has recognised.
pub(crate) struct Recognised {
    pub runtime: &'static dyn Runtime,
    pub build: Arc<dyn Build>,
    /// BPF's records name a build by this, since their process may be gone before they are read.
    number: u32,
    segments: Vec<Segment>,
    /// The outcome of [`Build::load_task_layouts`].
    pub(super) task_layouts: OnceLock<Result<bool, String>>,
    loading: Once,
}

/// Such a binary in one process.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub binary: Arc<Recognised>,
    pub bias: u64,
}

/// What the runtimes made of one file.
struct Examined {
    module: Weak<Module>,
    /// `None` once they have been released. The file's next mapping has it recognised again.
    binaries: Option<Vec<Arc<Recognised>>>,
    /// For how many expiries in a row nothing has used them.
    idle: u32,
}

/// A build may hold megabytes, such as Go's table of functions, so it is released after so many expiries without a
/// process. That is about 10 seconds, in which the last samples of an ended process can still name it.
const MAX_IDLE_EXPIRIES: u32 = 5;

impl Examined {
    fn binaries(&self) -> &[Arc<Recognised>] {
        self.binaries.as_deref().unwrap_or_default()
    }

    fn expire(&mut self) {
        let is_used = self.binaries().iter().any(|it| Arc::strong_count(it) > 1);
        self.idle = if is_used || self.binaries().is_empty() { 0 } else { self.idle + 1 };
        if self.idle > MAX_IDLE_EXPIRIES {
            self.binaries = None;
        }
    }
}

/// A handle to a run's one table. The tracker writes it, and the samplers look processes up in it, all
/// on the source's thread.
#[derive(Clone, Default)]
pub(crate) struct RuntimeTable(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    added: Vec<&'static dyn Runtime>,
    by_module: FxHashMap<ModuleId, Examined>,
    by_number: FxHashMap<u32, Weak<Recognised>>,
    /// By runtime and [`Build::bpf_program_key`]. These are never replaced, since samples may be using them.
    by_program: FxHashMap<(&'static str, u32), Arc<Recognised>>,
    /// The programs whose tasks' layouts were read before the run began.
    preloaded: FxHashMap<(&'static str, BuildIdentity), Arc<Recognised>>,
    /// Each process's generation, and at most one binary for each runtime.
    by_pid: FxHashMap<u32, (u64, Vec<Loaded>)>,
    maps: Vec<Weak<RuntimeMaps>>,
    needs_deferred_bpf: bool,
    /// The latest generation or build number that was given out.
    counter: u64,
}

/// The build id, which Go may leave out, the size and the entry point.
type BuildIdentity = (Vec<u8>, u64, u64);

fn identity(file: &Elf) -> BuildIdentity {
    (file.build_id.clone(), file.contents.size(), file.entry.0)
}

pub(crate) fn open_elf(path: &Path) -> Option<Elf> {
    Elf::parse(Arc::new(HeldFile::open(path).ok()?)).ok()
}

impl Recognised {
    /// Whether it keeps frames apart from the native stack.
    pub(super) fn is_managed(&self) -> bool {
        self.runtime.language().is_some()
            && !self.runtime.is_on_native_stack()
            && !self.runtime.has_native_tasks()
    }

    /// Whether it has native tasks, and no profiles of its own that would show them.
    pub(super) fn only_schedules_tasks(&self) -> bool {
        self.runtime.has_native_tasks() && !self.runtime.keeps_profiles()
    }

    fn load_task_layouts(&self) {
        self.task_layouts.get_or_init(|| self.build.load_task_layouts());
    }

    /// Has another thread fill in `task_layouts`, so that the rings are drained meanwhile.
    #[expect(clippy::disallowed_methods, reason = "the edge at which a binary is read during a run")]
    pub(super) fn load_task_layouts_meanwhile(self: &Arc<Self>) {
        self.loading.call_once(|| {
            let (binary, thread) = (self.clone(), std::thread::Builder::new().name("stackreel-tasks".into()));
            if self.task_layouts.get().is_none()
                && let Err(error) = thread.spawn(move || binary.load_task_layouts())
            {
                self.task_layouts.get_or_init(|| Err(format!("cannot start a thread: {error}")));
            }
        });
    }

    /// Where it is, if `mapping` holds the start of its code.
    fn at(self: &Arc<Self>, mapping: &Mapping) -> Option<Loaded> {
        let mapped = mapping.offset..mapping.offset_of(mapping.end);
        let segment = self.segments.iter().find(|segment| mapped.contains(&segment.offset))?;
        let start = mapping.start.0.wrapping_add(segment.offset.0 - mapping.offset.0);
        Some(Loaded { binary: self.clone(), bias: start.wrapping_sub(segment.address.0) })
    }

    /// If the map is full, the process's samples lack their managed frames, and are marked as cut.
    fn write(&self, maps: &RuntimeMaps, key: u32, bias: u64) {
        if let Some((map, value)) = maps.get(self.runtime.name()).zip(self.build.bpf_value(self.number, bias))
        {
            let _ = map.insert(key, &value);
        }
    }
}

impl RuntimeTable {
    /// Whether the process has a runtime whose frames are found in its samples' stacks.
    pub(crate) fn is_on_native_stack(&self, pid: u32) -> bool {
        self.find(pid, |it| it.runtime.is_on_native_stack()).is_some()
    }

    /// A table for the built-in runtimes, and those that a library user has `added`.
    pub(crate) fn new(added: &[&'static dyn Runtime]) -> Self {
        Self(Arc::new(Mutex::new(State { added: added.to_vec(), ..State::default() })))
    }

    /// Takes in `event`, which `processes` already have. Warnings about unknown versions go to `events`.
    pub(crate) fn follow(&self, event: &TaskEvent, processes: &Processes, events: &mut Vec<Event>) {
        let (state, pid) = (&mut *self.0.lock(), event.task.pid);
        match &event.change {
            Change::Mapped(mapping) => {
                let binaries = state.recognise_module(&mapping.module, events);
                binaries.iter().filter_map(|it| it.at(mapping)).for_each(|it| state.load(pid, it));
            }
            Change::BornOf(parent) if event.change.is_fork(event.task) => {
                state.unload(pid);
                let inherited = state.by_pid.get(&parent.pid).map(|(_, all)| all.clone());
                inherited.into_iter().flatten().for_each(|it| state.load(pid, it));
            }
            Change::Found | Change::Exec(_) => state.unload(pid),
            Change::Exited if !processes.is_running(pid) => state.unload(pid),
            _ => {}
        }
    }

    /// Tells BPF of a runtime that is linked into the executable at `path`, so that even the first samples
    /// of a launched command have frames. If the command runs another file, nothing comes of it.
    pub(crate) fn expect_program(&self, path: &Path) {
        let (Some(file), state) = (open_elf(path), &mut *self.0.lock()) else { return };
        state.recognise(&file, &mut drop).iter().for_each(|binary| state.add_program(binary));
        state.needs_deferred_bpf |= BUILT_IN.iter().any(|it| it.is_bpf_deferred() && it.is_linked_to(&file));
    }

    /// Whether a runtime whose [BPF header is deferred](crate::runtimes::BuiltIn::is_bpf_deferred) has been met,
    /// or is expected.
    pub(crate) fn needs_deferred_bpf(&self) -> bool {
        self.0.lock().needs_deferred_bpf
    }

    /// Reads the layouts of the tasks of the executable at `path`, so that even the first look finds them.
    pub(crate) fn preload_task_layouts(&self, path: &Path) {
        let (Some(file), state) = (open_elf(path), &mut *self.0.lock()) else { return };
        for binary in state.recognise(&file, &mut drop).into_iter().filter(|it| it.runtime.has_native_tasks())
        {
            binary.load_task_layouts();
            state.preloaded.insert((binary.runtime.name(), identity(&file)), binary);
        }
    }

    /// Reads the layouts of the tasks of all processes, for a dump.
    pub(crate) fn load_task_layouts(&self) {
        let state = self.0.lock();
        let all = state.by_pid.values().flat_map(|(_, all)| all).map(|it| &it.binary);
        all.filter(|it| it.only_schedules_tasks()).for_each(|it| it.load_task_layouts());
    }

    /// The runtime's name, the build's number and its BPF value for a bias of 0, for each build that has a
    /// [program key](Build::bpf_program_key) and a number above `after`.
    pub(crate) fn programs_after(&self, after: u32) -> Vec<(&'static str, u32, Vec<u8>)> {
        let state = self.0.lock();
        let new = state.by_program.values().filter(|it| it.number > after);
        new.filter_map(|it| Some((it.runtime.name(), it.number, it.build.bpf_value(it.number, 0)?))).collect()
    }

    /// Whether a runtime has recognised the file of `mapping`, and does more there than schedule tasks.
    pub(crate) fn is_runtime(&self, mapping: &Mapping) -> bool {
        let counts = |it: &Arc<Recognised>| !it.only_schedules_tasks();
        self.0.lock().by_module.get(&mapping.module.id).is_some_and(|it| it.binaries().iter().any(counts))
    }

    /// Fills a BPF object's maps, and keeps them up to date until they are dropped.
    pub(crate) fn add_maps(&self, maps: &Arc<RuntimeMaps>) {
        let state = &mut *self.0.lock();
        state.by_program.iter().for_each(|((_, key), binary)| binary.write(maps, *key, 0));
        for (pid, (_, all)) in &state.by_pid {
            all.iter().for_each(|it| it.binary.write(maps, *pid, it.bias));
        }
        state.maps.retain(|it| it.strong_count() > 0);
        state.maps.push(Arc::downgrade(maps));
    }

    /// Forgets the processes that are not among `processes`, the builds that no process has run for a while, and
    /// the files that nothing refers to any more.
    pub(crate) fn expire(&self, processes: &Processes) {
        let state = &mut *self.0.lock();
        let gone: Vec<_> = state.by_pid.keys().copied().filter(|pid| !processes.contains(*pid)).collect();
        gone.into_iter().for_each(|pid| state.unload(pid));
        state.by_module.retain(|_, it| it.module.strong_count() > 0);
        state.by_module.values_mut().for_each(Examined::expire);
        state.by_number.retain(|_, binary| binary.strong_count() > 0);
    }

    /// A number that changes whenever the process's runtimes do, which outdates all that was read of it.
    pub(crate) fn generation(&self, pid: u32) -> u64 {
        self.0.lock().by_pid.get(&pid).map_or(0, |(generation, _)| *generation)
    }

    /// The first of the process's runtimes that `is_wanted`, with the process's generation.
    pub(crate) fn find(&self, pid: u32, is_wanted: impl Fn(&Recognised) -> bool) -> Option<(u64, Loaded)> {
        let state = self.0.lock();
        let (generation, all) = state.by_pid.get(&pid)?;
        Some((*generation, all.iter().find(|it| is_wanted(&it.binary))?.clone()))
    }

    pub(crate) fn all(&self, pid: u32) -> Vec<Loaded> {
        self.0.lock().by_pid.get(&pid).map(|(_, all)| all.clone()).unwrap_or_default()
    }

    /// Whether the process has managed frames.
    pub(crate) fn is_managed(&self, pid: u32) -> bool {
        self.find(pid, Recognised::is_managed).is_some()
    }

    /// Whether any process has managed frames.
    pub(crate) fn has_managed(&self) -> bool {
        self.0.lock().by_pid.values().flat_map(|(_, all)| all).any(|it| it.binary.is_managed())
    }

    /// The processes with managed frames whose generations are after `seen`, which is then brought up to
    /// date.
    pub(crate) fn managed_since(&self, seen: &mut u64) -> Vec<(u32, &'static Language)> {
        let state = self.0.lock();
        let seen = std::mem::replace(seen, state.counter);
        let changed = state.by_pid.iter().take_while(|_| seen != state.counter).filter(|(_, it)| it.0 > seen);
        let language =
            |all: &[Loaded]| all.iter().find(|it| it.binary.is_managed())?.binary.runtime.language();
        changed.filter_map(|(pid, (_, all))| Some((*pid, language(all)?))).collect()
    }

    /// The runtime in `mapping` that keeps its own profiles, if there is one.
    pub(crate) fn keeping_profiles(&self, mapping: &Mapping) -> Option<Loaded> {
        let state = self.0.lock();
        let binaries = state.by_module.get(&mapping.module.id)?.binaries();
        binaries.iter().find(|it| it.runtime.keeps_profiles())?.at(mapping)
    }

    pub(super) fn numbered(&self, number: u32) -> Option<Arc<Recognised>> {
        self.0.lock().by_number.get(&number)?.upgrade()
    }
}

impl State {
    fn recognise(&mut self, file: &Elf, refuse: &mut dyn FnMut(String)) -> Vec<Arc<Recognised>> {
        let runtimes = BUILT_IN.iter().map(|it| *it as &dyn Runtime).chain(self.added.iter().copied());
        let recognised = runtimes.filter_map(|runtime| {
            if !self.preloaded.is_empty()
                && let Some(binary) = self.preloaded.get(&(runtime.name(), identity(file)))
            {
                return Some(binary.clone());
            }
            let build = runtime.recognise(&ElfFile(file)).map_err(&mut *refuse).ok()??;
            self.needs_deferred_bpf |=
                BUILT_IN.iter().any(|it| it.name() == runtime.name() && it.is_bpf_deferred());
            self.counter += 1;
            let number = self.counter as u32;
            let (segments, task_layouts, loading) = (file.code.clone(), OnceLock::new(), Once::new());
            let binary = Arc::new(Recognised { runtime, build, number, segments, task_layouts, loading });
            self.by_number.insert(number, Arc::downgrade(&binary));
            Some(binary)
        });
        recognised.collect()
    }

    fn recognise_module(&mut self, module: &Arc<Module>, events: &mut Vec<Event>) -> Vec<Arc<Recognised>> {
        let ModuleStorage::Held(contents) = &module.storage else { return Vec::new() };
        if let Some(Examined { binaries: Some(binaries), idle, .. }) = self.by_module.get_mut(&module.id) {
            *idle = 0;
            return binaries.clone();
        }
        let is_new = !self.by_module.contains_key(&module.id);
        let mut warn =
            |what| events.extend(is_new.then(|| Event::Warning(format!("{} is {what}", module.path))));
        let found =
            Elf::parse(contents.clone()).map(|file| self.recognise(&file, &mut warn)).unwrap_or_default();
        let examined = Examined { module: Arc::downgrade(module), binaries: Some(found.clone()), idle: 0 };
        self.by_module.insert(module.id, examined);
        found
    }

    fn add_program(&mut self, binary: &Arc<Recognised>) {
        if let Some(key) = binary.build.bpf_program_key()
            && !self.by_program.contains_key(&(binary.runtime.name(), key))
        {
            self.by_program.insert((binary.runtime.name(), key), binary.clone());
            self.maps.iter().filter_map(Weak::upgrade).for_each(|maps| binary.write(&maps, key, 0));
        }
    }

    fn load(&mut self, pid: u32, loaded: Loaded) {
        let (generation, all) = self.by_pid.entry(pid).or_default();
        all.retain(|it| !Arc::ptr_eq(&it.binary, &loaded.binary));
        // A plugin may bring a second copy of the runtime, which never runs.
        if all.iter().any(|it| it.binary.runtime.name() == loaded.binary.runtime.name()) {
            return;
        }
        self.counter += 1;
        *generation = self.counter;
        all.push(loaded.clone());
        self.add_program(&loaded.binary);
        self.maps.iter().filter_map(Weak::upgrade).for_each(|it| loaded.binary.write(&it, pid, loaded.bias));
    }

    fn unload(&mut self, pid: u32) {
        for Loaded { binary, .. } in self.by_pid.remove(&pid).into_iter().flat_map(|(_, all)| all) {
            for maps in self.maps.iter().filter_map(Weak::upgrade) {
                maps.get(binary.runtime.name()).into_iter().for_each(|map| drop(map.remove(pid)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{FileOffset, RuntimeAddress, Task, Time};
    use crate::runtimes::Instance;

    /// Recognises every file, or refuses every file.
    struct Fake(bool);

    impl Runtime for Fake {
        fn name(&self) -> &'static str {
            "fake"
        }

        fn recognise(&self, _: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
            if self.0 { Ok(Some(Arc::new(Self(true)))) } else { Err("refused".into()) }
        }
    }

    impl Build for Fake {
        fn instance(self: Arc<Self>, _: u32, _: u64) -> Box<dyn Instance> {
            unreachable!()
        }
    }

    #[test]
    fn a_build_is_released_after_its_last_process_and_recognised_again_without_a_warning() {
        let file = Arc::new(HeldFile::open("/bin/sh".as_ref()).unwrap());
        let module = Module::new("/bin/sh", &[], ModuleStorage::Held(file));
        let mapped = Change::Mapped(Mapping::new(RuntimeAddress(0), 1 << 30, FileOffset(0), module));
        let event = TaskEvent::new(Time(0), Task::leader(1), mapped);
        let table = RuntimeTable::new(&[&Fake(true), &Fake(false)]);
        let (mut running, mut events) = (Processes::default(), Vec::new());
        running.apply(&event);
        table.follow(&event, &running, &mut events);
        let number = table.all(1)[0].binary.number;
        let is_kept_after = |expiries, processes: &Processes| {
            (0..expiries).for_each(|_| table.expire(processes));
            table.numbered(number).is_some()
        };
        assert!(is_kept_after(2 * MAX_IDLE_EXPIRIES, &running));
        assert!(is_kept_after(MAX_IDLE_EXPIRIES, &Processes::default()));
        assert!(!is_kept_after(1, &Processes::default()));

        table.follow(&event, &running, &mut events);
        assert_eq!((table.all(1).len(), events.len()), (1, 1));
    }
}
