//! Loads the programs of `bpf/calls.bpf.c`, and reads what they write.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, PerCpuArray};
use aya::programs::{ProgramFd, TracePoint, UProbe};
use bytemuck::{Pod, Zeroable};

use crate::linux::bpf::{Loading, loading};
use crate::pipeline::{RawSample, Task, Time, ViewId};
use crate::sources::live::ebpf::assemble::split;
use crate::sources::live::ebpf::machine::{Builds, object};
use crate::sources::live::ebpf::object::{Object, Record};
use crate::sources::live::sampling::Plan;

static OBJECT: Builds = object!("calls");

const RING_BYTES: u64 = 16 << 20;
/// The most calls that can be under way at once.
const MAX_OPEN_CALLS: u32 = 1 << 16;

/// What a probe is for. The program has the meaning of each.
pub(super) mod role {
    pub const ENTERS: u8 = 1;
    pub const REPEATS: u8 = 2;
    pub const RETURNS: u8 = 4;
    pub const LEAVES: u8 = 8;
    pub const IS_SHARED: u8 = 16;
    pub const IS_GO: u8 = 32;
}

/// What a probe tells its program.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub(super) struct Cookie {
    pub roles: u8,
    /// How far the stack pointer is below that at the start of the function.
    pub frame_words: u8,
    /// The place of the name among those that were asked for.
    pub name: u16,
    /// Which of the functions that were found for the names it is on.
    pub function: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Details {
    pub cookie: Cookie,
    pub duration: u64,
    /// The return address of a call, and else the program counter.
    pub address: u64,
    pub depth: u64,
    /// 0 outside Go.
    pub goroutine: u64,
}

/// A call that has ended, or the hit of a tracepoint.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Hit {
    pub kind: u32,
    pub cpu: u32,
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub details: Details,
}

/// What the probes for one name have seen so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub hits: u64,
    pub entered: u64,
    pub ended: u64,
    /// The hits in tail-called functions that belonged to other callers.
    pub strays: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Program {
    Call,
    Usdt,
    Tracepoint,
}

pub(super) struct Tracer {
    pub object: Object,
    counts: PerCpuArray<MapData, [u64; 4]>,
}

fn load_uprobe(object: &mut Object, name: &str) -> Loading<ProgramFd> {
    let program: &mut UProbe = object.program(name)?.try_into()?;
    program.load()?;
    Ok(program.fd()?.try_clone()?)
}

impl Tracer {
    /// Loads `program`, with counts for so many `names`.
    pub(super) fn open(
        plan: &Plan,
        program: Program,
        names: usize,
        slow_nanoseconds: u64,
    ) -> io::Result<(Self, ProgramFd)> {
        let open_calls = if matches!(program, Program::Call) { MAX_OPEN_CALLS } else { 1 };
        let sizes = [("calls", open_calls), ("counts", names.max(1) as u32)];
        let globals = [("slow_nanoseconds", &slow_nanoseconds.to_ne_bytes()[..])];
        loading(|| {
            let mut object = Object::load_sized(OBJECT, plan, RING_BYTES, &globals, &sizes)?;
            let program = match program {
                Program::Call => load_uprobe(&mut object, "stackreel_call")?,
                Program::Usdt => load_uprobe(&mut object, "stackreel_usdt")?,
                Program::Tracepoint => {
                    let program: &mut TracePoint = object.program("stackreel_tracepoint")?.try_into()?;
                    program.load()?;
                    program.fd()?.try_clone()?
                }
            };
            Ok((Self { counts: object.map("counts")?.try_into()?, object }, program))
        })
    }

    pub(super) fn counts(&self, name: usize) -> Counts {
        let by_cpu = self.counts.get(&(name as u32), 0);
        let sum = |index: usize| by_cpu.iter().flat_map(|all| all.iter()).map(|it| it[index]).sum();
        Counts { hits: sum(0), entered: sum(1), ended: sum(2), strays: sum(3) }
    }

    /// Visits each hit, with its stack if it has one. Returns the time before which no more will come.
    pub(super) fn drain(&mut self, now: Time, mut visit: impl FnMut(Hit, Option<RawSample>)) -> Time {
        self.object.drain(now, |record| match record {
            Record::Own(_, bytes) => split(bytes).into_iter().for_each(|(hit, _)| visit(hit, None)),
            Record::Sample(taken) => {
                let (Task { pid, tid }, Time(time)) = (taken.task, taken.time);
                let details = *bytemuck::from_bytes(bytemuck::cast_slice(&taken.payload[..5]));
                let stack = taken.into_sample(ViewId(0), &[]);
                visit(Hit { kind: 0, cpu: stack.cpu.unwrap_or(0), time, pid, tid, details }, Some(stack));
            }
        })
    }
}

impl AsFd for Tracer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.object.as_fd()
    }
}
