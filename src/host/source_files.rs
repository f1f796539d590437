//! Reads the source files that a profile names, but only from folders that the user allowed.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};

use super::finder::Fetcher;
use super::{Confinement, LocalResolver, Located};
use crate::pipeline::Profile;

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
/// is read only if, with all symbolic links followed, it is a regular one beneath one of the folders,
/// ends as source files do, and has at most 16 MiB.
#[derive(Clone, derive_more::Debug, Default)]
#[must_use]
pub struct SourceFiles {
    folders: Vec<Folder>,
    #[debug(skip)]
    warn: Option<Warn>,
    #[debug(skip)]
    fetcher: Option<Arc<dyn Fetcher>>,
    /// For each source file that may be fetched, the build id of a binary that has its code.
    build_ids: FxHashMap<String, Arc<str>>,
}

type Warn = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Debug)]
struct Folder {
    /// What the recorded paths of its files begin with.
    recorded: PathBuf,
    /// Its path without links.
    real: PathBuf,
    held: Arc<OwnedFd>,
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
        let real = folder.canonicalize().map_err(folder_error(folder))?;
        let prefixes = [real, std::path::absolute(folder)?, PathBuf::new()];
        prefixes.into_iter().try_fold(self, |files, prefix| files.moved(prefix, folder))
    }

    /// Adds a folder that holds what the build had at `recorded`.
    pub fn moved(mut self, recorded: impl AsRef<Path>, folder: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let held = rustix::fs::open(folder.as_ref(), flags, Mode::empty());
        let held = held.map_err(io::Error::from).map_err(folder_error(folder.as_ref()))?;
        let real = folder.as_ref().canonicalize().map_err(folder_error(folder.as_ref()))?;
        self.folders.push(Folder { recorded: normalised(recorded.as_ref()), real, held: Arc::new(held) });
        Ok(self)
    }

    /// Has `warn` told of each source file that is in a folder but is not read, and why.
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Some(Arc::new(warn)), ..self }
    }

    /// Has a [`FunctionReport`](crate::sinks::FunctionReport) fetch the files that are in no folder from the
    /// debuginfod servers that were added to `resolver`. Those of `DEBUGINFOD_URLS` are not asked.
    pub fn fetching(self, resolver: &LocalResolver) -> Self {
        Self { fetcher: resolver.code_files().0.fetcher, ..self }
    }

    /// A copy that knows by which build ids to fetch the files of `profile`.
    pub(crate) fn for_profile(&self, profile: &Profile) -> Self {
        let mut files = self.clone();
        for location in profile.locations().iter().filter(|_| self.fetcher.is_some()) {
            let Some(binary) = location.binary.as_ref().filter(|it| !it.build_id.is_empty()) else {
                continue;
            };
            for file in location.symbols.iter().filter_map(|symbol| symbol.file.as_deref()) {
                files.build_ids.entry(file.into()).or_insert_with(|| binary.build_id.clone());
            }
        }
        files
    }

    /// The text of the file that a profile has at `recorded`, if it may be read.
    pub fn read(&self, recorded: &str) -> Option<String> {
        let path = Some(normalised(Path::new(recorded))).filter(|path| is_source(path))?;
        self.read_local(recorded, &path).or_else(|| self.fetch(recorded, &path))
    }

    fn fetch(&self, recorded: &str, path: &Path) -> Option<String> {
        let path = path.to_str().filter(|_| path.is_absolute() && !path.starts_with("/.."))?;
        let (fetcher, build_id) = (self.fetcher.as_ref()?, self.build_ids.get(recorded)?);
        let bytes = fetcher.fetch_source(&hex::decode(&**build_id).ok()?, path, MAX_BYTES);
        if let Some(warn) = &self.warn {
            fetcher.warnings().iter().for_each(|text| warn(text));
        }
        decode(&*bytes?).ok()
    }

    fn read_local(&self, recorded: &str, path: &Path) -> Option<String> {
        let rests = self.folders.iter().filter_map(|it| Some((it, path.strip_prefix(&it.recorded).ok()?)));
        let rests = rests.filter(|(_, rest)| rest.is_relative() && !rest.starts_with(".."));
        let within = rests.filter_map(|(folder, rest)| folder.real.join(rest).canonicalize().ok());
        // The build may have reached a folder by a link, as a shell's working directory often does.
        let linked =
            Some(Path::new(recorded)).filter(|it| it.is_absolute()).and_then(|it| it.canonicalize().ok());
        let linked = linked.filter(|real| self.folders.iter().any(|folder| real.starts_with(&folder.real)));
        let mut problem = None;
        let text =
            within.chain(linked).find_map(|real| self.read_real(&real).map_err(|it| problem = Some(it)).ok());
        if let (None, Some(problem), Some(warn)) = (&text, problem, &self.warn) {
            warn(&format!("the source file {recorded} is not read: {problem}"));
        }
        text
    }

    /// Reads `real`, a path whose symbolic links have been resolved.
    fn read_real(&self, real: &Path) -> io::Result<String> {
        let refuse = |cause| Err(io::Error::other(format!("a link leads to {}, {cause}", real.display())));
        match self.folders.iter().find_map(|it| Some((it, real.strip_prefix(&it.real).ok()?))) {
            _ if !is_source(real) => refuse("which is no source file"),
            None => refuse("outside the source folders; add its folder as another --source-dir"),
            Some((folder, rest)) => read_beneath(&folder.held, rest),
        }
    }
}

fn is_source(path: &Path) -> bool {
    let ending = path.extension().and_then(|it| it.to_str()).map(str::to_ascii_lowercase);
    ending.is_some_and(|ending| ENDINGS.contains(&ending.as_str()))
}

fn folder_error(folder: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot read the source folder {}: {error}", folder.display()))
    }
}

/// Without `.`, and without the `..` that a build in another folder leaves in its paths.
fn normalised(path: &Path) -> PathBuf {
    let mut normalised = PathBuf::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        match part {
            Component::ParentDir if normalised.file_name().is_some() => drop(normalised.pop()),
            part => normalised.push(part),
        }
    }
    normalised
}

/// Links are refused here, in case one was put in since the path was resolved.
fn read_beneath(folder: &OwnedFd, path: &Path) -> io::Result<String> {
    let handle = Confinement::BeneathWithoutLinks.open(folder.as_fd(), path)?;
    let found = Located::new(File::from(handle))?;
    if found.identity.size > MAX_BYTES {
        return Err(io::Error::other("it is over the limit of 16 MiB"));
    }
    decode(found.open_for_reading()?.take(found.identity.size))
}

fn decode(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
