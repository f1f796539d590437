//! A mapped binary, as a runtime sees it.

use std::ops::Range;

use crate::formats::elf::Elf;

/// An executable or a library that a target has mapped. Addresses are the file's, without a bias.
pub struct ElfFile<'a>(pub(crate) &'a Elf);

impl ElfFile<'_> {
    /// The address of the symbol `name`, from `.dynsym` or else `.symtab`.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        [".dynsym", ".symtab"].iter().find_map(|table| Some(self.0.addresses_of(table, [name]).ok()?[0]?.0))
    }

    /// The addresses of the section `name`.
    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        Some(self.0.section(name)?.addresses())
    }

    /// The bytes that would be loaded at `address`.
    pub fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.0.bytes_at(address)
    }
}
