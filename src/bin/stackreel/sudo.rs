//! Acts for the user who ran `sudo`, so that the outputs are theirs and not root's.

use std::io;
use std::path::Path;

use stackreel::sinks::OutputFile;

use crate::named_pipe;

/// The uid and gid of the user who ran `sudo`, if this process runs under it.
pub fn caller() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| rustix::process::geteuid().is_root())
}

/// Checks that `path` can be written. Under `sudo` the file will belong to the caller.
pub fn output_file(path: &Path) -> io::Result<OutputFile> {
    let file = OutputFile::new(path)?.while_waiting_for_reader(named_pipe::keep_waiting);
    Ok(match caller() {
        Some((user, group)) => file.owner(user, group),
        None => file,
    })
}
