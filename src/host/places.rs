//! All the places where a module's files can be: on this machine first, and then with a fetcher.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::file::MAPPED_BYTES;
use super::search::{Search, open, open_beside};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Contents, Module, Unnamed, Whereabouts};
use crate::symbolize::Companions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Artifact {
    Debug,
    Executable,
}

/// Brings files from elsewhere, by their build id.
pub(crate) trait Fetcher: Send + Sync {
    /// The file, or why there is none; `None` if nothing is to be fetched for `module`.
    fn fetch(&self, module: &Module, build_id: &[u8], artifact: Artifact) -> Option<Result<Elf, Unnamed>>;

    /// Why the latest try for this debug file failed, if it did. It never waits: another try is made
    /// in the background when one is due.
    fn poll(self: Arc<Self>, build_id: &[u8]) -> Option<Unnamed>;

    /// What has gone wrong since the last call.
    fn warnings(&self) -> Vec<String>;

    /// Whether a module whose debug file was not fetched is to have no names at all.
    fn fails_closed(&self) -> bool;
}

/// A debug file that was asked for in vain.
#[derive(Clone)]
pub(super) struct Unfetched {
    pub build_id: Vec<u8>,
    pub reason: Unnamed,
}

#[derive(Clone, Default)]
pub(super) struct Places {
    pub search: Arc<Search>,
    pub fetcher: Option<Arc<dyn Fetcher>>,
}

impl Places {
    pub(super) fn fetch(
        &self,
        module: &Module,
        build_id: &[u8],
        artifact: Artifact,
    ) -> Option<Result<Elf, Unnamed>> {
        self.fetcher.as_ref().filter(|_| !build_id.is_empty())?.fetch(module, build_id, artifact)
    }

    /// The debug file with this build id, if any is to be fetched for `module`.
    pub(super) fn fetch_debug(&self, module: &Module, build_id: &[u8]) -> Option<Result<Elf, Unfetched>> {
        let fetched = self.fetch(module, build_id, Artifact::Debug)?;
        Some(fetched.map_err(|reason| Unfetched { build_id: build_id.into(), reason }))
    }

    /// Whether asking for the file again would end as it did before.
    pub(super) fn still_fails(&self, Unfetched { build_id, reason }: &Unfetched) -> bool {
        self.fetcher.clone().and_then(|fetcher| fetcher.poll(build_id)) == Some(*reason)
    }

    pub(super) fn binary(&self, module: &Module) -> Result<Option<Elf>, ElfError> {
        let local = self.search.binary(module);
        if matches!(local, Ok(Some(_)))
            || !matches!(module.whereabouts, Whereabouts::AtPath)
            || module.is_kernel
        {
            return local;
        }
        self.fetch(module, &module.build_id, Artifact::Executable)
            .and_then(Result::ok)
            .map_or(local, |it| Ok(Some(it)))
    }
}

/// Looks for a module's companions where a reference says, beside the module, and under the symbol paths.
pub(super) struct Beside {
    places: Places,
    module: Arc<Module>,
    /// The companions that are large enough to be mapped.
    large: boxcar::Vec<Arc<dyn Contents>>,
    pub unfetched: OnceLock<Unfetched>,
}

impl Beside {
    pub(super) fn new(places: Places, module: Arc<Module>) -> Self {
        Self { places, module, large: boxcar::Vec::new(), unfetched: OnceLock::new() }
    }

    /// Fails if a companion has changed under its mapped sections.
    pub(super) fn check(&self) -> io::Result<()> {
        self.large.iter().try_for_each(|(_, contents)| contents.check())
    }

    fn note_use(&self, file: &Elf) {
        if file.contents.size() >= MAPPED_BYTES {
            self.large.push(file.contents.clone());
        }
    }

    fn named(&self, path: &Path) -> impl Iterator<Item = Elf> {
        let Self { places, module, .. } = self;
        let beside = |path: &Path| Path::new(&*module.path).with_file_name(path);
        let name = Path::new(path.file_name().unwrap_or_default());
        let own = [beside(path), beside(name)].into_iter().filter_map(|path| open_beside(module, &path));
        own.chain(places.search.symbol_paths.iter().filter_map(move |it| open(&it.join(name)).ok()))
    }
}

impl Companions for Beside {
    fn supplement(&self, path: &Path, build_id: &[u8]) -> Option<Elf> {
        let Self { places, module, unfetched, .. } = self;
        let local = self.named(path).find(|file| file.build_id == build_id);
        let local = local.or_else(|| places.search.filed(module, build_id, &mut Vec::new()).pop());
        let fetched = || places.fetch_debug(module, build_id)?.map_err(|failure| unfetched.set(failure)).ok();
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
