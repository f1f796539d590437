//! The sampler of waits with eBPF. It clips each wait to the time during which the run is recording.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::futex_wait;
use super::previews::Previews;
use super::tracer::{Ended, PARKED_ON_DISTANCE, WaitTracer};
use super::wait::{Amount, Cause, FutexTrace, WaitViews};
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::linux::memory::read_exactly;
use crate::linux::procfs::{State, SystemCall};
use crate::pipeline::{End, Event, Processes, RawSample, Stack, Task, Time, ViewId};
use crate::sources::live::sampling::{LiveError, Plan, Report, Reports, Sampler, Start, stackless};
use crate::sources::live::threads::ThreadReader;

const HOUSEKEEPING_NANOSECONDS: u64 = 1_000_000_000;

const CATEGORY_WAITS: u32 = 0;
const CATEGORY_LOCKS: u32 = 1;

pub(crate) struct TracedWaits {
    views: WaitViews,
    tracer: WaitTracer,
    reader: ThreadReader,
    previews: Previews,
    /// When recording last began, and when it stopped if it has.
    opened: Time,
    closed: Option<Time>,
    end: Time,
    /// The unfinished waits that a sweep has reported: when each began, and up to when it was charged.
    swept: FxHashMap<Task, (Time, Time)>,
    last_sweep: Time,
    last_housekeeping: Time,
    /// What the next drain hands on.
    ready: Reports,
}

impl TracedWaits {
    pub(crate) fn open(plan: &Plan, kernel: &Kernel, views: WaitViews) -> Result<Self, LiveError> {
        let tracer = WaitTracer::open(plan, kernel, views);
        Ok(Self {
            views,
            tracer: tracer.map_err(LiveError::Ebpf)?,
            reader: ThreadReader::open(plan, Some(kernel))?,
            previews: Previews::default(),
            opened: Time(0),
            closed: Some(Time(0)),
            end: Time(u64::MAX),
            swept: FxHashMap::default(),
            last_sweep: Time(0),
            last_housekeeping: Time(0),
            ready: Reports::new(),
        })
    }

    /// The part of a wait that is not charged yet. Only its first part adds to the number of waits.
    fn amount(&self, task: Task, since: Time, until: Time, scale: f64) -> Amount {
        let charged = self.swept.get(&task).filter(|(began, _)| *began == since).map(|(_, charged)| *charged);
        let from = charged.unwrap_or(since).max(self.opened);
        let length = until.min(self.closed.unwrap_or(until)).min(self.end).0.saturating_sub(from.0);
        let waits = if charged.is_some() { 0 } else { scale.round() as u64 };
        Amount { waits, nanoseconds: (length as f64 * scale).round() as u64 }
    }

    fn report(&self, waits: Vec<Ended>, reports: &mut Reports) {
        for Ended { since, until, scale, cause, mut sample } in waits {
            let amount = self.amount(sample.task.unwrap_or_default(), since, until, scale);
            sample.time = sample.time.min(self.end);
            self.views.report(sample, &cause, amount, reports);
        }
    }

    /// Charges the unfinished waits up to `time`. The kernel reports those that end during the sweep.
    fn sweep(&mut self, time: Time) -> io::Result<()> {
        let before = self.tracer.blocked()?;
        let snapshots = self.reader.read(&before.keys().copied().collect::<Vec<_>>());
        let mut snapshots: FxHashMap<_, _> = snapshots.into_iter().map(|it| (it.task, it)).collect();
        self.swept.retain(|_, (_, charged)| *charged >= self.last_sweep);
        self.last_sweep = time;
        for (task, blocked) in self.tracer.blocked()? {
            let (since, state) = (Time(blocked.since), State::numbered(blocked.state as u32));
            if before.get(&task) != Some(&blocked) || since >= time {
                continue;
            }
            let snapshot = snapshots.remove(&task);
            let call = snapshot.as_ref().and_then(|it| it.status.call);
            let parked_on = self.views.mutex.and_then(|_| parked_on(task, call?)).unwrap_or(0);
            let cause = Cause {
                state,
                call,
                waker: None,
                trace: FutexTrace { since, end: End::NotWoken, parked_on },
            };
            let place = snapshot
                .map_or_else(|| stackless(ViewId(0), time, task, &[]), |it| it.into_sample(ViewId(0), &[]));
            let place = RawSample { time: time.min(self.end), task: Some(task), ..place };
            self.views.report(place, &cause, self.amount(task, since, time, 1.0), &mut self.ready);
            self.swept.insert(task, (since, time));
        }
        Ok(())
    }

