//! Source files, lines and inlined functions, from DWARF. Section numbers in this folder are those of [DWARF
//! 5](https://dwarfstd.org/doc/DWARF5.pdf).
//!
//! A unit is parsed when an address first falls in it. The addr2line crate reads the abbreviations
//! and the line header of every unit beforehand, which for glibc alone takes 20 MiB.

mod cpp;
mod entries;
mod index;
mod lines;
mod nesting;
mod scopes;
mod sections;
mod units;

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use gimli::{EndianSlice, RunTimeEndian};

use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::ElfAddress;
pub(crate) use sections::Companions;
use sections::SectionStore;
use units::Units;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

self_cell::self_cell!(
    /// One file's DWARF, with that of the files that it refers to.
    pub(super) struct Dwarf {
        owner: SectionStore,
        #[not_covariant]
        dependent: Units,
    }
);

/// One function at an address, with the position in it.
#[derive(Default)]
pub(super) struct SourceFrame<'a> {
    pub linkage_name: Option<Cow<'a, str>>,
    /// With its scope and its parameters, for C++ that has no linkage name.
    pub qualified_name: Option<Arc<str>>,
    pub plain_name: Option<Cow<'a, str>>,
    pub file: Option<Arc<str>>,
    pub line: u32,
    pub start_file: Option<Arc<str>>,
    pub start_line: u32,
    /// The lines that it is known to span. A closure without a scope has them, and so do its callers.
    pub lines: Option<RangeInclusive<u32>>,
}

impl SourceFrame<'_> {
    /// The most qualified of its names.
    pub(super) fn name(&self) -> Option<&str> {
        self.linkage_name.as_deref().or(self.qualified_name.as_deref()).or(self.plain_name.as_deref())
    }
}

impl From<gimli::Error> for ElfError {
    fn from(error: gimli::Error) -> Self {
        Self::Damaged(format!("in its DWARF: {error}"))
    }
}

impl Dwarf {
    pub(super) fn read(file: &Elf, companions: &Arc<dyn Companions>) -> Result<Option<Self>, ElfError> {
        if file.section(".debug_info").is_none() {
            return Ok(None);
        }
        Self::try_new(SectionStore::new(companions.clone()), |store| Units::new(store, file)).map(Some)
    }

    /// The names of the functions that were inlined somewhere, and have `word` in their names.
    #[cfg(feature = "live")]
    pub(super) fn inlined_functions(&mut self, word: &str) -> Vec<String> {
        self.with_dependent_mut(|_, units| units.inlined_functions(word))
    }

    /// Calls `visit` with the functions at `address`, innermost first. `has_symbol` saves the work
    /// of naming the outermost.
    pub(super) fn with_frames<T>(
        &mut self,
        address: ElfAddress,
        has_symbol: bool,
        visit: impl FnOnce(Result<Vec<SourceFrame<'_>>, ElfError>) -> T,
    ) -> T {
        self.with_dependent_mut(|_, units| visit(units.frames(address.0, has_symbol)))
    }
}
