//! Implements `Build` for a Go binary, and `Instance` for a process that runs it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Unavailable;
use super::buckets::HeapAsOf;
use super::program::Program;
use super::reader::Reader;
use super::threads::GoThread;
use crate::formats::elf::Elf;
use crate::pipeline::Coroutine;
use crate::runtimes::{Build, Instance, Memory, OwnProfile, ProfileKind};

pub(super) struct GoBuild {
    pub file: Elf,
    /// Reading it means parsing DWARF, so it waits until a profile is wanted.
    pub program: OnceLock<Result<Program, Unavailable>>,
}

struct GoProcess {
    build: Arc<GoBuild>,
    bias: u64,
}

impl GoBuild {
    fn program(&self) -> Result<&Program, String> {
        self.program.get_or_init(|| Program::read(&self.file)).as_ref().map_err(Unavailable::to_string)
    }

    /// A thread's pointer to its `g` is at most this far below its TLS base.
    fn tls_distance(&self) -> Option<u32> {
        self.file.zeroed_tls.unwrap_or(8).try_into().ok()
    }
}

impl Build for GoBuild {
    fn instance(self: Arc<Self>, _: u32, bias: u64) -> Box<dyn Instance> {
        Box::new(GoProcess { build: self, bias })
    }

    fn has_own_stacks(&self) -> bool {
        true
    }

    fn stacks(
        &self,
        memory: &dyn Memory,
        tls: u64,
        stack: Range<u64>,
    ) -> Option<(Coroutine, Vec<Range<u64>>)> {
        let thread = GoThread::find(memory, tls, self.tls_distance()?)?;
        Some((thread.goroutine, thread.spans(memory, stack)))
    }

    fn why_no_profiles(&self) -> Option<String> {
        self.program().err()
    }

    fn bpf_value(&self, _: u32, _: u64) -> Option<Vec<u8>> {
        Some(self.tls_distance()?.to_ne_bytes().into())
    }
}

impl Instance for GoProcess {
    fn profile(
        &mut self,
        memory: &dyn Memory,
        kind: ProfileKind,
        ticks_per_second: &mut dyn FnMut() -> f64,
    ) -> Result<OwnProfile, String> {
        let program = self.build.program()?;
        let code = |address| program.instruction_at(address);
        let mut reader = Reader::new(&program.layouts, self.bias, memory, &code);
        let sums = match kind {
            ProfileKind::Heap => reader.heap(HeapAsOf::LastCollection),
            ProfileKind::HeapWithPending => reader.heap(HeapAsOf::Now),
            ProfileKind::Block => reader.block(ticks_per_second()),
            ProfileKind::Mutex => reader.mutex(ticks_per_second()),
            ProfileKind::ThreadCreations => reader.thread_creations(),
            ProfileKind::Tasks => reader.goroutines(),
        };
        let sums = sums.map_err(|error| error.to_string())?;
        Ok(OwnProfile { rows: sums.rows.into_iter().collect(), running: sums.running })
    }
}