    fn sweep_or_warn(&mut self, time: Time) {
        let failure = self.sweep(time).err().map(|error| format!("waits that go on are missing: {error}"));
        let time = time.min(self.end);
        self.ready.extend(
            failure.map(|it| (time, Report::Warning(it))).into_iter().chain(self.reader.warning(time)),
        );
    }

    /// The time of lost samples is known, although their threads and stacks are not.
    fn report_losses(&mut self, time: Time, reports: &mut Reports) {
        let WaitViews { off_cpu, mutex, holders, .. } = self.views;
        for (category, view, twin) in [(CATEGORY_WAITS, off_cpu, None), (CATEGORY_LOCKS, mutex, holders)] {
            let Some(view) = view else { continue };
            self.tracer.object.report_lost(category, view, reports);
            let lost = self.tracer.lost_time.take(category) as i64;
            let values: &[i64] = if category == CATEGORY_WAITS { &[lost] } else { &[0, lost] };
            for view in [view].into_iter().chain(twin).filter(|_| lost > 0) {
                let sample = RawSample { count: 0, ..RawSample::new(view, time, values, Stack::Absent) };
                reports.push((time, Report::Event(Event::Sample(sample))));
            }
        }
    }
}

/// The address that a thread in `call` is parked on, if its futex is one of parking_lot's.
fn parked_on(task: Task, call: SystemCall) -> Option<u64> {
    let (futex, mut word) = (futex_wait(call).filter(|it| it.expected == 1)?.address?, [0; 8]);
    read_exactly(task.tid, futex.wrapping_sub(PARKED_ON_DISTANCE), &mut word)
        .map(|()| u64::from_le_bytes(word))
}

impl Sampler for TracedWaits {
    fn start(&mut self, start: Start<'_>) -> io::Result<()> {
        (self.opened, self.closed, self.end) = (now(), None, start.end);
        self.tracer.record(Some(self.opened))
    }

    fn stop(&mut self) {
        self.closed = Some(now());
        self.sweep_or_warn(self.closed.unwrap_or_default());
        // Whatever the kernel still reports lies after the stop, and so gets no weight.
        let _ = self.tracer.record(None);
    }

    fn skip_process(&mut self, pid: u32, is_skipped: bool) {
        self.tracer.object.exclude(pid, is_skipped);
    }

    fn flush(&mut self) {
        if self.closed.is_none() {
            self.sweep_or_warn(now());
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.tracer.object.as_fd()]
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        reports.append(&mut self.ready);
        let mut waits = Vec::new();
        let complete = self.tracer.drain(now, &mut waits, reports);
        self.report(waits, reports);
        self.report_losses(now.min(self.end), reports);
        if self.closed.is_none() {
            self.previews.look(now, targets, (&mut self.tracer, &mut self.reader), reports);
        }
        if now.0 > self.last_housekeeping.0 + HOUSEKEEPING_NANOSECONDS {
            self.last_housekeeping = now;
            let alive: Vec<_> = targets.running().collect();
            self.reader.retain(&alive);
            let alive: FxHashSet<_> = alive.into_iter().collect();
            self.tracer.retain(|task| alive.contains(&task));
        }
        complete
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        let mut waits = Vec::new();
        self.tracer.give_up(Time(u64::MAX), end, &mut waits);
        self.report(waits, reports);
    }
}
