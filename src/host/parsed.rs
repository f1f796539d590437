//! What names one module: the best of its files that can be had, or the reason that there is none.

use std::sync::Arc;

use super::places::{Artifact, Beside, Places};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{FileOffset, Module, Segment, Symbol, Unnamed, Whereabouts};
use crate::symbolize::ElfSymbols;

/// The offsets that have names, and why the others have none.
pub(super) type Found = (Vec<(FileOffset, Vec<Symbol>)>, Option<Unnamed>);

pub(super) struct Parsed {
    symbols: Option<ElfSymbols>,
    unnamed: Option<Unnamed>,
}

pub(super) fn unreadable(module: &Module, error: &ElfError) -> String {
    format!("cannot read {}: {error}", module.path)
}

/// The module's debug file, and why a better one was not fetched.
fn debug_file(
    places: &Places,
    module: &Module,
    binary: Option<&Elf>,
    warnings: &mut Vec<String>,
) -> (Option<Elf>, Option<Unnamed>) {
    if binary.is_some_and(Elf::has_dwarf) {
        return (None, None);
    }
    let local = places.search.debug_file(module, binary, Elf::richness, warnings);
    if local.as_ref().is_some_and(|file| file.has_dwarf() && file.is_whole()) {
        return (local, None);
    }
    match places.fetch(module, binary.map_or(&module.build_id, |it| &it.build_id), Artifact::Debug) {
        Some(Ok(fetched)) => (Some(fetched), None),
        failed => (local, failed.and_then(Result::err)),
    }
}

impl Parsed {
    fn nothing(reason: Unnamed) -> Self {
        Self { symbols: None, unnamed: Some(reason) }
    }

    pub(super) fn new(
        places: &Places,
        module: &Arc<Module>,
        segments: &[Segment],
        warnings: &mut Vec<String>,
    ) -> Self {
        let is_recorded = matches!(module.whereabouts, Whereabouts::Recorded);
        // A kernel module's file does not say where its sections were loaded.
        if module.is_kernel && &*module.path != Module::KERNEL {
            return Self { symbols: None, unnamed: (!is_recorded).then_some(Unnamed::OtherKernel) };
        }
        let binary = places.binary(module);
        let (debug, failure) =
            debug_file(places, module, binary.as_ref().ok().and_then(Option::as_ref), warnings);
        if failure.is_some() && places.fetcher.as_ref().is_some_and(|fetcher| fetcher.fails_closed()) {
            return Self::nothing(Unnamed::FailedClosed);
        }

        let companions = Arc::new(Beside(places.clone(), module.clone()));
        let symbols = match (binary, debug) {
            (_, Some(file)) | (Ok(Some(file)), _) if module.is_kernel => {
                let text =
                    file.code.first().map(|it| Segment { offset: FileOffset(0), size: u64::MAX, ..*it });
                ElfSymbols::new(Elf { code: text.into_iter().collect(), ..file }, None, companions)
            }
            (Ok(Some(binary)), debug) => ElfSymbols::new(binary, debug, companions),
            // A debug file does not say where in the binary its addresses lie.
            (_, Some(debug)) if !segments.is_empty() => {
                ElfSymbols::new(Elf { code: segments.to_vec(), ..debug }, None, companions)
            }
            (Err(error), _) => {
                warnings.push(unreadable(module, &error));
                let is_missing = matches!(error, ElfError::Io(_));
                return Self::nothing(if is_missing { Unnamed::NoFile } else { Unnamed::Damaged });
            }
            // A capture has its own reason.
            _ if is_recorded => return Self { symbols: None, unnamed: None },
            _ if module.is_kernel => return Self::nothing(Unnamed::OtherKernel),
            _ => return Self::nothing(Unnamed::NoFile),
        };
        let unnamed =
            if symbols.is_complete() { Unnamed::NoSymbol } else { failure.unwrap_or(Unnamed::Stripped) };
        Self { symbols: Some(symbols), unnamed: Some(unnamed) }
    }

    /// Roughly the most memory that it will take.
    pub(super) fn weight(&self) -> u64 {
        self.symbols.as_ref().map_or(0, ElfSymbols::weight)
    }

    pub(super) fn names(
        &mut self,
        module: &Module,
        offsets: &[FileOffset],
        warnings: &mut Vec<String>,
    ) -> Found {
        if let Some(Err(error)) = self.symbols.as_ref().map(ElfSymbols::check) {
            warnings.push(unreadable(module, &error.into()));
            *self = Self::nothing(Unnamed::NoFile);
        }
        let Some(symbols) = &mut self.symbols else { return (Vec::new(), self.unnamed) };
        let found = offsets.iter().map(|it| (*it, symbols.symbols(*it)));
        let found = found.filter(|(_, symbols)| !symbols.is_empty()).collect();
        if let Some(problem) = symbols.take_problem() {
            warnings.push(format!("some names in {} are lost: {problem}", module.path));
            self.unnamed = Some(Unnamed::Damaged);
        }
        (found, self.unnamed)
    }
}
