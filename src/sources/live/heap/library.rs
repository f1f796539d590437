//! Puts the preloaded library on disk, and into a command's environment.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::fs::StatVfsMountFlags;
use sha2::{Digest, Sha256};

use super::buffer::Buffer;
use crate::host::make_folders;
use crate::sources::live::program::{find, variable};
use crate::sources::live::runtimes::open_elf;

macro_rules! form {
    ($allocator:literal) => {
        (concat!("lib", $allocator), include_bytes!(concat!(env!("OUT_DIR"), "/heap-", $allocator, ".so")))
    };
}

static PLAIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heap-libc.so"));

/// The allocators that have ways in beside `malloc`, each with the form of the library that wraps those.
static EXTENDED: [(&str, &[u8]); 3] = [form!("jemalloc"), form!("tcmalloc"), form!("mimalloc")];

/// What a command was given.
pub(super) struct Preload {
    pub(super) buffer: Arc<Buffer>,
    pub(super) library: PathBuf,
    /// The file that it is about to run, if that could be found.
    pub(super) program: Option<PathBuf>,
}

impl Preload {
    pub(super) fn add_to(command: &mut Command, interval: u64, stack_bytes: usize) -> io::Result<Self> {
        let buffer = Buffer::shared(interval, stack_bytes)
            .map_err(|error| io::Error::other(format!("there is no System V shared memory: {error}")))?;
        let (program, others) = (find(command, command.get_program()), variable(command, "LD_PRELOAD"));
        let needed = program.as_deref().and_then(dynamic_strings).unwrap_or_default();
        let names = [&needed[..], others.as_encoded_bytes()].map(String::from_utf8_lossy);
        let extended =
            names.iter().rev().find_map(|names| EXTENDED.iter().find(|(name, _)| names.contains(name)));
        let library = install(extended.map_or(PLAIN, |(_, form)| form))?;

        // It comes first, so that it hands on to any other allocator. AddressSanitizer would refuse that.
        let sanitizer = first_of("verify_asan_link_order=0".as_ref(), &variable(command, "ASAN_OPTIONS"));
        command.env("LD_PRELOAD", first_of(library.as_os_str(), &others));
        command.env("ASAN_OPTIONS", sanitizer).env("STACKREEL_HEAP", buffer.key());
        Ok(Self { buffer: Arc::new(buffer), library, program })
    }
}

fn first_of(first: &OsStr, others: &OsStr) -> OsString {
    if others.is_empty() { first.into() } else { [first, others].join(OsStr::new(":")) }
}

/// Among them are the names of the libraries that it needs.
fn dynamic_strings(program: &Path) -> Option<Vec<u8>> {
    let elf = open_elf(program)?;
    Some((*elf.read(elf.section(".dynstr")?).ok()?).as_ref().to_vec())
}

/// The file is named by its content and never removed, since programs that outlive the profiler hand
/// its path on to their children.
fn install(library: &[u8]) -> io::Result<PathBuf> {
    let name = format!("heap-{}.so", hex::encode(&Sha256::digest(library)[..8]));
    let user = rustix::process::geteuid().as_raw();
    let folders = [
        crate::host::user_cache().map(|cache| cache.join("stackreel")),
        (user == 0).then(|| "/var/cache/stackreel".into()),
        Some(std::env::temp_dir().join(format!("stackreel-{user}"))),
    ];
    let mut refusals = Vec::new();
    for folder in folders.into_iter().flatten() {
        match check(&folder, user).and_then(|folder| write(folder.join(&name), library, user)) {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{}: {error}", folder.display())),
        }
    }
    let refusals = refusals.join("; ");
    Err(io::Error::other(format!("no folder can hold its library ({refusals}); set XDG_CACHE_HOME")))
}

/// Makes `folder`, and returns its real path if the library would be safe in it and could be loaded.
fn check(folder: &Path, user: u32) -> io::Result<PathBuf> {
    // Root's commands may become any user.
    let needed = if user == 0 { 0o001 } else { 0 };
    let is_closed = |path: &Path| fs::metadata(path).is_ok_and(|it| it.mode() & needed != needed);
    let is_foreign = |path: &Path| fs::metadata(path).is_ok_and(|it| ![0, user].contains(&it.uid()));
    let is_open = |path: &Path| fs::metadata(path).is_ok_and(|it| it.mode() & 0o1002 == 0o002);
    let refusal = |folder: &Path| match folder.as_os_str().as_encoded_bytes() {
        path if path.iter().any(|byte| b": $".contains(byte)) => Err("LD_PRELOAD cannot hold its path"),
        _ if folder.ancestors().any(is_closed) => Err("other users cannot enter it"),
        _ if user == 0 && folder.ancestors().any(is_foreign) => Err("it is in another user's folder"),
        _ if user == 0 && folder.ancestors().any(is_open) => Err("another user could replace it"),
        _ => Ok(()),
    };
    refusal(folder).map_err(io::Error::other)?;
    let mode = if user == 0 { 0o755 } else { 0o700 };
    for made in make_folders(folder, mode)? {
        // Whatever the umask is.
        made.set_permissions(Permissions::from_mode(mode))?;
    }
    let (entry, folder) = (fs::symlink_metadata(folder)?, fs::canonicalize(folder)?);
    refusal(&folder).map_err(io::Error::other)?;
    let found = fs::metadata(&folder)?;
    if [entry.uid(), found.uid()] != [user; 2] || found.mode() & 0o002 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    if rustix::fs::statvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    Ok(folder)
}

fn write(path: PathBuf, library: &[u8], user: u32) -> io::Result<PathBuf> {
    let is_own = fs::symlink_metadata(&path).is_ok_and(|it| it.is_file() && it.uid() == user);
    if !is_own || fs::read(&path).ok().as_deref() != Some(library) {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(library)?;
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        file.persist(&path)?;
    }
    Ok(path)
}
