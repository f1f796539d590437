//! All the places where a module's files can be: on this machine first, and then with a fetcher.

use std::path::Path;
use std::sync::Arc;

use super::search::{Search, open, open_beside};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Module, Unnamed, Whereabouts};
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

    /// What has gone wrong since the last call.
    fn warnings(&self) -> Vec<String>;

    /// Whether a module whose debug file was not fetched is to have no names at all.
    fn fails_closed(&self) -> bool;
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
pub(super) struct Beside(pub Places, pub Arc<Module>);

impl Beside {
    fn named(&self, path: &Path) -> impl Iterator<Item = Elf> {
        let Self(places, module) = self;
        let beside = |path: &Path| Path::new(&*module.path).with_file_name(path);
        let name = Path::new(path.file_name().unwrap_or_default());
        let own = [beside(path), beside(name)].into_iter().filter_map(|path| open_beside(module, &path));
        own.chain(places.search.symbol_paths.iter().filter_map(move |it| open(&it.join(name)).ok()))
    }
}

impl Companions for Beside {
    fn supplement(&self, path: &Path, build_id: &[u8]) -> Option<Elf> {
        let local = self.named(path).find(|file| file.build_id == build_id);
        let local = local.or_else(|| self.0.search.filed(&self.1, build_id).pop());
        local.or_else(|| self.0.fetch(&self.1, build_id, Artifact::Debug)?.ok())
    }

    fn package(&self) -> Option<Elf> {
        self.named(&Path::new(&*self.1.path).with_added_extension("dwp")).next()
    }

    fn split(&self, path: &Path) -> Vec<Elf> {
        self.named(path).collect()
    }
}
