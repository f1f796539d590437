//! Pushes each finished profile to a server, and outlasts its outages.
//!
//! ```text
//! Profile ──series──▶ pyroscope | otlp ──bodies──▶ queue ──▶ worker thread ──▶ client
//! ```

mod answer;
mod client;
mod otlp;
mod pyroscope;
mod queue;
mod schedule;
mod series;
mod worker;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};
use smart_default::SmartDefault;

use client::Client;
use queue::Queue;
use worker::PushWorker;
pub use worker::{PushCounts, PushHealth};

use crate::pipeline::{Event, Profile, Sink};

/// The most bytes in one request, uncompressed. Pyroscope's default burst size is 2 MiB, and it answers
/// anything larger with 429 for ever. It counts labels too, so some room is left for them.
const MAX_BYTES: usize = (2 << 20) - (64 << 10);

/// What a server speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Pyroscope's own.
    #[default]
    Pyroscope,
    /// OTLP's profiles over HTTP, as of opentelemetry-proto 1.10.
    Otlp,
}

fn gzip(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(plain)?;
    packed.finish()
}

type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// Where and how a [`Push`] sends. Proxies come from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
#[derive(Clone, SmartDefault)]
#[must_use]
pub struct PushOptions {
    url: String,
    protocol: Protocol,
    tenant: Option<String>,
    token_file: Option<PathBuf>,
    headers_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    spool: Option<PathBuf>,
    queue_bytes: Option<u64>,
    #[default(Duration::from_secs(10))]
    timeout: Duration,
    warn: Option<Warn>,
}

impl PushOptions {
    /// For the server at `url`, to which the protocol's path is added unless it is there. A user and a
    /// password in it are sent as basic authentication, and never shown.
    pub fn new(url: &str, protocol: Protocol) -> Self {
        Self { url: url.into(), protocol, ..Self::default() }
    }

    /// Sends this as `X-Scope-OrgID`.
    pub fn tenant(self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Sends the text of this file as a bearer token. It is read for each request, so it may be rotated.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { token_file: Some(path.into()), ..self }
    }

    /// Sends the `Name: value` lines of this file as headers. It is read for each request.
    pub fn headers_file(self, path: impl Into<PathBuf>) -> Self {
        Self { headers_file: Some(path.into()), ..self }
    }

    /// Trusts the certificates of this PEM file, in place of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Keeps the requests that wait in this folder, where a later run finds them.
    pub fn spool(self, folder: impl Into<PathBuf>) -> Self {
        Self { spool: Some(folder.into()), ..self }
    }

    /// Drops the oldest requests when more than this waits: by default 16 MiB, or 256 MiB with a spool.
    pub fn queue_bytes(self, bytes: u64) -> Self {
        Self { queue_bytes: Some(bytes), ..self }
    }

    /// Gives each request this long, and so too all that waits when the run ends: by default 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Calls `warn` for outages, refusals and drops as they happen. Without it, the sink fails at the end of
    /// a run in which any request was refused or dropped.
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Some(Arc::new(warn)), ..self }
    }

    /// Checks the URL and the files, and begins to send what an earlier run left in the spool.
    pub fn open(self) -> io::Result<Push> {
        let client = Client::new(self.clone())?;
        let most = self.queue_bytes.unwrap_or(if self.spool.is_some() { 256 << 20 } else { 16 << 20 });
        let queue = Queue::open(self.spool.as_deref(), self.protocol, most)?;
        let worker = PushWorker::start(client, queue, self.warn)?;
        Ok(Push { protocol: self.protocol, timeout: self.timeout, worker, is_running: false })
    }
}

/// Sends each finished profile to Pyroscope or an OTLP backend; see [`PushOptions`], and
/// [`Builder::interval`](crate::Builder::interval) for a run without end.
///
/// Requests go on a thread of their own, in order unless one keeps failing while others get through.
/// Only the last profile of a run waits for them.
pub struct Push {
    protocol: Protocol,
    timeout: Duration,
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
        self.is_running = !matches!(event, Event::End(_));
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        // There is one request, unless the profile is empty or over the servers' limits.
        let (series, mut bodies) = (series::of(profile), Vec::new());
        match self.protocol {
            Protocol::Pyroscope => bodies = pyroscope::bodies(profile, series)?,
            Protocol::Otlp => otlp::pack(profile, &series, &mut bodies)?,
        }
        bodies.into_iter().for_each(|body| self.worker.enqueue(body));
        if self.is_running { Ok(()) } else { self.worker.flush(self.timeout) }
    }
}
