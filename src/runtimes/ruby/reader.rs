//! Implements `Build` for a Ruby binary, and `Instance` for a process that runs it.

use std::sync::Arc;

use super::binary::RubyBuild;
#[cfg(feature = "live")]
use super::bpf;
use super::classes::Classes;
use super::frames::RawFrame;
use super::heap::HeapPages;
use super::naming::Functions;
use super::objects::Objects;
use super::plumbing::RUBY;
use super::symbols::Symbols;
use super::threads::Threads;
use crate::pipeline::{ManagedFrame, ManagedStack, RawSample, Routine, Stack, Time};
#[cfg(feature = "live")]
use crate::runtimes::BpfRecord;
use crate::runtimes::interpreter_loop::empty_stack;
use crate::runtimes::{Build, Instance, Memory, ThreadFrames};

/// A process's start and its exit each leave a few samples unread. So many in a row have another cause.
pub(super) const FAILURES_BEFORE_WARNING: u32 = 50;

/// Reads one process.
struct Reader {
    build: Arc<RubyBuild>,
    bias: u64,
    symbols: Symbols,
    functions: Functions,
    threads: Threads,
    heap: HeapPages,
    /// Whether the VM has been seen to have the layout of its version.
    is_checked: bool,
    /// The latest samples in a row whose frames could not be read.
    failures: u32,
}

impl Build for RubyBuild {
    fn instance(self: Arc<Self>, _: u32, bias: u64) -> Box<dyn Instance> {
        Box::new(Reader {
            symbols: Symbols::new(self.data.start.wrapping_add(bias)..self.data.end.wrapping_add(bias)),
            build: self,
            bias,
            functions: Functions::default(),
            threads: Threads::default(),
            heap: HeapPages::default(),
            is_checked: false,
            failures: 0,
        })
    }

    #[cfg(feature = "live")]
    fn bpf_value(&self, number: u32, bias: u64) -> Option<Vec<u8>> {
        Some(bpf::map_value(self, number, bias))
    }

    #[cfg(feature = "live")]
    fn bpf_program_key(&self) -> Option<u32> {
        Some(crate::runtimes::program::program_key(&self.code))
    }
}

impl Reader {
    fn vm_pointer(&self) -> u64 {
        self.build.vm_pointer.wrapping_add(self.bias)
    }

    fn thread(&mut self, objects: &Objects<'_>, now: Time, tid: u32) -> Option<u64> {
        self.threads.find(objects, objects.pointer(self.vm_pointer())?, now, tid)
    }

    fn stack(&self, frames: Vec<ManagedFrame>, is_cut: bool) -> ManagedStack {
        ManagedStack { frames, is_cut, ..empty_stack(&RUBY, &self.build.code, &self.build.loops, self.bias) }
    }

    /// If none of the frames can be named, they are dropped and the stack is marked as cut.
    fn named(&mut self, objects: &Objects<'_>, raw: &[RawFrame], is_cut: bool) -> ThreadFrames {
        let classes = Classes { objects, symbols: &self.symbols, vm_pointer: self.vm_pointer() };
        let frames = self.functions.name(&classes, raw);
        let is_unread = !frames.is_empty() && frames.iter().all(|it| it.location.symbols.is_empty());
        ThreadFrames::new(if is_unread { self.stack(Vec::new(), true) } else { self.stack(frames, is_cut) })
    }

    /// Whether the VM cannot be read, or its main thread does not point back to it. It may not exist yet.
    fn is_unreadable(&mut self, memory: &dyn Memory) -> bool {
        let (objects, at) = (Objects::new(memory, &self.build.offsets), &self.build.offsets);
        if self.is_checked || objects.word(self.vm_pointer()) == Some(0) {
            return false;
        }
        let leads_back =
            |vm| Some(objects.word(objects.pointer(vm + at.vm_main_thread)? + at.thread_vm)? == vm);
        self.is_checked = objects.pointer(self.vm_pointer()).and_then(leads_back) == Some(true);
        !self.is_checked
    }
}

impl Instance for Reader {
    fn frames(&mut self, memory: &dyn Memory, now: Time, tid: u32, _: bool) -> Option<ThreadFrames> {
        let build = self.build.clone();
        let objects = Objects::new(memory, &build.offsets);
        let thread = self.thread(&objects, now, tid)?;
        let (raw, is_cut) = objects.frames_of(thread).unwrap_or((Vec::new(), true));
        Some(self.named(&objects, &raw, is_cut))
    }

    #[cfg(feature = "live")]
    fn read_records(&mut self, memory: &dyn Memory, records: &[BpfRecord]) -> Option<ThreadFrames> {
        let (build, (raw, is_cut)) = (self.build.clone(), bpf::frames(records)?);
        Some(self.named(&Objects::new(memory, &build.offsets), &raw, is_cut))
    }

    /// Tells a sample without Ruby frames where `rb_vm_exec` is. The pipeline then marks it as truncated if its
    /// native stack passes through there.
    fn complete(
        &mut self,
        memory: &dyn Memory,
        _: Time,
        _: Option<u32>,
        sample: &mut RawSample,
    ) -> Vec<Routine> {
        if sample.managed.as_ref().is_some_and(|it| !it.frames.is_empty()) {
            self.failures = 0;
        } else if !matches!(sample.stack, Stack::Absent | Stack::Named(_)) {
            let (is_cut, thread) =
                sample.managed.take().map(|it| (it.is_cut, it.thread.clone())).unwrap_or_default();
            self.failures = self.failures.saturating_add(u32::from(is_cut || self.is_unreadable(memory)));
            sample.managed = Some(Arc::new(ManagedStack { thread, ..self.stack(Vec::new(), is_cut) }));
        }
        Vec::new()
    }

    fn warning(&mut self) -> Option<String> {
        let [major, minor, patch] = self.build.offsets.release;
        (self.failures >= FAILURES_BEFORE_WARNING).then(|| {
            self.failures = 0;
            format!(
                "a process of Ruby {major}.{minor}.{patch} has no Ruby frames, and its stacks are marked as cut: it \
                 ended too soon, its memory may not be read, or it was built with options that change its layout"
            )
        })
    }

    fn thread_name(&mut self, memory: &dyn Memory, now: Time, tid: u32) -> Option<Arc<str>> {
        let build = self.build.clone();
        let objects = Objects::new(memory, &build.offsets);
        let name = objects.word(self.thread(&objects, now, tid)? + build.offsets.thread_name)?;
        objects.text(name).filter(|it| !it.is_empty()).map(Arc::from)
    }

    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        self.heap.contains(&Objects::new(memory, &self.build.offsets), address).then_some("[ruby heap]")
    }
}
