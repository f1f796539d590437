//! Gets each file once: from the caches, or else from the first server that has the right one.

use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Debuginfod;
use super::cache::Cache;
use super::download::{Failure, receive, verified};
use super::protocol::{self, Key, MISS_LIFETIME, Meaning, RETRIES, Request, Server, Transport};
use crate::formats::elf::Elf;
use crate::host::{Artifact, Fetcher, HeldFile, user_cache};
use crate::pipeline::{Module, Unnamed, Whereabouts};

/// The largest file that is taken, unless `DEBUGINFOD_MAXSIZE` says otherwise.
const MAX_FILE_BYTES: u64 = 8 << 30;
/// How long a server that did not answer is left alone, so that not every module waits for it.
const DOWN_TIME: Duration = Duration::from_secs(60);
const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(256).unwrap();

type Outcome = Result<Elf, Unnamed>;

struct State {
    /// Each with the time that it was asked for.
    outcomes: LruCache<Key, (Instant, Arc<OnceLock<Outcome>>)>,
    down_since: FxHashMap<usize, Instant>,
    /// The servers that have had their one warning, and as `None` the cache.
    warned: FxHashSet<Option<usize>>,
    warnings: Vec<String>,
}

pub(super) struct Client<T> {
    settings: Debuginfod,
    transport: T,
    headers: Vec<(String, String)>,
    max_bytes: u64,
    /// Opened when it is first needed, so that a run with no server makes no folder.
    cache: OnceLock<Option<Cache>>,
    state: Mutex<State>,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl<T: Transport> Client<T> {
    pub(super) fn new(mut settings: Debuginfod, transport: T) -> Self {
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
        let (outcomes, down_since, warned) =
            (LruCache::new(MAX_OPEN), Default::default(), Default::default());
        let state = Mutex::new(State { outcomes, down_since, warned, warnings });
        Self {
            settings,
            transport,
            headers,
            max_bytes: most.unwrap_or(MAX_FILE_BYTES),
            cache: OnceLock::new(),
            state,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn warn(&self, about: Option<usize>, text: String) {
        let mut state = self.state();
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

    /// What GDB or another user of elfutils has fetched.
    fn of_elfutils(&self, key: &Key) -> Option<Outcome> {
        let folder =
            variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(user_cache()?.join("debuginfod_client")))?;
        let file = HeldFile::open(&folder.join(key.id()).join(key.kind())).ok()?;
        if file.identity.size == 0 {
            // It says that the environment's servers lack the file.
            let is_fresh = file.identity.modified.elapsed().is_ok_and(|age| age < MISS_LIFETIME);
            return (is_fresh && self.settings.is_implicit).then_some(Err(Unnamed::NotOnServers));
        }
        Elf::parse(Arc::new(file)).ok().filter(|elf| key.check(elf).is_ok()).map(Ok)
    }

    fn get(&self, key: &Key) -> Outcome {
        let cache = self.cache();
        if let Some(kept) = cache.and_then(|cache| verified(cache.get(key)?, key).ok()) {
            return Ok(kept);
        }
        if let Some(outcome) = self.of_elfutils(key) {
            return outcome;
        }
        let mut reason = Unnamed::NotOnServers;
        for (place, server) in self.settings.servers.iter().enumerate() {
            if cache.is_some_and(|cache| cache.is_missing(key, server.identity())) {
                continue;
            }
            if self.state().down_since.get(&place).is_some_and(|since| since.elapsed() < DOWN_TIME) {
                reason = Unnamed::FetchFailed;
                continue;
            }
            self.settings.downloads.0.0.fetch_add(1, Relaxed);
            let result = self.ask(server, key);
            self.settings.downloads.0.0.fetch_sub(1, Relaxed);
            let problem = match result {
                Ok(file) => return Ok(file),
                Err(Failure::Missing) => {
                    cache.inspect(|cache| cache.note_missing(key, server.identity()));
                    continue;
                }
                Err(Failure::Disk(error)) => {
                    self.warn(None, format!("cannot store a debug file, so its names are missing: {error}"));
                    return Err(Unnamed::FetchFailed);
                }
                Err(Failure::Down(error)) => {
                    self.state().down_since.insert(place, Instant::now());
                    format!("did not answer ({})", self.explain(&error))
                }
                Err(Failure::Cut(error)) => format!("broke off ({})", self.explain(&error)),
                Err(Failure::Server(problem)) => problem,
            };
            self.warn(
                Some(place),
                format!("the debuginfod server {server} {problem}, so names may be missing"),
            );
            reason = Unnamed::FetchFailed;
        }
        Err(reason)
    }

    fn explain(&self, error: &io::Error) -> String {
        match error.kind() {
            io::ErrorKind::TimedOut => format!("the fetch timeout of {:?} passed", self.settings.timeout),
            _ => error.to_string(),
        }
    }

    fn ask(&self, server: &Server, key: &Key) -> Result<Elf, Failure> {
        let (began, mut pauses) = (Instant::now(), RETRIES.into_iter());
        // A year is for ever, and keeps clocks from overflowing.
        let left = || self.settings.timeout.min(Duration::from_secs(1 << 25)).saturating_sub(began.elapsed());
        loop {
            let request = Request { url: server.url(key), headers: &self.headers, timeout: left() };
            let response = self.transport.get(request).map_err(Failure::Down)?;
            match (protocol::meaning(response.status), pauses.next().filter(|pause| *pause < left())) {
                (Meaning::Found, _) => return self.download(response.body, key, || left().is_zero()),
                (Meaning::Missing, _) => return Err(Failure::Missing),
                (Meaning::Refused(problem), _) => return Err(Failure::Server(problem)),
                (Meaning::Busy, Some(pause)) => std::thread::sleep(pause),
                (Meaning::Busy, None) => {
                    return Err(Failure::Server(format!("failed with status {}", response.status)));
                }
            }
        }
    }

    fn download(&self, body: impl Read, key: &Key, is_late: impl Fn() -> bool) -> Result<Elf, Failure> {
        let cache = self.cache();
        // A cache that cannot be written to need not cost this run its names.
        let file = cache.and_then(|cache| cache.scratch().ok()).map_or_else(tempfile::tempfile, Ok);
        let file = file.map_err(Failure::Disk)?;
        receive(body, &file, self.max_bytes, is_late, &self.settings.downloads)?;
        let elf = verified(file.try_clone().map_err(Failure::Disk)?, key).map_err(Failure::Server)?;
        if let Some(Err(error)) = cache.map(|cache| cache.put(key, &file)) {
            self.warn(None, format!("cannot keep a debug file in the symbol cache: {error}"));
        }
        Ok(elf)
    }
}

impl<T: Transport> Fetcher for Client<T> {
    fn fetch(&self, module: &Module, build_id: &[u8], artifact: Artifact) -> Option<Outcome> {
        let Debuginfod { servers, is_implicit, cache_dir, .. } = &self.settings;
        let is_barred =
            matches!(module.whereabouts, Whereabouts::Recorded) && (*is_implicit || servers.is_empty());
        // A longer id would not fit into a file's name.
        if is_barred || (servers.is_empty() && cache_dir.is_none()) || build_id.len() > 64 {
            return None;
        }
        let key = Key(build_id.to_vec(), artifact);
        let slot = {
            let outcomes = &mut self.state().outcomes;
            let (asked, slot) = outcomes.get_or_insert_mut(key.clone(), || (Instant::now(), Arc::default()));
            if slot.get().is_some_and(Result::is_err) && asked.elapsed() > MISS_LIFETIME {
                (*asked, *slot) = (Instant::now(), Arc::default());
            }
            slot.clone()
        };
        Some(slot.get_or_init(|| self.get(&key)).clone())
            .filter(|outcome| outcome.is_ok() || !servers.is_empty())
    }

    fn warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.state().warnings)
    }

    fn fails_closed(&self) -> bool {
        self.settings.fails_closed
    }
}
