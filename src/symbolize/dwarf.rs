//! Source files, lines and inlined functions, from DWARF.

use std::borrow::Cow;

use gimli::{DwarfSections, EndianSlice, RunTimeEndian, SectionId};
use object::Endianness;

use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Bytes, ElfAddress};

type Context<'a> = addr2line::Context<EndianSlice<'a, RunTimeEndian>>;

self_cell::self_cell!(
    /// One file's DWARF. A compilation unit is parsed when an address first falls in it.
    pub(super) struct Dwarf {
        owner: DwarfSections<Bytes>,
        #[not_covariant]
        dependent: Context,
    }
);

/// One function at an address, with the position in it.
pub(super) struct SourceFrame<'a> {
    /// Its linkage name, or failing that its plain one.
    pub function: Option<Cow<'a, str>>,
    pub file: Option<&'a str>,
    pub line: u32,
}

impl From<gimli::Error> for ElfError {
    fn from(error: gimli::Error) -> Self {
        Self::Damaged(format!("in its DWARF: {error}"))
    }
}

impl Dwarf {
    pub(super) fn read(file: &Elf) -> Result<Option<Self>, ElfError> {
        if file.section(".debug_info").is_none() {
            return Ok(None);
        }
        let sections = DwarfSections::load(|id| {
            // These are large, and describe variables and macros only.
            let is_unused = matches!(
                id,
                SectionId::DebugLoc
                    | SectionId::DebugLocLists
                    | SectionId::DebugMacinfo
                    | SectionId::DebugMacro
                    | SectionId::DebugTypes
                    | SectionId::DebugNames
            );
            match file.section(id.name()).filter(|_| !is_unused) {
                Some(section) => file.read(section),
                None => Ok(Box::new([]) as Bytes),
            }
        })?;
        let endian = match file.endian {
            Endianness::Little => RunTimeEndian::Little,
            Endianness::Big => RunTimeEndian::Big,
        };
        let dwarf = Self::try_new(sections, |sections| {
            Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new((**bytes).as_ref(), endian)))
        });
        Ok(Some(dwarf?))
    }

    /// Calls `visit` with the functions at `address`, innermost first.
    pub(super) fn with_frames<T>(
        &self,
        address: ElfAddress,
        visit: impl FnOnce(Result<Vec<SourceFrame<'_>>, ElfError>) -> T,
    ) -> T {
        self.with_dependent(|_, context| visit(frames(context, address)))
    }
}

fn frames<'a>(context: &'a Context<'_>, address: ElfAddress) -> Result<Vec<SourceFrame<'a>>, ElfError> {
    let mut found = context.find_frames(address.0).skip_all_loads()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next()? {
        frames.push(SourceFrame {
            function: frame.function.map(|function| function.name.to_string_lossy()),
            file: frame.location.as_ref().and_then(|location| location.file),
            line: frame.location.and_then(|location| location.line).unwrap_or(0),
        });
    }
    Ok(frames)
}
