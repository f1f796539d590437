//! Traces page faults and the calls that give pages back with BPF programs.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{Array, MapData};
use aya::programs::ProgramFd;
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::change::{MemoryChange, PageChooser, Touch, Traced, Tracer};
use crate::linux::bpf::{Kernel, loading};
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::{PerfEvent, Settings};
use crate::linux::procfs::MemoryCounts;
use crate::pipeline::{Stack, Task, Time, ViewId};
use crate::sources::live::ebpf::assemble::split;
use crate::sources::live::ebpf::layout::RECORD_OWN;
use crate::sources::live::ebpf::machine::{Builds, object};
use crate::sources::live::ebpf::object::{Object, Record};
use crate::sources::live::sampling::{Plan, Reports};

static OBJECT: Builds = object!("resident");

const RING_BYTES: u64 = 8 << 20;
const CATEGORY_PAGE: u32 = 0;
const CATEGORY_CALL: u32 = 1;
const HUGE: u64 = 1;
const FOUND_ON_STACK: u64 = 2;
const RECORD_FORK: u32 = RECORD_OWN + 1;
const RECORD_EXEC: u32 = RECORD_OWN + 2;
const RECORD_MOVE: u32 = RECORD_OWN + 3;
const RECORD_RETURNS: u32 = RECORD_OWN + 4;

const TRACEPOINTS: [(&str, &str); 4] = [
    ("stackreel_resident_count", "rss_stat"),
    ("stackreel_resident_move", "vm_unmapped_area"),
    ("stackreel_resident_fork", "sched_process_fork"),
    ("stackreel_resident_exec", "sched_process_exec"),
];

/// The calls that give pages back, or take them without a fault. The program expects `mremap` first.
const CALLS: [libc::c_long; 9] = [
    libc::SYS_mremap,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_madvise,
    libc::SYS_brk,
    libc::SYS_shmdt,
    libc::SYS_mlock,
    libc::SYS_mlock2,
    libc::SYS_mlockall,
];

/// `MADV_DONTNEED`, `MADV_REMOVE`, `MADV_DONTNEED_LOCKED` and `MADV_GUARD_INSTALL`. After `MADV_FREE` a page stays
/// resident until the kernel needs it.
const RELEASING_ADVICE: [u32; 4] = [4, 9, 24, 102];

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ProgramSettings {
    seed: u64,
    page_shift: u64,
    largest_batch: u64,
    calls: [libc::c_long; CALLS.len()],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ChangeRecord {
    kind: u32,
    pid: u32,
    time: u64,
    counts: u64,
    call: libc::c_long,
    result: [u64; 2],
    arguments: [u64; 6],
}

/// The return addresses that return probes have replaced with `trampoline`, in the stack of one sample.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ReplacedReturns {
    kind: u32,
    tid: u32,
    time: u64,
    trampoline: u64,
    /// For each, the stack pointer at the function's entry and the true address.
    calls: [[u64; 2]; 4],
}

impl ReplacedReturns {
    /// On x86-64, the return address is where the stack pointer was at the entry. On arm64 it is not, and stays lost.
    fn restore(&self, stack: &mut Stack) {
        let Stack::Raw(snapshot) = stack else { return };
        for [slot, address] in self.calls {
            if snapshot.word(slot) == Some(self.trampoline) {
                snapshot.set_word(slot, address);
            }
        }
    }
}

pub(super) struct BpfTracer {
    /// By thread. Each comes just before the stack of its sample.
    replaced_returns: FxHashMap<u32, ReplacedReturns>,
    /// The perf event of faults, for each CPU. It is costly, and so is open only while it is needed.
    events: Vec<PerfEvent>,
    /// Whether the hook on the kernel's counts has been seen to sample faults by itself.
    can_do_without_event: bool,
    is_sampling: bool,
    /// Whether that hook is to sample.
    switch: Array<MapData, u32>,
    program: ProgramFd,
    object: Object,
    cpus: ChosenCpus,
    chooser: PageChooser,
    view: ViewId,
}

impl BpfTracer {
    pub(super) fn open(plan: &Plan, kernel: &Kernel, view: ViewId, chooser: PageChooser) -> io::Result<Self> {
        // The kernel's `percpu_counter_batch` is twice the number of CPUs, and at least 32.
        let largest_batch =
            (chooser.huge_page_bytes() / chooser.page_bytes / 2).max(2 * plan.online.len() as u64);
        let page_shift = chooser.page_bytes.ilog2().into();
        let settings = ProgramSettings { seed: chooser.seed, page_shift, largest_batch, calls: CALLS };
        loading(|| {
            let mut object =
                Object::load(OBJECT, plan, RING_BYTES, &[("settings", bytemuck::bytes_of(&settings))])?;
            object.attach(&TRACEPOINTS, kernel)?;
            let program: &mut aya::programs::PerfEvent =
                object.program("stackreel_resident_fault")?.try_into()?;
            program.load()?;
            let program = program.fd()?.try_clone()?;
            let switch = object.map("is_sampling")?.try_into()?;
            Ok(Self {
                replaced_returns: FxHashMap::default(),
                events: Vec::new(),
                can_do_without_event: false,
                is_sampling: false,
                switch,
                program,
                object,
                cpus: plan.chosen.clone(),
                chooser,
                view,
            })
        })
    }
}

