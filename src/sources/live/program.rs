//! Finds the binary that a command will run, before it is started.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which a command is looked up"
)]

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// How much of a script's first line the kernel reads.
const FIRST_LINE_BYTES: u64 = 256;

/// The program of `command`, or for a script the one that its `#!` line names, directly or by `env`.
pub(super) fn binary_of(command: &Command) -> Option<PathBuf> {
    let own_path = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
    let folders = own_path.map(OsStr::to_owned).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    let here = command.get_current_dir().unwrap_or(Path::new(""));
    let find = |name: &OsStr| match name.as_bytes().contains(&b'/') {
        true => Some(here.join(name)).filter(|it| it.is_file()),
        false => std::env::split_paths(&folders).map(|it| here.join(it).join(name)).find(|it| it.is_file()),
    };
    let (program, mut start) = (find(command.get_program())?, Vec::new());
    File::open(&program).ok()?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let Some(script) = start.strip_prefix(b"#!") else { return Some(program) };
    let line = script.split(|byte| *byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
    find(OsStr::from_bytes(words.find(|it| !it.ends_with(b"/env") && !it.starts_with(b"-"))?))
}
