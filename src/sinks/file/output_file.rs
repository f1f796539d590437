//! Writes output files atomically, so that a failure never destroys an earlier file.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which outputs are written"
)]

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use tempfile::{NamedTempFile, TempPath};

use crate::host::descriptor_path;

/// The kernel's own limit on symlinks in a path (`MAXSYMLINKS`).
const MAX_LINKS: usize = 40;

/// A file that appears whole or not at all. A pipe or a device is written to directly.
#[derive(Clone, Debug)]
pub struct OutputFile {
    pub(super) path: PathBuf,
    pub(super) owner: Option<(u32, u32)>,
}

/// A temporary file that has not been renamed into place yet, and is removed if it never is.
pub(super) struct Unfinished {
    file: File,
    /// Its name, on file systems without `O_TMPFILE`. A nameless file is better, as `kill -9` leaves none
    /// behind.
    temporary: Option<TempPath>,
    path: PathBuf,
}

pub(super) fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

/// Fails if no file can be made at `path`.
pub(super) fn check(path: &Path) -> io::Result<()> {
    match Destination::of(path)? {
        Destination::File(path) => Unfinished::beside(path).map(drop),
        Destination::Stream(path, _) => Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?),
    }
}

pub(super) fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Whether `path` leads to a pipe or a device.
pub(super) fn is_stream(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Stream(..)))
}

/// The regular file that `path` leads to, which need not exist yet.
pub(super) fn regular_file(path: &Path) -> Option<PathBuf> {
    if let Ok(Destination::File(path)) = Destination::of(path) { Some(path) } else { None }
}

impl OutputFile {
    /// The file at `path`, if one can be made there. Nothing is changed yet.
    pub fn new(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        check(&path).map_err(naming(&path))?;
        Ok(Self { path, owner: None })
    }

    /// Gives it to this user and group.
    #[must_use]
    pub fn owner(self, user: u32, group: u32) -> Self {
        Self { owner: Some((user, group)), ..self }
    }

    /// Replaces it with what `fill` writes, unless that fails. The output is not buffered.
    pub fn write(&self, fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>) -> io::Result<()> {
        let written = self.begin().and_then(|(mut file, unfinished)| {
            fill(&mut file)?;
            unfinished.map_or(Ok(()), |it| self.finish(it))
        });
        written.map_err(naming(&self.path))
    }

    /// What to write to and, unless that is a pipe or a device, what to [`finish`](Self::finish).
    pub(super) fn begin(&self) -> io::Result<(File, Option<Unfinished>)> {
        let path = match Destination::of(&self.path)? {
            Destination::File(path) => path,
            Destination::Stream(path, options) => return Ok((options.open(path)?, None)),
        };
        let unfinished = Unfinished::beside(path)?;
        Ok((unfinished.file.try_clone()?, Some(unfinished)))
    }

    pub(super) fn finish(&self, Unfinished { file, temporary, path }: Unfinished) -> io::Result<()> {
        if let Some(earlier) = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file) {
            file.set_permissions(Permissions::from_mode(earlier.mode() & 0o777))?;
            let _ = std::os::unix::fs::fchown(&file, Some(earlier.uid()), Some(earlier.gid()));
            // Without a sync before the rename, a power cut could lose both the old file and the new.
            file.sync_data()?;
        }
        self.set_owner(&file);
        let unnamed = descriptor_path(&file);
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &unnamed, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let temporary = match temporary {
            Some(temporary) => temporary,
            None => temporaries().make_in(folder_of(&path), link)?.into_temp_path(),
        };
        Ok(temporary.persist(path)?)
    }

    /// Opens it for a capture, after renaming a file that is in its way to end in `.old`.
    pub(super) fn open_in_place(&self) -> io::Result<File> {
        let path = match Destination::of(&self.path)? {
            Destination::Stream(path, options) => return options.open(path),
            Destination::File(path) => path,
        };
        if path.exists() {
            fs::rename(&path, path.with_added_extension("old"))?;
        }
        // It has the addresses of the target's code and, in its raw form, stack memory.
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        self.set_owner(&file);
        Ok(file)
    }

    /// Changes the file's owner. A failure is ignored, since some file systems have no owners.
    fn set_owner(&self, file: &File) {
        if let Some((user, group)) = self.owner {
            let _ = std::os::unix::fs::fchown(file, Some(user), Some(group));
        }
    }
}

