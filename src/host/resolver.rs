//! Answers needs from the files on this machine.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;

use super::search::{Beside, Search};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Answer, CODE_BLOCK_BYTES, FileOffset, Module, ModuleId, Need, Resolver, Segment};
use crate::symbolize::ElfSymbols;
use crate::unwind::unwind_tables;

/// How many modules' symbols stay parsed.
const MAX_PARSED: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// Reads the mapped files themselves, and their debug files in the system's build-id folder. The
/// files of a perf.data recording are also sought in perf's build-id cache.
///
/// The modules of a capture are sought only under the symbol paths, so that without any it replays
/// alike on every machine.
pub struct LocalResolver {
    search: Arc<Search>,
    parsed: Mutex<LruCache<ModuleId, ElfSymbols>>,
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
        Self { search: Arc::new(search), parsed: Mutex::new(LruCache::new(MAX_PARSED)) }
    }

    fn tables(&self, module: &Arc<Module>) -> Result<Option<Answer>, ElfError> {
        let Some(elf) = self.search.binary(module)? else { return Ok(None) };
        Ok(Some(Answer::Tables(module.clone(), unwind_tables(&elf)?.map(Arc::new))))
    }

    fn code(&self, module: &Arc<Module>, offset: FileOffset) -> Result<Option<Answer>, ElfError> {
        let Some(Elf { contents, .. }) = self.search.binary(module)? else { return Ok(None) };
        let end = offset.0.saturating_add(CODE_BLOCK_BYTES).min(contents.size());
        let block = contents.read(offset.0.min(end)..end)?;
        Ok(Some(Answer::Code(module.clone(), offset, (*block).as_ref().into())))
    }

    /// A debug file does not say where in the binary its addresses lie, so alone it needs `segments`.
    fn parse(&self, module: &Arc<Module>, segments: &[Segment]) -> Result<Option<ElfSymbols>, ElfError> {
        let binary = self.search.binary(module);
        let build_id =
            binary.as_ref().ok().and_then(Option::as_ref).map_or(&*module.build_id, |it| &it.build_id);
        let debug = self.search.debug_file(module, build_id);
        let companions = Arc::new(Beside(self.search.clone(), module.clone()));
        Ok(match (binary, debug) {
            (Ok(Some(binary)), debug) => Some(ElfSymbols::new(binary, debug, companions)),
            (_, Some(debug)) if !segments.is_empty() => {
                Some(ElfSymbols::new(Elf { code: segments.to_vec(), ..debug }, None, companions))
            }
            (missing, _) => missing.map(|_| None)?,
        })
    }

    fn names(
        &self,
        module: &Arc<Module>,
        offsets: &[FileOffset],
        segments: &[Segment],
        warnings: &mut Vec<String>,
    ) -> Result<Option<Answer>, ElfError> {
        let parsed = || self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        let known = parsed().pop(&module.id);
        let Some(mut symbols) = known.map_or_else(|| self.parse(module, segments), |it| Ok(Some(it)))? else {
            return Ok(None);
        };
        symbols.check()?;
        let mut found: Vec<_> = offsets.iter().map(|it| (*it, symbols.symbols(*it))).collect();
        found.retain(|(_, symbols)| !symbols.is_empty());
        warnings
            .extend(symbols.take_problem().map(|it| format!("some names in {} are lost: {it}", module.path)));
        parsed().put(module.id, symbols);
        Ok(Some(Answer::Names(module.clone(), found)))
    }
}

impl Resolver for LocalResolver {
    fn resolve(&self, need: &Need, warnings: &mut Vec<String>) -> Answer {
        let answer = match need {
            Need::Tables(module) => self.tables(module),
            Need::Code(module, offset) => self.code(module, *offset),
            Need::Names(module, offsets, segments) => self.names(module, offsets, segments, warnings),
        };
        let answer =
            answer.inspect_err(|error| warnings.push(format!("cannot read {}: {error}", need.module().path)));
        answer.ok().flatten().unwrap_or_else(|| need.not_found())
    }
}
