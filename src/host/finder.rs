//! Finds a module's files: first on this machine, then through a fetcher such as debuginfod.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::file::MAPPED_BYTES;
use super::search::{LocalSearch, open, open_beside};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Contents, Module, ModuleStorage, Unnamed};
use crate::symbolize::Companions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Artifact {
    Debug,
    Executable,
}

/// Downloads files by their build id.
pub(crate) trait Fetcher: Send + Sync {
    /// The file, or why there is none; `None` if nothing is to be fetched for `module`.
    fn fetch(&self, module: &Module, build_id: &[u8], artifact: Artifact) -> Option<Result<Elf, Unnamed>>;

    /// Why the latest try for this debug file failed, if it did. It never waits: another try is made
    /// in the background when one is due.
    fn poll(self: Arc<Self>, build_id: &[u8]) -> Option<Unnamed>;

    /// The source file that the binary with this build id was built from. `path` is absolute, and has no `..`.
    fn fetch_source(&self, build_id: &[u8], path: &str, max_bytes: u64) -> Option<Vec<u8>>;

    /// What has gone wrong since the last call.
    fn warnings(&self) -> Vec<String>;

    /// Whether a module whose debug file was not fetched is to have no names at all.
    fn fails_closed(&self) -> bool;
}

/// A debug file that could not be fetched.
#[derive(Clone)]
pub(super) struct FetchFailure {
    pub build_id: Vec<u8>,
    pub reason: Unnamed,
}

#[derive(Clone, Default)]
pub(super) struct FileFinder {
    pub search: Arc<LocalSearch>,
    pub fetcher: Option<Arc<dyn Fetcher>>,
}

impl FileFinder {
    pub(super) fn fetch(
        &self,
        module: &Module,
        build_id: &[u8],
        artifact: Artifact,
    ) -> Option<Result<Elf, Unnamed>> {
        self.fetcher.as_ref().filter(|_| !build_id.is_empty())?.fetch(module, build_id, artifact)
    }

    /// The debug file with this build id, if any is to be fetched for `module`.
    pub(super) fn fetch_debug(&self, module: &Module, build_id: &[u8]) -> Option<Result<Elf, FetchFailure>> {
        let fetched = self.fetch(module, build_id, Artifact::Debug)?;
        Some(fetched.map_err(|reason| FetchFailure { build_id: build_id.into(), reason }))
    }

    /// Whether the latest attempt to fetch the file failed for the same reason.
    pub(super) fn still_fails(&self, FetchFailure { build_id, reason }: &FetchFailure) -> bool {
        self.fetcher.clone().and_then(|fetcher| fetcher.poll(build_id)) == Some(*reason)
    }

    pub(super) fn binary(&self, module: &Module) -> Result<Option<Elf>, ElfError> {
        let local = self.search.binary(module);
        let can_fetch = matches!(module.storage, ModuleStorage::AtPath) && !module.is_kernel;
        if matches!(local, Ok(Some(_))) || !can_fetch {
            return local;
        }
        let fetched = self.fetch(module, &module.build_id, Artifact::Executable).and_then(Result::ok);
        fetched.map_or(local, |it| Ok(Some(it)))
    }
}

/// Finds the files that a module's DWARF refers to (dwz supplements, `.dwo` and `.dwp`): at the path that it
/// names, beside the module, and under the symbol paths.
pub(super) struct CompanionFinder {
    finder: FileFinder,
    module: Arc<Module>,
    /// The companions that are large enough to be mapped.
    large: boxcar::Vec<Arc<dyn Contents>>,
    pub unfetched: OnceLock<FetchFailure>,
}

impl CompanionFinder {
    pub(super) fn new(finder: FileFinder, module: Arc<Module>) -> Self {
        Self { finder, module, large: boxcar::Vec::new(), unfetched: OnceLock::new() }
    }

    /// Fails if a companion that is mapped into memory has changed.
    pub(super) fn check(&self) -> io::Result<()> {
        self.large.iter().try_for_each(|(_, contents)| contents.check())
    }

    fn note_use(&self, file: &Elf) {
        if file.contents.size() >= MAPPED_BYTES {
            self.large.push(file.contents.clone());
        }
    }

    fn named(&self, path: &Path) -> impl Iterator<Item = Elf> {
        let Self { finder, module, .. } = self;
        let beside = |path: &Path| Path::new(&*module.path).with_file_name(path);
        let name = Path::new(path.file_name().unwrap_or_default());
        let own = [beside(path), beside(name)].into_iter().filter_map(|path| open_beside(module, &path));
        own.chain(finder.search.symbol_paths.iter().filter_map(move |it| open(&it.join(name)).ok()))
    }
}

impl Companions for CompanionFinder {
    fn supplement(&self, path: &Path, build_id: &[u8]) -> Option<Elf> {
        let Self { finder, module, unfetched, .. } = self;
        let local = self.named(path).find(|file| file.build_id == build_id);
        let local = local.or_else(|| finder.search.by_build_id(module, build_id, &mut Vec::new()).pop());
        let fetched = || finder.fetch_debug(module, build_id)?.map_err(|failure| unfetched.set(failure)).ok();
        local.or_else(fetched).inspect(|file| self.note_use(file))
    }

    fn package(&self) -> Option<Elf> {
        let path = Path::new(&*self.module.path).with_added_extension("dwp");
        self.named(&path).next().inspect(|file| self.note_use(file))
    }

    fn split(&self, path: &Path) -> Vec<Elf> {
        self.named(path).inspect(|file| self.note_use(file)).collect()
    }
}
