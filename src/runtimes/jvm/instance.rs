//! Implements `Build` for a `libjvm.so`, and `Instance` for a process that has loaded it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::code_cache::CodeCache;
use super::layout::Layout;
use super::methods::Methods;
use super::sites::{Sites, unnamed};
use super::threads::Threads;
use super::unloading::Unloading;
use super::vm_structs::{SYMBOLS, VmStructs};
use super::{JAVA, heap, walk};
use crate::formats::elf::Elf;
use crate::pipeline::{
    Arch, ManagedStack, RawSample, Routine, RuntimeAddress, Snapshot, Stack, Time, WalkedCode,
};
use crate::runtimes::recent_walks::RecentWalks;
use crate::runtimes::{Build, Instance, Memory};

const NEWEST_VERSION: u64 = 25;
/// The library's tables are filled in while it is loaded. What still cannot be read after this long never will.
const PATIENCE: Duration = Duration::from_millis(200);
/// A stack is walked again if classes were unloaded meanwhile.
const ATTEMPTS: usize = 3;

pub(super) struct Libjvm {
    /// The addresses of [`SYMBOLS`].
    pub variables: [u64; SYMBOLS.len()],
    /// Any address in its code.
    pub code: u64,
    pub stub_list: Option<u64>,
}

impl Libjvm {
    pub(super) fn recognise(file: &Elf) -> Option<Self> {
        // One name is looked for first, since every binary comes here and few are JVMs.
        file.addresses_of(".dynsym", [SYMBOLS[0]]).ok()?[0]?;
        let variables = file.addresses_of(".dynsym", SYMBOLS).ok()?.map(|it| it.map_or(0, |it| it.0));
        let stub_list = file.addresses_of(".symtab", ["_ZN12StubCodeDesc5_listE"]).ok().and_then(|[it]| it);
        Some(Self { variables, code: file.code.first()?.address.0, stub_list: stub_list.map(|it| it.0) })
    }
}

impl Build for Libjvm {
    fn instance(self: Arc<Self>, _: u32, bias: u64) -> Box<dyn Instance> {
        Box::new(Process {
            build: self,
            bias,
            state: State::Starting(None),
            warning: None,
            heap: None,
            early_tables: None,
        })
    }
}

enum State {
    /// With the time at which reading it first failed.
    Starting(Option<Time>),
    Running(Box<Jvm>),
    Unreadable,
}

enum Failure {
    /// It has not begun to run Java.
    TooEarly,
    /// It cannot be read, as this says.
    Because(String),
}

fn forbidden() -> Failure {
    Failure::Because("this user may not read its memory; run as root".into())
}

struct Process {
    build: Arc<Libjvm>,
    bias: u64,
    state: State,
    warning: Option<String>,
    heap: Option<Range<u64>>,
    early_tables: Option<VmStructs>,
}

struct Jvm {
    sites: Sites,
    unloading: Unloading,
    /// `None` if this version lists its threads in an unknown way. They then keep the kernel's names.
    threads: Option<Threads>,
    recent: RecentWalks,
}

impl Process {
    /// They are kept in `early_tables` while the JVM starts, once they are known to be complete.
    fn tables(&mut self, memory: &dyn Memory) -> Result<VmStructs, Failure> {
        if let Some(vm) = self.early_tables.take() {
            return Ok(vm);
        }
        let mut variables = self.build.variables;
        for variable in &mut variables {
            *variable = memory.word(self.bias.wrapping_add(*variable)).ok_or_else(forbidden)?;
        }
        // The dynamic linker has yet to relocate the library.
        if variables[0] <= self.bias {
            return Err(Failure::TooEarly);
        }
        Ok(VmStructs::read(memory, variables))
    }

    fn start(&mut self, memory: &dyn Memory) -> Result<Jvm, Failure> {
        let vm = self.tables(memory)?;
        let unknown =
            |what: String| Failure::Because(format!("{what}; JDK 8 to {NEWEST_VERSION} can be read"));
        let layout =
            Layout::new(&vm).map_err(|name| unknown(format!("its version does not describe {name}")))?;
        let Some(call_stub_return) = layout.call_stub_return.pointer(memory, 0) else {
            self.early_tables = Some(vm);
            return Err(Failure::TooEarly);
        };
        let version = layout.version(memory).ok_or_else(forbidden)?;
        if !(8..=NEWEST_VERSION).contains(&version) {
            return Err(unknown(format!("it is of JDK {version}")));
        }
        let code_cache = CodeCache::read(memory, (layout.heap, layout.blob, layout.compiled));
        let sites = Sites {
            code_cache: code_cache.ok_or_else(|| Failure::Because("its code cache is damaged".into()))?,
            methods: Methods::new(layout.method, version),
            unnamed: unnamed(),
            call_stub_return,
            stub_list: self.build.stub_list.map(|it| self.bias.wrapping_add(it)),
        };
        let unloading = Unloading::new(memory, &vm);
        Ok(Jvm { sites, unloading, threads: Threads::new(vm).ok(), recent: RecentWalks::default() })
    }

