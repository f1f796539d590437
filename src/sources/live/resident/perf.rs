//! Samples page faults with plain perf events, which need no privileges.
//!
//! They copy a stack before anything can look at the address, so the kernel is asked for a rate and not for
//! every fault. Slow growth and huge pages are then seen whole, and fast growth by one fault in many.

use std::io;
use std::os::fd::BorrowedFd;

use super::change::{GROUP_PAGES, MemoryChange, PageChooser, Touch, Traced, Tracer};
use crate::formats::perf::{Body, Layout, Sample};
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::{Rings, Settings};
use crate::linux::procfs;
use crate::pipeline::{Arch, RawSample, Stack, Task, Time, ViewId};
use crate::sources::live::sampling::perf_scope::{PerfScope, ScopeEvents, is_user_only, try_event};
use crate::sources::live::sampling::{Plan, Report, Reports};

/// Samples for each second that a thread runs.
const RATE: u64 = 2000;
const MAX_STACK_BYTES: usize = 32 << 10;
/// The kernel maps nothing else this close below the main stack.
const MAIN_STACK_BYTES: u64 = 128 << 20;
/// The most for one CPU, and for all together. The rest of what a user may lock is left to other modes.
const RING_BYTES: usize = 2 << 20;
const ALL_RINGS_BYTES: usize = 32 << 20;
/// Stacks are cut shorter if a ring would hold fewer samples than this.
const MIN_SAMPLES_PER_RING: usize = 32;

pub(super) struct PerfTracer {
    events: ScopeEvents,
    settings: Settings,
    cpus: ChosenCpus,
    chooser: PageChooser,
    view: ViewId,
}

impl PerfTracer {
    pub(super) fn open(plan: &Plan, view: ViewId, chooser: PageChooser) -> io::Result<Self> {
        let bytes = (ALL_RINGS_BYTES / plan.cpus.len().next_power_of_two()).clamp(256 << 10, RING_BYTES);
        let rings = Rings::new(&plan.cpus, bytes, |bytes| bytes / 8)?;
        let stack_bytes = plan.stack_bytes.min(MAX_STACK_BYTES).min(rings.bytes / MIN_SAMPLES_PER_RING);
        let most = procfs::kernel_setting("perf_event_max_sample_rate").and_then(|it| it.try_into().ok());
        let settings = Settings::some_minor_faults(RATE.min(most.unwrap_or(RATE)))
            .with_stack((stack_bytes / 8 * 8) as u32, false)
            .user_only(is_user_only(plan));
        let settings =
            try_event(settings.with_page_size(), plan).map_or(settings, |()| settings.with_page_size());
        let events = ScopeEvents { opened: Vec::new(), rings, scope: PerfScope::of(plan)? };
        Ok(Self { events, settings, cpus: plan.chosen.clone(), chooser, view })
    }
}

/// A sample stands for `period` faults. One that stands for less than a group is kept only with the chance that
/// makes it stand for a whole one, so that memory is bounded as with eBPF.
fn touch(chooser: PageChooser, mut sample: Sample<'_>, layout: &Layout, at: (ViewId, Time)) -> Option<Touch> {
    let (address, faults) = (sample.address?, sample.period?);
    let is_huge = sample.rest.u64() == Some(chooser.huge_page_bytes());
    if !is_huge && chooser.rank(address) >= faults {
        return None;
    }
    let pages = if is_huge { GROUP_PAGES } else { faults.max(GROUP_PAGES) };
    // perf's copy has a fixed size, and can run past the main stack into the environment.
    let (task, sp) = (sample.task?, sample.stack_pointer(layout, Arch::HOST).unwrap_or(0));
    let live = procfs::Stat::of(task).and_then(|stat| stat.start_stack.checked_sub(sp));
    sample.stack = live.and_then(|live| sample.stack.get(..live as usize)).unwrap_or(sample.stack);
    let stack = sample.snapshot(layout, Arch::HOST).map_or(Stack::Absent, |it| Stack::Raw(Box::new(it)));
    let raw = RawSample::new(at.0, at.1, &[(pages * chooser.page_bytes) as i64], stack);
    Some(Touch {
        sample: RawSample { task: Some(task), cpu: sample.cpu, ..raw },
        pages: chooser.pages(address, is_huge),
        unsampled_huge_pages: if is_huge { faults.saturating_sub(1) } else { 0 },
        identity: None,
        program_break: 0,
        stack_end: sp
            .saturating_add(live.filter(|it| *it < MAIN_STACK_BYTES).unwrap_or(sample.stack.len() as u64)),
    })
}

impl Tracer for PerfTracer {
    fn sees_calls(&self) -> bool {
        false
    }

    fn start(&mut self, threads: &[Task]) -> io::Result<()> {
        self.events.open(self.settings, &self.cpus.online()?, threads)
    }

    fn stop(&mut self) {
        self.events.opened.clear();
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.events.rings.descriptors().collect()
    }

    fn drain(&mut self, now: Time, traced: &mut Vec<Traced>, reports: &mut Reports) -> Time {
        let layout = self.settings.layout();
        self.events.rings.drain(&layout, |time, body| {
            let (pid, change) = match body {
                Body::Sample(sample) => {
                    let Some(touch) = touch(self.chooser, sample, &layout, (self.view, time)) else { return };
                    (touch.sample.task.unwrap_or_default().pid, MemoryChange::Touched(touch.into()))
                }
                Body::Forked { task, parent } if task.pid != parent.pid => {
                    (parent.pid, MemoryChange::Forked(task.pid))
                }
                Body::Named { task, by_exec: true, .. } => (task.pid, MemoryChange::Exec),
                Body::Lost(samples) => return reports.push((time, Report::Lost(self.view, samples))),
                _ => return,
            };
            traced.push(Traced { time, pid, change, counts: None });
        });
        now
    }
}
