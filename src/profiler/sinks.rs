//! Feeds all of a run's sinks, so that one that fails costs the others nothing.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use super::flight_recorder::FlightRecorder;
use super::handle::Shared;
use super::interim::Copies;
use super::threads;
use crate::pipeline::{BoxError, Event, Profile, Sink, Time, UnwoundSample, View};

/// The search for a free number ends here, even if a sink refuses every one.
const MAX_NUMBER: u32 = 1_000_000;

pub(super) struct Sinks {
    /// Each with its place among those that were added.
    working: Vec<(usize, Box<dyn Sink>)>,
    /// It stands in for the outputs of a run that keeps only its latest part.
    pub recorder: Option<FlightRecorder>,
    pub failures: Vec<BoxError>,
    shared: Arc<Shared>,
    start: Time,
    views: Vec<View>,
    /// The number of the latest copies.
    number: u32,
}

impl Sinks {
    pub(super) fn new(
        working: Vec<(usize, Box<dyn Sink>)>,
        recorder: Option<FlightRecorder>,
        shared: Arc<Shared>,
    ) -> Self {
        Self { working, recorder, failures: Vec::new(), shared, start: Time(0), views: Vec::new(), number: 0 }
    }

    /// Copies with the next number that is free, so that a recorder that was restarted keeps its earlier files.
    pub(super) fn numbered_copies(&mut self) -> Copies {
        let outputs = self.recorder.as_mut().map_or(&mut self.working, |recorder| &mut recorder.outputs);
        loop {
            self.number += 1;
            let (number, mut sinks) = (self.number, Vec::new());
            let is_free = outputs.iter_mut().all(|(place, sink)| {
                let copy = sink.numbered_copy(number, &self.views).transpose();
                let is_taken =
                    matches!(&copy, Some(Err(error)) if error.kind() == io::ErrorKind::AlreadyExists);
                sinks.extend(copy.map(|copy| (*place, copy)));
                !is_taken || number >= MAX_NUMBER
            });
            if is_free {
                return Copies { number, sinks };
            }
        }
    }

    pub(super) fn working(&self) -> Vec<usize> {
        self.working.iter().map(|(place, _)| *place).collect()
    }

    fn each(&mut self, mut feed: impl FnMut(&mut dyn Sink) -> io::Result<()>) -> io::Result<()> {
        self.working.retain_mut(|(_, sink)| {
            let Err(error) = feed(sink) else { return true };
            self.failures.push(error.into());
            self.shared.failed_sinks.fetch_add(1, Relaxed);
            false
        });
        Ok(())
    }
}

impl Sink for Sinks {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) => drop(self.shared.samples.fetch_add(sample.count, Relaxed)),
            Event::Lost(loss) => drop(self.shared.lost.fetch_add(loss.samples, Relaxed)),
            Event::Start(run) => (self.start, self.views) = (run.time, Vec::new()),
            Event::View(view) => self.views.push((**view).clone()),
            Event::Tick(now) => self.shared.recorded.store(now.0.saturating_sub(self.start.0), Relaxed),
            _ => {}
        }
        self.recorder.iter_mut().for_each(|recorder| recorder.window.event(event));
        self.each(|sink| sink.event(event))
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        if sample.view.name == View::ON_CPU {
            self.shared.cpu_time.fetch_add(sample.raw.values[0].try_into().unwrap_or(0), Relaxed);
        }
        self.recorder.iter_mut().for_each(|recorder| recorder.window.sample(sample));
        self.each(|sink| sink.sample(sample))
    }

    /// The sinks write in parallel, since the user is waiting for them.
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let results: Vec<_> = thread::scope(|scope| {
            let builder = || threads::builder("stackreel-sink", threads::STACK_BYTES);
            let sinks = self.working.iter_mut().map(|(_, sink)| sink);
            let started: Vec<_> =
                sinks.map(|it| builder()?.spawn_scoped(scope, || it.profile(profile))).collect();
            started
                .into_iter()
                .map(|it| Some(it.ok()?.join().unwrap_or_else(|it| resume_unwind(it))))
                .collect()
        });
        let mut results = results.into_iter();
        // A limit on threads must not cost a recording its outputs.
        self.each(|sink| results.next().flatten().unwrap_or_else(|| sink.profile(profile)))
    }
}
