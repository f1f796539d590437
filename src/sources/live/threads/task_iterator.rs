//! Asks the kernel for the registers and states of threads, with `bpf/threads.bpf.c`.

use std::io;

use aya::maps::{Array, MapData};
use aya::{EbpfLoader, VerifierLogLevel};
use bytemuck::{Pod, Zeroable};

use crate::linux::bpf::{Kernel, TaskFilter, TaskIterator, loading};
use crate::linux::procfs::{self, State, SystemCall, ThreadState};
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

pub(crate) struct ThreadTable {
    iterator: TaskIterator,
    /// On older kernels, which cannot confine an iterator, it tells the program which tasks to list.
    filter: Option<Array<MapData, [u32; 2]>>,
}

impl ThreadTable {
    pub(crate) fn open(kernel: &Kernel, kernel_stacks: bool) -> io::Result<Self> {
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
            Ok(Self { iterator, filter: loaded.take_map("filters").map(Array::try_from).transpose()? })
        })
    }

    /// The threads that have not exited, by id.
    pub(crate) fn thread_states(&mut self, mut filter: TaskFilter) -> io::Result<Vec<(u32, ThreadState)>> {
        if let Some(map) = &mut self.filter {
            map.set(0, filter.ids(), 0).map_err(io::Error::other)?;
            filter = TaskFilter::All;
        }
        let (mut output, mut thread_states) = (self.iterator.run(filter)?, Vec::new());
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
            thread_states.push((thread.tid, status));
            output = rest;
        }
        Ok(thread_states)
    }
}
