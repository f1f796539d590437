//! Finds symbols by name.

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
        let mut found = [None; N];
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
                found[index] = Some(ElfAddress(symbol.st_value(self.endian)));
            }
        }
        Ok(found)
    }

    /// The function that the PLT's slot at `slot` is for, if this 64-bit file defines it itself.
    #[cfg(feature = "live")]
    pub(crate) fn own_function_in_slot(&self, slot: ElfAddress) -> Option<ElfAddress> {
        let (relocations, symbols) =
            (self.read(self.section(".rela.plt")?).ok()?, self.read(self.section(".dynsym")?).ok()?);
        let relocations =
            object::slice_from_all_bytes::<elf::Rela64<Endianness>>((*relocations).as_ref()).ok()?;
        let symbols = object::slice_from_all_bytes::<elf::Sym64<Endianness>>((*symbols).as_ref()).ok()?;
        let relocation = relocations.iter().find(|it| it.r_offset.get(self.endian) == slot.0)?;
        let symbol = symbols.get(relocation.r_sym(self.endian, false) as usize)?;
        (symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(self.endian))
            .then(|| ElfAddress(symbol.st_value(self.endian)))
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