/// What a call is doing. The kernel rounds lengths up to whole pages.
fn effect(record: &ChangeRecord, chooser: PageChooser) -> MemoryChange {
    let page_bytes = chooser.page_bytes;
    let range = |start: u64, length: u64| {
        start..start.saturating_add(length.checked_next_multiple_of(page_bytes).unwrap_or(u64::MAX))
    };
    let [address, length, third, flags, ..] = record.arguments;
    match (record.kind, record.call) {
        (RECORD_FORK, _) => MemoryChange::Forked(record.result[0] as u32),
        (RECORD_EXEC, _) => MemoryChange::Exec,
        (RECORD_MOVE, _) => {
            // To align a mapping to huge pages, the kernel seeks a range that is longer by one of them.
            let ([start, found], huge) = (record.result, chooser.huge_page_bytes());
            let start = if found >= third.saturating_add(huge) { start - start % huge + huge } else { start };
            MemoryChange::Moved { from: range(address, length), to: range(start, third) }
        }
        (_, libc::SYS_munmap) => MemoryChange::Released(range(address, length)),
        (_, libc::SYS_mmap) if flags as i32 & libc::MAP_FIXED != 0 => {
            MemoryChange::Released(range(address, length))
        }
        (_, libc::SYS_madvise) if RELEASING_ADVICE.contains(&(third as u32)) => {
            MemoryChange::Released(range(address, length))
        }
        (_, libc::SYS_mremap) => {
            MemoryChange::Released(range(address, third).end..range(address, length).end)
        }
        (_, libc::SYS_brk) => MemoryChange::Break(address),
        _ => MemoryChange::Other,
    }
}

impl Tracer for BpfTracer {
    fn sees_calls(&self) -> bool {
        true
    }

    fn start(&mut self, _: &[Task]) -> io::Result<()> {
        self.is_sampling = true;
        self.switch.set(0, 1, 0).map_err(io::Error::other)?;
        self.expect_copies(true)
    }

    fn stop(&mut self) {
        self.is_sampling = false;
        let _ = self.switch.set(0, 0, 0);
        self.events.clear();
    }

    fn expect_copies(&mut self, are_expected: bool) -> io::Result<()> {
        if self.can_do_without_event && !are_expected {
            self.events.clear();
        } else if self.is_sampling && self.events.is_empty() {
            for opened in PerfEvent::on_cpus(Settings::every_minor_fault(), self.cpus.online()?) {
                let (_, event) = opened?;
                event.run(self.program.as_fd())?;
                self.events.push(event.enabled()?);
            }
        }
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.object.as_fd()]
    }

    fn drain(&mut self, now: Time, traced: &mut Vec<Traced>, reports: &mut Reports) -> Time {
        let (chooser, view) = (self.chooser, self.view);
        let counts = |packed: u64| {
            let [own, shared] = [packed & 0xffff_ffff, packed >> 32].map(|pages| pages * chooser.page_bytes);
            Some(MemoryCounts { own, shared })
        };
        let complete = self.object.drain(now, |record| match record {
            Record::Sample(taken) => {
                let [address, flags, packed, program_break, identity, stack_end] = taken.payload;
                self.can_do_without_event |= flags & FOUND_ON_STACK != 0;
                let (time, pid) = (taken.time, taken.task.pid);
                let replaced = self.replaced_returns.remove(&taken.task.tid).filter(|it| it.time == time.0);
                let mut sample = taken.into_sample(view, &[PageChooser::period() as i64]);
                replaced.iter().for_each(|it| it.restore(&mut sample.stack));
                let touch = Touch {
                    sample,
                    pages: chooser.pages(address, flags & HUGE != 0),
                    identity: Some(identity).filter(|it| *it != 0),
                    unsampled_huge_pages: 0,
                    program_break,
                    stack_end,
                };
                traced.push(Traced {
                    time,
                    pid,
                    change: MemoryChange::Touched(touch.into()),
                    counts: counts(packed),
                });
            }
            Record::Own(RECORD_RETURNS, bytes) => {
                self.replaced_returns.extend(split::<ReplacedReturns>(bytes).map(|(it, _)| (it.tid, it)))
            }
            Record::Own(_, bytes) => traced.extend(split::<ChangeRecord>(bytes).map(|(it, _)| Traced {
                time: Time(it.time),
                pid: it.pid,
                change: effect(&it, chooser),
                counts: counts(it.counts),
            })),
        });
        [CATEGORY_PAGE, CATEGORY_CALL].into_iter().for_each(|it| self.object.report_lost(it, view, reports));
        complete
    }
}
