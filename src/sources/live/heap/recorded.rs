//! The sampler that reads what recorders write: the preloaded library, or this process's allocator.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::allocator::AllocatorClaim;
use super::backpressure::Backpressure;
use super::buffer::Buffer;
use super::polling::Poller;
use super::record::{Record, pid_of, weigh};
use super::recorded_frames::RecordedFrames;
use super::report_losses;
use super::rings::{Field, Reader, State};
use crate::linux::clock::now;
use crate::linux::procfs;
use crate::pipeline::{Event, Free, Processes, RawSample, Task, Time, ViewId};
use crate::sources::live::sampling::{Report, Reports, Sampler, Start};

/// Recorders wake nobody, so the buffer is looked at again after this long if it had records.
const BUSY_NANOSECONDS: u64 = 10_000_000;
const HOUSEKEEPING_NANOSECONDS: u64 = 1_000_000_000;
/// A full buffer is empty after far fewer, unless a target keeps filling it.
const MAX_DRAINS: usize = 1024;

const DAMAGED: &str = "a target overwrote the memory that it shares with the profiler, so some of its \
                       allocations and frees are missing, and freed blocks may be shown as live";

/// No more libraries than this are named as unseen.
const MAX_UNSEEN: usize = 32;

/// What the preloaded library has found out about how a process calls its allocator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Binding {
    /// The program's own `malloc` forwards its calls to the library.
    Forwards,
    /// It loads a library that prefers any allocator among its own dependencies.
    Deep,
    /// The library reads its managed frames.
    ReadsFrames,
}

pub(super) struct RecordedSampler {
    /// What has been found, with times and pids, until the probed sampler takes it. `None` without such a sampler.
    pub bindings: Option<Vec<(Time, u32, Binding)>>,
    /// Only where the library is to read managed frames, since no BPF does.
    pub frames: Option<RecordedFrames>,
    backpressure: Option<Backpressure>,
    /// The libraries that have been named as unseen.
    unseen: BTreeSet<Vec<u8>>,
    buffer: Arc<Buffer>,
    reader: Reader,
    view: ViewId,
    interval: u64,
    /// The counts of lost blocks and of lost frees, as last reported.
    lost: [u64; 2],
    /// Only in a run without a side band.
    poller: Option<Poller>,
    /// Only when this process samples itself.
    claim: Option<AllocatorClaim>,
    is_flushing: bool,
    /// How many drains the end of the run has waited for.
    delays: usize,
    deadline: Option<Time>,
    last_housekeeping: Time,
}

fn unseen(library: &[u8]) -> String {
    format!(
        "the allocations and frees of {} are missing: it was loaded with dlmopen or RTLD_DEEPBIND, and could \
         not be led to the allocator that is watched; blocks that it freed are shown as live",
        String::from_utf8_lossy(library)
    )
}

impl RecordedSampler {
    pub(super) fn new(buffer: Arc<Buffer>, view: ViewId, interval: u64) -> Self {
        let rings = buffer.rings();
        Self {
            reader: Reader::new(rings),
            lost: [Field::LostBlocks, Field::LostFrees].map(|field| rings.get(field)),
            bindings: None,
            frames: None,
            backpressure: None,
            unseen: BTreeSet::new(),
            buffer,
            view,
            interval,
            poller: None,
            claim: None,
            is_flushing: false,
            delays: 0,
            deadline: None,
            last_housekeeping: Time(0),
        }
    }

    /// Has it follow the process `root` by itself.
    pub(super) fn polling(mut self, root: u32, claim: Option<AllocatorClaim>) -> Self {
        (self.poller, self.claim) = (Some(Poller::new(root)), claim);
        self
    }

