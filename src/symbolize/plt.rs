//! Names the stubs of the procedure linkage table, which have no symbols, after what they call.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use object::{Endianness, elf};
use rustc_hash::FxHashMap;

use super::symtab::SymbolSection;
use crate::formats::elf::{Elf, ElfError, SectionInfo};
use crate::pipeline::ElfAddress;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// The stubs of one file, each with the mangled name of its target.
#[derive(Default)]
pub(super) struct Plt(Vec<(Range<u64>, Vec<u8>)>);

impl Plt {
    /// Reads each stub's jump, since linkers order and size their stubs differently.
    pub(super) fn read(file: &Elf) -> Result<Self, ElfError> {
        if file.machine != elf::EM_X86_64 || !file.is_64 {
            return Ok(Self::default());
        }
        let mut stubs = FxHashMap::default();
        for section in Self::sections(file) {
            let bytes = file.read(section)?;
            let bytes = (*bytes).as_ref();
            // GNU ld's short stubs are a jump and a two-byte `nop`.
            let size = if section.entry_size == 8 || bytes.get(6..8) == Some(b"\x66\x90") { 8 } else { 16 };
            for (stub, index) in bytes.chunks(size).zip(0u64..) {
                let start = section.address.0.wrapping_add(index * size as u64);
                let mut instructions = Decoder::with_ip(64, stub, start, DecoderOptions::NONE).into_iter();
                if let Some(jump) =
                    instructions.find(|it| it.is_jmp_near_indirect() && it.is_ip_rel_memory_operand())
                {
                    stubs.insert(jump.ip_rel_memory_address(), start..start.saturating_add(size as u64));
                }
            }
        }

        let mut named = Vec::new();
        for section in file.sections.iter().filter(|section| section.kind == elf::SHT_RELA) {
            let Some(symbols) = file.sections.get(section.link).filter(|_| !stubs.is_empty()) else {
                continue;
            };
            if !matches!(symbols.kind, elf::SHT_DYNSYM | elf::SHT_SYMTAB) {
                continue;
            }
            let (symbols, bytes) = (SymbolSection::read(file, symbols)?, file.read(section)?);
            let relocations = object::slice_from_all_bytes::<elf::Rela64<Endianness>>((*bytes).as_ref());
            let indirect: Vec<_> =
                symbols.symbols.iter().filter(|it| it.kind == elf::STT_GNU_IFUNC).collect();
            for relocation in relocations.unwrap_or_default() {
                let Some(stub) = stubs.remove(&relocation.r_offset.get(file.endian)) else { continue };
                let name = if relocation.r_type(file.endian, false) == elf::R_X86_64_IRELATIVE {
                    let resolver = relocation.r_addend.get(file.endian) as u64;
                    symbols.best_name(indirect.iter().copied().filter(|symbol| symbol.start == resolver))
                } else {
                    symbols.best_name(
                        symbols.symbols.get(relocation.r_sym(file.endian, false) as usize).into_iter(),
                    )
                };
                named.extend(name.map(|name| (stub, name)));
            }
        }
        named.sort_by_key(|(stub, _)| stub.start);
        Ok(Self(named))
    }

    /// The sections that hold stubs.
    pub(super) fn sections(file: &Elf) -> impl Iterator<Item = &SectionInfo> {
        SECTIONS.iter().filter_map(|name| file.section(name))
    }

    /// The target of the stub at `address`.
    pub(super) fn find(&self, address: ElfAddress) -> Option<&[u8]> {
        let (stub, name) = self.0[..self.0.partition_point(|(stub, _)| stub.start <= address.0)].last()?;
        stub.contains(&address.0).then_some(name)
    }
}
