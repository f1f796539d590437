//! Asks the kernel for the registers and states of threads, with `bpf/threads.bpf.c`.

use std::io;

use aya::maps::{Array, MapData};
use aya::{EbpfLoader, VerifierLogLevel};
use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::linux::bpf::{BpfGeneration, Kernel, TaskFilter, TaskIterator, loading};
use crate::linux::procfs::{self, State, SystemCall, ThreadState};
use crate::pipeline::Task;
use crate::sources::live::ebpf::assemble::{kernel_frames, split};
use crate::sources::live::ebpf::layout::Config;
use crate::sources::live::ebpf::machine::{Builds, SavedRegisters, object, registers};

static OBJECT: Builds = object!("threads", older);

/// The word indices in `pt_regs` of a system call's 32-bit number and of its first arguments.
const CALL: [usize; 4] = if cfg!(target_arch = "aarch64") { [35, 34, 1, 2] } else { [15, 14, 13, 12] };

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Thread {
    tid: u32,
    state: u32,
    switches: u64,
    cpu_time: u64,
    main_stack_end: u64,
    tls: u64,
    has_registers: u32,
    kernel_frames: u32,
    registers: SavedRegisters,
}

const WANTED_WORDS: usize = 64;
/// A pass for one thread costs about as much as passing over this many others.
const SKIPPED_FOR_ONE: usize = 32;

/// `struct selection`: a word with both ids, and then the bits of the wanted threads.
type Selection = [u64; 1 + WANTED_WORDS];

pub(super) struct ThreadTable {
    iterator: TaskIterator,
    selections: Array<MapData, Selection>,
    /// Whether the kernel visits every task, since it cannot confine an iterator.
    visits_all: bool,
}

impl ThreadTable {
    pub(super) fn open(kernel: &Kernel, kernel_stacks: bool) -> io::Result<Self> {
        loading(|| {
            let pid_namespace = procfs::pid_namespace()? as u32;
            let config = Config { pid_namespace, kernel_stacks: kernel_stacks.into(), ..Config::default() };
            let mut loaded = EbpfLoader::new()
                .verifier_log_level(VerifierLogLevel::STATS)
                .override_global("config", bytemuck::bytes_of(&config), true)
                .load(OBJECT.for_kernel()?)?;
            let program =
                loaded.program_mut("stackreel_threads").ok_or("the BPF object lacks its program")?;
            let iterator = TaskIterator::load(program, kernel)?;
            let selections =
                loaded.take_map("selections").ok_or("the BPF object lacks its map")?.try_into()?;
            let visits_all = matches!(BpfGeneration::of_kernel(), BpfGeneration::Older);
            Ok(Self { iterator, selections, visits_all })
        })
    }

    /// The state of one thread, unless it has exited.
    pub(super) fn state(&mut self, tid: u32) -> io::Result<Option<ThreadState>> {
        let filter = TaskFilter::Thread(tid);
        if self.visits_all {
            self.select(filter, &[])?;
        }
        Ok(self.run(filter)?.remove(&tid))
    }

    /// By tid, the states of `wanted`, which are some of the `threads` of one process, and perhaps of a few more.
    /// It is empty if asking for the [`state`](Self::state) of each is cheaper.
    pub(super) fn states(
        &mut self,
        wanted: &[Task],
        threads: usize,
    ) -> io::Result<FxHashMap<u32, ThreadState>> {
        if wanted.len() < 2 || (!self.visits_all && wanted.len() * SKIPPED_FOR_ONE < threads) {
            return Ok(FxHashMap::default());
        }
        let filter = TaskFilter::Process(wanted[0].pid);
        self.select(filter, wanted)?;
        self.run(filter)
    }

    fn select(&mut self, filter: TaskFilter, wanted: &[Task]) -> io::Result<()> {
        let mut selection = [0; 1 + WANTED_WORDS];
        selection[0] = bytemuck::cast(filter.ids());
        for Task { tid, .. } in wanted {
            selection[1 + *tid as usize / 64 % WANTED_WORDS] |= 1 << (tid % 64);
        }
        self.selections.set(0, selection, 0).map_err(io::Error::other)
    }

    fn run(&mut self, filter: TaskFilter) -> io::Result<FxHashMap<u32, ThreadState>> {
        let mut output = self.iterator.run(if self.visits_all { TaskFilter::All } else { filter })?;
        let mut states =
            FxHashMap::with_capacity_and_hasher(output.len() / size_of::<Thread>(), FxBuildHasher);
        while let Some((thread, rest)) = split::<Thread>(output)
            && let Some((frames, rest)) = rest.split_at_checked(8 * thread.kernel_frames as usize)
        {
            let [number, arguments @ ..] = CALL.map(|place| thread.registers[place]);
            let status = ThreadState {
                state: State::numbered(thread.state),
                switches: thread.switches,
                cpu_time: thread.cpu_time,
                registers: (thread.has_registers != 0).then(|| registers(&thread.registers)),
                call: SystemCall::new((number as i32).into(), arguments)
                    .filter(|_| thread.has_registers != 0),
                main_stack_end: thread.main_stack_end,
                tls: Some(thread.tls),
                kernel: kernel_frames(frames),
            };
            states.insert(thread.tid, status);
            output = rest;
        }
        Ok(states)
    }
}