    fn drain_some(&mut self, time: Time, reports: &mut Reports) -> Time {
        let (rings, earlier) = (self.buffer.rings(), reports.len());
        self.frames.iter_mut().for_each(|it| it.publish_layouts(rings));
        let complete = self.reader.drain(rings, time, now, |time, record| {
            self.poller.iter_mut().for_each(|poller| poller.take(time, &record, reports));
            let mut bind =
                |pid, binding| self.bindings.iter_mut().for_each(|it| it.push((time, pid, binding)));
            let report = match record {
                Record::Allocated(block, allocation, managed, stack) => {
                    let values = weigh(allocation.size, self.interval, block);
                    let mut sample = RawSample::new(self.view, time, &values, allocation.stack(stack));
                    self.frames.iter_mut().for_each(|it| it.add_to(&mut sample, pid_of(block), &managed));
                    let task = Some(allocation.task(block));
                    Report::Untrusted(RawSample { task, block: Some(block), ..sample })
                }
                Record::Freed(block, is_temporary) => {
                    Report::Event(Event::Freed(Free { time, pid: pid_of(block), block, is_temporary }))
                }
                Record::ReadsFrames(pid) => return bind(pid, Binding::ReadsFrames),
                Record::Damaged => Report::Warning(DAMAGED.into()),
                Record::Forwards(pid) => return bind(pid, Binding::Forwards),
                Record::DeepBound { pid, is_seen: true, .. } => return bind(pid, Binding::Deep),
                Record::DeepBound { library, .. }
                    if self.unseen.len() < MAX_UNSEEN && self.unseen.insert(library.clone()) =>
                {
                    Report::Warning(unseen(&library))
                }
                _ => return,
            };
            reports.push((time, report));
        });
        self.backpressure.iter().for_each(|it| it.wake(rings));
        // Looking at `/proc` costs a program that profiles itself more than a few records that wait.
        let is_busy = reports.len() - earlier > if self.claim.is_some() { 1000 } else { 0 };
        self.deadline = is_busy.then(|| if complete < time { time } else { Time(time.0 + BUSY_NANOSECONDS) });

        let lost = [Field::LostBlocks, Field::LostFrees].map(|field| rings.get(field));
        let earlier = std::mem::replace(&mut self.lost, lost);
        report_losses([0, 1].map(|it| lost[it].saturating_sub(earlier[it])), complete, self.view, reports);
        let is_housekeeping =
            complete == time && time.0 > self.last_housekeeping.0 + HOUSEKEEPING_NANOSECONDS;
        if is_housekeeping {
            self.last_housekeeping = time;
            rings.reclaim(|pid| procfs::is_gone(Task::leader(pid)));
        }
        if let Some(poller) = &mut self.poller {
            poller.look_at_code(reports);
            if complete == time {
                poller.look_for_exits(now(), is_housekeeping, reports);
            }
        }
        complete
    }

    fn set(&self, state: State) {
        self.buffer.rings().set(Field::State, state as u64);
    }
}

impl Sampler for RecordedSampler {
    fn start(&mut self, _: Start<'_>) -> io::Result<()> {
        if self.interval == 1 && self.backpressure.is_none() {
            self.backpressure = Some(Backpressure::apply(self.buffer.clone())?);
        }
        self.frames.iter_mut().for_each(|it| it.publish_layouts(self.buffer.rings()));
        self.set(State::Sampling);
        Ok(())
    }

    /// Frees are still recorded, or a pause would make leaks.
    fn stop(&mut self) {
        self.set(State::Paused);
    }

    fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    fn flush(&mut self) {
        self.is_flushing = true;
    }

    fn has_backlog(&mut self) -> bool {
        self.delays += 1;
        self.delays < MAX_DRAINS && self.reader.has_backlog(self.buffer.rings())
    }

    fn drain(&mut self, time: Time, _: &Processes, reports: &mut Reports) -> Time {
        let mut complete = self.drain_some(time, reports);
        if std::mem::take(&mut self.is_flushing) {
            for _ in 0..MAX_DRAINS {
                if complete < time {
                    complete = self.drain_some(time, reports);
                }
            }
        }
        complete
    }

    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        self.set(State::Closed);
        self.flush();
        self.drain(end, targets, reports);
    }
}

impl Drop for RecordedSampler {
    fn drop(&mut self) {
        self.set(State::Closed);
    }
}
