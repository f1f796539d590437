//! Gets each file once: from the caches, or else from the first server that has the right one.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use reqwest::Url;
use reqwest::blocking::Response;
use rustc_hash::{FxHashMap, FxHashSet};
use smart_default::SmartDefault;

use super::Debuginfod;
use super::cache::Cache;
use super::download::{Failure, read_in_place, receive, verified, without_url};
use super::failures::{Failed, Failures};
use super::protocol::{self, Key, MISS_LIFETIME, RETRIES, Server};
use super::scratch::Scratch;
use crate::formats::elf::Elf;
use crate::host::{Artifact, Fetcher, HeldFile, http, user_cache};
use crate::pipeline::{Module, ModuleStorage, Unnamed};

/// The largest file that is taken, unless `DEBUGINFOD_MAXSIZE` says otherwise.
const MAX_FILE_BYTES: u64 = 8 << 30;
const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(256).unwrap();

type Outcome = Result<Elf, Unnamed>;

#[derive(SmartDefault)]
struct State {
    /// The files that have been fetched, or are being fetched.
    #[default(LruCache::new(MAX_OPEN))]
    outcomes: LruCache<Key, Arc<OnceLock<Outcome>>>,
    failures: Failures,
    /// Whether a thread is working through the retries of `failures`.
    is_retrying: bool,
    /// The servers that did not answer. They are left alone for a while, so that not every module waits.
    down_since: FxHashMap<usize, Instant>,
    /// The servers that have been warned about, by index. `None` stands for the cache.
    warned: FxHashSet<Option<usize>>,
    warnings: Vec<String>,
}

pub(super) struct Client {
    settings: Debuginfod,
    /// Made at the first request, since it starts a thread and reads the system's certificates.
    http: OnceLock<Result<reqwest::blocking::Client, String>>,
    headers: Vec<(String, String)>,
    max_bytes: u64,
    /// Opened when it is first needed, so that a run with no server makes no folder.
    cache: OnceLock<Option<Cache>>,
    state: Mutex<State>,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Client {
    pub(super) fn new(mut settings: Debuginfod) -> Self {
        let mut warnings = std::mem::take(&mut settings.warnings);
        let file = variable("DEBUGINFOD_HEADERS_FILE").filter(|_| !settings.servers.is_empty());
        let text = file.map(|path| {
            let unreadable =
                |error| format!("cannot read DEBUGINFOD_HEADERS_FILE, {}: {error}", path.display());
            std::fs::read_to_string(&path)
                .map_err(|error| warnings.push(unreadable(error)))
                .unwrap_or_default()
        });
        let mut headers = protocol::headers(&text.unwrap_or_default());
        let most = variable("DEBUGINFOD_MAXSIZE")
            .and_then(|it| it.to_str()?.trim().parse().ok())
            .filter(|it| *it > 0);
        headers.extend(most.map(|most: u64| ("X-DEBUGINFOD-MAXSIZE".into(), most.to_string())));
        let state = Mutex::new(State { warnings, ..State::default() });
        let max_bytes = most.unwrap_or(MAX_FILE_BYTES);
        Self { settings, http: OnceLock::new(), headers, max_bytes, cache: OnceLock::new(), state }
    }

    fn warn(&self, about: Option<usize>, text: String) {
        let mut state = self.state.lock();
        if state.warned.insert(about) {
            state.warnings.push(text);
        }
    }

    fn cache(&self) -> Option<&Cache> {
        let open = || {
            let folder =
                self.settings.cache_dir.clone().or_else(|| Some(user_cache()?.join("stackreel/symbols")))?;
            let unusable = |error| {
                format!("cannot use the symbol cache {}, so nothing is kept: {error}", folder.display())
            };
            Cache::open(&folder, self.settings.cache_max)
                .map_err(|error| self.warn(None, unusable(error)))
                .ok()
        };
        self.cache.get_or_init(open).as_ref()
    }

    /// Looks in elfutils's cache, for what GDB or another of its users has fetched.
    fn in_elfutils_cache(&self, key: &Key) -> Option<Outcome> {
        let folder =
            variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(user_cache()?.join("debuginfod_client")))?;
        let file = HeldFile::open(&folder.join(key.id()).join(key.kind())).ok()?;
        if file.identity.size == 0 {
            // An empty file is how elfutils records that the servers in DEBUGINFOD_URLS lack it.
            let is_fresh = file.identity.modified.elapsed().is_ok_and(|age| age < MISS_LIFETIME);
            return (is_fresh && self.settings.is_implicit).then_some(Err(Unnamed::NotOnServers));
        }
        Elf::parse(Arc::new(file)).ok().filter(|elf| key.check(elf).is_ok()).map(Ok)
    }

