//! The latest part of a recording, in memory that does not grow with the recording's length.
//!
//! Events wait in a queue, their stacks unwound. One that leaves it is folded into [`Earlier`], the state at the
//! queue's start. That state followed by the queue is a recording of its own, which any pipeline can replay.

mod earlier;
mod entry;
mod still_held;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use earlier::Earlier;
use entry::{Entry, SharedSamples};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{
    Accumulation, Answer, BoxError, Change, Event, Flow, ModuleId, RawSample, Run, Source, TaskEvent, Time,
    UnwoundSample, View,
};

/// How many events one read of a [`KeptRecording`] gives.
const BATCH: usize = 1024;

pub(crate) struct Window {
    length: u64,
    run: Run,
    views: Vec<View>,
    now: Time,
    earlier: Earlier,
    entries: VecDeque<(Time, Entry)>,
    samples: SharedSamples,
    /// The segments of the modules that are mapped, which a debug file needs to name their frames.
    segments: IndexMap<ModuleId, Answer, FxBuildHasher>,
    /// The names that came with a capture. Those of a live run are looked up when its window is replayed.
    names: Vec<Answer>,
}

impl Window {
    pub(crate) fn new(length: Duration) -> Self {
        let (run, views, now, earlier, entries, samples, segments, names) = Default::default();
        Self { length: Time(0).after(length).0, run, views, now, earlier, entries, samples, segments, names }
    }

    pub(crate) fn sample(&mut self, sample: &UnwoundSample<'_>) {
        let entry = self.samples.entry(sample.without_memory().unwrap_or_else(|| sample.raw.clone()));
        self.entries.push_back((sample.raw.time, entry));
    }

    pub(crate) fn event(&mut self, event: &Event) {
        self.now = self.now.max(event.time().unwrap_or_default());
        match event {
            Event::Start(run) => {
                let empty = Self::new(Duration::from_nanos(self.length));
                *self = Self { run: (**run).clone(), now: run.time, ..empty };
            }
            Event::View(view) => {
                self.earlier.declare(view);
                self.views.push((**view).clone());
            }
            Event::Answer(answer @ Answer::Tables(module, _)) => {
                self.segments.extend(answer.without_code().map(|answer| (module.id, answer)));
            }
            Event::Answer(answer) => self.names.extend(answer.without_code()),
            Event::Sample(_) | Event::Tick(_) | Event::End(_) => {}
            _ => self.entries.push_back((self.now, Entry::Event(Arc::new(event.clone())))),
        }
        let start = self.start();
        while let Some((time, entry)) =
            self.entries.pop_front_if(|(time, _)| *time < start && start > self.run.time)
        {
            self.earlier.add(time, &entry);
            self.samples.release(entry);
        }
    }

    fn start(&self) -> Time {
        Time(self.now.0.saturating_sub(self.length)).max(self.run.time)
    }

    /// Drops what is known of processes and modules that ended before the window's start.
    pub(crate) fn forget_ended(&mut self) {
        self.earlier.expire(self.start());
        let later = self.entries.iter().filter_map(|(_, entry)| match entry {
            Entry::Event(event) => match &**event {
                Event::Task(TaskEvent { change: Change::Mapped(mapping), .. }) => Some(mapping),
                _ => None,
            },
            Entry::Sample(..) => None,
        });
        let mapped: FxHashSet<_> = self.earlier.mappings().chain(later).map(|it| it.module.id).collect();
        self.segments.retain(|id, _| mapped.contains(id));
    }

    /// A copy of what it holds now.
    pub(crate) fn recording(&self) -> KeptRecording {
        let (start, mut run) = (self.start(), self.run.clone());
        run.advance(start);
        let mut opening = vec![Event::Start(Box::new(run))];
        opening.extend(self.views.iter().map(|view| Event::View(Box::new(view.clone()))));
        opening.extend(self.segments.values().chain(&self.names).cloned().map(Event::Answer));
        opening.extend(self.earlier.describe(start));
        let is_cut = start > self.run.time;
        KeptRecording {
            opening,
            entries: self.entries.clone(),
            timed_values: self.views.iter().map(|view| timed_value(view).filter(|_| is_cut)).collect(),
            start,
            end: self.now,
        }
    }
}

/// Which value of `view` is a length of time that ends at its sample, if any.
fn timed_value(view: &View) -> Option<usize> {
    let value = view.values.get(view.default_value)?;
    (view.accumulation == Accumulation::Sum && value.unit == "nanoseconds").then_some(view.default_value)
}

/// What a [`Window`] held at one moment.
pub(crate) struct KeptRecording {
    opening: Vec<Event>,
    entries: VecDeque<(Time, Entry)>,
    /// For each view, its [`timed_value`].
    timed_values: Vec<Option<usize>>,
    start: Time,
    end: Time,
}

impl KeptRecording {
    /// Adds samples at its end, which the window itself does not get.
    pub(crate) fn ending_with(mut self, samples: Vec<RawSample>) -> Self {
        self.entries
            .extend(samples.into_iter().map(|it| (it.time, Entry::Event(Arc::new(Event::Sample(it))))));
        self
    }

    /// A wait of hours is one sample at its end. Only its part inside the window counts. A timed call stays
    /// whole, since its latency is what it measures. Returns whether any of the sample is inside.
    fn clip(&self, sample: &mut RawSample) -> bool {
        let column = self.timed_values.get(sample.view.0 as usize).filter(|_| sample.timed_calls.is_none());
        let Some(&Some(column)) = column else { return true };
        let Some(inside) = sample.time.0.saturating_sub(sample.lag).checked_sub(self.start.0) else {
            return false;
        };
        let mut values = sample.values.to_vec();
        values[column] = values[column].min(i64::try_from(inside).unwrap_or(i64::MAX));
        sample.values = values[..].into();
        true
    }
}

impl Source for KeptRecording {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        events.append(&mut self.opening);
        for _ in 0..BATCH {
            let Some((time, entry)) = self.entries.pop_front() else {
                events.push(Event::End(self.end));
                return Ok(Flow::Done);
            };
            let mut event = entry.event(time);
            if let Event::Sample(sample) = &mut event
                && !self.clip(sample)
            {
                continue;
            }
            events.push(event);
        }
        Ok(Flow::More)
    }

    fn can_wait(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{Stack, ValueType, ViewId};

    #[test]
    fn a_share_that_is_reported_late_counts_by_when_it_ended() {
        let mut window = Window::new(Duration::from_nanos(10));
        window.event(&Event::View(Box::new(View::new("held", ValueType::new("delay", "nanoseconds")))));
        // Three holders in turn make up a wait from 0 to 100.
        for (length, lag) in [(50, 50), (46, 4), (4, 0)] {
            let sample = RawSample { lag, ..RawSample::new(ViewId(0), Time(100), &[length], Stack::Absent) };
            window.entries.push_back((sample.time, window.samples.entry(sample)));
        }
        window.event(&Event::Tick(Time(100)));
        let mut events = Vec::new();
        window.recording().read(&mut events).unwrap();
        let length = |event: &Event| if let Event::Sample(it) = event { Some(it.values[0]) } else { None };
        assert_eq!(events.iter().filter_map(length).collect::<Vec<_>>(), [6, 4]);
    }
}
