//! Opens files safely, and refuses to read one that has changed since it was opened.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::process::Resource;

use super::TargetRoot;
use super::mapping::GuardedMapping;
use crate::pipeline::{Bytes, Contents};

/// Sections this large are mapped, so that only the parts that are used take memory. Smaller ones are
/// read, and so stay as they were if a build writes the file again.
pub(super) const MAPPED_BYTES: u64 = 256 << 20;

/// A path that leads to the very file that `file` has open, even if that has no name.
pub(crate) fn descriptor_path(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Identifies one version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileIdentity {
    device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified: SystemTime,
}

impl FileIdentity {
    /// Whether both are the same inode, even if it has been written since.
    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    fn of(metadata: &Metadata) -> io::Result<Self> {
        let modified = metadata.modified()?;
        Ok(Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), modified })
    }
}

/// A regular file that has been found, but not opened for reading.
pub(crate) struct Located {
    handle: File,
    pub identity: FileIdentity,
    pub owner: u32,
}

impl Located {
    /// `handle` was opened with `O_PATH`.
    pub(super) fn new(handle: File) -> io::Result<Self> {
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Self { handle, identity: FileIdentity::of(&metadata)?, owner: metadata.uid() })
    }

    pub(super) fn open_for_reading(&self) -> io::Result<Arc<File>> {
        // Without `O_NONBLOCK`, a lease that the file's owner holds would block the open.
        let path = descriptor_path(&self.handle);
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map(Arc::new)
    }

    /// Opens the file. If its descriptor is closed later, it is reopened by `path`.
    pub(crate) fn open(&self, path: &Path) -> io::Result<HeldFile> {
        self.open_in(None, path)
    }

    /// As [`open`](Self::open), for a `path` that may be in a target's root.
    pub(crate) fn open_in(&self, root: Option<&TargetRoot>, path: &Path) -> io::Result<HeldFile> {
        let held = HeldFile::closed(root.cloned(), path, self.identity, Mutability::Rewritable);
        held.reopen(self).map(|()| held)
    }
}

impl From<Located> for OwnedFd {
    fn from(located: Located) -> Self {
        located.handle.into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mutability {
    /// A binary, which a build may overwrite. Each read checks its size and time.
    Rewritable,
    /// A recording, which may still grow.
    AppendOnly,
    #[cfg(feature = "debuginfod")]
    Immutable,
}

/// A file that is kept open, so that it stays readable after it is deleted or its container ends.
pub(crate) struct HeldFile {
    file: Mutex<Option<Arc<File>>>,
    root: Option<TargetRoot>,
    path: PathBuf,
    mutability: Mutability,
    /// Whether a mapping of the file has raised SIGBUS, and now holds zeros.
    has_faulted: Arc<AtomicBool>,
    pub identity: FileIdentity,
}

impl HeldFile {
    /// Finds a regular file without opening it for reading. A path from a target may lead to a device or a
    /// pipe, on which even an open has side effects.
    pub(crate) fn locate(path: &Path) -> io::Result<Located> {
        Located::new(File::options().read(true).custom_flags(libc::O_PATH).open(path)?)
    }

    fn closed(root: Option<TargetRoot>, path: &Path, identity: FileIdentity, mutability: Mutability) -> Self {
        let path = path.into();
        Self { file: Mutex::default(), root, path, mutability, has_faulted: Arc::default(), identity }
    }

    /// Wraps a file whose contents never change, although its times may. `path` is its name, if it has one.
    #[cfg(feature = "debuginfod")]
    pub(crate) fn constant(file: File, path: Option<&Path>) -> io::Result<Self> {
        let identity = FileIdentity::of(&file.metadata()?)?;
        let held = Self::closed(None, path.unwrap_or(Path::new("")), identity, Mutability::Immutable);
        held.hold(Arc::new(file));
        Ok(held)
    }

    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Self::locate(path)?.open(path)
    }

    /// Opens a recording, to which its recorder may still be adding.
    pub(crate) fn growing(path: &Path) -> io::Result<Self> {
        let found = Self::locate(path)?;
        let held = Self::closed(None, path, found.identity, Mutability::AppendOnly);
        *held.file.lock() = Some(found.open_for_reading()?);
        Ok(held)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.file.lock().is_some()
    }

    /// Closes the descriptor. Later reads open the file by its path.
    pub(crate) fn close(&self) {
        *self.file.lock() = None;
    }

    /// Keeps the file open again. `same` may have been found by another path.
    pub(crate) fn reopen(&self, same: &Located) -> io::Result<()> {
        same.open_for_reading().map(|file| self.hold(file))
    }

    /// Keeps the descriptor, unless descriptors are scarce and the path leads to the same file.
    ///
    /// The kernel gives out the lowest free number. So one in the upper half of the limit shows that the
    /// lower half is used up, and the rest is left for rings, sockets, outputs and files that have no path.
    fn hold(&self, file: Arc<File>) {
        let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let is_scarce = file.as_raw_fd() as u64 >= limit / 2;
        let has_path = || self.find().is_ok_and(|found| found.identity.is_same_file(&self.identity));
        *self.file.lock() = Some(file).filter(|_| !(is_scarce && has_path()));
    }

    fn find(&self) -> io::Result<Located> {
        self.root.as_ref().map_or_else(|| Self::locate(&self.path), |root| root.locate(&self.path))
    }

    fn unchanged(&self) -> io::Result<Arc<File>> {
        let held = self.file.lock().clone();
        let file = held.map_or_else(|| self.find()?.open_for_reading(), Ok)?;
        if self.mutability == Mutability::Rewritable && FileIdentity::of(&file.metadata()?)? != self.identity
        {
            Err(io::Error::other("it has changed since it was mapped"))
        } else if self.has_faulted.load(Ordering::SeqCst) {
            Err(io::Error::other("a part of it could not be read"))
        } else {
            Ok(file)
        }
    }
}

impl Contents for HeldFile {
    fn size(&self) -> u64 {
        self.identity.size
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let file = self.unchanged()?;
        let length = range.end.checked_sub(range.start).filter(|_| range.end <= self.identity.size);
        let length = length.ok_or(io::ErrorKind::UnexpectedEof)?;
        if length >= MAPPED_BYTES && self.mutability != Mutability::AppendOnly {
            return Ok(Box::new(GuardedMapping::new(&file, range, &self.has_faulted)?));
        }
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, range.start)?;
        Ok(Box::new(bytes))
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.unchanged()?.read_exact_at(buffer, offset)
    }

    fn check(&self) -> io::Result<()> {
        self.unchanged().map(drop)
    }
}
