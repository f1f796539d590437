//! ELF symbol tables, searched by address.

use object::read::elf::Sym;
use object::{Endianness, elf};

use crate::formats::elf::{Elf, ElfError, SectionInfo};
use crate::pipeline::{Bytes, ElfAddress};

#[derive(Clone, Copy)]
pub(super) struct RawSymbol {
    pub start: u64,
    size: u64,
    name: u32,
    pub kind: u8,
    is_local: bool,
    is_defined: bool,
}

/// One symbol section, with its names still unread.
pub(super) struct SymbolSection {
    pub symbols: Vec<RawSymbol>,
    strings: Bytes,
}

impl SymbolSection {
    pub(super) fn read(file: &Elf, section: &SectionInfo) -> Result<Self, ElfError> {
        fn parse<S: Sym<Endian = Endianness>>(bytes: &[u8], endian: Endianness) -> Vec<RawSymbol> {
            let symbols = object::slice_from_bytes::<S>(bytes, bytes.len() / size_of::<S>());
            let symbols = symbols.map_or(&[][..], |(symbols, _)| symbols);
            let convert = |symbol: &S| RawSymbol {
                start: symbol.st_value(endian).into(),
                size: symbol.st_size(endian).into(),
                name: symbol.st_name(endian),
                kind: symbol.st_type(),
                is_local: symbol.is_local(),
                is_defined: !symbol.is_undefined(endian) && !symbol.is_absolute(endian),
            };
            symbols.iter().map(convert).collect()
        }
        let strings = file.sections.get(section.link);
        let strings = strings.ok_or_else(|| ElfError::Damaged("a symbol table has no strings".into()))?;
        let bytes = file.read(section)?;
        let symbols = match file.is_64 {
            true => parse::<elf::Sym64<Endianness>>((*bytes).as_ref(), file.endian),
            false => parse::<elf::Sym32<Endianness>>((*bytes).as_ref(), file.endian),
        };
        Ok(Self { symbols, strings: file.read(strings)? })
    }

    /// A symbol's name, without its version.
    pub(super) fn name(&self, symbol: &RawSymbol) -> &[u8] {
        let rest = (*self.strings).as_ref().get(symbol.name as usize..).unwrap_or_default();
        let name = std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[][..], |name| name.to_bytes());
        // Go's names hold `@` in their own right, after a slash or a dot.
        let version = name.iter().position(|byte| *byte == b'@').filter(|at| !name[..*at].contains(&b'/'));
        &name[..version.unwrap_or(name.len())]
    }

    /// The name that people know best, of several for one function.
    pub(super) fn best_name<'a>(&self, aliases: impl Iterator<Item = &'a RawSymbol>) -> Option<&[u8]> {
        let named = aliases.map(|symbol| (symbol.is_local, self.name(symbol))).filter(|it| !it.1.is_empty());
        let underscores = |name: &[u8]| name.iter().take_while(|byte| **byte == b'_').count();
        named.min_by_key(|&(is_local, name)| (is_local, underscores(name), name.len(), name)).map(|it| it.1)
    }
}

/// The functions of one symbol section, by address.
pub(super) struct Functions {
    section: SymbolSection,
    /// For each symbol, the highest end of it and all before it, which bounds a search backward.
    reach: Vec<u64>,
}

impl RawSymbol {
    /// A function that states no size is known to cover only its first byte.
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.max(1))
    }
}

impl Functions {
    pub(super) fn new(mut section: SymbolSection) -> Self {
        section.symbols.retain(|symbol| match symbol.kind {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => symbol.is_defined,
            elf::STT_NOTYPE => symbol.is_defined && symbol.size > 0,
            _ => false,
        });
        section.symbols.shrink_to_fit();
        section.symbols.sort_unstable_by_key(|symbol| symbol.start);
        let reach = section.symbols.iter().scan(0, |reach, symbol| {
            *reach = symbol.end().max(*reach);
            Some(*reach)
        });
        Self { reach: reach.collect(), section }
    }

    /// The name of the innermost symbol whose range holds `address`.
    pub(super) fn find(&self, address: ElfAddress) -> Option<&[u8]> {
        let symbols = &self.section.symbols;
        let first = self.reach.partition_point(|reach| *reach <= address.0);
        let candidates = symbols.get(first..symbols.partition_point(|symbol| symbol.start <= address.0))?;
        let covering = candidates.iter().rev().filter(|symbol| address.0 < symbol.end());
        let innermost = covering.clone().find(|symbol| symbol.size > 0).or(covering.clone().next())?;
        let aliases = covering.skip_while(|symbol| symbol.start > innermost.start);
        self.section.best_name(aliases.take_while(|symbol| symbol.start == innermost.start))
    }
}
