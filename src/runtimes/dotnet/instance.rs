//! Implements `Build` for a binary that holds the runtime, and `Instance` for a process that has loaded it.

use std::ops::Range;
use std::sync::Arc;

use super::code_heap::RangeMap;
use super::jit_methods::Reading;
use super::layout::{Layout, descriptor};
use super::offsets::VERSIONS;
use super::sites::Sites;
use super::{DOTNET, walk};
use crate::formats::elf::Elf;
use crate::pipeline::{Arch, RawSample, Routine, Stack, Time, WalkedCode};
use crate::runtimes::memory::loaded;
use crate::runtimes::recent_walks::RecentWalks;
use crate::runtimes::startup::{FORBIDDEN, Startup};
use crate::runtimes::walking::{attach, last_on_stack};
use crate::runtimes::{Build, Instance, Memory};

/// What precedes the version in the binary's data.
const VERSION_MARK: &[u8] = b"@(#)Version ";
const MAX_DATA_BYTES: u64 = 16 << 20;

/// `libcoreclr.so`, or a single-file application.
pub(super) struct CoreClr {
    /// The major version, if the binary states one.
    pub version: Option<u32>,
    /// `g_dacTable`, which has the addresses of the runtime's global variables once it has started.
    pub globals: u64,
    pub descriptor: Option<u64>,
    /// Any address in its code.
    pub code: u64,
}

impl CoreClr {
    pub(super) fn recognise(file: &Elf) -> Option<Self> {
        let names = ["g_dacTable", "DotNetRuntimeContractDescriptor"];
        file.may_export(names[0]).then_some(())?;
        let [globals, descriptor] = file.addresses_of(".dynsym", names).ok()?.map(|it| Some(it?.0));
        Some(Self {
            globals: globals?,
            descriptor,
            version: version(file),
            code: file.code.first()?.address.0,
        })
    }
}

fn version(file: &Elf) -> Option<u32> {
    let data = file.read(file.section(".data").filter(|it| it.size <= MAX_DATA_BYTES)?).ok()?;
    let data = (*data).as_ref();
    let text = &data[memchr::memmem::find(data, VERSION_MARK)? + VERSION_MARK.len()..];
    str::from_utf8(text.split(|it| *it == b'.').next()?).ok()?.parse().ok()
}

impl Build for CoreClr {
    fn instance(self: Arc<Self>, _: u32, bias: u64) -> Box<dyn Instance> {
        let mut sites = Sites::default();
        sites.runtime = bias.wrapping_add(self.code);
        let (startup, recent) = (Startup::new("a .NET runtime's frames"), RecentWalks::default());
        Box::new(Process { build: self, bias, sites, startup, heap: None, recent })
    }
}

struct Process {
    build: Arc<CoreClr>,
    bias: u64,
    sites: Sites,
    startup: Startup,
    heap: Option<Range<u64>>,
    recent: RecentWalks,
}

impl Process {
    fn globals(&self) -> u64 {
        loaded(self.build.globals, self.bias)
    }

    /// `None` if the runtime has yet to start.
    fn start(&self, memory: &dyn Memory) -> Result<Option<RangeMap>, &'static str> {
        const DAMAGED: &str = "its contract descriptor is damaged";
        if memory.word(self.globals()).ok_or(FORBIDDEN)? == 0 {
            return Ok(None);
        }
        let header = self.build.descriptor.map(|it| loaded(it, self.bias));
        let described =
            header.map(|it| descriptor(memory, it).ok_or(DAMAGED)).transpose()?.unwrap_or_default();
        let layout = self.build.version.and_then(|it| Layout::new(it, &described)).ok_or(DAMAGED)?;
        Ok(layout
            .global_range_map
            .pointer(memory, self.globals())
            .map(|address| RangeMap { layout, address }))
    }

    fn try_to_start(&mut self, memory: &dyn Memory, taken: Time, now: Time) {
        if self.startup.has_given_up || self.sites.jit.range_map.is_some() {
            return;
        }
        let known = format_args!(".NET {} to {} can be read", VERSIONS[0], VERSIONS[VERSIONS.len() - 1]);
        match self.build.version {
            Some(version) if VERSIONS.contains(&version) => {
                let attempt = self.start(memory).map_err(String::from);
                self.sites.jit.range_map = self.startup.note(attempt, taken, now);
            }
            Some(version) => self.startup.give_up(&format!("it is of version {version}; {known}")),
            None => self.startup.give_up(&format!("its binary states no version; {known}")),
        }
    }
}

impl Instance for Process {
    fn complete(
        &mut self,
        memory: &dyn Memory,
        now: Time,
        _: Option<u32>,
        sample: &mut RawSample,
    ) -> Vec<Routine> {
        self.try_to_start(memory, sample.time, now);
        let walked = match &sample.stack {
            Stack::Raw(stack) if stack.registers().arch() == Arch::X86_64 && !self.startup.has_given_up => {
                let (tid, hash) = (sample.task.unwrap_or_default().tid, RecentWalks::hash(stack));
                self.recent.get(tid, hash).or_else(|| {
                    let reading = Reading { memory, taken: last_on_stack(memory, sample, stack, now), now };
                    let walked = WalkedCode::new(0..0, walk::walk(&mut self.sites, reading, stack));
                    // The same stack may be of another method once the runtime has freed one.
                    if !std::mem::take(&mut self.sites.jit.has_met_collectible) {
                        self.recent.insert(tid, hash, &walked);
                    }
                    Some(walked)
                })
            }
            Stack::Raw(_) => Some(WalkedCode::default()),
            _ => None,
        };
        attach(sample, &DOTNET, self.sites.runtime, walked);
        Vec::new()
    }

    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        if self.heap.is_none() {
            if self.sites.jit.range_map.is_none()
                && self.build.version.is_some_and(|it| VERSIONS.contains(&it))
            {
                self.sites.jit.range_map = self.start(memory).ok()?;
            }
            let layout = &self.sites.jit.range_map.as_ref()?.layout;
            let [start, end] = [&layout.global_heap_start, &layout.global_heap_end]
                .map(|it| memory.pointer(it.pointer(memory, self.globals())?));
            self.heap = Some(start?..end?);
        }
        self.heap.as_ref()?.contains(&address).then_some("[dotnet heap]")
    }

    fn warning(&mut self) -> Option<String> {
        self.startup.warning.take()
    }
}
