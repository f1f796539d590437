//! Opens the outputs that are written to directly: pipes, devices and descriptors.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which outputs are written"
)]

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, OFlags, fcntl_getfl, fcntl_setfl};

use crate::host::descriptor_path;

/// How often a named pipe is tried. Only a blocking `open`, which nothing could cancel, is told of a new reader.
const READER_PERIOD: Duration = Duration::from_millis(20);

/// See [`FileSink::while_waiting_for_reader`](super::FileSink::while_waiting_for_reader).
pub(super) type ReaderWait = fn(&Path, Duration) -> io::Result<()>;

pub(super) enum Stream {
    /// A descriptor of this process. Opening its path again would give a file a second position, and fails for a
    /// socket or for another user's pipe.
    Own(RawFd),
    /// A pipe, a device, or another process's descriptor.
    Named { path: PathBuf, is_descriptor: bool, is_fifo: bool },
}

impl Stream {
    /// Fails if it cannot be written to. It never waits.
    pub(super) fn check(&self) -> io::Result<()> {
        match self {
            Self::Own(number) => duplicate(*number).map(drop),
            Self::Named { path, .. } => Ok(rustix::fs::access(path, Access::WRITE_OK)?),
        }
    }

    /// Opens it, which for a pipe takes a reader. `wait` is told of the pipe as `name`.
    pub(super) fn open(self, name: &Path, wait: Option<ReaderWait>) -> io::Result<File> {
        let (path, flags, wait) = match self {
            Self::Own(number) => return duplicate(number).map(blocking),
            Self::Named { path, is_descriptor, is_fifo } => {
                (path, if is_descriptor { 0 } else { libc::O_NOFOLLOW }, wait.filter(|_| is_fifo))
            }
        };
        let open = |more| File::options().append(true).custom_flags(flags | more).open(&path);
        let Some(wait) = wait else { return open(0) };
        let (start, mut waited) = (Instant::now(), Duration::ZERO);
        let pipe = loop {
            match open(libc::O_NONBLOCK) {
                Err(error) if error.raw_os_error() == Some(libc::ENXIO) => wait(name, waited)?,
                opened => break opened?,
            }
            std::thread::sleep(READER_PERIOD);
            waited = start.elapsed();
        };
        without_nonblock(pipe)
    }
}

/// A duplicate shares `O_NONBLOCK` with its owner, and would fail once a pipe is full. So that is opened again.
fn blocking(file: File) -> File {
    let is_nonblocking = fcntl_getfl(&file).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK));
    // Without the flag, this would wait for a reader if the pipe has none.
    let open = || File::options().append(true).custom_flags(libc::O_NONBLOCK).open(descriptor_path(&file));
    let reopened = is_nonblocking.then(|| open().and_then(without_nonblock));
    reopened.and_then(Result::ok).unwrap_or(file)
}

fn without_nonblock(file: File) -> io::Result<File> {
    fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
    Ok(file)
}

fn duplicate(number: RawFd) -> io::Result<File> {
    // The safe way, `pidfd_getfd`, is refused in most containers.
    // SAFETY: the number is not negative, and was just seen to be open. It is only duplicated, which harms no owner.
    let copy = unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?;
    if !fcntl_getfl(&copy)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is not open for writing"));
    }
    Ok(copy.into())
}
