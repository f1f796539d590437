//! Places and removes probes on a thread of its own, since each takes milliseconds and rings must be drained meanwhile.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use crate::linux::perf::PerfEvent;

/// Probes that wait to be removed hold descriptors. Past this many they go before new ones are placed.
const MAX_UNNEEDED_PROBES: usize = 512;

/// What knows which probes each process is to have.
pub(crate) trait Placer: Send + 'static {
    /// The probes that are no longer needed. The last is removed first.
    fn unneeded(&mut self) -> &mut Vec<PerfEvent>;
}

type Job<P> = Box<dyn FnOnce(&mut P) + Send>;

/// The way to a placer. When it is dropped, the thread removes all probes and ends.
pub(crate) struct PlacerThread<P>(Sender<Job<P>>);

impl<P: Placer> PlacerThread<P> {
    pub(crate) fn spawn(placer: P) -> io::Result<Self> {
        let (jobs, received) = mpsc::channel();
        thread::Builder::new().name("stackreel-probe".into()).spawn(move || work(placer, &received))?;
        Ok(Self(jobs))
    }

    pub(crate) fn ask(&self, job: impl FnOnce(&mut P) + Send + 'static) {
        let _ = self.0.send(Box::new(job));
    }

    /// Waits for `job`, and so for all jobs before it.
    pub(crate) fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut P) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        self.ask(move |placer| drop(sender.send(job(placer))));
        answer.recv().ok()
    }
}

/// Does the jobs, and between them removes unneeded probes.
fn work<P: Placer>(mut placer: P, jobs: &Receiver<Job<P>>) {
    loop {
        let urgent = (placer.unneeded().len() <= MAX_UNNEEDED_PROBES).then(|| jobs.try_recv().ok()).flatten();
        if urgent.is_none() && placer.unneeded().pop().is_some() {
            continue;
        }
        match urgent.or_else(|| jobs.recv().ok()) {
            Some(job) => job(&mut placer),
            None => return,
        }
    }
}