    fn work_through_retries(&self) {
        loop {
            let mut state = self.state.lock();
            let next = state.failures.next_retry();
            state.is_retrying = next.is_some();
            drop(state);
            let Some(key) = next else { return };
            let result = self.get(&key, &[]);
            let mut state = self.state.lock();
            state.failures.record(&key, result.as_ref().err().copied(), Instant::now());
            state.failures.end_retry();
            if let Ok(file) = result {
                state.outcomes.put(key, Arc::new(Ok(file).into()));
            }
        }
    }

    /// `pauses` come between the tries at a server that is busy.
    fn get(&self, key: &Key, pauses: &[Duration]) -> Result<Elf, Failed> {
        let cache = self.cache();
        let kept = cache.and_then(|cache| cache.get(key));
        if let Some(kept) = kept.and_then(|(file, path)| verified(file, Some(&path), key).ok()) {
            return Ok(kept);
        }
        let mut failed = Failed { reason: Unnamed::NotOnServers, pause: MISS_LIFETIME };
        if let Some(outcome) = self.in_elfutils_cache(key) {
            return outcome.map_err(|_| failed);
        }
        let outage = Failed { reason: Unnamed::FetchFailed, pause: self.settings.retry_pause };
        for (index, server) in self.settings.servers.iter().enumerate() {
            if cache.is_some_and(|cache| cache.is_missing(key, server.identity())) {
                continue;
            }
            if self.is_down(index) {
                failed = outage;
                continue;
            }
            self.settings.downloads.0.active.fetch_add(1, Relaxed);
            let result = self.ask(server, key, pauses);
            self.settings.downloads.0.active.fetch_sub(1, Relaxed);
            // Fetching a large file that was wrong every few seconds would only load the server.
            let pause = if matches!(result, Err(Failure::Wrong(_))) { failed.pause } else { outage.pause };
            let problem = match result {
                Ok(file) => return Ok(file),
                Err(Failure::Missing) => {
                    cache.inspect(|cache| cache.record_missing(key, server.identity()));
                    continue;
                }
                Err(Failure::Disk(error)) => {
                    self.warn(None, format!("cannot store a debug file, so its names are missing: {error}"));
                    return Err(Failed { pause: MISS_LIFETIME, ..outage });
                }
                Err(Failure::Down(error)) => {
                    self.mark_down(index);
                    format!("did not answer ({})", self.explain(&error))
                }
                Err(Failure::Cut(error)) => format!("broke off ({})", self.explain(&error)),
                Err(Failure::Server(problem) | Failure::Wrong(problem)) => problem,
            };
            let text = format!("the debuginfod server {server} {problem}, so names may be missing");
            self.warn(Some(index), text);
            failed = Failed { pause, ..outage };
        }
        Err(failed)
    }

    fn explain(&self, error: &io::Error) -> String {
        match error.kind() {
            io::ErrorKind::TimedOut => {
                format!("it stalled for the fetch timeout of {:?}", self.settings.timeout)
            }
            _ => error.to_string(),
        }
    }

    fn ask(&self, server: &Server, key: &Key, pauses: &[Duration]) -> Result<Elf, Failure> {
        if let Some(path) = protocol::local_path(&server.url(key)) {
            return read_in_place(&path, key);
        }
        let (began, mut pauses) = (Instant::now(), pauses.iter().copied());
        let timeout = self.timeout();
        loop {
            let response = self.send(server.url(key)).map_err(Failure::Down)?;
            let pause = pauses.next().filter(|pause| began.elapsed() + *pause < timeout);
            let problem = match (response.status().as_u16(), pause) {
                (200, _) => return self.download(response, key, timeout),
                (404 | 410, _) => return Err(Failure::Missing),
                (429 | 500..600, Some(pause)) => {
                    std::thread::sleep(pause);
                    continue;
                }
                (status @ (429 | 500..600), None) => format!("failed with status {status}"),
                (406 | 413, _) => "has a file over the limit of DEBUGINFOD_MAXSIZE".into(),
                (status @ (401 | 403), _) => format!("wants other credentials (status {status})"),
                (status, _) => format!("answered with status {status}"),
            };
            return Err(Failure::Server(problem));
        }
    }

    /// The cap of about a year keeps `Instant` from overflowing when the time-out is `forever`.
    fn timeout(&self) -> Duration {
        self.settings.timeout.min(Duration::from_secs(1 << 25))
    }

    fn mark_down(&self, server: usize) {
        self.state.lock().down_since.insert(server, Instant::now());
    }

    fn is_down(&self, server: usize) -> bool {
        self.state.lock().down_since.get(&server).is_some_and(|it| it.elapsed() < self.settings.retry_pause)
    }