enum Destination {
    /// A regular file or none yet, with links followed, so that a link stays a link.
    File(PathBuf),
    Stream(PathBuf, OpenOptions),
}

impl Destination {
    /// A target may be able to write to the folder, and plant a symlink or a pipe there. So another user's
    /// link is followed only to that user's file, and a pipe must be root's, this user's or the folder's
    /// owner's, unless this process already has it open.
    fn of(path: &Path) -> io::Result<Self> {
        let is_trusted = |user: u32| user == 0 || user == rustix::process::geteuid().as_raw();
        let refusal = |cause| Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        let (mut path, mut linkers) = (std::path::absolute(path)?, Vec::new());
        for _ in 0..MAX_LINKS {
            let mut stream = File::options();
            // It leads to whatever the descriptor has open, which others may be writing to as well.
            let holder = descriptor_holder(&path);
            let is_descriptor = holder.is_some();
            let found = if is_descriptor { fs::metadata(&path) } else { fs::symlink_metadata(&path) };
            let found = match found {
                _ if path.as_os_str().as_bytes().ends_with(b"/") => {
                    return Err(io::ErrorKind::IsADirectory.into());
                }
                Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
                Ok(found) if found.is_symlink() => {
                    linkers.push(found.uid());
                    path = folder_of(&path).join(fs::read_link(&path)?);
                    continue;
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                found => found.ok(),
            };
            let host = fs::metadata(folder_of(&path))?.uid();
            let owner = found.as_ref().map_or(host, MetadataExt::uid);
            let kind = found.as_ref().map(fs::Metadata::file_type);
            let is_pipe = kind.is_some_and(|it| it.is_fifo() || it.is_socket());
            return if linkers.iter().any(|user| !is_trusted(*user) && *user != owner) {
                refusal("it is another user's link to what is not theirs")
            } else if found.is_none_or(|found| found.is_file() && !is_descriptor) {
                Ok(Self::File(path))
            } else if !is_pipe || is_trusted(owner) || owner == host || holder.is_some_and(is_this_process) {
                stream.append(true).custom_flags(if is_descriptor { 0 } else { libc::O_NOFOLLOW });
                Ok(Self::Stream(path, stream))
            } else {
                refusal("it is another user's pipe")
            };
        }
        Err(rustix::io::Errno::LOOP.into())
    }
}

/// If `path` names a descriptor, the process that has it, as `/proc` names that. Other paths under `/proc`, such as
/// `/proc/PID/root/tmp/cpu.html`, lead to ordinary files.
fn descriptor_holder(path: &Path) -> Option<&str> {
    let is_number = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
    let is_process = |name| is_number(name) || ["self", "thread-self"].contains(&name);
    match path.iter().map(|name| name.to_str()).collect::<Option<Vec<_>>>()?[..] {
        ["/", "dev", "stdin" | "stdout" | "stderr"] => Some("self"),
        ["/", "dev", "fd", number] if is_number(number) => Some("self"),
        ["/", "proc", process, "fd", number] | ["/", "proc", process, "task", _, "fd", number] => {
            (is_process(process) && is_number(number)).then_some(process)
        }
        _ => None,
    }
}

fn is_this_process(name: &str) -> bool {
    ["self", "thread-self"].contains(&name) || name.parse() == Ok(std::process::id())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn temporaries() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".stackreel").permissions(Permissions::from_mode(0o666));
    builder
}

impl Unfinished {
    fn beside(path: PathBuf) -> io::Result<Self> {
        let folder = folder_of(&path);
        // This gives the cause of a failure without the temporary name, which means nothing to the user.
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
        if let Ok(file) = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder) {
            return Ok(Self { file, temporary: None, path });
        }
        let (file, temporary) = temporaries().tempfile_in(folder).map(NamedTempFile::into_parts)?;
        Ok(Self { file, temporary: Some(temporary), path })
    }
}
