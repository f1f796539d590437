//! Samples with plain perf events, which copy a fixed amount of stack.

use std::io;
use std::os::fd::BorrowedFd;

use perf_event_open_sys::bindings::PERF_CONTEXT_MAX;
use rustc_hash::{FxHashMap, FxHashSet};

use super::steal::{Charged, Unchecked};
use crate::formats::perf::Body;
use crate::linux::clock;
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::{Counter, PerfEvent, Rings, Settings};
use crate::linux::procfs::{self, Stat};
use crate::pipeline::{Arch, Event, Processes, RawSample, RuntimeAddress, Stack, Task, Time, ViewId};
use crate::sources::live::sampling::perf_scope::{PerfScope, is_user_only};
use crate::sources::live::sampling::{Plan, Report, Reports, Sampler, SideRings};

/// A record's size has 16 bits, and the other fields need room too.
const MAX_STACK_BYTES: usize = 65_000;
/// The most for one CPU, and for all together.
const RING_BYTES: usize = 8 << 20;
const ALL_RINGS_BYTES: usize = 64 << 20;
/// Stacks are cut shorter if a ring would hold fewer samples than this.
const MIN_SAMPLES_PER_RING: usize = 16;

pub(crate) struct PerfSampler {
    view: ViewId,
    /// What triggers samples, if not time on the CPU.
    counter: Option<Counter>,
    events: Vec<PerfEvent>,
    rings: Rings,
    cpus: ChosenCpus,
    scope: PerfScope,
    charged: Charged,
    unchecked: Unchecked,
    stack_bytes: u32,
    user_only: bool,
    kernel_stacks: bool,
    /// Where each process's main stack began, read once for each drain.
    stack_ends: FxHashMap<u32, u64>,
    /// The nanoseconds that the events counted, and the part that samples or reported losses account for.
    counted: u64,
    sampled: u64,
    period: u64,
}

impl PerfSampler {
    pub(crate) fn open(plan: &Plan, view: ViewId, counter: Option<Counter>) -> io::Result<Self> {
        let bytes = (ALL_RINGS_BYTES / plan.cpus.len().next_power_of_two()).clamp(1 << 20, RING_BYTES);
        Self::with_rings(plan, view, counter, bytes)
    }

    /// Its ring for each CPU has at most `bytes`, a power of two.
    pub(crate) fn with_rings(
        plan: &Plan,
        view: ViewId,
        counter: Option<Counter>,
        bytes: usize,
    ) -> io::Result<Self> {
        let rings = Rings::new(&plan.cpus, bytes, |bytes| bytes / 8)?;
        let stack_bytes = plan.stack_bytes.min(MAX_STACK_BYTES).min(rings.bytes / MIN_SAMPLES_PER_RING);
        Ok(Self {
            view,
            counter,
            events: Vec::new(),
            rings,
            cpus: plan.chosen.clone(),
            scope: PerfScope::of(plan)?,
            charged: Charged::default(),
            unchecked: Unchecked::new(procfs::busy_and_stolen_ticks()),
            stack_bytes: (stack_bytes / 8 * 8) as u32,
            user_only: is_user_only(plan),
            kernel_stacks: plan.kernel_stacks,
            stack_ends: FxHashMap::default(),
            counted: 0,
            sampled: 0,
            period: plan.period,
        })
    }

    fn settings(&self) -> Settings {
        Settings::trigger(self.counter, self.period)
            .with_stack(self.stack_bytes)
            .with_kernel_stack(self.kernel_stacks)
            .user_only(self.user_only)
    }
}

impl Sampler for PerfSampler {
    fn has_rate(&self) -> bool {
        true
    }

    fn start(&mut self, period: u64, threads: &[Task], _: &dyn SideRings) -> io::Result<()> {
        self.period = period;
        self.rings.cover(&self.cpus.online()?)?;
        let pids: FxHashSet<_> = threads.iter().map(|task| task.pid).collect();
        self.charged.0 =
            pids.into_iter().filter_map(|pid| Some((pid, clock::process_cpu_time(pid)?))).collect();
        for place in self.scope.places(threads) {
            self.events.extend(self.rings.open(self.settings(), place)?);
        }
        Ok(())
    }

