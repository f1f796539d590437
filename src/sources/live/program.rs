//! Finds the binary that a command will run, before it is started.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which a command is looked up"
)]

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// How much of a script's first line the kernel reads.
const FIRST_LINE_BYTES: u64 = 256;

/// An environment variable as `command` will have it; empty if it will not.
pub(super) fn variable(command: &Command, name: &str) -> OsString {
    let given = command.get_envs().find(|(key, _)| *key == name);
    given.map_or_else(|| std::env::var_os(name), |(_, value)| value.map(Into::into)).unwrap_or_default()
}

/// The executable file that `name` stands for, in the folder and with the `PATH` of `command`.
pub(super) fn find(command: &Command, name: &OsStr) -> Option<PathBuf> {
    let here = command.get_current_dir().unwrap_or(Path::new("."));
    let folders = if name.as_bytes().contains(&b'/') { OsString::new() } else { variable(command, "PATH") };
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    std::env::split_paths(&folders).map(|folder| here.join(folder).join(name)).find(is_program)
}

/// The program of `command`, or for a script the one that its `#!` line names, directly or by `env`.
pub(super) fn binary_of(command: &Command) -> Option<PathBuf> {
    let (program, mut start) = (find(command, command.get_program())?, Vec::new());
    File::open(&program).ok()?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let Some(script) = start.strip_prefix(b"#!") else { return Some(program) };
    let line = script.split(|byte| *byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
    find(command, OsStr::from_bytes(words.find(|it| !it.ends_with(b"/env") && !it.starts_with(b"-"))?))
}
