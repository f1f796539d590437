//! Resolves a path so that neither `..` nor a symbolic link can lead out of a folder.
//!
//! The kernel does that in `openat2`, but sandboxes refuse the call. systemd's `RestrictSUIDSGID=`, which
//! `DynamicUser=` implies, makes it fail with ENOSYS, and older container runtimes with EPERM. The path is then
//! walked here. See `seccomp_restrict_sxid` in
//! <https://github.com/systemd/systemd/blob/main/src/shared/seccomp-util.c>.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The kernel's limit.
const MAX_LINKS: usize = 40;
/// A walk holds a descriptor for each folder that it is in.
const MAX_DEPTH: usize = 128;

/// What a path may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confinement {
    /// The folder acts as `/`, as after `chroot`. The links in `/proc` to open files are refused.
    InRoot,
    /// The path must stay below the folder, and pass no symbolic link.
    BeneathWithoutLinks,
}

impl Confinement {
    /// An `O_PATH` handle of whatever is at `path`.
    pub(crate) fn open(self, folder: BorrowedFd<'_>, path: &Path) -> Result<OwnedFd> {
        let once = || rustix::fs::openat2(folder, path, HANDLE, Mode::empty(), self.flags());
        // The kernel asks for another try if a mount or a rename anywhere raced with a `..`.
        match (0..8).map(|_| once()).find(|it| !matches!(it, Err(Errno::AGAIN))).unwrap_or_else(once) {
            Err(Errno::NOSYS | Errno::PERM) => self.walk(folder, path, &[]),
            opened => opened,
        }
    }

    pub(crate) fn flags(self) -> ResolveFlags {
        match self {
            Self::InRoot => ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
            Self::BeneathWithoutLinks => ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        }
    }

    /// As [`open`](Self::open), without `openat2`. It fails with EAGAIN before it would touch one of `avoided`,
    /// which are absolute paths within `folder`.
    ///
    /// The kernel is given one name at a time, and never follows a link or `..`. So a target that renames
    /// its files meanwhile cannot lead the walk outside.
    pub(crate) fn walk(self, folder: BorrowedFd<'_>, path: &Path, avoided: &[PathBuf]) -> Result<OwnedFd> {
        let names =
            |path: &[u8]| path.rsplit(|byte| *byte == b'/').map(<[u8]>::to_vec).collect::<Vec<Vec<u8>>>();
        if path.as_os_str().is_empty() {
            return Err(Errno::NOENT);
        } else if path.is_absolute() && self != Self::InRoot {
            return Err(Errno::XDEV);
        }
        // The next name is the last.
        let mut pending = names(path.as_os_str().as_bytes());
        let (mut entered, mut place, mut links) = (Vec::<OwnedFd>::new(), PathBuf::from("/"), 0);
        while let Some(name) = pending.pop() {
            let name = match &name[..] {
                b"" | b"." => continue,
                b".." if entered.is_empty() && self != Self::InRoot => return Err(Errno::XDEV),
                b".." => {
                    entered.pop();
                    place.pop();
                    continue;
                }
                _ if entered.len() == MAX_DEPTH => return Err(Errno::NAMETOOLONG),
                name => OsStr::from_bytes(name),
            };
            if avoided.contains(&place.join(name)) {
                return Err(Errno::AGAIN);
            }
            let parent = entered.last().map_or(folder, AsFd::as_fd);
            let handle = rustix::fs::openat(parent, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?;
            match FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) {
                FileType::Symlink => {
                    links += 1;
                    let is_in_proc = rustix::fs::fstatfs(&handle)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
                    if self != Self::InRoot || links > MAX_LINKS || is_in_proc {
                        return Err(Errno::LOOP);
                    }
                    let target = rustix::fs::readlinkat(&handle, "", Vec::new())?.into_bytes();
                    if target.starts_with(b"/") {
                        (entered, place) = (Vec::new(), "/".into());
                    }
                    pending.extend(names(&target));
                }
                kind if kind != FileType::Directory && !pending.is_empty() => return Err(Errno::NOTDIR),
                _ => {
                    entered.push(handle);
                    place.push(name);
                }
            }
        }
        entered.pop().map_or_else(|| rustix::io::fcntl_dupfd_cloexec(folder, 0), Ok)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use itertools::Itertools;

    use super::*;

    /// A folder `root` full of links that try to reach the `file` beside it.
    fn tree() -> (tempfile::TempDir, File) {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        fs::create_dir_all(root.join("a/a")).unwrap();
        for file in ["../file", "file", "a/file"] {
            fs::write(root.join(file), "").unwrap();
        }
        let links =
            [("up", "../.."), ("a/up", "../../file"), ("link", "a/a"), ("a/link", "/a/"), ("loop", "loop")];
        for (link, target) in links.into_iter().chain([("a/loop", outside.path().to_str().unwrap())]) {
            std::os::unix::fs::symlink(target, root.join(link)).unwrap();
        }
        (outside, File::open(root).unwrap())
    }

    #[test]
    fn a_walk_finds_what_the_kernel_finds() {
        let (_outside, root) = tree();
        let inode = |handle: Result<OwnedFd>| handle.map(|it| rustix::fs::fstat(it).unwrap().st_ino);
        let names = ["", ".", "..", "a", "file", "up", "link", "loop"];
        for path in (1..=4).flat_map(|length| std::iter::repeat_n(names, length).multi_cartesian_product()) {
            let path = PathBuf::from(path.join("/"));
            for rule in [Confinement::InRoot, Confinement::BeneathWithoutLinks] {
                let expected = inode(rule.open(root.as_fd(), &path));
                if expected != Err(Errno::AGAIN) {
                    assert_eq!(inode(rule.walk(root.as_fd(), &path, &[])), expected, "{rule:?} {path:?}");
                }
            }
        }
    }

    #[test]
    fn a_walk_follows_no_link_to_an_open_file() {
        let path = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        let walked = Confinement::InRoot.walk(File::open("/").unwrap().as_fd(), &path, &[]);
        assert_eq!(walked.err(), Some(Errno::LOOP));
    }

    #[test]
    fn a_walk_stops_before_an_avoided_folder_however_it_is_reached() {
        let (_outside, root) = tree();
        let walk = |path| Confinement::InRoot.walk(root.as_fd(), Path::new(path), &["/a/a".into()]).err();
        assert_eq!(
            ["a/file", "link", "up/a/link/a/x"].map(walk),
            [None, Some(Errno::AGAIN), Some(Errno::AGAIN)]
        );
    }
}
