//! Collects each process's time slices, run-queue latencies and counters from `bpf/scheduler.bpf.c`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{HashMap, Map, MapData};
use aya::programs::{ProgramFd, RawTracePoint};
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::ebpf::machine::{Builds, object};
use super::ebpf::object::{Object, Record};
use super::sampling::{LiveError, Plan, Report, Reports, Sampler, Setup, Start};
use super::{Live, Mode, ModeSpec};
use crate::linux::bpf::{Kernel, Loading, loading, syscall};
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::{Counter, EventTarget, PerfEvent, Settings};
use crate::linux::procfs;
use crate::pipeline::{Event, Processes, Scheduling, Task, Time};

pub(super) static MODE: ModeSpec =
    ModeSpec { views: |_, _| Vec::new(), open, works_without_perf: |_| false, why_empty: |_, _| None };

static OBJECT: Builds = object!("scheduler", older);

const DEFAULT_COUNTERS: [&str; 3] = ["cycles", "instructions", "cache-misses"];
const MAX_COUNTERS: usize = 6;
/// Holds a tenth of a second of the fastest switching.
const RING_BYTES_PER_CPU: u64 = 2 << 20;
const MAX_RING_BYTES: u64 = 32 << 20;
const SPAN_NANOSECONDS: u64 = 500_000_000;
/// Keeps a span well within the size of a capture's record.
const MAX_SPAN_RECORDS: usize = 100_000;
/// With more of its 4,096 entries in use, the overflow map is searched for ended processes at every span.
const CROWDED_OVERFLOW: usize = 1024;

const UNSCALED: &str = "this kernel does not say when a counter had to give up its hardware, so counts are \
                        too low if more are in use than the CPU has";

const CATEGORY_AVERAGED: u32 = 0;
const CATEGORY_LOST: u32 = 1;

/// A record has only as many counts as there are counters.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Slices {
    kind: u64,
    process: Process,
    name: [u8; 16],
    figures: [u64; 7 + MAX_COUNTERS],
}

/// Its start time and its pid.
type Process = [u64; 2];

/// The span that is being added up.
#[derive(Default)]
struct Span {
    sums: Scheduling,
    /// The parts that are too slow to put into `sums` at every switch.
    pending: FxHashMap<Process, ([u8; 16], [u64; MAX_COUNTERS])>,
    records: usize,
}

struct SchedulerSampler {
    object: Object,
    cut: ProgramFd,
    /// Of the slices that found the ring full: the kernel's sums, and how much of them has been taken.
    overflow: (HashMap<MapData, Process, [u8; size_of::<Slices>()]>, FxHashMap<Process, Slices>),
    chosen: ChosenCpus,
    /// Those of them that were online at the latest start.
    cpus: Vec<u32>,
    /// The counters that the machine has, in the order of their counts.
    counters: Vec<(Counter, MapData, Vec<PerfEvent>)>,
    /// The processes that were named, and the counters that were asked for. Every span repeats them.
    targets: Vec<u32>,
    wanted: Vec<Counter>,
    span: Span,
    due: Time,
}

/// The counter on each of `cpus`, if all of them have it.
fn count(counter: Counter, cpus: &[u32]) -> io::Result<Vec<PerfEvent>> {
    let on = |cpu: &u32| PerfEvent::open(Settings::counting(counter), EventTarget::Everyone, *cpu)?.enabled();
    cpus.iter().map(on).collect()
}

fn open(_: Mode, options: &Live, setup: &mut Setup<'_>) -> Result<(), LiveError> {
    let kernel = setup.kernel.ok_or_else(|| LiveError::needs_ebpf("measuring the scheduler"))?;
    let defaults = DEFAULT_COUNTERS.iter().flat_map(|name| name.parse());
    let counters = defaults.chain(options.counters.iter().copied()).unique().collect_vec();
    if counters.len() > MAX_COUNTERS {
        return Err(LiveError::TooManyCounters);
    }
    // Some kernels, such as Debian's 6.12.122, give tracing programs a counter's count but not its times.
    let load = |has_times| loading(|| SchedulerSampler::load(kernel, setup.plan, &counters, has_times));
    let sampler = load(true).or_else(|refusal| {
        load(false).inspect(|_| setup.warnings.push(UNSCALED.into())).map_err(|_| refusal)
    });
    sampler.map(|it| setup.add(it)).map_err(LiveError::Ebpf)
}

impl SchedulerSampler {
    fn load(kernel: &Kernel, plan: &Plan, wanted: &[Counter], has_times: bool) -> Loading<Self> {
        let found: Vec<_> = wanted.iter().filter(|it| count(**it, &plan.cpus).is_ok()).collect();
        let ring_bytes = (RING_BYTES_PER_CPU * plan.cpus.len() as u64).min(MAX_RING_BYTES);
        let [filled, has_times] = [found.len() as u32, has_times.into()].map(u32::to_ne_bytes);
        let mut object =
            Object::load(OBJECT, plan, ring_bytes, &[("counters", &filled), ("has_times", &has_times)])?;
        let mut counters = Vec::new();
        for (index, counter) in found.into_iter().enumerate() {
            let Map::PerfEventArray(array) = object.map(&format!("counter{index}"))? else {
                return Err("a map of counters is of another kind".into());
            };
            counters.push((*counter, array, Vec::new()));
        }
        let hooks = [
            ("stackreel_slice", "sched_switch"),
            ("stackreel_woken", "sched_wakeup"),
            ("stackreel_born", "sched_wakeup_new"),
        ];
        object.attach(&hooks, kernel)?;
        let cut: &mut RawTracePoint = object.program("stackreel_cut")?.try_into()?;
        cut.load()?;
        let cut = cut.fd()?.try_clone()?;

        let overflow = (object.map("overflow")?.try_into()?, FxHashMap::default());
        Ok(Self {
            object,
            cut,
            overflow,
            chosen: plan.chosen.clone(),
            cpus: Vec::new(),
            counters,
            targets: plan.scope.pids().to_vec(),
            wanted: wanted.into(),
            span: Span::default(),
            due: Time(0),
        })
    }

