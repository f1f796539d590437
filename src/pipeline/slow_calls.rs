//! Keeps only the samples that were taken inside slow calls.
//!
//! A call is known to be slow only when it returns, which is after the samples inside it. So events are held back,
//! in their order, until the recording ends or they take too much memory.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::waits::{End, Futex, LOCK_LABEL, WAITER_LABEL, is_parked};
use super::{BoxError, Control, Event, Flow, LabelValue, RawSample, Source, Task, Time, View};

const MAX_HELD_BYTES: usize = 128 << 20;
/// A call is forgotten once the events that have been passed on are this much later than its end.
const MEMORY: Duration = Duration::from_secs(1);

const NO_CALLS: &str =
    "slow calls are asked for, but the recording has no timed calls; record with --calls FUNCTION";
const BEGAN_EARLIER: &str = "some slow calls began before the oldest sample that was still held back, so their beginnings are missing";
const SUMMED: &str = "some calls that were slow enough are left out, since calls under 1 ms were recorded as sums; \
                      give --slower-than to `record` to keep them apart";

/// What runs a call. A goroutine changes threads, and its thread runs others while it waits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Runner {
    Thread(Task),
    Goroutine { pid: u32, address: u64 },
}

impl Runner {
    /// Those whose calls `sample` may be inside, the most specific first.
    fn all_of(sample: &RawSample) -> impl Iterator<Item = Self> {
        let Task { pid, tid } = sample.task.unwrap_or_default();
        // The holder of a lock is of interest if it held up a slow call.
        let tid = match sample.labels.get(WAITER_LABEL) {
            Some(LabelValue::Number(waiter)) => *waiter as u32,
            _ => tid,
        };
        let goroutine = sample.goroutine.map(|address| Self::Goroutine { pid, address });
        // A parked task is only listed under a thread, and is no part of that thread's calls.
        goroutine.into_iter().chain((!is_parked(&sample.labels)).then_some(Self::Thread(Task { pid, tid })))
    }
}

/// Whether a `sample` from outside the slow calls is needed to tell who held a lock inside them, as the wait of the
/// thread that was next in the queue is. If so, it is marked so that it counts in no view.
fn keep_for_holders(sample: &mut RawSample) -> bool {
    match sample.futex.as_deref_mut() {
        Some(Futex::Release { .. }) => true,
        Some(Futex::Wait(wait)) if wait.holders.is_some() && sample.labels.contains_key(LOCK_LABEL) => {
            wait.is_unreported = true;
            matches!(wait.end, End::Woken { .. })
        }
        _ => false,
    }
}

#[derive(Default)]
struct Recording {
    has_calls: bool,
    /// Each with the bytes that it took when it came. That changes later, as pieces of stack are shared.
    held: VecDeque<(Event, usize)>,
    held_bytes: usize,
    /// The times of each runner's slow calls, rising, and without those that lie within others.
    spans: FxHashMap<Runner, Vec<RangeInclusive<Time>>>,
    /// The time of the latest sample that was dropped.
    dropped: Option<Time>,
    pruned: Time,
    warned: Vec<&'static str>,
}

impl Recording {
    fn warn(&mut self, text: &'static str, events: &mut Vec<Event>) {
        if !self.warned.contains(&text) {
            self.warned.push(text);
            events.push(Event::Warning(text.into()));
        }
    }

    fn add_slow_call(&mut self, call: &RawSample, start: Time) {
        let Some(runner) = Runner::all_of(call).next() else { return };
        let spans = self.spans.entry(runner).or_default();
        while spans.pop_if(|span| *span.start() >= start).is_some() {}
        spans.push(start..=call.time);
    }

    fn is_inside(&self, sample: &RawSample) -> bool {
        Runner::all_of(sample).filter_map(|runner| self.spans.get(&runner)).any(|spans| {
            let next = spans.partition_point(|span| *span.end() < sample.time);
            spans.get(next).is_some_and(|span| span.contains(&sample.time))
        })
    }

