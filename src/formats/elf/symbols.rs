//! Finds symbols by name.

use std::ops::Range;

use object::read::elf::Sym;
use object::{Endianness, elf};

use super::{Elf, ElfError};
use crate::pipeline::ElfAddress;

impl Elf {
    /// Where each of `names` is defined, by the symbol table `table` of a 64-bit file.
    pub(crate) fn addresses_of<const N: usize>(
        &self,
        table: &str,
        names: [&str; N],
    ) -> Result<[Option<ElfAddress>; N], ElfError> {
        Ok(self.ranges_of(table, names)?.map(|range| Some(ElfAddress(range?.start))))
    }

    /// The addresses that each of `names` covers, if this 64-bit file exports it.
    pub(crate) fn exported<const N: usize>(&self, names: [&str; N]) -> [Option<Range<u64>>; N] {
        self.ranges_of(".dynsym", names).unwrap_or([const { None }; N])
    }

    /// False if this 64-bit file surely does not export `name`. It reads only one word of the Bloom filter in
    /// [`.gnu.hash`](https://flapenguin.me/elf-dt-gnu-hash), and so costs far less than a search of the symbols.
    pub(crate) fn may_export(&self, name: &str) -> bool {
        let by_filter = || {
            let table = self.section(".gnu.hash")?.address.0;
            let int = |at| self.bytes_at(table.wrapping_add(at)).map(u32::from_le_bytes);
            let (hash, words, shift) = (elf::gnu_hash(name.as_bytes()), int(8)?, int(12)?);
            let index = u64::from((hash / 64).checked_rem(words)?);
            let word = u64::from_le_bytes(self.bytes_at(table.wrapping_add(16 + 8 * index))?);
            Some([hash, hash.checked_shr(shift)?].iter().all(|bit| word >> (bit % 64) & 1 == 1))
        };
        by_filter().unwrap_or(true)
    }

    /// As [`addresses_of`](Self::addresses_of), with the addresses that each covers.
    pub(crate) fn ranges_of<const N: usize>(
        &self,
        table: &str,
        names: [&str; N],
    ) -> Result<[Option<Range<u64>>; N], ElfError> {
        let mut found = [const { None }; N];
        let table = self.section(table).filter(|_| self.is_64);
        let Some((table, texts)) = table.and_then(|it| Some((it, self.sections.get(it.link)?))) else {
            return Ok(found);
        };
        let (table, texts) = (self.read(table)?, self.read(texts)?);
        let symbols = object::slice_from_all_bytes::<elf::Sym64<Endianness>>((*table).as_ref());
        for symbol in symbols.unwrap_or_default().iter().filter(|it| !it.is_undefined(self.endian)) {
            let text = (*texts).as_ref().get(symbol.st_name(self.endian) as usize..).unwrap_or_default();
            let is_it =
                |name: &&str| text.strip_prefix(name.as_bytes()).is_some_and(|it| it.starts_with(&[0]));
            if let Some(index) = names.iter().position(is_it) {
                let start = symbol.st_value(self.endian);
                found[index] = Some(start..start.saturating_add(symbol.st_size(self.endian)));
            }
        }
        Ok(found)
    }

    /// Visits the functions that a 64-bit file defines in either symbol table.
    #[cfg(feature = "live")]
    pub(crate) fn each_function(&self, mut visit: impl FnMut(&[u8], ElfAddress)) {
        for section in [".dynsym", ".symtab"].into_iter().filter_map(|name| self.section(name)) {
            let names = self.sections.get(section.link).and_then(|it| self.read(it).ok());
            let Some((symbols, names)) = self.read(section).ok().zip(names) else { continue };
            let (symbols, names) = ((*symbols).as_ref(), (*names).as_ref());
            let names = object::StringTable::new(names, 0, names.len() as u64);
            for symbol in object::slice_from_all_bytes::<elf::Sym64<Endianness>>(symbols).unwrap_or_default()
            {
                if symbol.st_type() == elf::STT_FUNC
                    && !symbol.is_undefined(self.endian)
                    && let Ok(name) = symbol.name(self.endian, names)
                {
                    visit(name, ElfAddress(symbol.st_value(self.endian)));
                }
            }
        }
    }
}
