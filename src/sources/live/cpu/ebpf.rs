//! Samples with a BPF program on each CPU's timer, or on one of its counters.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, ProgramArray};
use aya::programs::ProgramFd;
use bytemuck::{Pod, Zeroable};

use super::skipped::Skipped;
use crate::linux::bpf::{BpfGeneration, Loading, loading};
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::{Counter, PerfEvent, Settings};
use crate::pipeline::{Event, Processes, Task, Time, ViewId};
use crate::sources::live::ebpf::assemble::split;
use crate::sources::live::ebpf::machine::{Builds, object};
use crate::sources::live::ebpf::object::{Object, Record};
use crate::sources::live::runtimes::RuntimeTable;
use crate::sources::live::sampling::{Plan, Report, Reports, Sampler, Start};

static OBJECT: Builds = object!("cpu", older);

/// The ring is to hold a tenth of a second of stacks this large.
const TYPICAL_STACK_BYTES: u64 = 64 << 10;
/// About what a timer's interrupt costs, beside the program.
const TICK_NANOSECONDS: u64 = 2500;
const MIN_RING_BYTES: u64 = 4 << 20;
/// The most that a machine with 4 to 31 CPUs gets. Larger ones get more, and smaller ones less.
const MAX_RING_BYTES: u64 = 16 << 20;

/// The category of a sample whose stack did not fit into the ring.
const CATEGORY_CUT: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SkippedTick {
    header: u64,
    time: u64,
    pid: u32,
    tid: u32,
    period: u64,
}

pub(crate) struct CpuSampler {
    timers: Vec<PerfEvent>,
    program: ProgramFd,
    object: Object,
    all_runtimes: AllRuntimes,
    cpus: ChosenCpus,
    skipped: Skipped,
    view: ViewId,
    counter: Option<Counter>,
    cost: u64,
}

/// The program that also holds the [deferred](crate::runtimes::BuiltIn::is_bpf_deferred) runtimes' headers. It is
/// loaded when a target first needs it, and the timers' program then jumps to it.
struct AllRuntimes {
    runtimes: RuntimeTable,
    /// Its place, until it has been tried. There is none on older kernels, whose first program has all headers.
    slot: Option<ProgramArray<MapData>>,
    /// The kernel empties the place when its last descriptor is closed.
    filled: Option<ProgramArray<MapData>>,
    /// Why it could not be loaded, until that is reported.
    failure: Option<io::Error>,
}

impl AllRuntimes {
    fn load_if_needed(&mut self, object: &mut Object) {
        if let Some(slot) = self.slot.take_if(|_| self.runtimes.needs_deferred_bpf()) {
            let slot = self.filled.insert(slot);
            self.failure = loading(|| Ok(slot.set(0, &load(object, "stackreel_cpu_all")?, 0)?)).err();
        }
    }
}

fn load(object: &mut Object, name: &str) -> Loading<ProgramFd> {
    let program: &mut aya::programs::PerfEvent = object.program(name)?.try_into()?;
    program.load()?;
    Ok(program.fd()?.try_clone()?)
}

impl CpuSampler {
    pub(crate) fn open(plan: &Plan, view: ViewId, counter: Option<Counter>) -> io::Result<Self> {
        let cpus = plan.cpus.len() as u64;
        let wanted = TYPICAL_STACK_BYTES * cpus * 100_000_000 / plan.period;
        let most = (MIN_RING_BYTES * cpus).min(MAX_RING_BYTES * (cpus / 16).clamp(1, 4));
        let ring_bytes = wanted.min(most).max(MIN_RING_BYTES);
        loading(|| {
            let [is_timer, is_sparse] =
                [counter.is_none(), plan.is_sparse].map(|it| u32::from(it).to_ne_bytes());
            let globals = [("is_timer", &is_timer[..]), ("is_sparse", &is_sparse)];
            let mut object = Object::load(OBJECT, plan, ring_bytes, &globals)?;
            let program = load(&mut object, "stackreel_cpu")?;
            let slot = match BpfGeneration::of_kernel() {
                BpfGeneration::Recent => Some(object.map("replacement")?.try_into()?),
                BpfGeneration::Older => None,
            };
            let all_runtimes =
                AllRuntimes { runtimes: plan.runtimes.clone(), slot, filled: None, failure: None };
            let (cpus, skipped) = (plan.chosen.clone(), Skipped::default());
            Ok(Self {
                timers: Vec::new(),
                program,
                object,
                all_runtimes,
                cpus,
                skipped,
                view,
                counter,
                cost: 0,
            })
        })
    }

    /// Counts as lost, at `time`, the skipped samples whose weight no later sample had taken over by `now`.
    fn report_skipped(&mut self, now: Time, time: Time, reports: &mut Reports) {
        let lost = self.skipped.newly_lost(now);
        reports.extend((lost > 0).then_some((time, Report::Lost(self.view, lost))));
    }
}

impl Sampler for CpuSampler {
    fn start(&mut self, start: Start<'_>) -> io::Result<()> {
        // Idle time is not excluded, since the program needs it to tell whose time was stolen.
        let settings = Settings::trigger(self.counter, start.period);
        for opened in PerfEvent::on_cpus(settings, self.cpus.online()?) {
            let (cpu, timer) = opened?;
            timer.run(self.program.as_fd())?;
            start.side_rings.owner(cpu).map_or(Ok(()), |ring| timer.write_to(ring))?;
            self.timers.push(timer.enabled()?);
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.timers.clear();
    }

    fn has_rate(&self) -> bool {
        true
    }

    fn skip_process(&mut self, pid: u32, is_skipped: bool) {
        self.object.exclude(pid, is_skipped);
    }

    fn cost(&self) -> u64 {
        self.cost
    }

    fn observe(&mut self, _: &[Event], _: &Processes) {
        self.all_runtimes.load_if_needed(&mut self.object);
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.object.as_fd()]
    }

    fn drain(&mut self, now: Time, _: &Processes, reports: &mut Reports) -> Time {
        let earlier_cost = self.cost;
        let complete = self.object.drain(now, |record| match record {
            Record::Sample(taken) => {
                let [weight, took, ..] = taken.payload;
                self.cost += took + TICK_NANOSECONDS;
                if taken.category == CATEGORY_CUT {
                    return self.skipped.add(taken.task, taken.time, weight);
                }
                let weight = weight + self.skipped.take(taken.task);
                reports.push((taken.time, Report::Sample(taken.into_sample(self.view, &[weight as i64]))));
            }
            Record::Own(_, bytes) => {
                if let Some((SkippedTick { time, pid, tid, period, .. }, _)) = split(bytes) {
                    self.cost += TICK_NANOSECONDS;
                    self.skipped.add(Task { pid, tid }, Time(time), period);
                }
            }
        });
        if let Some(error) = self.all_runtimes.failure.take() {
            let text =
                format!("the CPU's samples may lack the frames of languages other than Python: {error}");
            reports.push((complete, Report::Warning(text)));
        }
        // Reading the count takes a system call, and an empty ring loses nothing.
        if self.cost > earlier_cost {
            self.object.report_lost(0, self.view, reports);
        }
        self.report_skipped(complete, Time(complete.0.saturating_sub(1)), reports);
        complete
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        let lost = self.object.lost.take(0);
        reports.extend((lost > 0).then_some((end, Report::Lost(self.view, lost))));
        self.report_skipped(Time(u64::MAX), end, reports);
    }
}
