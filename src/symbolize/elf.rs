//! Names the addresses of one ELF file, from its PLT, symbol tables and DWARF, and those of its debug file.

use std::io;
use std::sync::Arc;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use rustc_hash::FxHashMap;

use super::closures;
use super::demangle::demangle;
use super::dwarf::{Companions, Dwarf, SourceFrame};
use super::plt::Plt;
use super::symtab::{Functions, SymbolSection, TableSymbol};
use crate::formats::elf::{Elf, ElfError, SectionInfo};
use crate::pipeline::{ElfAddress, FileOffset, Segment, Symbol};
use crate::runtimes::{BUILT_IN, Names};

/// Demangles each name once, and shares its text among the many addresses that have it.
#[derive(Default)]
struct NameCache(FxHashMap<Box<str>, Arc<str>>);

impl NameCache {
    fn function(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.0.get(name) {
            return known.clone();
        }
        self.0.entry(name.into()).or_insert(demangle(name).into()).clone()
    }
}

pub(crate) struct ElfSymbols {
    /// The file that was mapped, then its separate debug file if it has one.
    pub(super) files: Vec<Elf>,
    /// The symbol tables, in the order in which they are searched: the debug file's first.
    pub(super) tables: Vec<Functions>,
    /// What each language's runtime knows of its code.
    pub(super) runtimes: Vec<Box<dyn Names>>,
    /// Parsed on first use, since Go code needs none. Until then, `Err` finds its split files.
    pub(super) dwarf: Result<Option<Dwarf>, Arc<dyn Companions>>,
    stub_sections: Vec<SectionInfo>,
    plt: Option<Plt>,
    names: NameCache,
    pub problem: FirstError,
}

impl ElfSymbols {
    pub(crate) fn new(binary: Elf, debug: Option<Elf>, companions: Arc<dyn Companions>) -> Self {
        let mut files: Vec<_> = [binary].into_iter().chain(debug).collect();
        let damage = files.iter_mut().find_map(|file| file.section_damage.take());
        let mut problem = FirstError(damage.map(ElfError::Damaged));
        if files.iter().all(|file| file.symbol_rank() == 0) {
            files.extend(problem.ok(files[0].mini_debug_info()).flatten());
        }
        // `.symtab` is a superset of `.dynsym`, so one table for each file is enough.
        let tables = files.iter().rev().filter_map(|file| {
            let of_kind = |kind| file.sections.iter().find(|section| section.kind == kind);
            let section = of_kind(SHT_SYMTAB).or(of_kind(SHT_DYNSYM))?;
            let mut symbols = problem.ok(SymbolSection::read(file, section))?;
            // `.dynsym` leaves functions out, so the next symbol there says nothing of where a label ends.
            if section.kind == SHT_SYMTAB {
                symbols.size_entry_labels(&files[0]);
            }
            Some(Functions::new(symbols))
        });
        let tables = tables.collect();
        let runtimes = BUILT_IN.iter().filter_map(|it| problem.ok(it.names(&files[0]))?).collect();
        let stub_sections = Plt::sections(&files[0]).cloned().collect();
        let (dwarf, names) = (Err(companions), NameCache::default());
        Self { stub_sections, files, tables, runtimes, dwarf, plt: None, names, problem }
    }

    /// Whether it has DWARF or a `.symtab`, and not only the dynamic symbols.
    pub(crate) fn is_complete(&self) -> bool {
        self.files.iter().any(|file| file.symbol_rank() > 0)
    }

    /// An estimate of its peak memory in bytes, by which the resolver's cache is bounded.
    pub(crate) fn estimated_bytes(&self) -> u64 {
        self.files.iter().map(Elf::debug_bytes).sum()
    }

