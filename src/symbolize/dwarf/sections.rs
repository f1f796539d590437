//! Loads the DWARF sections of a file, of its split units (section 7.3.2) and of its supplement (7.3.6).

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use gimli::{Dwarf, DwarfPackage, DwoId, RunTimeEndian, SectionId};
use object::Endianness;

use super::Reader;
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::Bytes;

/// Finds, at the edge, the files that a module's DWARF refers to.
pub(crate) trait Companions: Send + Sync {
    /// The supplementary file into which dwz moved shared entries. It must have this build id.
    fn supplement(&self, path: &Path, build_id: &[u8]) -> Option<Elf>;

    /// The `.dwp` package of the module's split units.
    fn package(&self) -> Option<Elf>;

    /// The files that may be the `.dwo` that the compiler wrote to `path`.
    fn split(&self, path: &Path) -> Vec<Elf>;
}

/// Owns every section that has been loaded, so that all parsed data can borrow from one place.
pub(super) struct SectionStore {
    sections: boxcar::Vec<Bytes>,
    companions: Arc<dyn Companions>,
}

impl SectionStore {
    pub(super) fn new(companions: Arc<dyn Companions>) -> Self {
        Self { sections: boxcar::Vec::new(), companions }
    }

    fn section(&self, file: &Elf, name: Option<&str>) -> Result<Reader<'_>, ElfError> {
        let bytes = match name.and_then(|name| file.section(name)) {
            Some(section) => (*self.sections[self.sections.push(file.read(section)?)]).as_ref(),
            None => &[],
        };
        let is_little = file.endian == Endianness::Little;
        Ok(Reader::new(bytes, if is_little { RunTimeEndian::Little } else { RunTimeEndian::Big }))
    }

    fn loader<'a>(
        &'a self,
        file: &Elf,
        name: fn(SectionId) -> Option<&'static str>,
    ) -> impl FnMut(SectionId) -> Result<Reader<'a>, ElfError> {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        // These are large, and describe only variables, macros and types.
        let is_used = |id| {
            !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes | DebugNames)
        };
        move |id| self.section(file, name(id).filter(|_| is_used(id)))
    }

    pub(super) fn dwarf(&self, file: &Elf) -> Result<Dwarf<Reader<'_>>, ElfError> {
        let mut dwarf = Dwarf::load(self.loader(file, |id| Some(id.name())))?;
        // Each holds a path and then an identity; the standard one has a header and a length too.
        let (link, standard) =
            (self.section(file, Some(".gnu_debugaltlink"))?, self.section(file, Some(".debug_sup"))?);
        let (link, skipped) = if link.is_empty() {
            (standard.slice().get(3..).unwrap_or_default(), 2)
        } else {
            (link.slice(), 1)
        };
        if let Ok(path) = CStr::from_bytes_until_nul(link).map(CStr::to_bytes)
            && let Some(identity) = link.get(path.len() + skipped..).filter(|_| !path.is_empty())
            && let Some(supplement) = self.companions.supplement(Path::new(OsStr::from_bytes(path)), identity)
        {
            dwarf.load_sup(self.loader(&supplement, |id| Some(id.name())))?;
        }
        Ok(dwarf)
    }

    pub(super) fn package(&self) -> Result<Option<DwarfPackage<Reader<'_>>>, ElfError> {
        let Some(file) = self.companions.package() else { return Ok(None) };
        // A package's index points into all its sections, so none can be left out.
        DwarfPackage::load(|id| self.section(&file, id.dwo_name()), self.section(&file, None)?).map(Some)
    }

    /// The DWARF of the split unit `id`, from the `.dwo` at `path`.
    pub(super) fn split<'a>(
        &'a self,
        path: &Path,
        id: DwoId,
        parent: &Dwarf<Reader<'a>>,
    ) -> Result<Option<Dwarf<Reader<'a>>>, ElfError> {
        for file in self.companions.split(path) {
            let mut dwarf = Dwarf::load(self.loader(&file, SectionId::dwo_name))?;
            dwarf.make_dwo(parent);
            let unit = dwarf.units().next()?.map(|header| dwarf.unit(header)).transpose()?;
            if unit.is_some_and(|it| it.dwo_id == Some(id)) {
                return Ok(Some(dwarf));
            }
        }
        Ok(None)
    }
}
