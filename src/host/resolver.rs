//! Answers needs from the files on this machine, and from those that a fetcher brings.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use lru::LruCache;

use super::kernel::{self, Kernel};
use super::places::{Artifact, Beside, Places};
use super::search::Search;
use crate::formats::elf::{Elf, ElfError};
use crate::formats::kallsyms::Kallsyms;
use crate::pipeline::{
    Answer, CODE_BLOCK_BYTES, FileOffset, Module, ModuleId, Need, Resolver, Segment, Symbol, Unnamed,
    Whereabouts,
};
use crate::symbolize::ElfSymbols;
use crate::unwind::unwind_tables;

/// How many modules' symbols stay parsed, and how much debug information they may have together.
const MAX_PARSED: usize = 64;
const MAX_PARSED_BYTES: u64 = 1 << 30;

/// What names a module, and why it leaves a place without a name.
struct Parsed {
    symbols: Option<ElfSymbols>,
    unnamed: Option<Unnamed>,
}

type Found = (Vec<(FileOffset, Vec<Symbol>)>, Option<Unnamed>);

/// Reads the mapped files themselves, and their debug files: by build id and by debug link, also in
/// the target's own root. The files of a perf.data recording are sought in perf's cache too.
///
/// The modules of a capture are sought only in the places that it was given, so that without any a
/// capture replays alike on every machine.
pub struct LocalResolver {
    places: Places,
    parsed: Mutex<LruCache<ModuleId, Parsed>>,
    kernel: OnceLock<Kernel>,
}

impl Default for LocalResolver {
    fn default() -> Self {
        Self::with_symbol_paths::<PathBuf>([])
    }
}

impl LocalResolver {
    /// A resolver that also looks in these folders and below them, for files with the right build id.
    pub fn with_symbol_paths<P: Into<PathBuf>>(folders: impl IntoIterator<Item = P>) -> Self {
        let mut search = Search::default();
        search.symbol_paths = folders.into_iter().map(Into::into).collect();
        search.perf_cache = std::env::var_os("PERF_BUILDID_DIR")
            .map(PathBuf::from)
            .or(std::env::home_dir().map(|home| home.join(".debug")));
        let places = Places { search: Arc::new(search), fetcher: None };
        Self { places, parsed: Mutex::new(LruCache::unbounded()), kernel: OnceLock::new() }
    }

    #[cfg(feature = "debuginfod")]
    pub(crate) fn fetching(mut self, fetcher: Arc<dyn super::Fetcher>) -> Self {
        self.places.fetcher = Some(fetcher);
        self
    }

    fn tables(&self, module: &Arc<Module>) -> Result<Option<Answer>, ElfError> {
        let Some(binary) = self.places.binary(module)? else { return Ok(None) };
        let debug = || {
            let has_frames = |file: &Elf| file.section(".debug_frame").is_some().into();
            self.places.search.debug_file(module, Some(&binary), has_frames).or_else(|| {
                // Samples wait for this answer, which only those of a file can afford.
                let can_wait = matches!(module.whereabouts, Whereabouts::AtPath);
                can_wait.then(|| self.places.fetch(module, &binary.build_id, Artifact::Debug))??.ok()
            })
        };
        Ok(Some(Answer::Tables(module.clone(), unwind_tables(&binary, debug)?.map(Arc::new))))
    }

    fn code(&self, module: &Arc<Module>, offset: FileOffset) -> Result<Option<Answer>, ElfError> {
        let Some(Elf { contents, .. }) = self.places.binary(module)? else { return Ok(None) };
        let end = offset.0.saturating_add(CODE_BLOCK_BYTES).min(contents.size());
        let block = contents.read(offset.0.min(end)..end)?;
        Ok(Some(Answer::Code(module.clone(), offset, (*block).as_ref().into())))
    }

    fn parse(&self, module: &Arc<Module>, segments: &[Segment], warnings: &mut Vec<String>) -> Parsed {
        let binary = self.places.binary(module);
        let own = binary.as_ref().ok().and_then(Option::as_ref);
        let (mut debug, mut failure) = (None, None);
        if !own.is_some_and(Elf::has_dwarf) {
            debug = self.places.search.debug_file(module, own, Elf::richness);
            if !debug.as_ref().is_some_and(|file| file.has_dwarf() && file.is_whole()) {
                match self.places.fetch(
                    module,
                    own.map_or(&module.build_id, |it| &it.build_id),
                    Artifact::Debug,
                ) {
                    Some(Ok(fetched)) => debug = Some(fetched),
                    fetched => failure = fetched.and_then(Result::err),
                }
            }
        }
        if failure.is_some() && self.places.fetcher.as_ref().is_some_and(|fetcher| fetcher.fails_closed()) {
            return Parsed { symbols: None, unnamed: Some(Unnamed::FailedClosed) };
        }

        let companions = Arc::new(Beside(self.places.clone(), module.clone()));
        let symbols = match (binary, debug) {
            (Ok(Some(file)), _) | (_, Some(file)) if module.is_kernel => {
                let code =
                    file.code.first().map(|text| Segment { offset: FileOffset(0), size: u64::MAX, ..*text });
                ElfSymbols::new(Elf { code: code.into_iter().collect(), ..file }, None, companions)
            }
            (Ok(Some(binary)), debug) => ElfSymbols::new(binary, debug, companions),
            // A debug file does not say where in the binary its addresses lie.
            (_, Some(debug)) if !segments.is_empty() => {
                ElfSymbols::new(Elf { code: segments.to_vec(), ..debug }, None, companions)
            }
            (Err(error), _) => {
                warnings.push(unreadable(module, &error));
                let unnamed =
                    if matches!(error, ElfError::Io(_)) { Unnamed::NoFile } else { Unnamed::Damaged };
                return Parsed { symbols: None, unnamed: Some(unnamed) };
            }
            // A capture has its own reason.
            _ if matches!(module.whereabouts, Whereabouts::Recorded) => {
                return Parsed { symbols: None, unnamed: None };
            }
            _ if module.is_kernel => return Parsed { symbols: None, unnamed: Some(Unnamed::OtherKernel) },
            _ => return Parsed { symbols: None, unnamed: Some(Unnamed::NoFile) },
        };
        let unnamed =
            if symbols.is_complete() { Unnamed::NoSymbol } else { failure.unwrap_or(Unnamed::Stripped) };
        Parsed { symbols: Some(symbols), unnamed: Some(unnamed) }
    }

