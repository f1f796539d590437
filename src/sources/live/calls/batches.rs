//! Turns hits into samples. Only some hits come with a stack, and the others borrow one from their call site.

use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::FxHashMap;

use super::probes::Functions;
use super::tracer::Hit;
use crate::pipeline::{
    Histogram, LabelValue, RawSample, RuntimeAddress, Stack, Task, Time, TimedCalls, ViewId,
};
use crate::sources::live::sampling::{Report, Reports};
use crate::sources::live::uprobes::returns;

/// More than the BPF program remembers, so that a stack is here if that takes it to be.
const REMEMBERED_STACKS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Hits that have the same caller at the same depth of the stack mostly have the same stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    pid: u32,
    function: u32,
    address: u64,
    depth: u64,
}

impl Site {
    fn of(Hit { pid, details, .. }: &Hit) -> Self {
        Self { pid: *pid, function: details.cookie.function, address: details.address, depth: details.depth }
    }
}

/// The quick hits of one thread at one site. The slowest is kept apart, so that it can be listed with its time.
struct Batch {
    slowest: Hit,
    others: Histogram,
}

pub(super) struct Batches {
    view: ViewId,
    /// `None` for a tracepoint.
    functions: Option<Functions>,
    slow_nanoseconds: u64,
    stacks: LruCache<Site, RawSample>,
    open: FxHashMap<(Site, u32), Batch>,
}

impl Batches {
    pub(super) fn new(view: ViewId, functions: Option<Functions>, slow_nanoseconds: u64) -> Self {
        let (stacks, open) = (LruCache::sparse(REMEMBERED_STACKS), FxHashMap::default());
        Self { view, functions, slow_nanoseconds, stacks, open }
    }

    pub(super) fn add(&mut self, hit: Hit, stack: Option<RawSample>, reports: &mut Reports) {
        let (site, duration) = (Site::of(&hit), hit.details.duration);
        if let Some(mut stack) = stack {
            // The probe may be in a function that was tail-called, so the leaf is added by its name.
            if let (Stack::Raw(snapshot), Some(_)) = (&mut stack.stack, &self.functions) {
                returns::return_to(snapshot, hit.details.address);
            }
            self.stacks.put(site, stack.clone());
            if let Some(batch) = self.open.remove(&(site, hit.tid)) {
                self.report_batch(batch, reports);
            }
            reports.push((Time(hit.time), Report::Sample(self.sample(&hit, one(duration), stack))));
        } else if duration >= self.slow_nanoseconds {
            self.report_borrowing(&hit, one(duration), reports);
        } else if let Some(batch) = self.open.get_mut(&(site, hit.tid)) {
            let is_slowest = duration >= batch.slowest.details.duration;
            let other = if is_slowest { std::mem::replace(&mut batch.slowest, hit) } else { hit };
            batch.others.record(other.details.duration, 1);
        } else {
            self.open.insert((site, hit.tid), Batch { slowest: hit, others: Histogram::default() });
        }
    }

    /// Reports the hits that have been summed so far.
    pub(super) fn flush(&mut self, reports: &mut Reports) {
        std::mem::take(&mut self.open).into_values().for_each(|batch| self.report_batch(batch, reports));
    }

    fn report_batch(&mut self, Batch { slowest, others }: Batch, reports: &mut Reports) {
        self.report_borrowing(&slowest, one(slowest.details.duration), reports);
        if others.count() > 0 {
            self.report_borrowing(&slowest, others, reports);
        }
    }

    /// If no stack is known for its site, it has only the frame of its caller, and is marked as truncated.
    fn report_borrowing(&mut self, hit: &Hit, durations: Histogram, reports: &mut Reports) {
        let borrowed = self.stacks.get(&Site::of(hit)).cloned().map(|mut stack| {
            stack.labels.insert("stack".into(), LabelValue::Text("borrowed".into()));
            stack
        });
        let stack = borrowed.unwrap_or_else(|| {
            let inside_call = hit.details.address.wrapping_sub(self.functions.is_some().into());
            let frames = Stack::Calls([inside_call, 0].map(RuntimeAddress).into());
            RawSample::new(self.view, Time(hit.time), &[], frames)
        });
        reports.push((Time(hit.time), Report::ReusedStack(stack.time, self.sample(hit, durations, stack))));
    }

    fn sample(&self, hit: &Hit, durations: Histogram, stack: RawSample) -> RawSample {
        let (count, values) = (durations.count(), [durations.count() as i64, durations.sum() as i64]);
        let (task, cpu) = (Some(Task { pid: hit.pid, tid: hit.tid }), Some(hit.cpu));
        let sample = RawSample { view: self.view, time: Time(hit.time), task, cpu, count, ..stack };
        match self.functions.as_ref().and_then(|it| it.get(hit.details.cookie.function as usize)) {
            None => RawSample { values: values[..1].into(), ..sample },
            Some(function) => RawSample {
                values: values[..].into(),
                leaf: Some(function.name.clone()),
                timed_calls: Some(Box::new(TimedCalls::new(function.asked_as.clone(), durations))),
                goroutine: Some(hit.details.goroutine).filter(|it| *it != 0),
                ..sample
            },
        }
    }
}

fn one(duration: u64) -> Histogram {
    let mut durations = Histogram::default();
    durations.record(duration, 1);
    durations
}
