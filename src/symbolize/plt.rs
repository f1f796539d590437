//! Names the stubs of the procedure linkage table, which have no symbols, after what they call.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use object::{Endianness, elf};
use rustc_hash::FxHashMap;

use super::symtab::SymbolSection;
use crate::formats::elf::{Elf, ElfError, SectionInfo};
use crate::pipeline::{Arch, ElfAddress};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// The stubs of one file, each with the mangled name of its target.
#[derive(Default)]
pub(super) struct Plt(Vec<(Range<u64>, Vec<u8>)>);

impl Plt {
    /// Reads each stub's jump, since linkers order and size their stubs differently.
    pub(super) fn read(file: &Elf) -> Result<Self, ElfError> {
        let (stubs_of, indirect_kind): (fn(&_, &_) -> Stubs, _) = match file.arch() {
            Arch::X86_64 => (x86_64_stubs, elf::R_X86_64_IRELATIVE),
            Arch::Aarch64 => (aarch64_stubs, elf::R_AARCH64_IRELATIVE),
            Arch::Other => return Ok(Self::default()),
        };
        let mut stubs = FxHashMap::default();
        for section in Self::sections(file) {
            stubs.extend(stubs_of(section, (*file.read(section)?).as_ref()));
        }

        let mut named = Vec::new();
        for section in file.sections.iter().filter(|section| section.kind == elf::SHT_RELA) {
            let symbols = file.sections.get(section.link);
            let symbols = symbols.filter(|it| matches!(it.kind, elf::SHT_DYNSYM | elf::SHT_SYMTAB));
            let Some(symbols) = symbols.filter(|_| !stubs.is_empty()) else { continue };
            let (mut symbols, bytes) = (SymbolSection::read(file, symbols)?, file.read(section)?);
            let relocations = object::slice_from_all_bytes::<elf::Rela64<Endianness>>((*bytes).as_ref());
            symbols.expect_reads(stubs.len().min(relocations.map_or(0, <[_]>::len)));
            let indirect: Vec<_> =
                symbols.symbols.iter().filter(|it| it.kind == elf::STT_GNU_IFUNC).collect();
            for relocation in relocations.unwrap_or_default() {
                let Some(stub) = stubs.remove(&relocation.r_offset.get(file.endian)) else { continue };
                let name = if relocation.r_type(file.endian, false) == indirect_kind {
                    let resolver = relocation.r_addend.get(file.endian) as u64;
                    symbols.best_name(indirect.iter().copied().filter(|symbol| symbol.start == resolver))
                } else {
                    let target = symbols.symbols.get(relocation.r_sym(file.endian, false) as usize);
                    symbols.best_name(target.into_iter())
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

/// Each stub's slot in the global offset table, and its addresses.
type Stubs = Vec<(u64, Range<u64>)>;

fn x86_64_stubs(section: &SectionInfo, bytes: &[u8]) -> Stubs {
    // GNU ld's short stubs are a jump and a two-byte `nop`.
    let size = if section.entry_size == 8 || bytes.get(6..8) == Some(b"\x66\x90") { 8 } else { 16 };
    let each = bytes.chunks(size).zip(0u64..).filter_map(|(stub, index)| {
        let start = section.address.0.wrapping_add(index * size as u64);
        let mut instructions = Decoder::with_ip(64, stub, start, DecoderOptions::NONE).into_iter();
        let jump = instructions.find(|it| it.is_jmp_near_indirect() && it.is_ip_rel_memory_operand())?;
        Some((jump.ip_rel_memory_address(), start..start.saturating_add(size as u64)))
    });
    each.collect()
}

/// A stub is `adrp x16` and `ldr x17, [x16]`, up to a `br x17`. A `bti c` may come first.
fn aarch64_stubs(section: &SectionInfo, bytes: &[u8]) -> Stubs {
    const BTI: u32 = 0xd503_245f;
    const JUMP: u32 = 0xd61f_0220;
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect();
    let address = |index: usize| section.address.0.wrapping_add(4 * index as u64);
    let each = words.windows(2).enumerate().filter_map(|(index, pair)| {
        let [page, load] = [pair[0], pair[1]];
        let is_stub = page & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211;
        let length = words[index..].iter().take(5).position(|word| is_stub && *word == JUMP)? + 1;
        let pages = i64::from((page << 8) as i32 >> 13) << 2 | i64::from(page >> 29 & 3);
        let slot = (address(index) & !0xfff)
            .wrapping_add_signed(pages << 12)
            .wrapping_add(8 * u64::from(load >> 10 & 0xfff));
        Some((slot, address(index - usize::from(words[..index].ends_with(&[BTI])))..address(index + length)))
    });
    each.collect()
}