    fn parsed(&self) -> MutexGuard<'_, LruCache<ModuleId, Parsed>> {
        self.parsed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, module: ModuleId, parsed: Parsed) {
        let mut all = self.parsed();
        let weight = |parsed: &Parsed| parsed.symbols.as_ref().map_or(0, ElfSymbols::weight);
        let mut bytes = all.iter().map(|(_, it)| weight(it)).sum::<u64>() + weight(&parsed);
        while (all.len() >= MAX_PARSED || bytes > MAX_PARSED_BYTES)
            && let Some((_, oldest)) = all.pop_lru()
        {
            bytes -= weight(&oldest);
        }
        all.put(module, parsed);
    }

    fn names(
        &self,
        module: &Arc<Module>,
        offsets: &[FileOffset],
        segments: &[Segment],
        warnings: &mut Vec<String>,
    ) -> Found {
        let known = self.parsed().pop(&module.id);
        let mut parsed = known.unwrap_or_else(|| self.parse(module, segments, warnings));
        let mut found = Vec::new();
        if let Some(Err(error)) = parsed.symbols.as_ref().map(ElfSymbols::check) {
            warnings.push(unreadable(module, &error.into()));
            parsed = Parsed { symbols: None, unnamed: Some(Unnamed::NoFile) };
        }
        if let Some(symbols) = &mut parsed.symbols {
            found.extend(
                offsets.iter().map(|it| (*it, symbols.symbols(*it))).filter(|(_, it)| !it.is_empty()),
            );
            if let Some(problem) = symbols.take_problem() {
                warnings.push(format!("some names in {} are lost: {problem}", module.path));
                parsed.unnamed = Some(Unnamed::Damaged);
            }
        }
        let unnamed = parsed.unnamed;
        self.keep(module.id, parsed);
        (found, unnamed)
    }

    /// From kallsyms: the running kernel's if it is the one, else the copy that perf may have kept.
    fn kernel_names(&self, module: &Module, offsets: &[FileOffset]) -> Option<Found> {
        let owner = kernel::owner(module);
        let is_running = match module.whereabouts {
            Whereabouts::Held(_) => true,
            Whereabouts::AtPath => {
                !module.build_id.is_empty() && *module.build_id == kernel::build_id(&owner)
            }
            _ => return None,
        };
        let copy;
        let kernel = match is_running.then(|| self.kernel.get_or_init(Kernel::running)) {
            Some(running) if running.symbols.start.is_some() => running,
            hidden => {
                let places = self.places.search.in_perf_cache(module, &module.build_id, &["kallsyms"]);
                let Some(text) = places.iter().find_map(|place| std::fs::read_to_string(place).ok()) else {
                    return hidden.map(|_| (Vec::new(), Some(Unnamed::KernelHidden)));
                };
                copy = Kernel { symbols: Kallsyms::new(text), modules: Default::default() };
                &copy
            }
        };
        let found = offsets.iter().filter_map(|it| Some((*it, vec![kernel.symbol(&owner, *it)?])));
        Some((found.collect(), Some(Unnamed::NoSymbol)))
    }
}

fn unreadable(module: &Module, error: &ElfError) -> String {
    format!("cannot read {}: {error}", module.path)
}

impl Resolver for LocalResolver {
    fn resolve(&self, need: &Need, warnings: &mut Vec<String>) -> Answer {
        let answer = match need {
            Need::Tables(module) => self.tables(module),
            Need::Code(module, offset) => self.code(module, *offset),
            Need::Names(module, offsets, segments) => {
                let listed = module.is_kernel.then(|| self.kernel_names(module, offsets)).flatten();
                let (found, unnamed) =
                    listed.unwrap_or_else(|| self.names(module, offsets, segments, warnings));
                Ok(Some(Answer::Names(module.clone(), found, unnamed)))
            }
        };
        warnings.extend(self.places.fetcher.iter().flat_map(|fetcher| fetcher.warnings()));
        let answer = answer.inspect_err(|error| warnings.push(unreadable(need.module(), error)));
        answer.ok().flatten().unwrap_or_else(|| need.not_found())
    }
}
