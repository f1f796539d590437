//! Pushes each finished profile to a server, and outlasts its outages.
//!
//! ```text
//! Profile ──▶ series ──▶ parts ──▶ pyroscope | otlp | parca ──bodies──▶ queue ──▶ worker thread ──▶ client
//! ```

mod client;
mod labels;
mod options;
mod otlp;
mod parca;
mod parts;
mod pyroscope;
mod queue;
mod schedule;
mod series;
mod worker;

use std::io;

use client::Client;
use labels::LabelFilter;
pub use options::{Protocol, PushOptions};
use queue::Queue;
use worker::PushWorker;
pub use worker::{PushCounts, PushHealth};

use crate::pipeline::{Event, Profile, Sink};

impl PushOptions {
    /// Checks the URL and the files, and begins to send what an earlier run left in the spool.
    pub fn open(self) -> io::Result<Push> {
        let client = Client::new(self.clone())?;
        let most = self.queue_bytes.unwrap_or(if self.spool.is_some() { 256 << 20 } else { 16 << 20 });
        let queue = Queue::open(self.spool.as_deref(), self.protocol, most)?;
        let worker = PushWorker::start(client, queue, self.warn.clone())?;
        Ok(Push { labels: LabelFilter::new(&self), options: self, worker, is_running: false })
    }
}

/// Sends each finished profile to Pyroscope, Parca or an OTLP backend; see [`PushOptions`], and
/// [`Builder::interval`](crate::Builder::interval) for a run without end.
///
/// Requests go on a thread of their own, in order unless one keeps failing while others get through.
/// Only the last profile of a run waits for them.
pub struct Push {
    options: PushOptions,
    labels: LabelFilter,
    worker: PushWorker,
    is_running: bool,
}

impl Push {
    /// Its counts, which can be read while it runs.
    pub fn health(&self) -> PushHealth {
        self.worker.health()
    }
}

impl Sink for Push {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        if let Event::Start(run) = event {
            self.labels.allow(run.labels.keys().cloned());
        }
        self.is_running = !matches!(event, Event::End(_));
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        // There is one request, unless the profile is empty or over the servers' limits.
        let series = series::of(profile, &mut self.labels);
        let bodies = match self.options.protocol {
            Protocol::Pyroscope => pyroscope::bodies(profile, series),
            Protocol::Otlp | Protocol::OtlpGrpc => {
                otlp::bodies(profile, series, &self.options.resource_attributes)
            }
            Protocol::Parca => parca::bodies(profile, series),
        };
        bodies?.into_iter().for_each(|body| self.worker.enqueue(body));
        if self.is_running { Ok(()) } else { self.worker.flush(self.options.timeout) }
    }
}