    /// Passes events on, or drops them, until those that are left take at most `bytes`.
    fn release(&mut self, bytes: usize, events: &mut Vec<Event>) {
        while self.held_bytes > bytes
            && let Some((mut event, footprint)) = self.held.pop_front()
        {
            self.held_bytes -= footprint;
            match &mut event {
                Event::Sample(sample) if !self.is_inside(sample) => {
                    self.dropped = self.dropped.max(Some(sample.time));
                    if !keep_for_holders(sample) {
                        continue;
                    }
                }
                &mut Event::Tick(now) if now > self.pruned.after(MEMORY) => {
                    self.pruned = now;
                    self.spans.retain(|_, spans| {
                        spans.retain(|span| span.end().after(MEMORY) > now);
                        !spans.is_empty()
                    });
                }
                _ => {}
            }
            events.push(event);
        }
    }
}

/// A source with only what happened inside the timed calls that took longer than a threshold.
pub(crate) struct SlowCalls {
    source: Box<dyn Source>,
    threshold: Duration,
    recording: Recording,
    /// Whether a snapshot is about to be made, which must not wait for calls to end.
    must_flush: bool,
}

impl SlowCalls {
    pub(crate) fn new(source: Box<dyn Source>, threshold: Duration) -> Self {
        Self { source, threshold, recording: Recording::default(), must_flush: false }
    }

    fn take(&mut self, event: Event, events: &mut Vec<Event>) -> Result<(), BoxError> {
        let recording = &mut self.recording;
        match &event {
            Event::Start(_) => {
                std::mem::take(recording).release(0, events);
                events.push(event);
                return Ok(());
            }
            Event::View(_) | Event::Warning(_) => {
                recording.has_calls |= matches!(&event, Event::View(view) if view.name == View::CALLS);
                events.push(event);
                return Ok(());
            }
            Event::Sample(_) if !recording.has_calls => return Err(NO_CALLS.into()),
            Event::Sample(sample @ RawSample { timed_calls: Some(calls), .. }) => {
                if Duration::from_nanos(calls.durations.max()) <= self.threshold {
                    return Ok(());
                }
                let Some(start) = sample.call_start() else {
                    recording.warn(SUMMED, events);
                    return Ok(());
                };
                if recording.dropped >= Some(start) {
                    recording.warn(BEGAN_EARLIER, events);
                }
                recording.add_slow_call(sample, start);
            }
            _ => {}
        }
        let room = if matches!(event, Event::End(_)) { 0 } else { MAX_HELD_BYTES };
        let footprint = event.footprint();
        recording.held_bytes += footprint;
        recording.held.push_back((event, footprint));
        recording.release(room, events);
        Ok(())
    }
}

impl Source for SlowCalls {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let mut read = Vec::new();
        let flow = self.source.read(&mut read);
        read.into_iter().try_for_each(|event| self.take(event, events))?;
        if std::mem::take(&mut self.must_flush) || !matches!(flow, Ok(Flow::More)) {
            self.recording.release(0, events);
        }
        flow
    }

    fn control(&mut self, control: Control) -> Result<bool, BoxError> {
        self.must_flush |= control == Control::Flush;
        self.source.control(control)
    }

    fn can_wait(&self) -> bool {
        self.source.can_wait()
    }

    fn set_pipeline_thread(&mut self, tid: u32) {
        self.source.set_pipeline_thread(tid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::ViewId;
    use crate::pipeline::waits::FutexWait;

    #[test]
    fn waits_outside_slow_calls_go_on_only_to_tell_who_held_a_lock() {
        let wait = |end, is_unreported| {
            Futex::Wait(FutexWait { end, holders: Some(ViewId(1)), is_unreported, ..FutexWait::default() })
        };
        let event = |futex| {
            let labels = [(LOCK_LABEL.into(), LabelValue::Text("".into()))].into();
            Event::Sample(RawSample { labels, futex: Some(Box::new(futex)), ..RawSample::default() })
        };
        let (release, woken) = (Futex::Release { waiter: 2, since: Time(0) }, End::Woken { tid: 1, word: 0 });
        let held = [release.clone(), wait(woken, false), wait(End::NotWoken, false)].map(|it| (event(it), 1));
        let mut passed = Vec::new();
        Recording { held: held.into(), held_bytes: 3, ..Recording::default() }.release(0, &mut passed);
        let passed = passed.into_iter().map(|it| if let Event::Sample(it) = it { it.futex } else { None });
        assert!(passed.eq([release, wait(woken, true)].map(|it| Some(Box::new(it)))));
    }
}
