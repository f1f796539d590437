//! Traces waits with `bpf/waits.bpf.c`, and joins each to its stack.

use std::ffi::CStr;
use std::io;

use aya::maps::{Array, MapData};
use aya::programs::RawTracePoint;
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::wait::{Cause, FutexTrace, WaitViews, Waker};
use crate::linux::bpf::{Kernel, TaskFilter, TaskIterator, loading};
use crate::linux::procfs::{State, SystemCall};
use crate::pipeline::{End, RawSample, RuntimeAddress, Stack, Task, Time, ViewId};
use crate::sources::live::ebpf::assemble::{kernel_frames, split};
use crate::sources::live::ebpf::machine::{Builds, object};
use crate::sources::live::ebpf::object::{LossCounters, Object, Record};
use crate::sources::live::sampling::{Plan, Reports};

static OBJECT: Builds = object!("waits", older);

const RING_BYTES: u64 = 16 << 20;
/// The sustained limits of samples a second, for one CPU and for all together.
const RATE_PER_CPU: u64 = 4000;
const RATE: u64 = 16_000;
/// If a wait's stack has not arrived this long after the wait, it was lost.
const STACK_TIMEOUT_NANOSECONDS: u64 = 1_000_000_000;

const BY_THREAD: u32 = 1;
const BY_INTERRUPT: u32 = 2;
const BY_FUTEX: u32 = 3;

const EARLY_STACK: u32 = 1;
const RELEASE_STACK: u32 = 2;

/// How far before its futex a thread of parking_lot keeps the address that it is parked on: `ThreadData::key` in
/// <https://docs.rs/parking_lot_core/0.9.12/src/parking_lot_core/parking_lot.rs.html>.
pub(super) const PARKED_ON_DISTANCE: u64 = 32;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Wanted {
    interval: u64,
    all: u32,
    locks: u32,
    holders: u32,
    has_sched_exit: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct WaitRecord {
    kind: u32,
    state: u32,
    pid: u32,
    tid: u32,
    cpu: u32,
    kernel_frames: u32,
    since: u64,
    until: u64,
    length: u64,
    weight: u64,
    stack: u64,
    call: i64,
    arguments: [u64; 3],
    waker_kind: u32,
    waker_tid: u32,
    waker_name: [u8; 16],
    waker_word: u64,
}

/// A wait that has not ended.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub(super) struct Blocked {
    pid: u32,
    tid: u32,
    pub since: u64,
    pub state: u64,
}

/// A wait that is over.
pub(super) struct Ended {
    pub since: Time,
    pub until: Time,
    /// How many such waits it stands for.
    pub scale: f64,
    pub cause: Cause,
    /// Its thread and stacks, with no values.
    pub sample: RawSample,
}

pub(super) struct WaitTracer {
    pub object: Object,
    views: WaitViews,
    blocked: TaskIterator,
    control: Array<MapData, u64>,
    /// The nanoseconds of the waits whose samples were lost.
    pub lost_time: LossCounters,
    /// Each thread's wait whose stack is still to come.
    unjoined: FxHashMap<Task, (WaitRecord, Vec<RuntimeAddress>)>,
    /// Each thread's stack that came before its waits, with its id.
    early: FxHashMap<Task, (u64, RawSample)>,
}

impl WaitTracer {
    /// Follows the waits that `views` take, but records none until it is told to.
    pub(super) fn open(plan: &Plan, kernel: &Kernel, views: WaitViews) -> io::Result<Self> {
        let [all, locks, holders] =
            [views.off_cpu, views.mutex, views.holders].map(|it| u32::from(it.is_some()));
        let rate = RATE_PER_CPU.min(RATE / plan.online.len() as u64).max(1);
        let interval = 1_000_000_000 / rate;
        loading(|| {
            let has_sched_exit = kernel.has_tracepoint("sched_exit_tp")?;
            let wanted = Wanted { interval, all, locks, holders, has_sched_exit: has_sched_exit.into() };
            let mut object =
                Object::load(OBJECT, plan, RING_BYTES, &[("wanted", bytemuck::bytes_of(&wanted))])?;
            let settle: &mut RawTracePoint = object.program("stackreel_settle")?.try_into()?;
            settle.load()?;
            settle.attach(if has_sched_exit { "sched_exit_tp" } else { "sys_exit" })?;
            let hooks = [("stackreel_switch", "sched_switch"), ("stackreel_waking", "sched_waking")];
            object.attach(&hooks, kernel)?;
            let mut blocked = TaskIterator::load(object.program("stackreel_blocked")?, kernel)?;
            // This takes note of the threads that are waiting already.
            blocked.run(TaskFilter::All)?;
            Ok(Self {
                views,
                blocked,
                control: object.map("controls")?.try_into()?,
                lost_time: LossCounters::new(object.map("lost_time")?)?,
                unjoined: FxHashMap::default(),
                early: FxHashMap::default(),
                object,
            })
        })
    }

