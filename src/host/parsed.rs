//! What names one module: the best of its files that can be had, or the reason that there is none.

use std::io;
use std::sync::Arc;

use super::places::{Beside, Places, Unfetched};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{FileOffset, Module, Segment, Symbol, Unnamed, Whereabouts};
use crate::symbolize::ElfSymbols;

/// The offsets that have names, and why the others have none.
pub(super) type Found = (Vec<(FileOffset, Vec<Symbol>)>, Option<Unnamed>);

pub(super) struct Parsed {
    symbols: Option<(ElfSymbols, Arc<Beside>)>,
    unnamed: Option<Unnamed>,
    unfetched: Option<Unfetched>,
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
) -> (Option<Elf>, Option<Unfetched>) {
    if binary.is_some_and(Elf::has_dwarf) {
        return (None, None);
    }
    let local = places.search.debug_file(module, binary, Elf::richness, warnings);
    if local.as_ref().is_some_and(|file| file.has_dwarf() && file.is_whole()) {
        return (local, None);
    }
    match places.fetch_debug(module, binary.map_or(&module.build_id, |it| &it.build_id)) {
        Some(Ok(fetched)) => (Some(fetched), None),
        failed => (local, failed.and_then(Result::err)),
    }
}

impl Parsed {
    fn nothing(reason: impl Into<Option<Unnamed>>) -> Self {
        Self { symbols: None, unnamed: reason.into(), unfetched: None }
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
            return Self::nothing((!is_recorded).then_some(Unnamed::OtherKernel));
        }
        let binary = places.binary(module);
        let (debug, unfetched) =
            debug_file(places, module, binary.as_ref().ok().and_then(Option::as_ref), warnings);
        if unfetched.is_some() && places.fetcher.as_ref().is_some_and(|fetcher| fetcher.fails_closed()) {
            return Self { unfetched, ..Self::nothing(Unnamed::FailedClosed) };
        }

        let beside = Arc::new(Beside::new(places.clone(), module.clone()));
        let companions = beside.clone();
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
                return Self::nothing(error.unnamed());
            }
            // A capture has its own reason.
            _ if is_recorded => return Self::nothing(None),
            _ if module.is_kernel => return Self::nothing(Unnamed::OtherKernel),
            _ => return Self::nothing(Unnamed::NoFile),
        };
        let unnamed = match unfetched.as_ref().map(|it| it.reason) {
            // Its lines and inlined functions may yet come, even if it has all its symbols.
            Some(Unnamed::FetchFailed) => Unnamed::FetchFailed,
            _ if symbols.is_complete() => Unnamed::NoSymbol,
            reason => reason.unwrap_or(Unnamed::Stripped),
        };
        Self { symbols: Some((symbols, beside)), unnamed: Some(unnamed), unfetched }
    }

    /// Roughly the most memory that it will take.
    pub(super) fn weight(&self) -> u64 {
        self.symbols.as_ref().map_or(0, |(symbols, _)| symbols.weight())
    }

    /// The debug file that would improve it, but could not be fetched.
    pub(super) fn unfetched(&self) -> Option<&Unfetched> {
        self.unfetched.as_ref()
    }

    /// Fails if one of its files has changed, before or while it was read. It is then of no more use.
    pub(super) fn names(
        &mut self,
        module: &Module,
        offsets: &[FileOffset],
        warnings: &mut Vec<String>,
    ) -> io::Result<Found> {
        let Some((symbols, beside)) = &mut self.symbols else { return Ok((Vec::new(), self.unnamed)) };
        let check = |symbols: &ElfSymbols| symbols.check().and_then(|()| beside.check());
        check(symbols)?;
        let found = offsets.iter().map(|it| (*it, symbols.symbols(*it)));
        let found = found.filter(|(_, symbols)| !symbols.is_empty()).collect();
        check(symbols)?;
        if let Some(supplement) = beside.unfetched.get().filter(|it| it.reason == Unnamed::FetchFailed) {
            (self.unnamed, self.unfetched) = (Some(supplement.reason), Some(supplement.clone()));
        }
        if let Some(problem) = symbols.take_problem() {
            warnings.push(format!("some names in {} are lost: {problem}", module.path));
            self.unnamed = Some(problem.unnamed());
        }
        Ok((found, self.unnamed))
    }
}
