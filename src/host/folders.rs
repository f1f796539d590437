//! Makes and opens folders that another user, or a container, may be trying to replace with links.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::{Confinement, descriptor_path};

/// The kernel's own limit on symlinks in a path (`MAXSYMLINKS`).
pub(crate) const MAX_LINKS: usize = 40;

pub(crate) fn open_folder(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

/// Makes `path` and what it lacks above, and returns the folders that were missing.
pub(crate) fn make_folders(path: &Path, mode: u32) -> io::Result<Vec<File>> {
    let missing: Vec<_> = path.ancestors().take_while(|path| !path.exists()).collect();
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    missing.into_iter().map(open_folder).collect()
}

/// A folder to write in.
///
/// Below `/proc/PID/root` and its like, a container chooses the links, even those that root owns. The kernel would
/// resolve them in our root, and resolved in the container's they could still lead to a file that the host has
/// mounted there. So none is followed, and the folder is held open, so that no link can take its place later.
pub(crate) struct OutputFolder {
    path: PathBuf,
    held: Option<File>,
}

impl OutputFolder {
    /// The folder at the absolute `path`.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Self::make(path, |_| Ok(()))
    }

    /// As [`open`](Self::open), but `make` is first given the folder, or each one on the way, to create it.
    pub(crate) fn make(path: &Path, mut make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<Self> {
        let Some((entrance, rest)) = split_at_process(path) else {
            return make(path).map(|()| Self { path: path.into(), held: None });
        };
        let mut folder = File::options().read(true).custom_flags(libc::O_PATH).open(entrance)?;
        for name in rest.iter().map(Path::new) {
            make(&Path::new(&descriptor_path(&folder)).join(name))?;
            folder = match Confinement::BeneathWithoutLinks.open(folder.as_fd(), name) {
                Err(Errno::LOOP | Errno::XDEV) => return Err(Self::refusal()),
                opened => opened?.into(),
            };
        }
        Ok(Self { path: descriptor_path(&folder).into(), held: Some(folder) })
    }

    /// A path that leads to it for as long as this lives.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it was reached through a process's folder in `/proc`.
    pub(crate) fn is_of_process(&self) -> bool {
        self.held.is_some()
    }

    pub(crate) fn refusal() -> io::Error {
        let cause = "among a process's files in /proc, no link, `..`, pipe or device is followed; \
                     name a plain file or folder by its real path there";
        io::Error::new(io::ErrorKind::PermissionDenied, cause)
    }
}

/// If `path` passes a link such as `/proc/PID/root` or `/proc/PID/cwd`, even by way of other links: that link, and
/// the rest of the path.
fn split_at_process(path: &Path) -> Option<(PathBuf, PathBuf)> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        // This drops a final `/`, with which a link would pass for the folder that it leads to.
        path = path.components().collect();
        let folders: Vec<_> = path.ancestors().collect();
        let link = folders.into_iter().rev().find(|it| it.is_symlink())?;
        let (parent, rest) = (link.parent()?, path.strip_prefix(link).ok()?);
        let is_in_proc = rustix::fs::statfs(parent).is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC);
        if is_in_proc && !link.ends_with("self") && !link.ends_with("thread-self") {
            return Some((link.into(), rest.into()));
        }
        path = parent.join(fs::read_link(link).ok()?).join(rest);
    }
    None
}
