//! Finds the files that a module's DWARF refers to.

use std::path::{Path, PathBuf};

use super::resolver::{debug_file, open};
use crate::formats::elf::Elf;
use crate::symbolize::Companions;

/// Looks where a reference says, and beside the module.
pub(super) struct Beside(pub PathBuf);

impl Companions for Beside {
    fn supplement(&self, path: &Path, build_id: &[u8]) -> Option<Elf> {
        let named = open(&self.0.with_file_name(path)).ok();
        named.filter(|file| file.build_id == build_id).or_else(|| debug_file(build_id))
    }

    fn package(&self) -> Option<Elf> {
        open(&self.0.with_added_extension("dwp")).ok()
    }

    fn split(&self, path: &Path) -> Vec<Elf> {
        let beside = path.file_name().map(|name| self.0.with_file_name(name));
        [path.into()].into_iter().chain(beside).filter_map(|path| open(&path).ok()).collect()
    }
}
