//! A [read lease](https://man7.org/linux/man-pages/man2/fcntl.2.html) on a file. Whoever opens that file for writing
//! waits until the lease is dropped.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

use super::checked;

const F_SETSIG: libc::c_int = 10;

pub(crate) struct Lease(OwnedFd);

impl Lease {
    /// It fails if `file` is open for writing, or its file system has no leases.
    pub(crate) fn take(file: BorrowedFd<'_>) -> io::Result<Self> {
        let (path, flags) = (format!("/proc/self/fd/{}", file.as_raw_fd()), OFlags::RDONLY | OFlags::CLOEXEC);
        let lease = Self(rustix::fs::open(path, flags, Mode::empty())?);
        // The kernel signals the holder, by default with a fatal SIGIO. With no owner, it sends nothing.
        lease.control(F_SETSIG, libc::SIGURG)?;
        lease.control(libc::F_SETLEASE, libc::F_RDLCK)?;
        lease.control(libc::F_SETOWN, 0)?;
        Ok(lease)
    }

    /// Whether a writer is waiting, or has given up waiting and gone ahead.
    pub(crate) fn has_writer(&self) -> bool {
        self.control(libc::F_GETLEASE, 0).is_ok_and(|kind| kind != libc::F_RDLCK)
    }

    fn control(&self, command: libc::c_int, argument: libc::c_int) -> io::Result<libc::c_int> {
        // SAFETY: the descriptor is open, and these commands take an integer.
        checked(unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) })
    }
}