    /// Records the waits that end from now on, as far as they are after `from`; or, with none, stops.
    pub(super) fn record(&mut self, from: Option<Time>) -> io::Result<()> {
        self.control.set(0, from.unwrap_or_default().0, 0).map_err(io::Error::other)
    }

    /// The targets that are off the CPU.
    pub(super) fn blocked(&mut self) -> io::Result<FxHashMap<Task, Blocked>> {
        let records = self.blocked.run(TaskFilter::All)?.chunks_exact(size_of::<Blocked>());
        let records = records.map(bytemuck::pod_read_unaligned::<Blocked>);
        Ok(records.map(|it| (Task { pid: it.pid, tid: it.tid }, it)).collect())
    }

    /// Appends the waits that have ended and the releases of locks, and returns the time before which no more
    /// samples will come.
    pub(super) fn drain(&mut self, now: Time, waits: &mut Vec<Ended>, releases: &mut Reports) -> Time {
        let Self { object, views, unjoined, early, .. } = self;
        let complete = object.drain(now, |record| match record {
            Record::Own(_, bytes) => {
                let Some((wait, frames)) = split::<WaitRecord>(bytes) else { return };
                let kernel = kernel_frames(frames.get(..8 * wait.kernel_frames as usize).unwrap_or_default());
                let task = Task { pid: wait.pid, tid: wait.tid };
                waits.extend(unjoined.remove(&task).map(|older| join(older, Time(wait.until), None)));
                match early.get(&task).filter(|(id, _)| *id == wait.stack) {
                    Some((_, stack)) => {
                        waits.push(join((wait, kernel), Time(wait.until), Some(stack.clone())))
                    }
                    None => drop(unjoined.insert(task, (wait, kernel))),
                }
            }
            Record::Sample(taken) => {
                let (task, time, [id, purpose, parked_on, ..]) = (taken.task, taken.time, taken.payload);
                let stack = taken.into_sample(ViewId(0), &[]);
                if purpose as u32 == RELEASE_STACK {
                    views.report_release(stack, (purpose >> 32) as u32, Time(id), releases);
                } else if purpose as u32 == EARLY_STACK {
                    early.insert(task, (id, stack));
                } else if let Some(wait) = unjoined.remove(&task) {
                    let is_its_own = wait.0.stack == id;
                    let mut ended = join(wait, time, is_its_own.then_some(stack));
                    ended.cause.trace.parked_on = if is_its_own { parked_on } else { 0 };
                    waits.push(ended);
                }
            }
        });
        self.give_up(Time(complete.0.saturating_sub(STACK_TIMEOUT_NANOSECONDS)), complete, waits);
        complete
    }

    /// Appends, at `time` and without stacks, the waits from `before` that still lack theirs.
    pub(super) fn give_up(&mut self, before: Time, time: Time, waits: &mut Vec<Ended>) {
        let left = self.unjoined.extract_if(|_, (wait, _)| wait.until < before.0);
        waits.extend(left.map(|(_, wait)| join(wait, time, None)));
    }

    /// Forgets the stacks of the threads that are not `alive`.
    pub(super) fn retain(&mut self, alive: impl Fn(Task) -> bool) {
        self.early.retain(|task, _| alive(*task));
    }
}

fn join((wait, kernel): (WaitRecord, Vec<RuntimeAddress>), time: Time, stack: Option<RawSample>) -> Ended {
    let stack = stack.unwrap_or_else(|| RawSample::new(ViewId(0), time, &[], Stack::Absent));
    let (task, state) = (Task { pid: wait.pid, tid: wait.tid }, State::numbered(wait.state));
    let name = CStr::from_bytes_until_nul(&wait.waker_name).unwrap_or_default();
    // A thread can be woken before it has gone to sleep, and then be preempted.
    let waker = match wait.waker_kind {
        _ if state == State::Preempted => None,
        BY_THREAD | BY_FUTEX => Some(Waker::Thread(wait.waker_tid, name.to_string_lossy().into())),
        BY_INTERRUPT => Some(Waker::Interrupt),
        _ => None,
    };
    let end = match wait.waker_kind {
        BY_FUTEX => End::Woken { tid: wait.waker_tid, word: wait.waker_word as u32 },
        _ => End::NotWoken,
    };
    let trace = FutexTrace { since: Time(wait.since), end, parked_on: 0 };
    Ended {
        since: Time(wait.since),
        until: Time(wait.until),
        scale: wait.weight as f64 / wait.length as f64,
        cause: Cause { state, call: SystemCall::new(wait.call, wait.arguments), waker, trace },
        sample: RawSample { time, task: Some(task), cpu: Some(wait.cpu), kernel, ..stack },
    }
}
