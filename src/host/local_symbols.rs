//! Reads a binary's symbols, with those of a debug file that is on this machine, for finding functions by name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::TargetRoot;
use super::finder::{CompanionFinder, FileFinder};
use super::search::LocalSearch;
use crate::formats::elf::Elf;
use crate::pipeline::{Module, ModuleStorage};
use crate::symbolize::ElfSymbols;

/// It asks no server, since a target waits for its probes.
pub(crate) struct LocalSymbols(FileFinder);

impl LocalSymbols {
    pub(crate) fn new(symbol_paths: &[PathBuf]) -> Self {
        Self(FileFinder { search: Arc::new(LocalSearch::new(symbol_paths.into())), fetcher: None })
    }

    /// Those of `binary`, which a process with this `root` has at `path`.
    pub(crate) fn of(&self, binary: Elf, path: &Path, root: Option<TargetRoot>) -> ElfSymbols {
        let storage = ModuleStorage::Held(binary.contents.clone());
        let mut module = Module::plain(&path.to_string_lossy(), &binary.build_id, storage);
        module.root = root.map(|root| Arc::new(root) as _);
        let find = || self.0.search.debug_file(&module, Some(&binary), Elf::symbol_rank, &mut Vec::new());
        let debug = (!binary.has_dwarf()).then(find).flatten();
        ElfSymbols::new(binary, debug, Arc::new(CompanionFinder::new(self.0.clone(), Arc::new(module))))
    }
}
