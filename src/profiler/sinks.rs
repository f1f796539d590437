//! Feeds all of a run's sinks, so that one that fails costs the others nothing.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use super::handle::Shared;
use crate::pipeline::{BoxError, Event, Profile, Sink, UnwoundSample};

pub(super) struct Sinks {
    /// Each with its place among those that were added.
    working: Vec<(usize, Box<dyn Sink>)>,
    pub failures: Vec<BoxError>,
    shared: Arc<Shared>,
}

impl Sinks {
    pub(super) fn new(sinks: Vec<Box<dyn Sink>>, shared: Arc<Shared>) -> Self {
        Self { working: sinks.into_iter().enumerate().collect(), failures: Vec::new(), shared }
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
            _ => {}
        }
        self.each(|sink| sink.event(event))
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.each(|sink| sink.sample(sample))
    }

    /// The sinks write in parallel, since the user is waiting for them.
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let results: Vec<_> = thread::scope(|scope| {
            let builder = || thread::Builder::new().name("stackreel-sink".into());
            let sinks = self.working.iter_mut().map(|(_, sink)| sink);
            let threads: Vec<_> =
                sinks.map(|it| builder().spawn_scoped(scope, || it.profile(profile))).collect();
            threads
                .into_iter()
                .map(|it| Some(it.ok()?.join().unwrap_or_else(|it| resume_unwind(it))))
                .collect()
        });
        let mut results = results.into_iter();
        // A limit on threads must not cost a recording its outputs.
        self.each(|sink| results.next().flatten().unwrap_or_else(|| sink.profile(profile)))
    }
}