    fn stop(&mut self) {
        for event in self.events.drain(..) {
            self.counted += event.disable().and_then(|()| event.count()).unwrap_or(0);
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors().collect()
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let (layout, mut taken) = (self.settings().layout(), Reports::new());
        self.stack_ends.clear();
        self.rings.drain(&layout, |record| {
            let time = Time(record.time.unwrap_or_default());
            let report = match record.body {
                Body::Sample(mut sample) => {
                    let (task, period) = (sample.task.unwrap_or_default(), sample.period.unwrap_or_default());
                    // Trim perf's fixed-size copy, which can run past the main stack into the environment.
                    let end = self.stack_ends.entry(task.pid);
                    let end = *end.or_insert_with(|| Stat::of(task).map_or(0, |stat| stat.start_stack));
                    let live = sample.stack_pointer(&layout, Arch::HOST).and_then(|sp| end.checked_sub(sp));
                    sample.stack =
                        live.and_then(|live| sample.stack.get(..live as usize)).unwrap_or(sample.stack);
                    let snapshot = sample.snapshot(&layout, Arch::HOST);
                    self.sampled += period;
                    let stack = snapshot.map_or(Stack::Absent, |snapshot| Stack::Raw(Box::new(snapshot)));
                    let kernel =
                        sample.chain.iter().filter(|word| *word < PERF_CONTEXT_MAX).map(RuntimeAddress);
                    Report::Sample(RawSample {
                        task: Some(task),
                        cpu: sample.cpu,
                        kernel: kernel.collect(),
                        ..RawSample::new(self.view, time, &[period as i64], stack)
                    })
                }
                Body::Lost(samples) => {
                    self.sampled += samples * self.period;
                    Report::Lost(self.view, samples)
                }
                Body::Throttled => Report::Throttled,
                _ => return,
            };
            taken.push((time, report));
        });
        if self.counter.is_none() {
            self.charged.0.retain(|pid, _| targets.is_running(*pid));
            self.leave_out_stolen(&mut taken);
        }
        reports.extend(taken);
        now
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        let shortfall = self.shortfall().filter(|_| self.counter.is_none());
        let warnings = shortfall.into_iter().chain(self.unchecked.warning(procfs::busy_and_stolen_ticks()));
        reports.extend(warnings.map(|text| (end, Report::Event(Event::Warning(text)))));
    }
}

impl PerfSampler {
    fn leave_out_stolen(&mut self, taken: &mut Reports) {
        let task_of = |report: &Report| if let Report::Sample(sample) = report { sample.task } else { None };
        let mut by_pid = FxHashMap::<_, (u64, FxHashSet<u32>)>::default();
        for Task { pid, tid } in taken.iter().filter_map(|(_, report)| task_of(report)) {
            let (samples, threads) = by_pid.entry(pid).or_default();
            *samples += 1;
            threads.insert(tid);
        }
        let verdicts = by_pid.into_iter().filter_map(|(pid, (samples, threads))| {
            // Per-CPU timers are not checked, since their samples can exceed a process's clock by chance.
            let clock = matches!(self.scope, PerfScope::Threads { .. })
                .then(|| clock::process_cpu_time(pid))
                .flatten();
            self.unchecked.count(samples, clock.is_some());
            Some((pid, self.charged.admit(pid, clock?, (samples, threads.len() as u64), self.period)))
        });
        let mut verdicts: FxHashMap<_, _> = verdicts.collect();
        taken.retain(|(_, report)| {
            task_of(report).and_then(|it| verdicts.get_mut(&it.pid)?.next()) != Some(false)
        });
    }

    /// A warning about CPU time that perf counted but never sampled, if that is significant.
    fn shortfall(&self) -> Option<String> {
        let missing = self.counted.saturating_sub(self.sampled);
        // There is no comparison for whole CPUs, whose clocks count idle time too.
        if !matches!(self.scope, PerfScope::Threads { .. })
            || missing < (self.counted / 20).max(10 * self.period)
        {
            return None;
        }
        let kernel =
            if self.user_only { "time in the kernel, which this user may not sample, and " } else { "" };
        Some(format!(
            "{} of the target's {} ms on the CPU are not in the profile: plain perf events miss {kernel}\
             what a thread runs after its last sample; the eBPF source, as root, misses nothing",
            missing / 1_000_000,
            self.counted / 1_000_000,
        ))
    }
}
