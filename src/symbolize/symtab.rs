//! ELF symbol tables, searched by address.

use std::ops::Range;
use std::sync::Arc;

use object::read::elf::Sym;
use object::{Endianness, elf};
use rustc_hash::FxHashMap;

use crate::formats::elf::{Elf, ElfError, SectionInfo};
use crate::pipeline::{Contents, ElfAddress};

const MAX_NAME_BYTES: u64 = 1 << 20;
/// Identical code folding can give one address thousands of names.
const MAX_ALIASES: usize = 32;
/// The most code at a file's entry point that labels without a size may name.
const MAX_ENTRY_BYTES: u64 = 256;
/// One read call costs about as much as this many bytes of a bulk read of the string table.
const BYTES_FOR_A_READ: u64 = 8 << 10;

#[derive(Clone, Copy)]
pub(super) struct RawSymbol {
    pub start: u64,
    size: u64,
    name: u32,
    /// The string table offset of its source file's name; 0 if it has none.
    file: u32,
    pub kind: u8,
    is_local: bool,
    is_defined: bool,
}

/// One symbol section, with its names still unread.
pub(super) struct SymbolSection {
    pub symbols: Vec<RawSymbol>,
    /// The file, and the range of its string table. Names are read on demand, since few are needed.
    strings: (Arc<dyn Contents>, Range<u64>),
    are_names_loaded: bool,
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
                file: 0,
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
        Ok(Self { symbols, strings: file.unread(strings)?, are_names_loaded: false })
    }

    /// Visits the kind, the addresses and the name of each symbol that the file defines with a size.
    pub(super) fn each_defined(&self, mut visit: impl FnMut(u8, Range<u64>, &[u8])) -> Result<(), ElfError> {
        let (file, range) = &self.strings;
        let strings = file.read(range.clone())?;
        let strings = object::StringTable::new((*strings).as_ref(), 0, range.end - range.start);
        for symbol in self.symbols.iter().filter(|it| it.is_defined && it.size > 0) {
            visit(symbol.kind, symbol.start..symbol.end(), strings.get(symbol.name).unwrap_or_default());
        }
        Ok(file.check()?)
    }

    /// Prepares for `count` reads of names: if they are many, one read of the whole table costs less.
    pub(super) fn expect_reads(&mut self, count: usize) {
        if count as u64 * BYTES_FOR_A_READ > self.strings.1.end - self.strings.1.start {
            self.load_names();
        }
    }

    /// Reads the whole string table into memory, once.
    fn load_names(&mut self) {
        if std::mem::replace(&mut self.are_names_loaded, true) {
            return;
        }
        let (file, strings) = &self.strings;
        let mut bytes = vec![0; (strings.end - strings.start) as usize];
        if file.read_into(strings.start, &mut bytes).is_ok() {
            self.strings = (Arc::new(bytes), 0..strings.end - strings.start);
        }
    }

    /// The string at `offset` in the string table; empty if it cannot be read.
    fn string(&self, offset: u32) -> Vec<u8> {
        let (file, strings) = &self.strings;
        let start = strings.start.saturating_add(offset.into());
        let read = |length: u64| {
            let mut bytes = vec![0; strings.end.checked_sub(start)?.min(length) as usize];
            file.read_into(start, &mut bytes).ok()?;
            bytes.truncate(bytes.iter().position(|byte| *byte == 0)?);
            Some(bytes)
        };
        [512, 16 << 10, MAX_NAME_BYTES].into_iter().find_map(read).unwrap_or_default()
    }

    /// A symbol's name, without its version; empty if it cannot be read.
    fn name(&self, symbol: &RawSymbol) -> Vec<u8> {
        let mut name = self.string(symbol.name);
        // An `@` after a slash is part of a Go package's path, and no symbol version.
        let version = name.iter().position(|byte| *byte == b'@').filter(|at| !name[..*at].contains(&b'/'));
        name.truncate(version.unwrap_or(name.len()));
        name
    }

    /// Gives sizes to the labels of the assembly code at `entry`, such as the dynamic linker's `_start` and
    /// `_dl_start_user`. Each reaches to the next symbol, if a function with a size or the end of the code
    /// follows soon.
    pub(super) fn size_entry_labels(&mut self, file: &Elf) {
        let Some(code) = file.sections.iter().find(|it| file.entry.0 != 0 && it.contains(file.entry)) else {
            return;
        };
        let code = file.entry.0..code.addresses().end;
        let is_near = |it: &RawSymbol| {
            it.is_defined && code.contains(&it.start) && it.start - code.start <= MAX_ENTRY_BYTES
        };
        // Arm's `$x` and `$d` only mark code and data.
        let is_label = |it: &RawSymbol| {
            [elf::STT_NOTYPE, elf::STT_FUNC].contains(&it.kind) && !self.name(it).starts_with(b"$")
        };
        let near = self.symbols.iter().copied().enumerate().filter(|(_, it)| is_near(it) && is_label(it));
        let near: Vec<_> = near.collect();
        let end = near.iter().filter(|(_, it)| it.size > 0).map(|(_, it)| it.start).min().unwrap_or(code.end);
        if end - code.start > MAX_ENTRY_BYTES || near.len() > MAX_ALIASES {
            return;
        }
        for (index, label) in near.iter().filter(|(_, it)| it.start < end) {
            let next = near.iter().map(|(_, it)| it.start).filter(|start| *start > label.start).min();
            self.symbols[*index].size = next.unwrap_or(end) - label.start;
        }
    }

    /// Chooses among a function's aliases: global first, then fewest leading underscores, then shortest.
    pub(super) fn best_name<'a>(&self, aliases: impl Iterator<Item = &'a RawSymbol>) -> Option<Vec<u8>> {
        let ranked = aliases.take(MAX_ALIASES).map(|symbol| {
            let name = self.name(symbol);
            (symbol.is_local, name.iter().take_while(|byte| **byte == b'_').count(), name.len(), name)
        });
        ranked.filter(|(.., name)| !name.is_empty()).min().map(|(.., name)| name)
    }
}

