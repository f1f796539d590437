//! Names the addresses of one ELF file, from all that it and its debug file offer.

use std::io;
use std::sync::Arc;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use rustc_hash::{FxHashMap, FxHashSet};

use super::demangle::demangle;
use super::dwarf::{Dwarf, SourceFrame};
use super::plt::Plt;
use super::symtab::{Functions, SymbolSection};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{ElfAddress, FileOffset, Segment, Symbol};

/// Shares the text of names among the many addresses that have them.
#[derive(Default)]
struct Texts {
    demangled: FxHashMap<Box<str>, Arc<str>>,
    files: FxHashSet<Arc<str>>,
}

impl Texts {
    fn function(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.demangled.get(name) {
            return known.clone();
        }
        self.demangled.entry(name.into()).or_insert(demangle(name).into()).clone()
    }

    fn file(&mut self, path: &str) -> Arc<str> {
        let file = self.files.get(path).cloned().unwrap_or_else(|| path.into());
        self.files.insert(file.clone());
        file
    }
}

pub(crate) struct ElfSymbols {
    /// The file that was mapped, then its separate debug file if it has one.
    files: Vec<Elf>,
    /// Full tables come before the dynamic ones.
    tables: Vec<Functions>,
    dwarf: Option<Dwarf>,
    plt: Option<Plt>,
    texts: Texts,
    /// Damage costs the names in the damaged part only. This is the first that was met.
    problem: Option<ElfError>,
}

impl ElfSymbols {
    pub(crate) fn new(binary: Elf, debug: Option<Elf>) -> Self {
        let mut files: Vec<_> = [binary].into_iter().chain(debug).collect();
        let mut problem = files.iter_mut().find_map(|file| file.section_damage.take());
        let mut tables = Vec::new();
        for kind in [SHT_SYMTAB, SHT_DYNSYM] {
            for file in &files {
                let section = file.sections.iter().find(|section| section.kind == kind);
                let section = section.map(|section| SymbolSection::read(file, section));
                tables.extend(section.and_then(|section| noting(&mut problem, section)).map(Functions::new));
            }
        }
        let dwarf = files.iter().find_map(|file| noting(&mut problem, Dwarf::read(file))?);
        Self { files, tables, dwarf, plt: None, texts: Texts::default(), problem }
    }

    /// Fails if a file changed under its mapped sections, which must then not be touched.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.files.iter().try_for_each(|file| file.contents.check())
    }

    pub(crate) fn take_problem(&mut self) -> Option<ElfError> {
        self.problem.take()
    }

    /// The functions at `offset`, innermost first; none if no symbol's range holds it.
    pub(crate) fn symbols(&mut self, offset: FileOffset) -> Vec<Symbol> {
        let Some(address) = Segment::translate(&self.files[0].code, offset) else { return Vec::new() };
        if let Some(stub) = self.stub(address) {
            return vec![stub];
        }
        let listed = self.tables.iter().find_map(|table| table.find(address)).map(String::from_utf8_lossy);
        let (listed, texts) = (listed.as_deref(), &mut self.texts);
        match &self.dwarf {
            Some(dwarf) => dwarf.with_frames(address, |frames| {
                combine(noting(&mut self.problem, frames).unwrap_or_default(), listed, texts)
            }),
            None => combine(Vec::new(), listed, texts),
        }
    }

    fn stub(&mut self, address: ElfAddress) -> Option<Symbol> {
        let binary = &self.files[0];
        if !Plt::may_hold(binary, address) {
            return None;
        }
        let plt =
            self.plt.get_or_insert_with(|| noting(&mut self.problem, Plt::read(binary)).unwrap_or_default());
        Some(Symbol::new(&format!("{}@plt", demangle(&String::from_utf8_lossy(plt.find(address)?)))))
    }
}

fn noting<T>(problem: &mut Option<ElfError>, result: Result<T, ElfError>) -> Option<T> {
    result.map_err(|error| problem.get_or_insert(error)).ok()
}

/// Joins what DWARF and the symbol table say of one address.
///
/// The outermost function takes the symbol table's name: DWARF has only `operator()` for a lambda,
/// and glibc's internal aliases for its functions. But where the symbol is a compiler's part of a
/// function, such as `parse.cold`, DWARF's `parse` is the name in the source.
fn combine(mut frames: Vec<SourceFrame<'_>>, listed: Option<&str>, texts: &mut Texts) -> Vec<Symbol> {
    let outer = frames.pop().unwrap_or(SourceFrame { function: None, file: None, line: 0 });
    let outer_name = match (listed, outer.function.as_deref()) {
        (Some(listed), Some(source))
            if listed.strip_prefix(source).is_some_and(|rest| rest.starts_with('.')) =>
        {
            source
        }
        (Some(name), _) | (None, Some(name)) => name,
        (None, None) => return Vec::new(),
    };
    let inlined = frames.iter().filter_map(|frame| Some((frame.function.as_deref()?, frame)));
    let symbols = inlined.chain([(outer_name, &outer)]).map(|(name, frame)| Symbol {
        function: texts.function(name),
        file: frame.file.map(|path| texts.file(path)),
        line: frame.line,
    });
    symbols.collect()
}