    /// A sample that was taken after a failure shows that the process had not merely ended.
    fn try_to_start(&mut self, memory: &dyn Memory, taken: Time, now: Time) {
        let State::Starting(failed) = self.state else { return };
        self.state = match self.start(memory) {
            Ok(jvm) => State::Running(Box::new(jvm)),
            Err(Failure::TooEarly) => State::Starting(None),
            Err(Failure::Because(reason)) if failed.is_some_and(|it| taken > it.after(PATIENCE)) => {
                self.warning = Some(format!(
                    "a HotSpot JVM's Java frames are missing, and its stacks are marked as cut: {reason}"
                ));
                State::Unreadable
            }
            Err(Failure::Because(_)) => State::Starting(failed.or(Some(now))),
        };
    }
}

impl Jvm {
    fn walk(
        &mut self,
        memory: &dyn Memory,
        (taken, now): (Time, Time),
        tid: u32,
        stack: &Snapshot,
    ) -> WalkedCode {
        let code = self.sites.code_cache.addresses.clone();
        let in_native_code = !code.contains(&stack.registers().pc().0);
        let hash = in_native_code.then(|| RecentWalks::hash(stack));
        if let Some(walked) = hash.and_then(|hash| self.recent.get(tid, hash)) {
            return walked;
        }
        self.unloading.catch_up(now);
        let frames = (0..ATTEMPTS).find_map(|_| {
            let frames = walk::walk(&mut self.sites, self.unloading.reading(memory, taken, now), stack);
            if !self.unloading.has_happened(memory, now) {
                return Some(frames);
            }
            self.sites.methods.forget_read_at(now);
            self.sites.code_cache.forget_read_at(now);
            None
        });
        let Some(walked) = frames.map(|it| WalkedCode::new(code.clone(), it)) else {
            return WalkedCode::new(code, Vec::new());
        };
        if let Some(hash) = hash {
            self.recent.insert(tid, hash, &walked);
        }
        walked
    }
}

impl Instance for Process {
    fn complete(
        &mut self,
        memory: &dyn Memory,
        now: Time,
        tid: Option<u32>,
        sample: &mut RawSample,
    ) -> Vec<Routine> {
        self.try_to_start(memory, sample.time, now);
        let stack = match &sample.stack {
            Stack::Raw(stack) if stack.registers().arch() == Arch::X86_64 => Some(stack),
            _ => None,
        };
        let (walked, thread) = match &mut self.state {
            State::Running(jvm) => {
                let (times, task) = ((sample.time, now), sample.task.unwrap_or_default());
                let walked = stack.map(|stack| jvm.walk(memory, times, task.tid, stack));
                let threads = jvm.threads.as_mut().zip(tid);
                (
                    walked,
                    threads.and_then(|(threads, tid)| threads.name(memory, times, &jvm.sites.methods, tid)),
                )
            }
            _ => (stack.map(|_| WalkedCode::default()), None),
        };
        // The process may run another language too, whose frames are in the sample already.
        let managed = sample.managed.take().map(Arc::unwrap_or_clone).unwrap_or_else(|| ManagedStack {
            interpreter: RuntimeAddress(self.bias.wrapping_add(self.build.code)),
            ..ManagedStack::new(&JAVA)
        });
        sample.managed =
            Some(Arc::new(ManagedStack { walked, thread: thread.or(managed.thread), ..managed }));
        Vec::new()
    }

    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        if self.heap.is_none() && !matches!(self.state, State::Unreadable) {
            let vm = self.tables(memory).ok()?;
            self.heap = heap::addresses(memory, &vm);
            self.early_tables = (self.heap.is_none() && Layout::new(&vm).is_ok()).then_some(vm);
        }
        self.heap.as_ref()?.contains(&address).then_some("[java heap]")
    }

    fn warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}
