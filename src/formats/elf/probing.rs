//! What placing uprobes takes of a 64-bit file: its code, what it imports, and its USDT probes.

use std::ffi::CStr;
use std::ops::Range;

use object::read::elf::{NoteIterator, Sym};
use object::{Endianness, Pod, elf};

use super::{Elf, SectionInfo};
use crate::pipeline::{Arch, ElfAddress, FileOffset, Segment};

/// The type of the notes in `.note.stapsdt`.
const NT_STAPSDT: u32 = 3;

/// The function whose address the loader puts into a word of the GOT.
pub(crate) enum SlotTarget {
    Own(ElfAddress),
    Imported(String),
}

/// A [USDT probe](https://sourceware.org/systemtap/wiki/UserSpaceProbeImplementation).
pub(crate) struct UsdtProbe {
    pub provider: String,
    pub name: String,
    /// That of its `nop`.
    pub offset: FileOffset,
    /// That of the counter by which the program knows that somebody listens, if it has one.
    pub semaphore: Option<FileOffset>,
}

fn string_at(bytes: &[u8], offset: usize) -> Option<String> {
    Some(CStr::from_bytes_until_nul(bytes.get(offset..)?).ok()?.to_str().ok()?.into())
}

impl Elf {
    /// Where the code at `address` is in the file.
    pub(crate) fn offset_of_code(&self, address: ElfAddress) -> Option<FileOffset> {
        Segment::offset_of(&self.code, address)
    }

    /// The code at `addresses`, up to the end of the segment in which it begins.
    pub(crate) fn code_in(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let segment = self.code.iter().find(|it| addresses.start.wrapping_sub(it.address.0) < it.size)?;
        let within = addresses.start.wrapping_sub(segment.address.0);
        let start = segment.offset.0.checked_add(within)?;
        let end =
            start.checked_add(addresses.end.checked_sub(addresses.start)?.min(segment.size - within))?;
        Some((*self.contents.read(start..end).ok()?).as_ref().to_vec())
    }

    fn entries<T: Pod>(&self, section: &SectionInfo) -> Option<Vec<T>> {
        Some(object::slice_from_all_bytes((*self.read(section).ok()?).as_ref()).ok()?.to_vec())
    }

    /// The string at `offset` in the string table of `section`.
    fn string_of(&self, section: &SectionInfo, offset: usize) -> Option<String> {
        string_at((*self.read(self.sections.get(section.link)?).ok()?).as_ref(), offset)
    }

    /// The texts that its dynamic section has under `tag`, such as the names of the libraries that it needs.
    pub(crate) fn dynamic_strings(&self, tag: i64) -> Vec<String> {
        let Some(section) = self.section(".dynamic") else { return Vec::new() };
        let entries = self.entries::<elf::Dyn64<Endianness>>(section).unwrap_or_default();
        let tagged = entries.iter().filter(|it| it.d_tag.get(self.endian) == tag);
        tagged.filter_map(|it| self.string_of(section, it.d_val.get(self.endian) as usize)).collect()
    }

    /// Where the word at `slot` leads, if it is in the GOT and is not for an IFUNC of this file.
    pub(crate) fn slot_target(&self, slot: ElfAddress) -> Option<SlotTarget> {
        [".got", ".got.plt"].iter().find(|name| self.section(name).is_some_and(|it| it.contains(slot)))?;
        let tables = [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| self.section(name));
        let mut relocations = tables.filter_map(|it| self.entries::<elf::Rela64<Endianness>>(it)).flatten();
        let relocation = relocations.find(|it| it.r_offset.get(self.endian) == slot.0)?;
        let relative =
            if self.arch() == Arch::Aarch64 { elf::R_AARCH64_RELATIVE } else { elf::R_X86_64_RELATIVE };
        if relocation.r_type(self.endian, false) == relative {
            return Some(SlotTarget::Own(ElfAddress(relocation.r_addend.get(self.endian) as u64)));
        }
        let (table, index) = (self.section(".dynsym")?, relocation.r_sym(self.endian, false) as usize);
        let symbol = *self.entries::<elf::Sym64<Endianness>>(table)?.get(index).filter(|_| index > 0)?;
        if symbol.is_undefined(self.endian) {
            return self.string_of(table, symbol.st_name(self.endian) as usize).map(SlotTarget::Imported);
        }
        (symbol.st_type() == elf::STT_FUNC).then(|| SlotTarget::Own(ElfAddress(symbol.st_value(self.endian))))
    }

    pub(crate) fn usdt_probes(&self) -> Vec<UsdtProbe> {
        let Some(bytes) = self.section(".note.stapsdt").and_then(|it| self.read(it).ok()) else {
            return Vec::new();
        };
        let notes = NoteIterator::<elf::FileHeader64<Endianness>>::new(self.endian, 4, (*bytes).as_ref());
        let notes = notes.into_iter().flat_map(|notes| notes.map_while(Result::ok));
        let notes = notes.filter(|it| it.name() == b"stapsdt" && it.n_type(self.endian) == NT_STAPSDT);
        notes.filter_map(|note| self.usdt_probe(note.desc())).collect()
    }

    fn is_nop(&self, ElfAddress(address): ElfAddress) -> bool {
        let code = self.code_in(address..address.saturating_add(4)).unwrap_or_default();
        match self.arch() {
            Arch::Aarch64 => code == 0xd503_201f_u32.to_le_bytes(),
            _ => matches!(code[..], [0x90, ..] | [0x0f, 0x1f, ..]),
        }
    }

    /// A note has three addresses: of the probe, of `.stapsdt.base` and of the semaphore. Its names follow.
    fn usdt_probe(&self, note: &[u8]) -> Option<UsdtProbe> {
        let (addresses, names) = note.split_at_checked(24)?;
        let [address, base, semaphore] = addresses.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        // Tools such as prelink move sections, and leave the notes as they were.
        let shift = self.section(".stapsdt.base").map_or(0, |it| it.address.0.wrapping_sub(base));
        let moved = |address: u64| ElfAddress(address.wrapping_add(shift));
        let provider = string_at(names, 0)?;
        // A linker keeps the note of code that it drops, and a probe at that note's address would corrupt the target.
        self.is_nop(moved(address)).then_some(())?;
        // The kernel takes 32 bits of a semaphore's offset.
        let of_semaphore =
            || Segment::offset_of(&self.loads, moved(semaphore)).filter(|it| it.0 <= u32::MAX.into());
        Some(UsdtProbe {
            name: string_at(names, provider.len() + 1)?,
            provider,
            offset: self.offset_of_code(moved(address))?,
            semaphore: if semaphore == 0 { None } else { Some(of_semaphore()?) },
        })
    }
}
