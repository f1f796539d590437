//! Reads source text by the paths that a profile has, and nothing else that those may name.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::Located;

const MAX_BYTES: u64 = 16 << 20;

const ENDINGS: &[&str] = &[
    "ada", "adb", "ads", "asm", "c", "c++", "cc", "cjs", "cpp", "cppm", "cr", "cs", "cu", "cuh", "cxx", "d",
    "def", "f", "f03", "f08", "f90", "f95", "go", "h", "h++", "hh", "hpp", "hs", "hxx", "inc", "inl", "ipp",
    "java", "jl", "js", "jsx", "kt", "l", "lua", "m", "mjs", "ml", "mm", "nim", "pas", "php", "pxd", "pxi",
    "py", "pyx", "rb", "rs", "s", "scala", "swift", "tcc", "tpp", "ts", "tsx", "y", "zig",
];

/// The source files in some folders.
///
/// A target or a recording chooses the paths in its profile, and may choose `/etc/shadow`. So a file
/// is read only if it is a regular one beneath one of the folders, is reached without a symbolic
/// link, ends as source files do, and has at most 16 MiB.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SourceFiles {
    /// Each with what the recorded paths of its files begin with.
    folders: Vec<(PathBuf, Arc<OwnedFd>)>,
}

impl SourceFiles {
    /// No folders, and so no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a folder that is where it was in the build. Relative paths are sought in it too.
    pub fn folder(self, folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = folder.as_ref();
        // A compiler records either, depending on how it was called.
        let real = folder.canonicalize().map_err(naming(folder))?;
        let prefixes = [real, std::path::absolute(folder)?, PathBuf::new()];
        prefixes.into_iter().try_fold(self, |files, prefix| files.moved(prefix, folder))
    }

    /// Adds a folder that holds what the build had at `recorded`.
    pub fn moved(mut self, recorded: impl AsRef<Path>, folder: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let held = rustix::fs::open(folder.as_ref(), flags, Mode::empty());
        let held = held.map_err(io::Error::from).map_err(naming(folder.as_ref()))?;
        self.folders.push((plain(recorded.as_ref()), Arc::new(held)));
        Ok(self)
    }

    /// The text of the file that a profile has at `recorded`, if it may be read.
    pub fn read(&self, recorded: &str) -> Option<String> {
        let path = plain(Path::new(recorded));
        let ending = path.extension()?.to_str()?.to_ascii_lowercase();
        let mut folders = self.folders.iter().filter(|_| ENDINGS.contains(&ending.as_str()));
        folders.find_map(|(prefix, folder)| read_beneath(folder, path.strip_prefix(prefix).ok()?).ok())
    }
}

fn naming(folder: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot read the source folder {}: {error}", folder.display()))
    }
}

/// Without `.`, and without the `..` that a build in another folder leaves in its paths.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        match part {
            Component::ParentDir if plain.file_name().is_some() => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}

fn read_beneath(folder: &OwnedFd, path: &Path) -> io::Result<String> {
    let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let handle = rustix::fs::openat2(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), confined)?;
    let found = Located::new(File::from(handle))?;
    if found.identity.size > MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = found.open_for_reading()?;
    let mut bytes = Vec::new();
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    decoder.strip_bom(true).build(file.take(found.identity.size)).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