/// What a symbol table says of a function.
#[derive(Clone)]
pub(super) struct TableSymbol {
    pub name: Arc<str>,
    /// Its source file, if it is static.
    pub file: Option<Arc<str>>,
}

/// The functions of one symbol section, by address.
pub(super) struct Functions {
    section: SymbolSection,
    /// The running maximum of the symbols' ends. It finds the first symbol that can cover an address.
    reach: Vec<u64>,
    /// The names that have been looked up, by the function's start and size.
    names: FxHashMap<(u64, u64), Option<TableSymbol>>,
}

impl RawSymbol {
    /// A function that states no size is known to cover only its first byte.
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.max(1))
    }
}

impl Functions {
    pub(super) fn new(mut section: SymbolSection) -> Self {
        // Each source file's local symbols follow an `STT_FILE` symbol with its name.
        let mut file = 0;
        for symbol in section.symbols.iter_mut().filter(|symbol| symbol.is_local) {
            file = if symbol.kind == elf::STT_FILE { symbol.name } else { file };
            symbol.file = file;
        }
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
        Self { reach: reach.collect(), section, names: FxHashMap::default() }
    }

    /// Prepares for `count` calls of [`find`](Self::find).
    pub(super) fn expect_lookups(&mut self, count: usize) {
        self.section.expect_reads(count);
    }

    /// The name of every function.
    pub(super) fn all_names(&mut self) -> impl Iterator<Item = String> {
        self.section.load_names();
        self.section.symbols.iter().map(|symbol| String::from_utf8_lossy(&self.section.name(symbol)).into())
    }

    /// The name and the addresses of every function, and whether it is an IFUNC. Labels are left out, since they
    /// may be on data.
    #[cfg(feature = "live")]
    pub(super) fn all(&mut self) -> impl Iterator<Item = (String, Range<u64>, bool)> {
        self.section.load_names();
        self.section.symbols.iter().filter(|it| it.kind != elf::STT_NOTYPE).map(|it| {
            let name = String::from_utf8_lossy(&self.section.name(it)).into();
            (name, it.start..it.start.saturating_add(it.size), it.kind == elf::STT_GNU_IFUNC)
        })
    }

    /// The innermost symbol whose range holds `address`.
    pub(super) fn find(&mut self, address: ElfAddress) -> Option<TableSymbol> {
        let before = self.section.symbols.partition_point(|symbol| symbol.start <= address.0);
        let candidates = self.section.symbols[..before].iter().zip(&self.reach[..before]).rev();
        let candidates = candidates.take_while(|(_, reach)| address.0 < **reach).map(|(symbol, _)| symbol);
        let covering = candidates.filter(|symbol| address.0 < symbol.end());
        let innermost = covering.clone().find(|symbol| symbol.size > 0).or(covering.clone().next())?;
        let aliases = covering.skip_while(|symbol| symbol.start > innermost.start);
        let aliases = aliases.take_while(|symbol| symbol.start == innermost.start);
        let read = || {
            let text = |bytes: Vec<u8>| Arc::from(String::from_utf8_lossy(&bytes));
            let name: Arc<str> = text(self.section.best_name(aliases.clone())?);
            let is_local = aliases.take(MAX_ALIASES).all(|symbol| symbol.file != 0);
            let file = is_local.then(|| text(self.section.string(innermost.file)));
            Some(TableSymbol { file: file.filter(|file| is_defined_in(&name, file)), name })
        };
        self.names.entry((innermost.start, innermost.size)).or_insert_with(read).clone()
    }
}

/// Whether the `STT_FILE` symbol `file` really is the source of the local symbol `name`. In Rust it names a
/// codegen unit, and in C++ each object has a local `.isra.0` clone of a shared template.
fn is_defined_in(name: &str, file: &str) -> bool {
    let ending = file.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase());
    let is_static = || name.starts_with("_ZL") || name.contains("_GLOBAL__N_");
    ending.is_some_and(|it| ["c", "cc", "cpp", "cxx", "c++", "m", "mm", "s"].contains(&&*it))
        && (!name.starts_with("_Z") || !name.contains('.') || is_static())
}
