//! The programs that watch an allocator, and the uprobes that run them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{Array, HashMap, MapData};
use aya::programs::{ProgramFd, UProbe};
use strum::VariantNames;

use crate::linux::bpf::loading;
use crate::linux::perf::{PerfEvent, Uprobe};
use crate::pipeline::FileOffset;
use crate::sources::live::ebpf::machine::{Builds, object};
use crate::sources::live::ebpf::object::Object;
use crate::sources::live::sampling::Plan;
use crate::sources::live::uprobes::Uprobes;

static OBJECT: Builds = object!("heap");

pub(super) const CATEGORY_BLOCK: u32 = 0;
pub(super) const CATEGORY_FREE: u32 = 1;
/// The managed frames for a block of the preloaded library.
pub(super) const CATEGORY_FRAMES: u32 = 2;
/// Marks the number of a temporary block in the record of its free.
pub(super) const TEMPORARY: u64 = 1 << 62;
const IS_SAMPLING: u32 = 0;

/// What a probe expects of its function. They are placed in this order, so that no block is sampled
/// whose free could be missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Probe {
    /// The return of any that allocates.
    Return,
    /// A `ret` instruction that a `New` can reach.
    Ret,
    Free,
    Realloc,
    Malloc,
    Calloc,
    Memalign,
    PosixMemalign,
    /// Like `Malloc`, but it may throw.
    New,
    /// See [`AllocationHook`](crate::runtimes::AllocationHook).
    CollectedBuffer,
    CollectedObject,
    /// The preloaded library has sampled a block.
    Sampled,
}

/// The side that reads.
pub(super) struct HeapTracer {
    pub object: Object,
    words: Array<MapData, u64>,
}

/// The side that places probes, which is slow and so has a thread of its own.
pub(super) struct Prober {
    programs: Vec<ProgramFd>,
    blocks: HashMap<MapData, [u64; 2], u64>,
    hits: HashMap<MapData, u32, u64>,
    uprobes: Uprobes,
}

impl HeapTracer {
    pub(super) fn open(plan: &Plan, interval: u64, is_dense: bool) -> io::Result<(Self, Prober)> {
        let (ring_bytes, blocks) = if is_dense { (32 << 20, 1 << 21) } else { (8 << 20, 1 << 19) };
        loading(|| {
            let uprobes = Uprobes::find()?;
            let settings = [("interval", &interval.to_ne_bytes()[..])];
            let mut object = Object::load_sized(OBJECT, plan, ring_bytes, &settings, &[("blocks", blocks)])?;
            let mut programs = Vec::new();
            for name in Probe::VARIANTS {
                let program: &mut UProbe = object.program(&format!("stackreel_{name}"))?.try_into()?;
                program.load()?;
                programs.push(program.fd()?.try_clone()?);
            }
            let (blocks, hits) = (object.map("blocks")?.try_into()?, object.map("hits")?.try_into()?);
            let prober = Prober { programs, blocks, hits, uprobes };
            Ok((Self { words: object.map("words")?.try_into()?, object }, prober))
        })
    }

    /// Frees are seen either way.
    pub(super) fn set_sampling(&mut self, is_sampling: bool) -> io::Result<()> {
        self.words.set(IS_SAMPLING, u64::from(is_sampling), 0).map_err(io::Error::other)
    }
}

impl Prober {
    /// Places a probe for the process of the thread `tid`.
    pub(super) fn place(
        &self,
        tid: u32,
        file: BorrowedFd<'_>,
        (probe, offset): (Probe, FileOffset),
    ) -> io::Result<PerfEvent> {
        let uprobe = Uprobe { is_at_return: probe == Probe::Return, ..Uprobe::at(offset) };
        let event = self.uprobes.open(tid, file, uprobe)?;
        event.run(self.programs[probe as usize].as_fd())?;
        event.enabled()
    }

    /// Drops the blocks whose numbers are not to be kept, and returns those numbers.
    pub(super) fn retain(&mut self, keep: impl Fn(u64) -> bool) -> Vec<u64> {
        let stale: Vec<_> = self.blocks.iter().flatten().filter(|(_, block)| !keep(*block)).collect();
        stale.iter().for_each(|(place, _)| drop(self.blocks.remove(place)));
        stale.into_iter().map(|(_, block)| block).collect()
    }

    /// How often the process's probes have been hit since [`reset_hits`](Self::reset_hits).
    pub(super) fn hits(&self, pid: u32) -> u64 {
        self.hits.get(&pid, 0).unwrap_or(0)
    }

    pub(super) fn reset_hits(&mut self, pid: u32) {
        let _ = self.hits.remove(&pid);
    }

    /// Samples no more blocks of the process, until [`reset_hits`](Self::reset_hits).
    pub(super) fn stop_sampling(&mut self, pid: u32) {
        let _ = self.hits.insert(pid, 1 << 63, 0);
    }
}
