//! Finds what an output's path leads to, and refuses what a target may have planted there.
#![expect(clippy::disallowed_methods, reason = "the edge at which outputs are written")]

use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::stream::Stream;
use crate::host::{MAX_LINKS, OutputFolder};

pub(super) enum Destination {
    /// A regular file or none yet, with links followed, so that a link stays a link.
    File(Place),
    Stream(Stream),
}

/// A file's path, which is valid for as long as its folder lives.
pub(super) struct Place {
    pub path: PathBuf,
    pub folder: OutputFolder,
}

impl Place {
    fn of(path: &Path) -> io::Result<Self> {
        let parts =
            path.parent().zip(path.file_name()).filter(|_| !path.as_os_str().as_bytes().ends_with(b"/"));
        let (folder, name) = parts.ok_or(io::ErrorKind::IsADirectory)?;
        let folder = OutputFolder::open(folder)?;
        Ok(Self { path: folder.path().join(name), folder })
    }
}

impl Destination {
    /// A target may be able to write to the folder, and plant a symlink or a pipe there. So another user's
    /// link is followed only to that user's file, and a pipe must be root's, this user's or the folder's
    /// owner's, unless this process already has it open. A container has a root of its own, so among a process's
    /// files no owner is trusted.
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let is_trusted = |user: u32| user == 0 || user == rustix::process::geteuid().as_raw();
        let refusal = |cause| Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        let (mut path, mut linkers) = (std::path::absolute(path)?, Vec::new());
        for _ in 0..MAX_LINKS {
            let place = Place::of(&path)?;
            // It leads to whatever the descriptor has open, which others may be writing to as well.
            let descriptor = named_descriptor(&path);
            let is_descriptor = descriptor.is_some();
            let found = if is_descriptor { fs::metadata(&path) } else { fs::symlink_metadata(&place.path) };
            let found = match found {
                Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
                Ok(found) if !found.is_file() && place.folder.is_of_process() => {
                    return Err(OutputFolder::refusal());
                }
                Ok(found) if found.is_symlink() => {
                    linkers.push(found.uid());
                    path = place.folder.path().join(fs::read_link(&place.path)?);
                    continue;
                }
                Err(error) if is_descriptor || error.kind() != io::ErrorKind::NotFound => return Err(error),
                found => found.ok(),
            };
            let host = fs::metadata(place.folder.path())?.uid();
            let owner = found.as_ref().map_or(host, MetadataExt::uid);
            let kind = found.as_ref().map(fs::Metadata::file_type);
            let is_pipe = kind.is_some_and(|it| it.is_fifo() || it.is_socket());
            return if linkers.iter().any(|user| !is_trusted(*user) && *user != owner) {
                refusal("it is another user's link to what is not theirs")
            } else if let Some((_, number)) = descriptor.filter(|(holder, _)| is_this_process(holder)) {
                Ok(Self::Stream(Stream::Own(number)))
            } else if found.is_none_or(|found| found.is_file() && !is_descriptor) {
                Ok(Self::File(place))
            } else if !is_pipe || is_trusted(owner) || owner == host {
                let is_fifo = kind.is_some_and(|it| it.is_fifo());
                Ok(Self::Stream(Stream::Named { path, is_descriptor, is_fifo }))
            } else {
                refusal("it is another user's pipe")
            };
        }
        Err(rustix::io::Errno::LOOP.into())
    }
}

/// If `path` names a descriptor: the process that has it, as `/proc` names that, and its number. Other paths under
/// `/proc`, such as `/proc/PID/root/tmp/cpu.html`, lead to ordinary files.
fn named_descriptor(path: &Path) -> Option<(&str, RawFd)> {
    let is_number = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
    let is_process = |name| is_number(name) || ["self", "thread-self"].contains(&name);
    let (process, number) = match path.iter().map(|name| name.to_str()).collect::<Option<Vec<_>>>()?[..] {
        ["/", "dev", "stdin"] => ("self", "0"),
        ["/", "dev", "stdout"] => ("self", "1"),
        ["/", "dev", "stderr"] => ("self", "2"),
        ["/", "dev", "fd", number] => ("self", number),
        ["/", "proc", process, "fd", number] | ["/", "proc", process, "task", _, "fd", number] => {
            (process, number)
        }
        _ => return None,
    };
    Some((process, number.parse().ok()?)).filter(|_| is_process(process) && is_number(number))
}

fn is_this_process(name: &str) -> bool {
    ["self", "thread-self"].contains(&name) || name.parse() == Ok(std::process::id())
}
