//! Streams a response to disk, and gives up as soon as it cannot be the file that was asked for.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Downloads;
use super::protocol::Key;
use super::scratch::Scratch;
use crate::formats::elf::Elf;
use crate::host::{HeldFile, http};

/// How far a body may go past the end that its ELF headers state, and how often that is checked.
const MAX_TRAILING_BYTES: u64 = 16 << 20;
/// A download that is slower than this for a whole time-out has stalled. A trickle would otherwise never end.
const MIN_BYTES_A_SECOND: f64 = 1024.0;

pub(super) enum Failure {
    Missing,
    /// The server did not respond at all.
    Down(io::Error),
    /// The response broke off.
    Cut(io::Error),
    Server(String),
    /// The server sent an ELF file that is of no use, and would send it again.
    Wrong(String),
    Disk(io::Error),
}

fn parse(file: File, path: Option<&Path>) -> Result<Elf, String> {
    usable(HeldFile::constant(file, path).map_err(|error| error.to_string())?)
}

fn usable(file: HeldFile) -> Result<Elf, String> {
    Elf::parse(Arc::new(file)).map_err(|error| format!("sent what is of no use ({error})"))
}

pub(super) fn verified(file: File, path: Option<&Path>, key: &Key) -> Result<Elf, String> {
    let elf = parse(file, path)?;
    key.check(&elf).map(|()| elf).map_err(str::to_owned)
}

/// The file of a `file://` URL, which needs no copy in the cache.
pub(super) fn read_in_place(path: &Path, key: &Key) -> Result<Elf, Failure> {
    let file = HeldFile::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure::Missing,
        _ => Failure::Server(format!("has a file that cannot be read ({error})")),
    })?;
    let elf = usable(file).map_err(Failure::Wrong)?;
    key.check(&elf).map(|()| elf).map_err(|problem| Failure::Wrong(problem.into()))
}

/// The error of a read from a response, without the URL, which may hold a password.
pub(super) fn without_url(error: io::Error) -> io::Error {
    error.downcast().map_or_else(|other| other, http::cause)
}

fn cut(error: io::Error) -> Failure {
    Failure::Cut(without_url(error))
}

pub(super) fn receive(
    mut body: impl Read,
    scratch: &mut Scratch,
    max_bytes: u64,
    timeout: Duration,
    Downloads(progress): &Downloads,
) -> Result<(), Failure> {
    let refuse = |problem: &str| Err(Failure::Wrong(problem.into()));
    let mut magic = Vec::new();
    body.by_ref().take(4).read_to_end(&mut magic).map_err(cut)?;
    if magic != object::elf::ELFMAG {
        return Err(Failure::Server("sent something that is no ELF file".into()));
    }
    let (mut body, mut buffer) = (magic.chain(body), vec![0; 256 << 10]);
    // The size at the last check of the ELF headers; and the time and size at the last check of the speed.
    let (mut checked, mut progressed) = (0, (Instant::now(), 0));
    loop {
        let length = match body.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.map_err(cut)?,
        };
        if progress.deadline.get().is_some_and(|deadline| *deadline <= Instant::now()) {
            return Err(Failure::Server("had not sent the whole file when the run had to end".into()));
        }
        let size = scratch.size + length as u64;
        if (size - progressed.1) as f64 >= MIN_BYTES_A_SECOND * timeout.as_secs_f64() {
            progressed = (Instant::now(), size);
        } else if progressed.0.elapsed() > timeout {
            return Err(Failure::Cut(io::ErrorKind::TimedOut.into()));
        }
        if size > max_bytes {
            return refuse(&format!("sent over the limit of {max_bytes} bytes"));
        }
        scratch.append(&buffer[..length]).map_err(Failure::Disk)?;
        progress.bytes.fetch_add(length as u64, Relaxed);
        if size - checked >= MAX_TRAILING_BYTES {
            checked = size;
            let so_far =
                parse(scratch.file.try_clone().map_err(Failure::Disk)?, None).map_err(Failure::Wrong)?;
            if size.saturating_sub(so_far.length()) > MAX_TRAILING_BYTES {
                return refuse("went on past the end of the file");
            }
        }
    }
}
