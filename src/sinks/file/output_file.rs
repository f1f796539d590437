//! Writes output files atomically, so that a failure never destroys an earlier file.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which outputs are written"
)]

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD};
use tempfile::{NamedTempFile, TempPath};

use super::destination::{Destination, Place};
use super::stream::ReaderWait;
use crate::host::descriptor_path;

/// A file that appears whole or not at all. A pipe, a device or a descriptor such as `/dev/stdout` is
/// written to directly.
#[derive(Clone, Debug)]
pub struct OutputFile {
    pub(super) path: PathBuf,
    pub(super) owner: Option<(u32, u32)>,
    pub(super) reader_wait: Option<ReaderWait>,
}

/// A temporary file that has not been renamed into place yet, and is removed if it never is.
pub(super) struct Unfinished {
    file: File,
    /// Its name, on file systems without `O_TMPFILE`. A nameless file is better, as `kill -9` leaves none
    /// behind.
    temporary: Option<TempPath>,
    place: Place,
}

pub(super) fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

/// Fails if no file can be made at `path`.
pub(super) fn check(path: &Path) -> io::Result<()> {
    match Destination::of(path)? {
        Destination::File(place) => Unfinished::beside(place).map(drop),
        Destination::Stream(stream) => stream.check(),
    }
}

pub(super) fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Whether `path` leads to a pipe or a device.
pub(super) fn is_stream(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Stream(..)))
}

/// The regular file that `path` leads to, which need not exist yet. One among a process's files has no other path.
pub(super) fn regular_file(path: &Path) -> Option<PathBuf> {
    let Ok(Destination::File(place)) = Destination::of(path) else { return None };
    (!place.folder.is_of_process()).then_some(place.path)
}

impl OutputFile {
    /// The file at `path`, if one can be made there. Nothing is changed yet.
    pub fn new(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        check(&path).map_err(naming(&path))?;
        Ok(Self { path, owner: None, reader_wait: None })
    }

    /// Gives it to this user and group.
    #[must_use]
    pub fn owner(self, user: u32, group: u32) -> Self {
        Self { owner: Some((user, group)), ..self }
    }

    /// As [`FileSink::while_waiting_for_reader`](super::FileSink::while_waiting_for_reader).
    #[must_use]
    pub fn while_waiting_for_reader(self, check: fn(&Path, Duration) -> io::Result<()>) -> Self {
        Self { reader_wait: Some(check), ..self }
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
        let place = match Destination::of(&self.path)? {
            Destination::File(place) => place,
            Destination::Stream(stream) => return Ok((stream.open(&self.path, self.reader_wait)?, None)),
        };
        let unfinished = Unfinished::beside(place)?;
        Ok((unfinished.file.try_clone()?, Some(unfinished)))
    }

    pub(super) fn finish(&self, Unfinished { place, file, temporary }: Unfinished) -> io::Result<()> {
        if let Some(earlier) = fs::symlink_metadata(&place.path).ok().filter(fs::Metadata::is_file) {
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
            None => temporaries().make_in(place.folder.path(), link)?.into_temp_path(),
        };
        Ok(temporary.persist(&place.path)?)
    }

    /// Opens it for a capture, after renaming a file that is in its way to end in `.old`.
    pub(super) fn open_in_place(&self) -> io::Result<File> {
        let place = match Destination::of(&self.path)? {
            Destination::Stream(stream) => return stream.open(&self.path, self.reader_wait),
            Destination::File(place) => place,
        };
        let path = &place.path;
        if path.exists() {
            fs::rename(path, path.with_added_extension("old"))?;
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

fn temporaries() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".stackreel").permissions(Permissions::from_mode(0o666));
    builder
}

impl Unfinished {
    fn beside(place: Place) -> io::Result<Self> {
        let folder = place.folder.path();
        // This gives the cause of a failure without the temporary name, which means nothing to the user.
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
        if let Ok(file) = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder) {
            return Ok(Self { file, temporary: None, place });
        }
        let (file, temporary) = temporaries().tempfile_in(folder).map(NamedTempFile::into_parts)?;
        Ok(Self { file, temporary: Some(temporary), place })
    }
}
