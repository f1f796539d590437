//! Implements `Build` for a Go binary, and `Instance` for a process that runs it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Unavailable;
use super::buckets::HeapAsOf;
use super::program::{Program, pointer_variables};
use super::reader::Reader;
use super::scan::goroutine_list;
use super::threads::GoThread;
use crate::formats::elf::Elf;
use crate::pipeline::Coroutine;
use crate::runtimes::{Build, Instance, Memory, OwnProfile, ProfileKind};

/// The heap is made of arenas of this size, which follow one another for up to 1 TiB. Where the first lies is random
/// from Go 1.26 on. See `mallocinit` in <https://go.dev/src/runtime/malloc.go>.
const ARENA_BYTES: u64 = 64 << 20;
const HEAP_BYTES: u64 = 1 << 40;
/// The search for the heap fails while the runtime starts, and always in a version that has changed too much.
const MAX_SEARCHES: u32 = 64;

pub(super) struct GoBuild {
    pub file: Elf,
    /// Reading it means parsing DWARF, so it waits until a profile is wanted.
    pub program: OnceLock<Result<Program, Unavailable>>,
}

struct GoProcess {
    build: Arc<GoBuild>,
    bias: u64,
    heap_start: Option<u64>,
    searches: u32,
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
        Box::new(GoProcess { build: self, bias, heap_start: None, searches: 0 })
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
    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        if self.heap_start.is_none() && self.searches < MAX_SEARCHES {
            self.searches += 1;
            let Range { start, end } = pointer_variables(&self.build.file);
            let (list, _) =
                goroutine_list(memory, start.wrapping_add(self.bias)..end.wrapping_add(self.bias))?;
            // The first goroutine is among the first objects.
            self.heap_start = memory.word(list).map(|first| first - first % ARENA_BYTES);
        }
        (address.wrapping_sub(self.heap_start?) < HEAP_BYTES).then_some("[go heap]")
    }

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
