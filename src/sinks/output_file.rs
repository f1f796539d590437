//! The edge at which outputs reach the disk, so that a failure never costs an earlier file.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which outputs are written"
)]

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A file that appears whole or not at all. A pipe or a device is written to directly.
#[derive(Clone, Debug)]
pub struct OutputFile {
    pub(super) path: PathBuf,
    pub(super) owner: Option<(u32, u32)>,
}

/// A file that has not taken its place yet, and is removed if it never does.
pub(super) struct Unfinished {
    temporary: NamedTempFile,
    path: PathBuf,
}

pub(super) fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

/// Fails if no file can be made at `path`.
pub(super) fn check(path: &Path) -> io::Result<()> {
    match Destination::of(path)? {
        Destination::File(path) => temporary_beside(&path).map(drop),
        Destination::Stream(path) => Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?),
    }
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
        self.replace(fill).map_err(naming(&self.path))
    }

    fn replace(&self, fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>) -> io::Result<()> {
        let (mut file, unfinished) = self.begin()?;
        fill(&mut file)?;
        unfinished.map_or(Ok(()), |it| self.finish(it))
    }

    /// What to write to and, unless that is a pipe or a device, what to [`finish`](Self::finish).
    pub(super) fn begin(&self) -> io::Result<(impl Write + Send + use<>, Option<Unfinished>)> {
        let path = match Destination::of(&self.path)? {
            Destination::File(path) => path,
            Destination::Stream(path) => return Ok((File::options().append(true).open(path)?, None)),
        };
        let temporary = temporary_beside(&path)?;
        // Written through the file itself, since the wrapper adds its own name to every error.
        Ok((temporary.as_file().try_clone()?, Some(Unfinished { temporary, path })))
    }

    pub(super) fn finish(&self, Unfinished { temporary, path }: Unfinished) -> io::Result<()> {
        let file = temporary.as_file();
        if let Ok(earlier) = fs::metadata(&path) {
            file.set_permissions(earlier.permissions())?;
            let _ = std::os::unix::fs::fchown(file, Some(earlier.uid()), Some(earlier.gid()));
        }
        self.give_away(file);
        file.sync_data()?;
        temporary.persist(path)?;
        Ok(())
    }

    /// Opens it for a capture, after renaming a file that is in its way to end in `.old`.
    pub(super) fn open_in_place(&self) -> io::Result<impl Write + Send + use<>> {
        let path = match Destination::of(&self.path)? {
            Destination::Stream(path) => return File::options().append(true).open(path),
            Destination::File(path) => path,
        };
        if path.exists() {
            fs::rename(&path, path.with_added_extension("old"))?;
        }
        // It holds the target's stack memory.
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        self.give_away(&file);
        Ok(file)
    }

    /// Some file systems have no owners, and the output matters more than whose it is.
    fn give_away(&self, file: &File) {
        if let Some((user, group)) = self.owner {
            let _ = std::os::unix::fs::fchown(file, Some(user), Some(group));
        }
    }
}

enum Destination {
    /// A regular file or none yet, with links followed, so that a link stays a link.
    File(PathBuf),
    Stream(PathBuf),
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        // These lead to whatever a descriptor has open, which others may be writing to as well.
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it));
        match fs::metadata(path) {
            _ if path.as_os_str().as_bytes().ends_with(b"/") => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if found.is_file() && !is_descriptor => Ok(Self::File(fs::canonicalize(path)?)),
            Ok(_) => Ok(Self::Stream(path.into())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            Err(_) => match fs::read_link(path) {
                Ok(target) => Self::of(&path.with_file_name(target)),
                Err(_) => std::path::absolute(path).map(Self::File),
            },
        }
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    // Says why without the temporary name, which means nothing to the user.
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
    tempfile::Builder::new()
        .prefix(".stackreel")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
}