    /// Starts or stops measuring on each CPU.
    fn set_enabled(&self, is_on: bool) -> io::Result<()> {
        self.cpus.iter().try_for_each(|cpu| match syscall::run_on(*cpu, self.cut.as_fd(), is_on.into()) {
            // The CPU has gone offline.
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(()),
            ran => ran,
        })
    }

    fn take_overflow(&mut self) {
        let (sums, taken) = &mut self.overflow;
        // A removal would make the iteration begin again.
        for (process @ [_, pid], bytes) in sums.iter().flatten().collect_vec() {
            let mut slices: Slices = bytemuck::pod_read_unaligned(&bytes);
            let before = taken.insert(process, slices).unwrap_or(Slices::zeroed()).figures;
            // A process's last switch may come after it has left `/proc`, so only sums that stand still are removed.
            if slices.figures != before {
                slices.figures.iter_mut().zip(before).for_each(|(figure, before)| *figure -= before);
                self.span.add(&slices);
            } else if procfs::is_gone(Task::leader(pid as u32)) && sums.remove(&process).is_ok() {
                taken.remove(&process);
            }
        }
    }

    fn report(&mut self, time: Time, reports: &mut Reports) {
        let [averaged, lost] =
            [CATEGORY_AVERAGED, CATEGORY_LOST].map(|category| self.object.lost.take(category));
        if averaged > 0 || self.overflow.1.len() > CROWDED_OVERFLOW {
            self.take_overflow();
        }
        let Span { mut sums, pending, .. } = std::mem::take(&mut self.span);
        for ([born, pid], (name, counts)) in pending {
            let process = sums.process(pid as u32, born);
            process.name =
                String::from_utf8_lossy(name.split(|byte| *byte == 0).next().unwrap_or_default()).into();
            process.counters =
                self.counters.iter().map(|(it, ..)| it.to_string().into()).zip(counts).collect();
        }
        sums.targets = self.targets.clone();
        sums.counters = self.wanted.iter().map(|it| it.to_string().into()).collect();
        (sums.averaged, sums.lost) = (averaged, lost);
        reports.push((time, Report::Event(Event::Scheduled(Box::new(sums)))));
        self.due = Time(time.0 + SPAN_NANOSECONDS);
    }
}

impl Span {
    fn add(&mut self, Slices { process: key @ [born, pid], name, figures, .. }: &Slices) {
        let [on_cpu, runs, queued, waits, preempted, voluntary, io_wait, counts @ ..] = *figures;
        let process = self.sums.process(*pid as u32, *born);
        process.on_cpu.record_sum(on_cpu, runs);
        process.run_queue.record_sum(queued, waits);
        process.preempted += preempted;
        process.voluntary += voluntary;
        process.io_wait += io_wait;
        let pending = self.pending.entry(*key).or_default();
        pending.0 = *name;
        pending.1.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        self.records += 1;
    }
}

impl Sampler for SchedulerSampler {
    fn start(&mut self, _: Start<'_>) -> io::Result<()> {
        self.cpus = self.chosen.online()?;
        for (counter, array, events) in &mut self.counters {
            // The CPU has few counters, so the old events go first.
            events.clear();
            *events = count(*counter, &self.cpus)?;
            for (cpu, event) in self.cpus.iter().zip(events) {
                syscall::set_event(array.fd().as_fd(), *cpu, event.as_fd())?;
            }
        }
        self.set_enabled(true)
    }

    fn is_per_cpu(&self) -> bool {
        true
    }

    fn stop(&mut self) {
        let _ = self.set_enabled(false);
        self.flush();
    }

    fn flush(&mut self) {
        self.due = Time(0);
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.object.as_fd()]
    }

    fn drain(&mut self, now: Time, _: &Processes, reports: &mut Reports) -> Time {
        self.object.drain(now, |record| {
            let mut slices = Slices::zeroed();
            if let Record::Own(_, bytes) = record
                && let Some(room) = bytemuck::bytes_of_mut(&mut slices).get_mut(..bytes.len())
            {
                room.copy_from_slice(bytes);
                self.span.add(&slices);
            }
        });
        if now >= self.due || self.span.records >= MAX_SPAN_RECORDS {
            self.report(Time(now.0 - 1), reports);
        }
        now
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        // Spans have no times of their own, so one from after the end still counts.
        for (time, report) in reports.iter_mut() {
            if matches!(report, Report::Event(Event::Scheduled(_))) {
                *time = end.min(*time);
            }
        }
        self.report(end, reports);
    }
}
