//! Answers needs from the files on this machine, and from those that a fetcher brings.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use super::finder::{Artifact, FetchFailure, FileFinder};
use super::kernel::KallsymsCache;
use super::module_symbols::{FoundNames, ModuleSymbols, unreadable};
use super::search::LocalSearch;
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{
    Answer, CODE_BLOCK_BYTES, FileOffset, Module, ModuleId, ModuleStorage, Need, Resolver, Segment, Unnamed,
};
use crate::unwind::{FunctionRanges, unwind_tables};

/// How many modules' symbols stay parsed, and how much debug information they may have together.
const MAX_PARSED: usize = 64;
const MAX_PARSED_BYTES: u64 = 1 << 30;
/// How many modules' ranges of functions stay indexed.
const MAX_INDEXED: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const MAX_UNFETCHED: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

/// Reads the mapped files themselves, and their debug files: by build id and by debug link, also in
/// the target's own root. The files of a perf.data recording are sought in perf's cache too.
///
/// The modules of a capture are sought only in the places that it was given, so that without any a
/// capture replays alike on every machine.
pub struct LocalResolver {
    finder: FileFinder,
    parsed: Mutex<LruCache<ModuleId, ModuleSymbols>>,
    ranges: Mutex<LruCache<ModuleId, Arc<FunctionRanges>>>,
    /// Each module's latest failed fetch, so that a poll need not parse the module again.
    unfetched: Mutex<LruCache<ModuleId, FetchFailure>>,
    kernels: KallsymsCache,
}

impl Default for LocalResolver {
    fn default() -> Self {
        Self::with_symbol_paths::<PathBuf>([])
    }
}

impl LocalResolver {
    /// A resolver that also looks in these folders and below them, for files with the right build id.
    pub fn with_symbol_paths<P: Into<PathBuf>>(folders: impl IntoIterator<Item = P>) -> Self {
        let mut search = LocalSearch::default();
        search.symbol_paths = folders.into_iter().map(Into::into).collect();
        search.perf_cache = std::env::var_os("PERF_BUILDID_DIR")
            .map(PathBuf::from)
            .or(std::env::home_dir().map(|home| home.join(".debug")));
        let finder = FileFinder { search: Arc::new(search), fetcher: None };
        let ranges = Mutex::new(LruCache::new(MAX_INDEXED));
        let unfetched = Mutex::new(LruCache::sparse(MAX_UNFETCHED));
        Self {
            finder,
            parsed: Mutex::new(LruCache::unbounded()),
            ranges,
            unfetched,
            kernels: KallsymsCache::default(),
        }
    }

    #[cfg(feature = "debuginfod")]
    pub(crate) fn fetching(mut self, fetcher: Arc<dyn super::Fetcher>) -> Self {
        self.finder.fetcher = Some(fetcher);
        self
    }

    fn tables(&self, module: &Arc<Module>, warnings: &mut Vec<String>) -> Result<Option<Answer>, ElfError> {
        let Some(binary) = self.finder.binary(module)? else { return Ok(None) };
        let debug = || {
            let has_frames = |file: &Elf| file.section(".debug_frame").is_some().into();
            self.finder.search.debug_file(module, Some(&binary), has_frames, warnings).or_else(|| {
                // Samples wait for this answer, which only those of a file can afford.
                let can_wait = matches!(module.storage, ModuleStorage::AtPath);
                can_wait.then(|| self.finder.fetch(module, &binary.build_id, Artifact::Debug))??.ok()
            })
        };
        let tables = unwind_tables(&binary, debug)?;
        binary.contents.check()?;
        Ok(Some(Answer::Tables(module.clone(), tables.map(Arc::new))))
    }

    fn code(&self, module: &Arc<Module>, offset: FileOffset) -> Result<Option<Answer>, ElfError> {
        let Some(Elf { contents, .. }) = self.finder.binary(module)? else { return Ok(None) };
        let end = offset.0.saturating_add(CODE_BLOCK_BYTES).min(contents.size());
        let block = contents.read(offset.0.min(end)..end)?;
        Ok(Some(Answer::Code(module.clone(), offset, (*block).as_ref().into())))
    }

    /// Empty if the file cannot be read. The request for its names has already warned of that.
    fn ranges(&self, module: &Module) -> Arc<FunctionRanges> {
        let indexed = || self.ranges.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = indexed().get(&module.id) {
            return known.clone();
        }
        let binary = self.finder.binary(module).ok().flatten();
        let Some(tables) = binary.and_then(|binary| unwind_tables(&binary, || None).ok()?) else {
            return Arc::default();
        };
        let ranges = Arc::new(FunctionRanges::new(&tables));
        indexed().put(module.id, ranges.clone());
        ranges
    }

    fn parsed(&self) -> MutexGuard<'_, LruCache<ModuleId, ModuleSymbols>> {
        self.parsed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, module: ModuleId, parsed: ModuleSymbols) {
        let mut all = self.parsed();
        let mut bytes = all.iter().map(|(_, it)| it.weight()).sum::<u64>() + parsed.weight();
        while (all.len() >= MAX_PARSED || bytes > MAX_PARSED_BYTES)
            && let Some((_, oldest)) = all.pop_lru()
        {
            bytes -= oldest.weight();
        }
        all.put(module, parsed);
    }

    fn names(
        &self,
        module: &Arc<Module>,
        offsets: &[FileOffset],
        segments: &[Segment],
        warnings: &mut Vec<String>,
    ) -> FoundNames {
        let unfetched = || self.unfetched.lock().unwrap_or_else(PoisonError::into_inner);
        let is_poll = offsets.is_empty();
        if is_poll && unfetched().get(&module.id).is_some_and(|it| self.finder.still_fails(it)) {
            return (Vec::new(), None);
        }
        let mut known = self.parsed().pop(&module.id).filter(|_| !is_poll);
        // If a file changes during the first attempt, the second parses the files anew.
        for _ in 0..2 {
            let mut parsed =
                known.take().unwrap_or_else(|| ModuleSymbols::new(&self.finder, module, segments, warnings));
            match parsed.names(module, offsets, warnings) {
                Ok(found) => {
                    match parsed.unfetched() {
                        Some(lacked) => unfetched().put(module.id, lacked.clone()),
                        None => unfetched().pop(&module.id),
                    };
                    self.keep(module.id, parsed);
                    return found;
                }
                Err(error) => {
                    warnings.push(format!("cannot read {} or its debug file: {error}", module.path))
                }
            }
        }
        (Vec::new(), Some(Unnamed::NoFile))
    }
}

impl Resolver for LocalResolver {
    fn resolve(&self, need: &Need, warnings: &mut Vec<String>) -> Answer {
        let answer = match need {
            Need::Tables(module) => self.tables(module, warnings),
            Need::Code(module, offset) => self.code(module, *offset),
            Need::Ranges(module, offsets) => {
                Ok(Some(Answer::Ranges(module.clone(), self.ranges(module).holding(offsets))))
            }
            Need::Names(module, offsets, segments) => {
                let listed = module
                    .is_kernel
                    .then(|| self.kernels.names(&self.finder.search, module, offsets))
                    .flatten();
                let (found, unnamed) =
                    listed.unwrap_or_else(|| self.names(module, offsets, segments, warnings));
                Ok(Some(Answer::Names(module.clone(), found, unnamed)))
            }
        };
        warnings.extend(self.finder.fetcher.iter().flat_map(|fetcher| fetcher.warnings()));
        let answer = answer.inspect_err(|error| warnings.push(unreadable(need.module(), error)));
        answer.ok().flatten().unwrap_or_else(|| need.not_found())
    }
}
