//! Implements `Build` for a Go binary, and `Instance` for a process that runs it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Unavailable;
use super::buckets::HeapAsOf;
use super::labels::LabelLayout;
use super::layout::SchedulerLayout;
use super::program::{Program, pointer_variables, version};
use super::reader::{Instructions, Reader};
use super::scan::ListFinder;
use super::threads::GoThread;
use crate::formats::elf::Elf;
use crate::pipeline::{Coroutine, Labels, Time};
use crate::runtimes::{Build, Choose, Instance, Memory, OwnProfile, ParkedTasks, ProfileKind};

/// The heap is made of arenas of this size, which follow one another for up to 1 TiB. Where the first lies is random
/// from Go 1.26 on. See `mallocinit` in <https://go.dev/src/runtime/malloc.go>.
const ARENA_BYTES: u64 = 64 << 20;
const HEAP_BYTES: u64 = 1 << 40;
/// The search for the heap fails while the runtime starts, and always in a version that has changed too much.
const MAX_SEARCHES: u32 = 64;

pub(super) struct GoBuild {
    file: Elf,
    /// Reading it means parsing DWARF, so it waits until a profile is wanted.
    program: OnceLock<Result<Program, Unavailable>>,
    /// The offset of `g.labels`, and what it points to.
    labels: OnceLock<Option<(u32, LabelLayout)>>,
}

struct GoProcess {
    build: Arc<GoBuild>,
    bias: u64,
    heap_start: Option<u64>,
    searches: u32,
    /// What one look at the parked goroutines keeps for the next.
    list: ListFinder,
    instructions: Instructions,
}

impl GoBuild {
    pub(super) fn new(file: &Elf) -> Self {
        Self { file: file.clone(), program: OnceLock::new(), labels: OnceLock::new() }
    }

    /// Every mode needs it at the start, so DWARF is parsed only for a version that is not known.
    fn label_layout(&self) -> Option<(u32, LabelLayout)> {
        *self.labels.get_or_init(|| {
            let version = version(&self.file)?;
            let from_dwarf = || self.program().ok()?.layouts.scheduler.clone().ok();
            let offset = SchedulerLayout::of_version(version).or_else(from_dwarf)?.labels;
            Some((offset as u32, LabelLayout::of_version(version)))
        })
    }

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
        let (list, instructions) = Default::default();
        Box::new(GoProcess { build: self, bias, heap_start: None, searches: 0, list, instructions })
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

    fn current_task(&self, memory: &dyn Memory, tls: u64) -> Option<(u64, Labels)> {
        let g = GoThread::find(memory, tls, self.tls_distance()?)?.g?;
        let read = |(offset, layout): (u32, LabelLayout)| {
            layout.read(memory, memory.word(g.wrapping_add(offset.into()))?).ok()
        };
        Some((g, self.label_layout().and_then(read).unwrap_or_default()))
    }

    fn load_task_layouts(&self) -> Result<bool, String> {
        self.program()?.layouts.scheduler.as_ref().map(|_| true).map_err(Unavailable::to_string)
    }

    fn why_no_profiles(&self) -> Option<String> {
        self.program().err()
    }

    fn bpf_value(&self, _: u32, _: u64) -> Option<Vec<u8>> {
        let (offset, layout) = self.label_layout().unwrap_or((0, LabelLayout::Slice));
        Some(
            [self.tls_distance()?, offset, (layout == LabelLayout::Map).into()]
                .map(u32::to_ne_bytes)
                .concat(),
        )
    }
}

impl Instance for GoProcess {
    fn parked_tasks(
        &mut self,
        memory: &dyn Memory,
        _: Time,
        _: bool,
        choose: Option<Choose<'_>>,
    ) -> ParkedTasks {
        let Ok(program) = self.build.program() else { return ParkedTasks::default() };
        let code = |address| program.instruction_at(address);
        let mut reader = Reader::new(&program.layouts, self.bias, memory, &code, &mut self.instructions);
        // The list cannot be found while the runtime starts, nor once the process has ended.
        reader.parked_goroutines(&mut self.list, choose).unwrap_or_default()
    }

    fn heap_at(&mut self, memory: &dyn Memory, address: u64) -> Option<&'static str> {
        if self.heap_start.is_none() && self.searches < MAX_SEARCHES {
            self.searches += 1;
            let Range { start, end } = pointer_variables(&self.build.file);
            let (list, _) = ListFinder::default()
                .find(memory, start.wrapping_add(self.bias)..end.wrapping_add(self.bias))?;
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
        let mut instructions = Instructions::default();
        let mut reader = Reader::new(&program.layouts, self.bias, memory, &code, &mut instructions);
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
