//! Answers needs from the files on this machine, and from those that a fetcher brings.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use super::CodeFiles;
use super::finder::{Artifact, FetchFailure, FileFinder};
use super::kernel::KallsymsCache;
use super::module_symbols::{FoundNames, ModuleSymbols};
use super::search::LocalSearch;
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::warning::unreadable_file;
use crate::pipeline::{
    Answer, CODE_BLOCK_BYTES, FileOffset, Module, ModuleId, ModuleStorage, Need, Resolver, Segment, Unnamed,
};
use crate::symbolize::lock_symbols;
use crate::unwind::{FunctionRanges, unwind_tables};

/// How many modules' symbols stay parsed, and how much debug information they may have together.
const MAX_PARSED: usize = 64;
const MAX_PARSED_BYTES: u64 = 1 << 30;
/// Those that no request has needed for this long are dropped, since a long run meets ever fewer new addresses.
const MAX_IDLE: Duration = Duration::from_secs(120);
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
    /// Each with the time of its last use.
    parsed: Mutex<LruCache<ModuleId, (ModuleSymbols, Instant)>>,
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
        let search = Arc::new(LocalSearch::new(folders.into_iter().map(Into::into).collect()));
        Self {
            finder: FileFinder { search, fetcher: None },
            parsed: Mutex::new(LruCache::unbounded()),
            ranges: Mutex::new(LruCache::new(MAX_INDEXED)),
            unfetched: Mutex::new(LruCache::sparse(MAX_UNFETCHED)),
            kernels: KallsymsCache::default(),
        }
    }

    /// Finds binaries for disassembly in the same places.
    pub fn code_files(&self) -> CodeFiles {
        CodeFiles(self.finder.clone())
    }

    #[cfg(feature = "debuginfod")]
    pub(crate) fn fetching(mut self, fetcher: Arc<dyn super::Fetcher>) -> Self {
        self.finder.fetcher = Some(fetcher);
        self
    }

    fn tables(&self, module: &Arc<Module>, warnings: &mut Vec<String>) -> Result<Option<Answer>, ElfError> {
        let binary = match self.finder.binary(module) {
            Ok(Some(binary)) => binary,
            // The reader of .NET unwinds an assembly's code itself.
            Ok(None) | Err(ElfError::Pe) => return Ok(None),
            Err(error) => return Err(error),
        };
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

    /// Samples wait for this answer, so no debug file is fetched for it.
    fn locks(&self, module: &Arc<Module>) -> Option<Answer> {
        // The requests for the module's tables and names warn of whatever is wrong with its files.
        let binary = self.finder.binary(module).ok()??;
        let find_debug =
            || self.finder.search.debug_file(module, Some(&binary), Elf::symbol_rank, &mut Vec::new());
        let debug = binary.section(".symtab").is_none().then(find_debug).flatten();
        let symbols = lock_symbols(&binary, debug.as_ref()).or_else(|_| lock_symbols(&binary, None)).ok()?;
        Some(Answer::LockSymbols(module.clone(), Arc::new(symbols)))
    }

    /// Empty if the file cannot be read. The request for its names has already warned of that.
    fn ranges(&self, module: &Module) -> Arc<FunctionRanges> {
        if let Some(known) = self.ranges.lock().get(&module.id) {
            return known.clone();
        }
        let Ok(Some(binary)) = self.finder.binary(module) else { return Arc::default() };
        let ranges = Arc::new(FunctionRanges::of(&binary));
        self.ranges.lock().put(module.id, ranges.clone());
        ranges
    }

    fn keep(&self, module: ModuleId, parsed: ModuleSymbols) {
        let mut all = self.parsed.lock();
        let mut bytes =
            all.iter().map(|(_, (it, _))| it.estimated_bytes()).sum::<u64>() + parsed.estimated_bytes();
        while let Some((_, (_, used))) = all.peek_lru()
            && (all.len() >= MAX_PARSED || bytes > MAX_PARSED_BYTES || used.elapsed() > MAX_IDLE)
            && let Some((_, (oldest, _))) = all.pop_lru()
        {
            bytes -= oldest.estimated_bytes();
        }
        all.put(module, (parsed, Instant::now()));
    }

    fn names(
        &self,
        module: &Arc<Module>,
        offsets: &[FileOffset],
        segments: &[Segment],
        warnings: &mut Vec<String>,
    ) -> FoundNames {
        let is_poll = offsets.is_empty();
        if is_poll && self.unfetched.lock().get(&module.id).is_some_and(|it| self.finder.still_fails(it)) {
            return (Vec::new(), None);
        }
        let mut known = self.parsed.lock().pop(&module.id).map(|(it, _)| it).filter(|_| !is_poll);
        // If a file changes during the first attempt, the second parses the files anew.
        for _ in 0..2 {
            let mut parsed =
                known.take().unwrap_or_else(|| ModuleSymbols::new(&self.finder, module, segments, warnings));
            match parsed.names(module, offsets, warnings) {
                Ok(found) => {
                    match &parsed.unfetched {
                        Some(failure) => self.unfetched.lock().put(module.id, failure.clone()),
                        None => self.unfetched.lock().pop(&module.id),
                    };
                    self.keep(module.id, parsed);
                    return found;
                }
                Err(error) => {
                    warnings.push(unreadable_file(format_args!("{} or its debug file", module.path), error))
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
            Need::LockSymbols(module) => Ok(self.locks(module)),
            Need::Ranges(module, offsets) => {
                Ok(Some(Answer::Ranges(module.clone(), self.ranges(module).holding(offsets))))
            }
            Need::Names(module, offsets, segments) => {
                let by_kallsyms =
                    module.is_kernel.then(|| self.kernels.names(&self.finder.search, module, offsets));
                let (found, unnamed) =
                    by_kallsyms.flatten().unwrap_or_else(|| self.names(module, offsets, segments, warnings));
                Ok(Some(Answer::Names(module.clone(), found, unnamed)))
            }
        };
        warnings.extend(self.finder.fetcher.iter().flat_map(|fetcher| fetcher.warnings()));
        let answer = answer.inspect_err(|error| warnings.push(unreadable_file(&need.module().path, error)));
        answer.ok().flatten().unwrap_or_else(|| need.not_found())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_symbols_that_are_in_use_stay_parsed() {
        let resolver = LocalResolver::default();
        let [idle, used, new] =
            ["/a", "/b", "/c"].map(|path| Module::new(path, &[], ModuleStorage::Unavailable));
        let ask = |module| resolver.names(module, &[FileOffset(0)], &[], &mut Vec::new());
        ask(&idle);
        ask(&used);
        resolver.parsed.lock().peek_mut(&idle.id).unwrap().1 -= 2 * MAX_IDLE;
        ask(&new);
        assert_eq!([idle, used, new].map(|it| resolver.parsed.lock().contains(&it.id)), [false, true, true]);
    }
}
