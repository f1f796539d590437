//! The requests that wait, oldest first: in memory, or as files that outlast the process.
//!
//! A file is `NUMBER.pyroscope-1`, `NUMBER.otlp-1` or `NUMBER.parca-1`, and holds the body without gRPC's
//! framing. So OTLP's files can be sent over either transport.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which the spool is kept"
)]

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::Protocol;

const ENDINGS: [&str; 3] = [".pyroscope-1", ".otlp-1", ".parca-1"];
const UNFINISHED: &str = ".stackreel-unfinished";
/// The most that is kept in memory when the spool cannot be written.
const MAX_UNSPOOLED_BYTES: u64 = 16 << 20;

struct Request {
    bytes: u64,
    /// `None` if the body is in the spool.
    body: Option<Vec<u8>>,
}

struct Spool {
    folder: PathBuf,
    ending: &'static str,
    _lock: File,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: BTreeMap<u64, Request>,
    next: u64,
    max_bytes: u64,
    spool: Option<Spool>,
    /// The number of files that the spool had at the start for other protocols than this one.
    pub of_other_protocols: usize,
}

fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

impl Spool {
    fn open(folder: &Path, protocol: Protocol) -> io::Result<Self> {
        make_folder(folder)?;
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
        let lock = File::open(folder)?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other("another process is using it"),
            fs::TryLockError::Error(error) => error,
        })?;
        let [pyroscope, otlp, parca] = ENDINGS;
        let ending = match protocol {
            Protocol::Pyroscope => pyroscope,
            Protocol::Otlp | Protocol::OtlpGrpc => otlp,
            Protocol::Parca => parca,
        };
        Ok(Self { folder: folder.into(), ending, _lock: lock })
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:020}{}", self.ending))
    }

    fn list(&self) -> io::Result<BTreeMap<u64, Request>> {
        let mut waiting = BTreeMap::new();
        for entry in fs::read_dir(&self.folder)? {
            let (name, found) =
                entry.and_then(|it| Ok((it.file_name().to_string_lossy().into_owned(), it.metadata()?)))?;
            let number =
                name.strip_suffix(self.ending).filter(|it| it.len() == 20).and_then(|it| it.parse().ok());
            if name.starts_with(UNFINISHED) {
                fs::remove_file(self.folder.join(name))?;
            } else if let Some(number) = number.filter(|number| found.is_file() && *number < u64::MAX / 2) {
                waiting.insert(number, Request { bytes: found.len(), body: None });
            }
        }
        Ok(waiting)
    }

    fn count_other_protocols(&self) -> usize {
        let is_other =
            |name: &str| !name.ends_with(self.ending) && ENDINGS.iter().any(|it| name.ends_with(it));
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter(|entry| is_other(&entry.file_name().to_string_lossy())).count()
    }

    fn write(&self, number: u64, body: &[u8]) -> io::Result<()> {
        // A cleaner of temporary folders may have removed it.
        make_folder(&self.folder)?;
        let file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)?;
        file.as_file().write_all(body)?;
        file.as_file().sync_data()?;
        file.persist(self.path(number))?;
        Ok(())
    }
}

fn naming(folder: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot use the spool {}: {error}", folder.display()))
}

impl Queue {
    pub(super) fn open(folder: Option<&Path>, protocol: Protocol, max_bytes: u64) -> io::Result<Self> {
        let open = |folder| {
            Spool::open(folder, protocol).and_then(|it| Ok((it.list()?, it))).map_err(naming(folder))
        };
        let (waiting, spool) = folder.map(open).transpose()?.unzip();
        let waiting = waiting.unwrap_or_default();
        let next = waiting.last_key_value().map_or(0, |(number, _)| number + 1);
        let of_other_protocols = spool.as_ref().map_or(0, Spool::count_other_protocols);
        Ok(Self { waiting, next, max_bytes, spool, of_other_protocols })
    }

    /// Adds `body`. If the spool cannot be written, this fails, but keeps the body in memory.
    pub(super) fn push(&mut self, body: Vec<u8>) -> io::Result<()> {
        let written = self.spool.as_ref().map(|it| it.write(self.next, &body).map_err(naming(&it.folder)));
        let is_spooled = matches!(written, Some(Ok(())));
        self.waiting
            .insert(self.next, Request { bytes: body.len() as u64, body: (!is_spooled).then_some(body) });
        self.next += 1;
        written.unwrap_or(Ok(()))
    }

    /// Drops the oldest until the rest fit, and returns how many. The newest always stays.
    pub(super) fn trim(&mut self) -> u64 {
        let (mut room, mut memory) =
            (self.max_bytes, self.spool.as_ref().map_or(u64::MAX, |_| MAX_UNSPOOLED_BYTES));
        let mut dropped = Vec::new();
        for (age, (number, it)) in self.waiting.iter().rev().enumerate() {
            let in_memory = if it.body.is_some() { it.bytes } else { 0 };
            dropped.extend((age > 0 && (it.bytes > room || in_memory > memory)).then_some(*number));
            (room, memory) = (room.saturating_sub(it.bytes), memory.saturating_sub(in_memory));
        }
        dropped.iter().for_each(|number| self.remove(*number));
        dropped.len() as u64
    }

    /// In ascending order, and so oldest first.
    pub(super) fn numbers(&self) -> Vec<u64> {
        self.waiting.keys().copied().collect()
    }

    pub(super) fn body(&self, number: u64) -> io::Result<Vec<u8>> {
        match (self.waiting.get(&number).and_then(|it| it.body.as_ref()), &self.spool) {
            (None, Some(spool)) => fs::read(spool.path(number)).map_err(naming(&spool.folder)),
            (body, _) => body.cloned().ok_or(io::ErrorKind::NotFound.into()),
        }
    }

    pub(super) fn contains(&self, number: u64) -> bool {
        self.waiting.contains_key(&number)
    }

    pub(super) fn remove(&mut self, number: u64) {
        if let (Some(Request { body: None, .. }), Some(spool)) = (self.waiting.remove(&number), &self.spool) {
            let _ = fs::remove_file(spool.path(number));
        }
    }

    /// Drops those that would not outlast the process, and returns how many.
    pub(super) fn drop_unspooled(&mut self) -> u64 {
        self.waiting.extract_if(.., |_, it| it.body.is_some()).count() as u64
    }

    /// Unlocks the spool for another process.
    pub(super) fn release(&mut self) {
        self.spool = None;
    }

    pub(super) fn len(&self) -> u64 {
        self.waiting.len() as u64
    }

    pub(super) fn bytes(&self) -> u64 {
        self.waiting.values().map(|it| it.bytes).sum()
    }
}
