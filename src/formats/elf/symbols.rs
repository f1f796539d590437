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
}
