//! The folder of reports: each is private, appears whole or not at all, and only the latest are kept.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which reports are written"
)]

use std::fs::{self, File, Permissions};
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

use crate::host::{OutputFolder, descriptor_path, make_folders, open_folder};

/// What a report's name begins with while it is written.
const DRAFT: &str = ".stackreel";
/// A draft this old was left by a watch that was killed, and is not that of another one.
const MAX_DRAFT_AGE: Duration = Duration::from_secs(3600);
/// The file that every report has.
pub(super) const SUMMARY: &str = "report.json";

#[derive(Clone)]
pub(super) struct Folder {
    pub path: PathBuf,
    pub keep: NonZeroUsize,
    pub owner: Option<(u32, u32)>,
}

/// A report that is being written. Dropping it leaves nothing.
pub(super) struct Draft<'a> {
    folder: &'a Folder,
    place: TempDir,
    /// All is done through this, since the folder's owner could put a link at the draft's path.
    handle: File,
    files: Vec<File>,
    /// The path of `place` may lead through this, so it is dropped last.
    parent: OutputFolder,
}

impl Folder {
    /// Makes it, and finds out now whether a report can be written. A service may change its
    /// working directory later.
    pub(super) fn prepare(&mut self) -> io::Result<()> {
        self.path = std::path::absolute(&self.path)?;
        self.make().map(drop)
    }

    fn make(&self) -> io::Result<OutputFolder> {
        let folder = OutputFolder::make(&self.path, |path| {
            make_folders(path, 0o777).map(|made| made.iter().for_each(|it| self.set_owner(it)))
        })?;
        rustix::fs::access(folder.path(), rustix::fs::Access::WRITE_OK)?;
        Ok(folder)
    }

    /// Some file systems have no owners, and the report matters more than whose it is.
    fn set_owner(&self, file: &File) {
        if let Some((user, group)) = self.owner {
            let _ = fchown(file, Some(user), Some(group));
        }
    }

    pub(super) fn draft(&self) -> io::Result<Draft<'_>> {
        // A cleanup job may have removed the folder since the watch began.
        let parent = self.make()?;
        let mut builder = tempfile::Builder::new();
        let place =
            builder.prefix(DRAFT).permissions(Permissions::from_mode(0o700)).tempdir_in(parent.path())?;
        let handle = open_folder(place.path())?;
        if fs::read_dir(descriptor_path(&handle))?.next().is_some() {
            return Err(io::Error::other("another process has replaced the report's folder"));
        }
        Ok(Draft { folder: self, place, handle, files: Vec::new(), parent })
    }

    /// Removes the oldest reports, but never `latest`, whatever the clock has done.
    fn prune(&self, folder: &Path, latest: &Path) -> io::Result<()> {
        let mut reports = Vec::new();
        for entry in fs::read_dir(folder)?.flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir())) {
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if name.starts_with(DRAFT) && age().is_some_and(|age| age > MAX_DRAFT_AGE) {
                let _ = fs::remove_dir_all(path);
            } else if is_name_of_report(&name) && path != latest && path.join(SUMMARY).exists() {
                reports.push(path);
            }
        }
        reports.sort_unstable();
        // Another watch that shares the folder may have been quicker.
        reports.iter().rev().skip(self.keep.get() - 1).for_each(|path| drop(fs::remove_dir_all(path)));
        Ok(())
    }
}

impl Draft<'_> {
    pub(super) fn write(
        &mut self,
        name: &str,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(&self.handle, name, flags, Mode::from(0o600))?);
        write(&file)?;
        self.folder.set_owner(&file);
        self.files.push(file);
        Ok(())
    }

    /// Gives it the name of `time`, and returns its path.
    pub(super) fn publish(mut self, time: SystemTime) -> io::Result<PathBuf> {
        self.files.iter().chain([&self.handle]).try_for_each(File::sync_data)?;
        self.folder.set_owner(&self.handle);
        let times = (0..).map(|later| time + Duration::from_millis(later));
        let name = times.map(name).find(|name| !self.parent.path().join(name).exists());
        let name = name.expect("not every name is taken");
        let path = self.parent.path().join(&name);
        fs::rename(self.place.path(), &path)?;
        self.place.disable_cleanup(true);
        let _ = self.folder.prune(self.parent.path(), &path);
        Ok(self.folder.path.join(name))
    }
}

/// `2026-03-01T09-30-00.250Z-4242`: the time in UTC, and this process, since several may share a folder.
fn name(time: SystemTime) -> String {
    format!("{}-{}", humantime::format_rfc3339_millis(time), std::process::id()).replace(':', "-")
}

fn is_name_of_report(name: &str) -> bool {
    let shape: String = name.chars().map(|it| if it.is_ascii_digit() { '0' } else { it }).collect();
    shape.trim_end_matches('0') == "0000-00-00T00-00-00.000Z-"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(scratch: &TempDir) -> Folder {
        Folder { path: scratch.path().into(), keep: NonZeroUsize::new(2).unwrap(), owner: None }
    }

    fn report(folder: &Folder, second: u64) -> PathBuf {
        let mut draft = folder.draft().unwrap();
        draft.write(SUMMARY, |_| Ok(())).unwrap();
        draft.publish(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap()
    }

    #[test]
    fn only_reports_are_pruned_and_never_the_latest() {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, saved) = (folder(&scratch), scratch.path().join("0-saved"));
        fs::rename(report(&folder, 1), &saved).unwrap();
        let reports = [50, 60, 60, 10].map(|second| report(&folder, second));
        assert_eq!(reports.map(|path| path.exists()), [false, false, true, true]);
        assert!(saved.exists());
    }

    #[test]
    fn a_link_in_the_place_of_a_draft_is_not_followed() {
        let (scratch, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (folder, moved) = (folder(&scratch), scratch.path().join("moved"));
        let mut draft = folder.draft().unwrap();
        fs::rename(draft.place.path(), &moved).unwrap();
        std::os::unix::fs::symlink(&elsewhere, draft.place.path()).unwrap();
        draft.write(SUMMARY, |_| Ok(())).unwrap();
        assert_eq!([moved.as_path(), elsewhere.path()].map(|it| it.join(SUMMARY).exists()), [true, false]);
    }

    #[test]
    fn no_link_is_followed_below_a_processs_root() {
        let (scratch, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let inside =
            PathBuf::from(format!("/proc/self/root{}", scratch.path().canonicalize().unwrap().display()));
        let folder = Folder { path: inside.join("new/reports"), ..folder(&scratch) };
        assert!(report(&folder, 1).join(SUMMARY).exists());
        fs::remove_dir_all(inside.join("new")).unwrap();
        std::os::unix::fs::symlink(&elsewhere, inside.join("new")).unwrap();
        assert!(folder.draft().is_err());
        assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
    }

    #[test]
    fn a_report_that_fails_leaves_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        assert!(folder(&scratch).draft().unwrap().write(SUMMARY, |_| Err(io::Error::other("full"))).is_err());
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
    }
}
