//! Lists the functions of one ELF file, for finding them by name.

use std::ops::Range;

use super::demangle::demangle;
use super::dwarf::Dwarf;
use super::elf::ElfSymbols;
use super::plt::Plt;
use crate::pipeline::ElfAddress;

/// A function that has code of its own.
pub(crate) struct FunctionSymbol {
    /// As the file has it, and so perhaps mangled.
    pub name: Box<str>,
    /// Empty if its size is unknown.
    pub addresses: Range<u64>,
    /// Whether the code only chooses the real function, as an IFUNC does.
    pub is_indirect: bool,
    /// Whether it is from a runtime's own table, as Go's functions are.
    pub is_of_runtime: bool,
}

impl FunctionSymbol {
    pub(crate) fn new(name: &str, addresses: Range<u64>) -> Self {
        Self { name: name.into(), addresses, is_indirect: false, is_of_runtime: false }
    }
}

impl ElfSymbols {
    /// By rising address. A function is there once for each of its names.
    pub(crate) fn functions(&mut self) -> Vec<FunctionSymbol> {
        let of_runtimes = self.runtimes.iter().flat_map(|it| it.functions());
        let mut all: Vec<_> = of_runtimes
            .map(|(name, addresses)| FunctionSymbol {
                is_of_runtime: true,
                ..FunctionSymbol::new(&name, addresses)
            })
            .collect();
        all.sort_by_key(|it| it.addresses.start);
        let is_new = |start: &u64| all.binary_search_by_key(start, |it| it.addresses.start).is_err();
        let of_tables = self.tables.iter_mut().flat_map(|table| table.all());
        let of_tables = of_tables.filter(|(_, addresses, _)| is_new(&addresses.start));
        let of_tables: Vec<_> = of_tables
            .map(|(name, addresses, is_indirect)| FunctionSymbol {
                is_indirect,
                ..FunctionSymbol::new(&name, addresses)
            })
            .collect();
        all.extend(of_tables);
        all.sort_by_key(|it| it.addresses.start);
        all
    }

    /// The demangled names of the functions that were inlined somewhere, and have `word` in their names.
    pub(crate) fn inlined_functions(&mut self, word: &str) -> Vec<String> {
        let mut names: Vec<_> = self.runtimes.iter().flat_map(|it| it.inlined_functions(word)).collect();
        // Reading all entries takes long. Names are in `.debug_str`, unless they are shorter than a reference to it.
        let has_word =
            |strings: &[u8]| word.len() < 8 || memchr::memmem::find(strings, word.as_bytes()).is_some();
        let files = self.files.iter().filter(|file| {
            file.section(".debug_str")
                .and_then(|it| file.read(it).ok())
                .is_some_and(|it| has_word((*it).as_ref()))
        });
        if let Err(companions) = &self.dwarf {
            let dwarfs = files.filter_map(|file| Dwarf::read(file, companions).ok()?);
            names.extend(dwarfs.flat_map(|mut it| it.inlined_functions(word)).map(|name| demangle(&name)));
        }
        names
    }

    /// The symbol that the stub of the PLT at `address` calls.
    pub(crate) fn stub_target(&self, address: ElfAddress) -> Option<String> {
        String::from_utf8(Plt::read(&self.files[0]).ok()?.find(address)?.into()).ok()
    }
}