    /// Fails if a file has changed on disk. Its memory-mapped sections must then not be read.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.files.iter().try_for_each(|file| file.contents.check())
    }

    /// Prepares for a batch of `count` offsets. An agent asks for a few at a time, and so never holds all names.
    pub(crate) fn expect_lookups(&mut self, count: usize) {
        self.tables.iter_mut().for_each(|table| table.expect_lookups(count));
    }

    /// The functions at `offset`, innermost first; none if no symbol's range holds it.
    pub(crate) fn symbols(&mut self, offset: FileOffset) -> Vec<Symbol> {
        let Some(address) = Segment::translate(&self.files[0].code, offset) else { return Vec::new() };
        if let Some(stub) = self.stub(address) {
            return vec![stub];
        }
        let mut text = |text: &[u8]| self.names.function(&String::from_utf8_lossy(text));
        if let Some(symbols) = self.runtimes.iter().find_map(|it| it.symbols(address, &mut text)) {
            return symbols;
        }
        if let Err(companions) = &self.dwarf {
            let read = |file| self.problem.ok(Dwarf::read(file, companions))?;
            self.dwarf = Ok(self.files.iter().find_map(read));
        }
        let symbol = self.tables.iter_mut().find_map(|table| table.find(address));
        let (symbol, names) = (symbol.as_ref(), &mut self.names);
        let mut symbols = match &mut self.dwarf {
            Ok(Some(dwarf)) => dwarf.with_frames(address, symbol.is_some(), |frames| {
                combine(self.problem.ok(frames).unwrap_or_default(), symbol, names)
            }),
            _ => combine(Vec::new(), symbol, names),
        };
        let mut search = |text: &str| {
            let names = self.tables.iter_mut().flat_map(Functions::all_names);
            names.filter(|name| name.contains(text)).map(|name| demangle(&name)).collect()
        };
        for runtime in &mut self.runtimes {
            self.problem.ok(runtime.rename(&self.files[0], &mut symbols, &mut search));
        }
        symbols
    }

    /// Whether `address` is in the PLT.
    pub(crate) fn is_stub(&self, address: ElfAddress) -> bool {
        self.stub_sections.iter().any(|section| section.contains(address))
    }

    fn stub(&mut self, address: ElfAddress) -> Option<Symbol> {
        let binary = &self.files[0];
        if !self.is_stub(address) {
            return None;
        }
        let plt = self.plt.get_or_insert_with(|| self.problem.ok(Plt::read(binary)).unwrap_or_default());
        Some(Symbol::new(&format!("{}@plt", demangle(&String::from_utf8_lossy(plt.find(address)?)))))
    }
}

/// The first error in reading a file. Only the names in the damaged part are lost.
pub(crate) struct FirstError(pub Option<ElfError>);

impl FirstError {
    fn ok<T>(&mut self, result: Result<T, ElfError>) -> Option<T> {
        result.map_err(|error| self.0.get_or_insert(error)).ok()
    }
}

/// Joins what DWARF and the symbol table say of one address.
fn combine(
    mut frames: Vec<SourceFrame<'_>>,
    symbol: Option<&TableSymbol>,
    names: &mut NameCache,
) -> Vec<Symbol> {
    let mut outer = frames.pop().unwrap_or_default();
    outer.start_file = outer.start_file.or_else(|| symbol?.file.clone().filter(|_| outer.file.is_none()));
    let Some(name) = outer_name(&outer, symbol.map(|it| &*it.name)) else { return Vec::new() };
    // Outermost first, since a closure takes its name from a caller.
    let mut named = vec![(&outer, names.function(name))];
    for frame in frames.iter().rev() {
        let Some(name) = frame.name() else { continue };
        let scoped = closures::lacks_scope(name).then(|| closures::scoped_name(frame, &named)).flatten();
        named.push((frame, names.function(scoped.as_deref().unwrap_or(name))));
    }
    let symbols = named.into_iter().rev().map(|(frame, function)| Symbol {
        function,
        file: frame.file.clone(),
        line: frame.line,
        start_file: frame.start_file.clone(),
        start_line: frame.start_line,
    });
    symbols.collect()
}

/// Prefers the symbol table's name, since DWARF has glibc's internal aliases, and often no linkage name. A
/// suffix that the compiler added is dropped: `parse.cold` is `parse`.
fn outer_name<'a>(outer: &'a SourceFrame<'_>, symbol: Option<&'a str>) -> Option<&'a str> {
    let (Some(symbol), Some(source)) = (symbol, outer.name()) else { return symbol.or(outer.name()) };
    match symbol.strip_prefix(source) {
        Some(rest) if rest.starts_with('.') => Some(source),
        // Rust's legacy mangling has dots that begin no suffix: `..` for `::`, and one in `{{vtable.shim}}`.
        _ if symbol.contains("..") || symbol.contains(".shim$") => Some(symbol),
        _ if symbol.starts_with("_Z") => symbol.split('.').next(),
        _ => Some(symbol),
    }
}
