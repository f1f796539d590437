//! The sampler that reads what recorders write: the preloaded library, or this process's allocator.

use std::io;
use std::sync::Arc;

use super::allocator::Tenancy;
use super::buffer::Buffer;
use super::lanes::{Field, Reader, Record, State};
use super::polling::Poller;
use super::record::{pid_of, weigh};
use super::{Losses, warning};
use crate::pipeline::{Event, Free, Processes, RawSample, Task, Time, ViewId};
use crate::sources::live::{Report, Reports, Sampler, now};
use crate::sources::perf_event::SideBand;
use crate::sources::procfs;

/// Recorders wake nobody, so the buffer is looked at again after this long if it had records.
const BUSY_NANOSECONDS: u64 = 10_000_000;
const UPKEEP_NANOSECONDS: u64 = 1_000_000_000;
/// A buffer that has been closed is empty after far fewer, unless a target keeps filling it.
const MAX_LAST_DRAINS: usize = 1024;

const DAMAGED: &str = "a target overwrote the memory that it shares with the profiler, so some of its \
                       allocations and frees are missing, and freed blocks may be shown as live";

pub(super) struct RecordedSampler {
    buffer: Arc<Buffer>,
    reader: Reader,
    view: ViewId,
    interval: u64,
    losses: Losses,
    /// There if the recorder is this process's.
    own: Option<(Poller, Tenancy)>,
    is_damaged: bool,
    deadline: Option<Time>,
    kept_up: Time,
}

impl RecordedSampler {
    pub(super) fn new(buffer: Arc<Buffer>, view: ViewId, interval: u64, tenancy: Option<Tenancy>) -> Self {
        let lanes = buffer.lanes();
        Self {
            reader: Reader::new(lanes),
            losses: Losses::since([Field::LostBlocks, Field::LostFrees].map(|field| lanes.get(field))),
            buffer,
            view,
            interval,
            own: tenancy.map(|tenancy| (Poller::new(), tenancy)),
            is_damaged: false,
            deadline: None,
            kept_up: Time(0),
        }
    }

    fn set(&self, state: State) {
        self.buffer.lanes().set(Field::State, state as u64);
    }
}

impl Sampler for RecordedSampler {
    fn start(&mut self, _: u64, _: &[Task], _: &SideBand) -> io::Result<()> {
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

    fn drain(&mut self, time: Time, _: &Processes, reports: &mut Reports) -> Time {
        let (lanes, mut first, mut batch) = (self.buffer.lanes(), None, Reports::new());
        let complete = self.reader.drain(lanes, time, now, |time, record| match record {
            Record::Allocated(block, allocation, stack) => {
                let (task, values) = (allocation.task(block), weigh(allocation.size, self.interval, block));
                if let Some((poller, _)) = &mut self.own {
                    poller.name(time, task, allocation.thread_name(), &mut batch);
                }
                first.get_or_insert(time);
                let sample = RawSample::new(self.view, time, &values, allocation.stack(stack));
                batch.push((
                    time,
                    Report::Claimed(RawSample { task: Some(task), block: Some(block), ..sample }),
                ));
            }
            Record::Freed(block) => {
                batch.push((time, Report::Event(Event::Freed(Free::new(time, pid_of(block), block)))));
            }
            Record::Damaged => {
                batch
                    .extend((!std::mem::replace(&mut self.is_damaged, true)).then(|| warning(time, DAMAGED)));
            }
        });
        if let (Some((poller, _)), Some(first)) = (&mut self.own, first) {
            poller.look_at_code(first, reports);
        }
        // Looking at `/proc` costs a program that profiles itself more than a few records that wait.
        let is_busy = batch.len() > if self.own.is_some() { 1000 } else { 0 };
        self.deadline = is_busy.then(|| if complete < time { time } else { Time(time.0 + BUSY_NANOSECONDS) });
        reports.append(&mut batch);

        let lost = [Field::LostBlocks, Field::LostFrees].map(|field| lanes.get(field));
        self.losses.report(lost, complete, self.view, reports);
        if complete == time && time.0 > self.kept_up.0 + UPKEEP_NANOSECONDS {
            self.kept_up = time;
            lanes.reclaim(|pid| procfs::is_gone(Task::leader(pid)));
            // The last records of a thread that has just ended come with the next drain.
            self.own.iter_mut().for_each(|(poller, _)| poller.look_for_exits(now(), reports));
        }
        complete
    }

    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        self.set(State::Closed);
        for _ in 0..MAX_LAST_DRAINS {
            if self.reader.is_behind(end) {
                self.drain(end, targets, reports);
            }
        }
    }
}

impl Drop for RecordedSampler {
    fn drop(&mut self) {
        self.set(State::Closed);
    }
}
