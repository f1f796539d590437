//! Implements `Build` for a binary of PHP, and `Instance` for a process that runs it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::build::PhpBuild;
use super::heap::Heaps;
use super::stack::StackBuilder;
use super::threads::{Entry, Globals};
use super::walk::{MAX_FRAMES, Walk};
use crate::pipeline::{ManagedStack, RawSample, Routine, Stack, Time};
use crate::runtimes::memory::loaded;
use crate::runtimes::{Build, Instance, Memory, ThreadFrames};

/// A running thread's frames may change while they are read.
const ATTEMPTS: usize = 3;

struct Reader {
    build: Arc<PhpBuild>,
    pid: u32,
    bias: u64,
    /// By tid, as of the last time that a thread was not among them.
    entries: FxHashMap<u32, Entry>,
    heaps: Heaps,
    has_cut_stack: bool,
}

impl Build for PhpBuild {
    fn instance(self: Arc<Self>, pid: u32, bias: u64) -> Box<dyn Instance> {
        let (entries, heaps) = Default::default();
        Box::new(Reader { build: self, pid, bias, entries, heaps, has_cut_stack: false })
    }

    #[cfg(feature = "live")]
    fn bpf_value(&self, number: u32, bias: u64) -> Option<Vec<u8>> {
        Some(super::bpf::map_value(self, number, bias))
    }

    #[cfg(feature = "live")]
    fn bpf_program_key(&self) -> Option<u32> {
        Some(crate::runtimes::program::program_key(&self.code))
    }
}

impl Reader {
    fn globals_of(&mut self, memory: &dyn Memory, tid: u32) -> Option<u64> {
        let table = match self.build.globals {
            Globals::Shared(globals) => return (tid == self.pid).then(|| loaded(globals, self.bias)),
            Globals::PerThread(table) => table,
        };
        if self.entries.get(&tid).is_none_or(|entry| entry.tid(memory) != Some(tid)) {
            self.entries =
                table.entries(memory, self.bias).filter_map(|it| Some((it.tid(memory)?, it))).collect();
        }
        table.globals(memory, self.bias, *self.entries.get(&tid)?)
    }
}

/// A thread without frames is left to [`Instance::complete`], which sees whether it should have had some.
fn if_any(stack: ManagedStack) -> Option<ThreadFrames> {
    (!stack.frames.is_empty()).then(|| ThreadFrames::new(stack))
}

impl Instance for Reader {
    fn frames(&mut self, memory: &dyn Memory, _: Time, tid: u32, _: bool) -> Option<ThreadFrames> {
        let globals = self.globals_of(memory, tid)?;
        for _ in 0..ATTEMPTS {
            let (mut walk, mut stack) =
                (Walk::new(memory, &self.build.offsets), StackBuilder::new(&self.build));
            let is_complete = walk.read(globals, &mut stack).is_some();
            let stack = stack.finish(self.bias, is_complete);
            if !stack.is_cut || walk.is_too_deep() {
                return if_any(stack);
            }
            memory.refresh();
        }
        // What was read of a chain that does not hold together may be left over from other calls.
        Some(ThreadFrames::new(ManagedStack { is_cut: true, ..self.build.empty_stack(self.bias) }))
    }

    #[cfg(feature = "live")]
    fn read_records(
        &mut self,
        memory: &dyn Memory,
        records: &[crate::runtimes::BpfRecord],
    ) -> Option<ThreadFrames> {
        if_any(super::bpf::read_records(&self.build, memory, records)?)
    }

    /// Gives the loop's addresses to a sample without frames. The pipeline then marks it as truncated if its native
    /// stack passes through the loop.
    fn complete(&mut self, _: &dyn Memory, _: Time, _: Option<u32>, sample: &mut RawSample) -> Vec<Routine> {
        match (&sample.managed, &sample.stack) {
            (Some(managed), _) => self.has_cut_stack |= managed.is_cut,
            (None, Stack::Absent | Stack::Named(_)) => {}
            (None, _) => sample.managed = Some(Arc::new(self.build.empty_stack(self.bias))),
        }
        Vec::new()
    }

    fn warning(&mut self) -> Option<String> {
        std::mem::take(&mut self.has_cut_stack).then(|| {
            format!(
                "some stacks of PHP are marked [truncated]: their frames could not all be read, or there were too \
                 many (at most {MAX_FRAMES}, and fewer with a small --stack-bytes)"
            )
        })
    }

    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        let (build, bias) = (&self.build, self.bias);
        let frame_blocks = || {
            let globals = match build.globals {
                Globals::Shared(globals) => vec![loaded(globals, bias)],
                Globals::PerThread(table) => {
                    table.entries(memory, bias).filter_map(|it| table.globals(memory, bias, it)).collect()
                }
            };
            globals
                .into_iter()
                .filter_map(|it| memory.pointer(it + u64::from(build.offsets.globals_stack)))
                .collect()
        };
        self.heaps.contains(memory, address, frame_blocks).then_some("[php heap]")
    }
}
