//! Implements `Build` for a `libjvm.so`, and `Instance` for a process that has loaded it.

use std::ops::Range;
use std::sync::Arc;

use super::code_cache::CodeCache;
use super::layout::Layout;
use super::methods::Methods;
use super::sites::Sites;
use super::threads::Threads;
use super::unloading::Unloading;
use super::vm_structs::{SYMBOLS, VmStructs};
use super::{JAVA, heap, walk};
use crate::formats::elf::Elf;
use crate::pipeline::{Arch, RawSample, Routine, Snapshot, Stack, Time, WalkedCode};
use crate::runtimes::recent_walks::RecentWalks;
use crate::runtimes::startup::{FORBIDDEN, Startup};
use crate::runtimes::walking::attach;
use crate::runtimes::{Build, Instance, Memory};

const NEWEST_VERSION: u64 = 25;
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
        file.may_export(SYMBOLS[0]).then_some(())?;
        let variables = file.addresses_of(".dynsym", SYMBOLS).ok()?.map(|it| it.map_or(0, |it| it.0));
        (variables[0] != 0).then_some(())?;
        let stub_list = file.addresses_of(".symtab", ["_ZN12StubCodeDesc5_listE"]).ok().and_then(|[it]| it);
        Some(Self { variables, code: file.code.first()?.address.0, stub_list: stub_list.map(|it| it.0) })
    }
}

impl Build for Libjvm {
    fn instance(self: Arc<Self>, _: u32, bias: u64) -> Box<dyn Instance> {
        let startup = Startup::new("a HotSpot JVM's Java frames");
        Box::new(Process { build: self, bias, startup, jvm: None, heap: None, early_tables: None })
    }
}

struct Process {
    build: Arc<Libjvm>,
    bias: u64,
    startup: Startup,
    jvm: Option<Jvm>,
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
    /// They are kept in `early_tables` while the JVM starts, once they are known to be complete. `None` if it
    /// is too early to read them.
    fn tables(&mut self, memory: &dyn Memory) -> Result<Option<VmStructs>, String> {
        if let Some(vm) = self.early_tables.take() {
            return Ok(Some(vm));
        }
        let mut variables = self.build.variables;
        for variable in &mut variables {
            *variable = memory.word(self.bias.wrapping_add(*variable)).ok_or(FORBIDDEN)?;
        }
        // The dynamic linker has yet to relocate the library.
        if variables[0] <= self.bias {
            return Ok(None);
        }
        Ok(Some(VmStructs::read(memory, variables)))
    }

    /// `None` if it has not begun to run Java.
    fn start(&mut self, memory: &dyn Memory) -> Result<Option<Jvm>, String> {
        let Some(vm) = self.tables(memory)? else { return Ok(None) };
        let unknown = |what: String| format!("{what}; JDK 8 to {NEWEST_VERSION} can be read");
        let layout =
            Layout::new(&vm).map_err(|name| unknown(format!("its version does not describe {name}")))?;
        let Some(call_stub_return) = layout.call_stub_return.pointer(memory, 0) else {
            self.early_tables = Some(vm);
            return Ok(None);
        };
        let version = layout.version(memory).ok_or(FORBIDDEN)?;
        if !(8..=NEWEST_VERSION).contains(&version) {
            return Err(unknown(format!("it is of JDK {version}")));
        }
        let code_cache = CodeCache::read(memory, (layout.heap, layout.blob, layout.compiled));
        let sites = Sites {
            code_cache: code_cache.ok_or("its code cache is damaged")?,
            methods: Methods::new(layout.method, version),
            call_stub_return,
            stub_list: self.build.stub_list.map(|it| self.bias.wrapping_add(it)),
        };
        let unloading = Unloading::new(memory, &vm);
        Ok(Some(Jvm { sites, unloading, threads: Threads::new(vm).ok(), recent: RecentWalks::default() }))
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
        if self.jvm.is_none() && !self.startup.has_given_up {
            let attempt = self.start(memory);
            self.jvm = self.startup.note(attempt, sample.time, now);
        }
        let stack = match &sample.stack {
            Stack::Raw(stack) if stack.registers().arch() == Arch::X86_64 => Some(stack),
            _ => None,
        };
        let (walked, thread) = match &mut self.jvm {
            Some(jvm) => {
                let (times, task) = ((sample.time, now), sample.task.unwrap_or_default());
                let walked = stack.map(|stack| jvm.walk(memory, times, task.tid, stack));
                let threads = jvm.threads.as_mut().zip(tid);
                (
                    walked,
                    threads.and_then(|(threads, tid)| threads.name(memory, times, &jvm.sites.methods, tid)),
                )
            }
            None => (stack.map(|_| WalkedCode::default()), None),
        };
        let managed = attach(sample, &JAVA, self.bias.wrapping_add(self.build.code), walked);
        managed.thread = thread.or(managed.thread.take());
        Vec::new()
    }

    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        if self.heap.is_none() && !self.startup.has_given_up {
            let vm = self.tables(memory).ok()??;
            self.heap = heap::addresses(memory, &vm);
            self.early_tables = (self.heap.is_none() && Layout::new(&vm).is_ok()).then_some(vm);
        }
        self.heap.as_ref()?.contains(&address).then_some("[java heap]")
    }

    fn warning(&mut self) -> Option<String> {
        self.startup.warning.take()
    }
}
