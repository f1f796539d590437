//! A target's view of the file system, which is kept for a while after the target has ended.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustix::fs::{Mode, OFlags};

use super::{Confinement, Located};
use crate::pipeline::{Contents, Root};

/// A process's root folder. The default is closed: no file is found in it.
#[derive(Clone, Default)]
pub(crate) struct TargetRoot {
    /// The root folder, and the mount namespace, without which the mounts below it would go.
    held: Arc<RwLock<Option<[File; 2]>>>,
    /// Where the root is for this process. `/proc` shows a `chroot`'s paths with this before them.
    prefix: PathBuf,
}

impl TargetRoot {
    /// Equal for the processes that see the same files. `process` is a folder of `/proc`.
    pub(crate) fn identity(process: &Path) -> Option<[u64; 3]> {
        let [root, mounts] = ["root", "ns/mnt"].map(|name| rustix::fs::stat(process.join(name)).ok());
        Some([root?.st_dev, root?.st_ino, mounts?.st_ino])
    }

    pub(crate) fn of(process: &Path) -> io::Result<Self> {
        let folder = rustix::fs::open(process.join("root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let held = RwLock::new(Some([folder.into(), File::open(process.join("ns/mnt"))?]));
        Ok(Self { held: Arc::new(held), prefix: std::fs::read_link(process.join("root"))? })
    }

    /// An `O_PATH` handle of whatever is at `path`.
    fn handle(&self, path: &Path) -> io::Result<File> {
        let held = self.held.read();
        let [root, _] = held.as_ref().ok_or_else(|| io::Error::other("its container has ended"))?;
        let open = |path| Confinement::InRoot.open(root.as_fd(), path);
        let handle = open(path).or_else(|error| path.strip_prefix(&self.prefix).map_or(Err(error), open))?;
        Ok(handle.into())
    }

    pub(crate) fn locate(&self, path: &Path) -> io::Result<Located> {
        Located::new(self.handle(path)?)
    }

    /// As [`locate`](Self::locate), but only if the modes of the file and of the folders that it is really in
    /// let `user` read it. Otherwise a target could have root read a file for it.
    #[cfg(feature = "live")]
    pub(crate) fn locate_as(&self, path: &Path, user: u32, groups: &[u32]) -> io::Result<Located> {
        use std::os::unix::fs::MetadataExt;

        let require = |handle: &File, access: Mode| -> io::Result<()> {
            let it = handle.metadata()?;
            let shift = if it.uid() == user { 6 } else { 3 * u32::from(groups.contains(&it.gid())) };
            let is_allowed = user == 0 || it.mode() & (access.bits() << shift) != 0;
            if is_allowed { Ok(()) } else { Err(rustix::io::Errno::ACCESS.into()) }
        };
        let handle = self.handle(path)?;
        require(&handle, Mode::ROTH)?;
        let real = std::fs::read_link(super::descriptor_path(&handle))?;
        let inner = Path::new("/").join(real.strip_prefix(&self.prefix).map_err(io::Error::other)?);
        inner.ancestors().skip(1).try_for_each(|folder| require(&self.handle(folder)?, Mode::XOTH))?;
        Located::new(handle)
    }

    /// Releases the root and the mount namespace, so that the container can be unmounted.
    pub(crate) fn close(&self) {
        *self.held.write() = None;
    }
}

impl Root for TargetRoot {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Contents>> {
        Ok(Arc::new(self.locate(path)?.open_in(Some(self), path)?))
    }

    fn is_held(&self) -> bool {
        self.held.read().is_some()
    }
}
