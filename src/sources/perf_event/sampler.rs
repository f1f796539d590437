//! Samples with plain perf events, which copy a fixed amount of stack.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::PERF_CONTEXT_MAX;
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};

use super::ring::Rings;
use super::{PerfEvent, Place, Settings, SideBand};
use crate::formats::perf::Body;
use crate::pipeline::{RawSample, RuntimeAddress, Stack, Task, Time};
use crate::sources::live::{Plan, Report, Reports, Sampler, Scope, cpu_sample};
use crate::sources::procfs::{self, Stat};

/// A record's size has 16 bits, and the other fields need room too.
const MAX_STACK_BYTES: usize = 65_000;
/// The most for one CPU, and for all together.
const RING_BYTES: usize = 8 << 20;
const ALL_RINGS_BYTES: usize = 64 << 20;
/// Stacks are cut shorter if a ring would hold fewer samples than this.
const MIN_SAMPLES_PER_RING: usize = 16;
/// `PROC_PID_INIT_INO` in the kernel.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Which events it takes to see a scope and nothing else, since these copy memory unasked.
enum Reach {
    /// One for each thread, which its children inherit or not.
    Threads {
        inherit: bool,
    },
    Cgroup(OwnedFd),
    Everyone,
}

impl Reach {
    fn places(&self, threads: &[Task]) -> Vec<Place<'_>> {
        match self {
            Self::Threads { inherit } => {
                threads.iter().map(|task| Place::Thread { tid: task.tid, inherit: *inherit }).collect()
            }
            Self::Cgroup(folder) => vec![Place::Cgroup(folder.as_fd())],
            Self::Everyone => vec![Place::Everyone],
        }
    }
}

pub(in crate::sources) struct PerfSampler {
    events: Vec<PerfEvent>,
    rings: Rings,
    reach: Reach,
    stack_bytes: u32,
    pub user_only: bool,
    kernel_stacks: bool,
    /// Where each process's main stack began, read once for each drain.
    stack_ends: FxHashMap<u32, u64>,
    /// Nanoseconds that the events counted, and those of them that samples or losses stand for.
    counted: u64,
    sampled: u64,
    period: u64,
}

impl PerfSampler {
    pub(in crate::sources) fn open(plan: &Plan) -> io::Result<(Self, SideBand)> {
        let threads = plan.scope.threads();
        let reach = match &plan.scope {
            Scope::Thread(_) => Reach::Threads { inherit: false },
            Scope::All if procfs::pid_namespace()? == FIRST_PID_NAMESPACE => Reach::Everyone,
            Scope::Cgroup(cgroup) => {
                let folder = rustix::fs::open(&cgroup.path, OFlags::CLOEXEC, Mode::empty())?;
                // The kernel takes only the hierarchy that has the perf_event controller.
                match PerfEvent::open(Settings::side_band(), Place::Cgroup(folder.as_fd()), plan.cpus[0]) {
                    Ok(_) if procfs::pid_namespace()? == FIRST_PID_NAMESPACE => Reach::Cgroup(folder),
                    _ => Reach::Threads { inherit: true },
                }
            }
            _ => Reach::Threads { inherit: true },
        };
        let side_band = SideBand::open(&reach.places(&threads), plan)?;
        let bytes = (ALL_RINGS_BYTES / plan.cpus.len().next_power_of_two()).clamp(1 << 20, RING_BYTES);
        let rings = Rings::new(&plan.cpus, bytes, |bytes| bytes / 8)?;
        let stack_bytes = plan.stack_bytes.min(MAX_STACK_BYTES).min(rings.bytes / MIN_SAMPLES_PER_RING);
        let own = Place::Thread { tid: std::process::id(), inherit: false };
        let sampler = Self {
            events: Vec::new(),
            rings,
            reach,
            stack_bytes: (stack_bytes / 8 * 8) as u32,
            user_only: PerfEvent::open(Settings::timer(plan.period), own, plan.cpus[0]).is_err(),
            kernel_stacks: plan.kernel_stacks,
            stack_ends: FxHashMap::default(),
            counted: 0,
            sampled: 0,
            period: plan.period,
        };
        Ok((sampler, side_band))
    }

    fn settings(&self) -> Settings {
        Settings::timer(self.period)
            .with_stack(self.stack_bytes)
            .with_kernel_stack(self.kernel_stacks)
            .user_only(self.user_only)
    }
}

impl Sampler for PerfSampler {
    fn name(&self) -> &'static str {
        "perf"
    }

    fn start(&mut self, period: u64, threads: &[Task], _: &SideBand) -> io::Result<()> {
        self.period = period;
        for place in self.reach.places(threads) {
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

    fn drain(&mut self, now: Time, reports: &mut Reports) -> Time {
        let layout = self.settings().layout();
        self.stack_ends.clear();
        self.rings.drain(&layout, |record| {
            let time = Time(record.time.unwrap_or_default());
            let report = match record.body {
                Body::Sample(mut sample) => {
                    let (task, period) = (sample.task.unwrap_or_default(), sample.period.unwrap_or_default());
                    // The kernel copies on past the main stack, into the environment.
                    let end = self.stack_ends.entry(task.pid);
                    let end = *end.or_insert_with(|| Stat::of(task).map_or(0, |stat| stat.start_stack));
                    let live = sample.x86_stack_pointer(&layout).and_then(|sp| end.checked_sub(sp));
                    sample.stack =
                        live.and_then(|live| sample.stack.get(..live as usize)).unwrap_or(sample.stack);
                    let snapshot = sample.x86_snapshot(&layout);
                    self.sampled += period;
                    let stack = snapshot.map_or(Stack::Absent, |snapshot| Stack::Raw(Box::new(snapshot)));
                    let kernel =
                        sample.chain.iter().filter(|word| *word < PERF_CONTEXT_MAX).map(RuntimeAddress);
                    let sample = cpu_sample(time, task, sample.cpu.unwrap_or_default(), period, stack);
                    Report::Sample(RawSample { kernel: kernel.collect(), ..sample })
                }
                Body::Lost(samples) => {
                    self.sampled += samples * self.period;
                    Report::Lost(samples)
                }
                Body::Throttled => Report::Throttled,
                _ => return,
            };
            reports.push((time, report));
        });
        now
    }

    fn shortfall(&self) -> Option<String> {
        let missing = self.counted.saturating_sub(self.sampled);
        // A whole CPU's clock counts its idle time too.
        if !matches!(self.reach, Reach::Threads { .. }) || missing < (self.counted / 20).max(10 * self.period)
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
