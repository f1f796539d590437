//! Fetches debug files and binaries from debuginfod servers, through a cache on disk, and source files.
//!
//! ```no_run
//! use stackreel::LocalResolver;
//! use stackreel::debuginfod::Debuginfod;
//!
//! let servers = Debuginfod::new().server("https://debuginfod.example.org")?;
//! let resolver = LocalResolver::default().debuginfod(servers);
//! # Ok::<(), stackreel::debuginfod::UrlError>(())
//! ```
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which files are fetched"
)]

mod cache;
mod client;
mod download;
mod failures;
mod protocol;
mod scratch;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use smart_default::SmartDefault;

use crate::LocalResolver;
use protocol::Server;
pub use protocol::UrlError;

/// Which servers to ask, and how.
#[derive(Clone, SmartDefault)]
#[must_use]
pub struct Debuginfod {
    servers: Vec<Server>,
    /// Whether the servers come from `DEBUGINFOD_URLS`. Those are not asked about a capture's frames.
    is_implicit: bool,
    cache_dir: Option<PathBuf>,
    #[default(2 << 30)]
    cache_max: u64,
    #[default(Duration::from_secs(30))]
    timeout: Duration,
    #[default(Duration::from_secs(20))]
    retry_pause: Duration,
    fails_closed: bool,
    downloads: Downloads,
    warnings: Vec<String>,
}

impl Debuginfod {
    /// No servers yet, a cache of 2 GiB in the user's cache folder, and a time-out of 30 seconds.
    pub fn new() -> Self {
        Self::default()
    }

    /// With the servers in `DEBUGINFOD_URLS`. They are not asked about the frames of a capture.
    pub fn from_environment() -> Self {
        let mut settings = Self { is_implicit: true, ..Self::default() };
        let urls = std::env::var_os("DEBUGINFOD_URLS").unwrap_or_default();
        // Fedora puts its policies for signatures among the URLs.
        for url in urls.to_string_lossy().split_whitespace().filter(|word| !word.starts_with("ima:")) {
            match Server::parse(url) {
                Ok(server) => settings.servers.push(server),
                Err(error) => settings.warnings.push(format!("one of DEBUGINFOD_URLS is left out: {error}")),
            }
        }
        settings
    }

    /// Adds a server, to be asked after those before it. Credentials in `url` are never shown.
    pub fn server(mut self, url: &str) -> Result<Self, UrlError> {
        self.servers.push(Server::parse(url)?);
        Ok(self)
    }

    /// Keeps the cache in this folder, which is then used even with no server.
    pub fn cache_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_dir: Some(folder.into()), ..self }
    }

    /// Keeps at most this many bytes in the cache. A larger file serves one run.
    pub fn cache_max(self, cache_max: u64) -> Self {
        Self { cache_max, ..self }
    }

    /// Gives up on a server that does not answer for this long, or sends under 1 KiB a second for this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// After a server has failed, leaves it alone for this long: by default 20 seconds, and at most ten minutes.
    pub fn retry_pause(self, retry_pause: Duration) -> Self {
        Self { retry_pause: retry_pause.min(protocol::MISS_LIFETIME), ..self }
    }

    /// Whether a module whose debug file cannot be fetched gets no names at all, not even from its symbol
    /// table.
    pub fn fail_closed(self, fails_closed: bool) -> Self {
        Self { fails_closed, ..self }
    }

    /// A handle that shows the progress of downloads during the run.
    pub fn downloads(&self) -> Downloads {
        self.downloads.clone()
    }
}

/// The progress of fetching.
#[derive(Clone, Debug, Default)]
pub struct Downloads(Arc<Progress>);

#[derive(Debug, Default)]
struct Progress {
    active: AtomicUsize,
    bytes: AtomicU64,
    deadline: OnceLock<Instant>,
}

impl Downloads {
    /// How many requests are under way.
    pub fn active(&self) -> usize {
        self.0.active.load(Relaxed)
    }

    /// How many bytes have come, of all files.
    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Relaxed)
    }

    /// Gives up the downloads that are not whole after `time`. The end of a run waits for all files, and
    /// a steady download may take any time, so call this when a run has to end soon.
    pub fn give_up_after(&self, time: Duration) {
        if let Some(deadline) = Instant::now().checked_add(time) {
            self.0.deadline.get_or_init(|| deadline);
        }
    }
}

impl LocalResolver {
    /// Asks these servers for what this machine lacks, about the modules that have samples.
    #[must_use]
    pub fn debuginfod(self, settings: Debuginfod) -> Self {
        self.fetching(Arc::new(client::Client::new(settings)))
    }
}
