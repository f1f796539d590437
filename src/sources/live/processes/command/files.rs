//! Finds out whether a process's argument names a file. An argument may lead to a network file system that hangs,
//! or to one that is mounted on demand, so none of those is asked.

use std::cell::LazyCell;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use crate::host::Confinement;
use crate::linux::procfs::{Mount, parse_mounts};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Tells whether a path is a regular file to the process whose folder in `/proc` this is.
pub(crate) fn is_file_of(process: &Path) -> impl Fn(&str) -> bool {
    let remote = LazyCell::new(move || {
        let mounts = std::fs::read(process.join("mountinfo")).unwrap_or_default();
        let mounts = String::from_utf8_lossy(&mounts);
        parse_mounts(&mounts).filter(Mount::is_remote).map(|mount| mount.point).collect::<Vec<_>>()
    });
    move |path| {
        let file = match open_cached(process, path) {
            // A sandbox refuses the call, or the kernel is older than the flag, which came with Linux 5.12.
            Err(Errno::NOSYS | Errno::PERM | Errno::INVAL) => open_local(process, path, &remote),
            opened => opened.ok(),
        };
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        file.and_then(|file| rustix::fs::statx(file, "", flags, StatxFlags::TYPE).ok())
            .is_some_and(|stat| FileType::from_raw_mode(stat.stx_mode.into()) == FileType::RegularFile)
    }
}

/// Asks only the kernel's caches.
fn open_cached(process: &Path, path: &str) -> Result<OwnedFd, Errno> {
    let (start, resolve) = match path.starts_with('/') {
        true => ("root", Confinement::InRoot.flags()),
        false => ("cwd", ResolveFlags::empty()),
    };
    let start = rustix::fs::open(process.join(start), HANDLE, Mode::empty())?;
    rustix::fs::openat2(&start, path, HANDLE, Mode::empty(), resolve | ResolveFlags::CACHED)
}

/// Stops at the mount points `remote`.
fn open_local(process: &Path, path: &str, remote: &[PathBuf]) -> Option<OwnedFd> {
    let [root, current] = ["root", "cwd"].map(|link| std::fs::read_link(process.join(link)).ok());
    // `/proc` shows the paths of a `chroot` with its root before them.
    let path = current?.strip_prefix(root?).ok()?.join(path);
    let root = rustix::fs::open(process.join("root"), HANDLE, Mode::empty()).ok()?;
    Confinement::InRoot.walk(root.as_fd(), &path, remote).ok()
}
