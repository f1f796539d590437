//! Samples with plain perf events, which copy a fixed amount of stack.

use std::io;
use std::os::fd::BorrowedFd;

use perf_event_open_sys::bindings::PERF_CONTEXT_MAX;
use rustc_hash::{FxHashMap, FxHashSet};

use super::steal::{Charged, Unchecked};
use crate::formats::perf::Body;
use crate::linux::clock;
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::{Counter, Rings, Settings};
use crate::linux::procfs::{self, Stat};
use crate::pipeline::warning::unsampled_time;
use crate::pipeline::{Arch, Processes, RawSample, RuntimeAddress, Stack, Task, Time, ViewId};
use crate::sources::live::sampling::perf_scope::{PerfScope, ScopeEvents, is_user_only};
use crate::sources::live::sampling::{Plan, Report, Reports, Sampler, Start, stackless};

/// A record's size has 16 bits, and the other fields need room too.
const MAX_STACK_BYTES: usize = 65_000;
/// The most for one CPU, and for all together.
const RING_BYTES: usize = 8 << 20;
const ALL_RINGS_BYTES: usize = 64 << 20;
/// Stacks are cut shorter if a ring would hold fewer samples than this.
const MIN_SAMPLES_PER_RING: usize = 16;

#[derive(Default)]
pub(crate) struct PerfSampler {
    view: ViewId,
    /// What triggers samples, if not time on the CPU.
    counter: Option<Counter>,
    events: ScopeEvents,
    cpus: ChosenCpus,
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
    /// Its ring for each CPU has at most `bytes`, which is a power of two, and by default is large.
    pub(crate) fn open(
        plan: &Plan,
        view: ViewId,
        counter: Option<Counter>,
        bytes: Option<usize>,
    ) -> io::Result<Self> {
        let share = (ALL_RINGS_BYTES / plan.cpus.len().next_power_of_two()).clamp(1 << 20, RING_BYTES);
        let rings = Rings::new(&plan.cpus, bytes.unwrap_or(share), |bytes| bytes / 8)?;
        let stack_bytes = plan.stack_bytes.min(MAX_STACK_BYTES).min(rings.bytes / MIN_SAMPLES_PER_RING);
        Ok(Self {
            view,
            counter,
            events: ScopeEvents { opened: Vec::new(), rings, scope: PerfScope::of(plan)? },
            cpus: plan.chosen.clone(),
            unchecked: Unchecked::new(procfs::busy_and_stolen_ticks()),
            stack_bytes: (stack_bytes / 8 * 8) as u32,
            user_only: is_user_only(plan),
            kernel_stacks: plan.kernel_stacks,
            period: plan.period,
            ..Self::default()
        })
    }

    fn settings(&self) -> Settings {
        Settings::trigger(self.counter, self.period)
            .exclude_idle(self.counter.is_none())
            .with_stack(self.stack_bytes, self.kernel_stacks)
            .user_only(self.user_only)
    }
}

impl Sampler for PerfSampler {
    fn has_rate(&self) -> bool {
        true
    }

    fn start(&mut self, Start { period, threads, .. }: Start<'_>) -> io::Result<()> {
        self.period = period;
        let pids: FxHashSet<_> = threads.iter().map(|task| task.pid).collect();
        self.charged.0 =
            pids.into_iter().filter_map(|pid| Some((pid, clock::process_cpu_time(pid)?))).collect();
        self.events.open(self.settings(), &self.cpus.online()?, threads)
    }

    fn stop(&mut self) {
        for event in self.events.opened.drain(..) {
            self.counted += event.disable().and_then(|()| event.count()).unwrap_or(0);
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.events.rings.descriptors().collect()
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let (layout, mut taken) = (self.settings().layout(), Reports::new());
        self.stack_ends.clear();
        self.events.rings.drain(&layout, |time, body| {
            let report = match body {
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
                    let raw = stackless(self.view, time, task, &[period as i64]);
                    Report::Sample(RawSample { cpu: sample.cpu, stack, kernel: kernel.collect(), ..raw })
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
        reports.extend(warnings.map(|text| (end, Report::Warning(text))));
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
            let clock = self.events.scope.is_per_thread().then(|| clock::process_cpu_time(pid)).flatten();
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
        if !self.events.scope.is_per_thread() || missing < (self.counted / 20).max(10 * self.period) {
            return None;
        }
        let kernel =
            if self.user_only { "time in the kernel, which this user may not sample, and " } else { "" };
        let cause = format!(
            "plain perf events miss {kernel}what a thread runs after its last sample; the eBPF source, as root, \
             misses nothing"
        );
        Some(unsampled_time(missing / 1_000_000, self.counted / 1_000_000, cause))
    }
}
