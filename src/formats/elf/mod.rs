//! An ELF file's headers, read without touching the rest of it.

mod contents;
mod headers;
#[cfg(feature = "live")]
mod probing;
mod symbols;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, FileKind, elf};

use self::headers::Headers;
#[cfg(feature = "live")]
pub(crate) use self::probing::SlotTarget;
use crate::pipeline::{Arch, Contents, ElfAddress, FileOffset, Segment, Unnamed};

/// A longer build id is ignored, since it would not fit in the name of a debug file.
const MAX_BUILD_ID_BYTES: usize = 120;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ElfError {
    #[error("not an ELF file")]
    NotElf,
    #[error("a PE file, such as a .NET assembly, and not an ELF file")]
    Pe,
    #[error("damaged ELF file: {0}")]
    Damaged(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ElfError {
    /// The reason to report for the frames that this error leaves without names.
    pub(crate) fn unnamed(&self) -> Unnamed {
        match self {
            Self::NotElf | Self::Damaged(_) => Unnamed::Damaged,
            Self::Pe => Unnamed::Unread,
            Self::Io(error) if error.raw_os_error().is_none() => Unnamed::NoFile,
            Self::Io(error) => match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Unnamed::NoFile,
                _ => Unnamed::Unreadable,
            },
        }
    }
}

impl From<object::Error> for ElfError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SectionInfo {
    pub name: Vec<u8>,
    pub kind: u32,
    pub address: ElfAddress,
    pub link: usize,
    pub entry_size: u64,
    /// Its size in memory, which a section such as `.bss` does not have in the file.
    pub size: u64,
    range: Range<u64>,
    compressed: bool,
}

impl SectionInfo {
    pub(crate) fn addresses(&self) -> Range<u64> {
        self.address.0..self.address.0.saturating_add(self.range.end - self.range.start)
    }

    pub(crate) fn contains(&self, address: ElfAddress) -> bool {
        address.0.wrapping_sub(self.address.0) < self.range.end - self.range.start
    }
}

#[derive(Clone)]
pub(crate) struct Elf {
    pub contents: Arc<dyn Contents>,
    pub is_64: bool,
    pub endian: Endianness,
    pub machine: u16,
    pub entry: ElfAddress,
    pub build_id: Vec<u8>,
    /// The executable `PT_LOAD` segments.
    pub code: Vec<Segment>,
    /// All `PT_LOAD` segments.
    pub loads: Vec<Segment>,
    /// `PT_GNU_EH_FRAME`.
    pub eh_frame_hdr: Option<Segment>,
    pub sections: Vec<SectionInfo>,
    /// Why `sections` is empty, if the file claims to have some. Programs run without them.
    pub section_damage: Option<String>,
    /// The distance from the start of `.tbss` up to the thread pointer, in x86-64's TLS layout.
    pub zeroed_tls: Option<u64>,
    /// The same from the start of all its thread-local variables.
    pub tls_bytes: Option<u64>,
    /// The file offset at which the section header table ends.
    pub table_end: u64,
}

impl Elf {
    /// The instruction set of its code.
    pub(crate) fn arch(&self) -> Arch {
        if self.is_64 && self.endian == Endianness::Little {
            Arch::of_elf_machine(self.machine.into())
        } else {
            Arch::Other
        }
    }

    pub(crate) fn parse(contents: Arc<dyn Contents>) -> Result<Self, ElfError> {
        // This empty read reports an I/O error, which would otherwise look like an empty file.
        contents.read(0..0)?;
        let data = Headers::of(contents.clone());
        let parsed = match FileKind::parse(&data) {
            Ok(FileKind::Elf64) => Self::parse_as::<elf::FileHeader64<Endianness>>(contents, &data),
            Ok(FileKind::Elf32) => Self::parse_as::<elf::FileHeader32<Endianness>>(contents, &data),
            _ if contents.read(0..2).is_ok_and(|it| (*it).as_ref() == b"MZ") => Err(ElfError::Pe),
            _ => Err(ElfError::NotElf),
        };
        data.into_error().map_or(parsed, |error| Err(error.into()))
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(
        contents: Arc<dyn Contents>,
        data: &Headers,
    ) -> Result<Self, ElfError> {
        let header = H::parse(data)?;
        let endian = header.endian()?;
        let table_size = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
        let mut file = Self {
            contents,
            is_64: header.is_type_64(),
            endian,
            machine: header.e_machine(endian),
            entry: ElfAddress(header.e_entry(endian).into()),
            build_id: Vec::new(),
            code: Vec::new(),
            loads: Vec::new(),
            eh_frame_hdr: None,
            sections: Vec::new(),
            section_damage: None,
            zeroed_tls: None,
            tls_bytes: None,
            table_end: header.e_shoff(endian).into().saturating_add(table_size),
        };
        let mut notes = Vec::new();
        for program in header.program_headers(endian, data)? {
            let (offset, size) = program.file_range(endian);
            let address = ElfAddress(program.p_vaddr(endian).into());
            let segment = Segment { offset: FileOffset(offset), address, size };
            match program.p_type(endian) {
                elf::PT_LOAD => {
                    file.loads.push(segment);
                    file.code.extend((program.p_flags(endian) & elf::PF_X != 0).then_some(segment));
                }
                elf::PT_GNU_EH_FRAME => file.eh_frame_hdr = Some(segment),
                elf::PT_TLS => {
                    let block = program
                        .p_memsz(endian)
                        .into()
                        .checked_next_multiple_of(program.p_align(endian).into().max(1));
                    file.tls_bytes = block;
                    file.zeroed_tls = block.and_then(|block: u64| block.checked_sub(size));
                }
                _ => notes.extend(program.notes(endian, data).ok().flatten()),
            }
        }
        match header.sections(endian, data) {
            Err(error) => file.section_damage = Some(error.to_string()),
            Ok(table) => {
                for section in table.iter() {
                    notes.extend(section.notes(endian, data).ok().flatten());
                    let (offset, size) = section.file_range(endian).unwrap_or_default();
                    file.sections.push(SectionInfo {
                        name: table.section_name(endian, section).unwrap_or_default().to_vec(),
                        kind: section.sh_type(endian),
                        address: ElfAddress(section.sh_addr(endian).into()),
                        link: section.sh_link(endian) as usize,
                        entry_size: section.sh_entsize(endian).into(),
                        size: section.sh_size(endian).into(),
                        range: offset..offset.saturating_add(size),
                        compressed: section.sh_flags(endian).into() & u64::from(elf::SHF_COMPRESSED) != 0,
                    });
                }
            }
        }
        let mut notes = notes.into_iter().flat_map(|notes| notes.map_while(Result::ok));
        let build_id = notes
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
        let build_id = build_id.map(|note| note.desc()).filter(|id| id.len() <= MAX_BUILD_ID_BYTES);
        file.build_id = build_id.unwrap_or_default().to_vec();
        Ok(file)
    }

    /// The section of this name, if it has any bytes in this file.
    pub(crate) fn section(&self, name: &str) -> Option<&SectionInfo> {
        // GNU tools once marked compression by naming a section `.zdebug_*`.
        let old_name = name.strip_prefix(".debug_").map(|rest| format!(".zdebug_{rest}"));
        self.sections.iter().filter(|section| !section.range.is_empty()).find(|section| {
            section.name == name.as_bytes()
                || old_name.as_ref().is_some_and(|old| section.name == old.as_bytes())
        })
    }

    /// Whether it is a binary, as opposed to a debug file, in which the code is left out.
    pub(crate) fn has_code(&self) -> bool {
        self.sections.iter().all(|it| it.name != b".text" || it.kind != elf::SHT_NOBITS)
    }

    /// Ranks files as sources of names: 2 with DWARF, 1 with a `.symtab`, else 0.
    pub(crate) fn symbol_rank(&self) -> u8 {
        if self.has_dwarf() { 2 } else { self.section(".symtab").is_some().into() }
    }

    /// Whether it has any of what stripping removes.
    #[cfg(feature = "debuginfod")]
    pub(crate) fn has_debug_sections(&self) -> bool {
        self.symbol_rank() > 0
            || [".debug_str", ".debug_frame"].iter().any(|name| self.section(name).is_some())
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    /// The file size that its headers imply.
    pub(crate) fn length(&self) -> u64 {
        // A debug file may keep its binary's program headers, without the segments' contents.
        let loads = self.loads.iter().filter(|_| self.has_code());
        let ends = loads.map(|load| load.offset.0.saturating_add(load.size));
        ends.chain(self.sections.iter().map(|it| it.range.end)).fold(self.table_end, u64::max)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.section_damage.is_none() && self.length() <= self.contents.size()
    }

    /// An estimate of the unpacked size of its DWARF, its symbol tables and Go's `pclntab`.
    pub(crate) fn debug_bytes(&self) -> u64 {
        let prefixes = [&b".debug_"[..], b".zdebug_", b".symtab", b".dynsym", b".gopclntab"];
        let sections =
            self.sections.iter().filter(|it| prefixes.iter().any(|prefix| it.name.starts_with(prefix)));
        let size = |it: &SectionInfo| (it.range.end - it.range.start).min(self.contents.size());
        sections.map(|it| size(it) * if it.compressed { 4 } else { 1 }).sum()
    }

    /// From the first byte of its machine code to the last, as in a process's `start_code` and `end_code`.
    pub(crate) fn code_addresses(&self) -> Range<u64> {
        let starts = self.code.iter().map(|it| it.address.0);
        let ends = self.code.iter().map(|it| it.address.0.wrapping_add(it.size));
        starts.min().unwrap_or(0)..ends.max().unwrap_or(0)
    }

    /// The addresses of `.bss`, which [`section`](Self::section) does not find since it has no bytes in the file.
    pub(crate) fn bss_addresses(&self) -> Option<Range<u64>> {
        let section = self.sections.iter().find(|it| it.name == b".bss")?;
        Some(section.address.0..section.address.0.saturating_add(section.size))
    }

    /// The `length` bytes of machine code that would be loaded at `address`.
    pub(crate) fn code_at(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let offset = Segment::offset_of(&self.code, ElfAddress(address))?.0;
        let bytes = self.contents.read(offset..offset.checked_add(length)?).ok()?;
        Some((*bytes).as_ref().to_vec())
    }

    /// What would be loaded at `address`.
    pub(crate) fn bytes_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.contents.read_into(Segment::offset_of(&self.loads, ElfAddress(address))?.0, &mut bytes).ok()?;
        Some(bytes)
    }
}