    /// The source file at `url`, or `None` if its server lacks it.
    fn ask_for_source(&self, server: usize, url: Url, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        let body: Box<dyn Read> = match protocol::local_path(&url) {
            Some(path) if !path.is_file() => return Ok(None),
            Some(path) => Box::new(File::open(path)?),
            None => match self.send(url).inspect_err(|_| self.mark_down(server))? {
                response if response.status() == 200 => Box::new(response),
                response if matches!(response.status().as_u16(), 404 | 410) => return Ok(None),
                response => return Err(io::Error::other(format!("status {}", response.status().as_u16()))),
            },
        };
        let mut bytes = Vec::new();
        body.take(max_bytes + 1).read_to_end(&mut bytes).map_err(without_url)?;
        if bytes.len() as u64 > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(Some(bytes)) }
    }

    /// Redirects are followed, and gzip is unpacked. An error does not show the URL.
    fn send(&self, url: Url) -> io::Result<Response> {
        // The time-out is set on the client, where it holds for each read. On a request it would cover the
        // whole download.
        let blocking =
            |it| reqwest::blocking::ClientBuilder::from(it).http1_only().timeout(self.timeout()).build();
        let build = || http::client(None, blocking).map_err(|error| error.to_string());
        let client = self.http.get_or_init(build).clone().map_err(io::Error::other)?;
        let request = client.get(url);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        request.send().map_err(http::cause)
    }

    fn download(&self, body: impl Read, key: &Key, timeout: Duration) -> Result<Elf, Failure> {
        let cache = self.cache();
        let mut scratch = Scratch::new(cache.map(Cache::scratch)).map_err(Failure::Disk)?;
        receive(body, &mut scratch, self.max_bytes, timeout, &self.settings.downloads)?;
        let copy = scratch.file.try_clone().map_err(Failure::Disk)?;
        let elf = verified(copy, None, key).map_err(Failure::Wrong)?;
        let kept = cache.filter(|_| scratch.is_in_cache()).map(|cache| cache.put(key, &scratch.file));
        match kept.or(scratch.cache_error.map(Err)) {
            // A file that has a path can be reopened, so it need not hold a descriptor.
            Some(Ok(Some(path))) => return Ok(verified(scratch.file, Some(&path), key).unwrap_or(elf)),
            Some(Err(error)) => {
                self.warn(None, format!("cannot keep a debug file in the symbol cache: {error}"))
            }
            _ => {}
        }
        Ok(elf)
    }
}

impl Fetcher for Client {
    fn fetch(&self, module: &Module, build_id: &[u8], artifact: Artifact) -> Option<Outcome> {
        let Debuginfod { servers, is_implicit, cache_dir, .. } = &self.settings;
        let is_excluded =
            matches!(module.storage, ModuleStorage::Recorded) && (*is_implicit || servers.is_empty());
        // A longer id would not fit into a file's name.
        if is_excluded || (servers.is_empty() && cache_dir.is_none()) || build_id.len() > 64 {
            return None;
        }
        let key = Key(build_id.to_vec(), artifact);
        let mut state = self.state.lock();
        if let Some(reason) = state.failures.recent_failure(&key, Instant::now()) {
            return (!servers.is_empty()).then_some(Err(reason));
        }
        let slot = state.outcomes.get_or_insert(key.clone(), Arc::default).clone();
        drop(state);
        let outcome = slot.get_or_init(|| {
            let result = self.get(&key, &RETRIES);
            let mut state = self.state.lock();
            state.failures.record(&key, result.as_ref().err().copied(), Instant::now());
            result.map_err(|failed| {
                state.outcomes.pop(&key);
                failed.reason
            })
        });
        Some(outcome.clone()).filter(|outcome| outcome.is_ok() || !servers.is_empty())
    }

    fn poll(self: Arc<Self>, build_id: &[u8]) -> Option<Unnamed> {
        let mut state = self.state.lock();
        let reason = state.failures.poll(&Key(build_id.to_vec(), Artifact::Debug), Instant::now());
        if !state.is_retrying && state.failures.next_retry().is_some() {
            let (client, thread) = (self.clone(), std::thread::Builder::new().name("stackreel-fetch".into()));
            state.is_retrying = thread.spawn(move || client.work_through_retries()).is_ok();
        }
        reason
    }

    fn fetch_source(&self, build_id: &[u8], path: &str, max_bytes: u64) -> Option<Vec<u8>> {
        let servers = self.settings.servers.iter().enumerate();
        servers.filter(|(index, _)| !self.settings.is_implicit && !self.is_down(*index)).find_map(
            |(index, server)| {
                self.ask_for_source(index, server.source_url(build_id, path), max_bytes).unwrap_or_else(
                    |error| {
                        if error.kind() == io::ErrorKind::TimedOut {
                            self.mark_down(index);
                        }
                        let cause = self.explain(&error);
                        self.warn(
                            Some(index),
                            format!("the debuginfod server {server} did not send {path}: {cause}"),
                        );
                        None
                    },
                )
            },
        )
    }

    fn warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().warnings)
    }

    fn fails_closed(&self) -> bool {
        self.settings.fails_closed
    }
}
