//! Chooses the best of a module's binary and debug files and parses its symbols, or records why it has none.

use std::io;
use std::sync::Arc;

use super::finder::{CompanionFinder, FetchFailure, FileFinder};
use crate::formats::elf::Elf;
use crate::pipeline::warning::unreadable_file;
use crate::pipeline::{FileOffset, Module, ModuleStorage, Segment, Symbol, Unnamed};
use crate::symbolize::ElfSymbols;

/// The offsets that have names, and why the others have none.
pub(super) type FoundNames = (Vec<(FileOffset, Vec<Symbol>)>, Option<Unnamed>);

pub(super) struct ModuleSymbols {
    symbols: Option<(ElfSymbols, Arc<CompanionFinder>)>,
    unnamed: Option<Unnamed>,
    /// The debug file that could not be fetched, if any.
    pub unfetched: Option<FetchFailure>,
}

/// The module's debug file, and why a better one was not fetched.
fn debug_file(
    finder: &FileFinder,
    module: &Module,
    binary: Option<&Elf>,
    warnings: &mut Vec<String>,
) -> (Option<Elf>, Option<FetchFailure>) {
    if binary.is_some_and(Elf::has_dwarf) {
        return (None, None);
    }
    let local = finder.search.debug_file(module, binary, Elf::symbol_rank, warnings);
    if local.as_ref().is_some_and(|file| file.has_dwarf() && file.is_whole()) {
        return (local, None);
    }
    match finder.fetch_debug(module, binary.map_or(&module.build_id, |it| &it.build_id)) {
        Some(Ok(fetched)) => (Some(fetched), None),
        failed => (local, failed.and_then(Result::err)),
    }
}

impl ModuleSymbols {
    fn nothing(reason: impl Into<Option<Unnamed>>) -> Self {
        Self { symbols: None, unnamed: reason.into(), unfetched: None }
    }

    pub(super) fn new(
        finder: &FileFinder,
        module: &Arc<Module>,
        segments: &[Segment],
        warnings: &mut Vec<String>,
    ) -> Self {
        let is_recorded = matches!(module.storage, ModuleStorage::Recorded);
        // A kernel module's file does not say where its sections were loaded.
        if module.is_kernel && &*module.path != Module::KERNEL {
            return Self::nothing((!is_recorded).then_some(Unnamed::OtherKernel));
        }
        let binary = finder.binary(module);
        let (debug, unfetched) =
            debug_file(finder, module, binary.as_ref().ok().and_then(Option::as_ref), warnings);
        if unfetched.is_some() && finder.fetcher.as_ref().is_some_and(|fetcher| fetcher.fails_closed()) {
            return Self { unfetched, ..Self::nothing(Unnamed::FailedClosed) };
        }

        let companions = Arc::new(CompanionFinder::new(finder.clone(), module.clone()));
        let shared = companions.clone();
        let symbols = match (binary, debug) {
            (_, Some(file)) | (Ok(Some(file)), _) if module.is_kernel => {
                let text =
                    file.code.first().map(|it| Segment { offset: FileOffset(0), size: u64::MAX, ..*it });
                ElfSymbols::new(Elf { code: text.into_iter().collect(), ..file }, None, shared)
            }
            (Ok(Some(binary)), debug) => ElfSymbols::new(binary, debug, shared),
            // A debug file's segments lack the binary's file offsets, so those of the recording are used.
            (_, Some(debug)) if !segments.is_empty() => {
                ElfSymbols::new(Elf { code: segments.to_vec(), ..debug }, None, shared)
            }
            (Err(error), _) => {
                warnings.push(unreadable_file(&module.path, &error));
                return Self::nothing(error.unnamed());
            }
            // The capture already records why names are missing.
            _ if is_recorded => return Self::nothing(None),
            _ if module.is_kernel => return Self::nothing(Unnamed::OtherKernel),
            _ => return Self::nothing(Unnamed::NoFile),
        };
        let unnamed = match unfetched.as_ref().map(|it| it.reason) {
            // A later fetch may add lines and inlined functions, even if the symbol table is complete.
            Some(Unnamed::FetchFailed) => Unnamed::FetchFailed,
            _ if symbols.is_complete() => Unnamed::NoSymbol,
            reason => reason.unwrap_or(Unnamed::Stripped),
        };
        Self { symbols: Some((symbols, companions)), unnamed: Some(unnamed), unfetched }
    }

    /// Roughly the most memory that it will take.
    pub(super) fn estimated_bytes(&self) -> u64 {
        self.symbols.as_ref().map_or(0, |(symbols, _)| symbols.estimated_bytes())
    }

    /// Names `offsets`. Fails if a file has changed since it was parsed; `self` must then be discarded.
    pub(super) fn names(
        &mut self,
        module: &Module,
        offsets: &[FileOffset],
        warnings: &mut Vec<String>,
    ) -> io::Result<FoundNames> {
        let Some((symbols, companions)) = &mut self.symbols else { return Ok((Vec::new(), self.unnamed)) };
        let check = |symbols: &ElfSymbols| symbols.check().and_then(|()| companions.check());
        check(symbols)?;
        symbols.expect_lookups(offsets.len());
        let found = offsets.iter().map(|it| (*it, symbols.symbols(*it)));
        let found = found.filter(|(_, symbols)| !symbols.is_empty()).collect();
        check(symbols)?;
        if let Some(supplement) = companions.unfetched.get().filter(|it| it.reason == Unnamed::FetchFailed) {
            (self.unnamed, self.unfetched) = (Some(supplement.reason), Some(supplement.clone()));
        }
        if let Some(problem) = symbols.problem.0.take() {
            warnings.push(format!("some names in {} are lost: {problem}", module.path));
            self.unnamed = Some(problem.unnamed());
        }
        Ok((found, self.unnamed))
    }
}
