//! Answers needs from the files on this machine.

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;

use super::HeldFile;
use super::companions::Beside;
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{
    Answer, CODE_BLOCK_BYTES, FileOffset, Module, ModuleId, Need, Resolver, Symbol, Whereabouts,
};
use crate::symbolize::ElfSymbols;
use crate::unwind::unwind_tables;

/// Where distributions install separate debug files.
const BUILD_ID_FOLDER: &str = "/usr/lib/debug/.build-id";

/// How many modules' symbols stay parsed.
const MAX_PARSED: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// Reads the mapped files themselves, and their debug files in the system's build-id folder.
///
/// It does not look for the modules of a capture, which replays alike on every machine.
pub struct LocalResolver {
    parsed: Mutex<LruCache<ModuleId, ElfSymbols>>,
}

impl Default for LocalResolver {
    fn default() -> Self {
        Self { parsed: Mutex::new(LruCache::new(MAX_PARSED)) }
    }
}

impl Resolver for LocalResolver {
    fn resolve(&self, need: &Need, warnings: &mut Vec<String>) -> Answer {
        let module = need.module();
        let answer = match need {
            Need::Tables(_) => tables(module),
            Need::Code(_, offset) => code(module, *offset),
            Need::Names(_, offsets) => self.names(module, offsets, warnings),
        };
        let answer =
            answer.inspect_err(|error| warnings.push(format!("cannot read {}: {error}", module.path)));
        answer.ok().flatten().unwrap_or_else(|| need.not_found())
    }
}

pub(super) fn open(path: &Path) -> Result<Elf, ElfError> {
    Elf::parse(Arc::new(HeldFile::open(path)?))
}

/// The module's file, or `None` if there is none to look for.
fn binary(module: &Module) -> Result<Option<Elf>, ElfError> {
    match &module.whereabouts {
        Whereabouts::Held(contents) => Elf::parse(contents.clone()).map(Some),
        Whereabouts::AtPath => match open(Path::new(&*module.path))? {
            elf if module.build_id.is_empty() || elf.build_id == *module.build_id => Ok(Some(elf)),
            _ => Err(io::Error::other("the file there has another build id than the one that ran").into()),
        },
        Whereabouts::Unavailable if module.path.starts_with('/') => {
            Err(io::Error::other("it was gone, or closed to this user, when its mapping was seen").into())
        }
        Whereabouts::Unavailable | Whereabouts::Recorded => Ok(None),
    }
}

pub(super) fn debug_file(build_id: &[u8]) -> Option<Elf> {
    let (first, rest) = build_id.split_first()?;
    let path = format!("{BUILD_ID_FOLDER}/{first:02x}/{}.debug", hex::encode(rest));
    open(Path::new(&path)).ok().filter(|debug| debug.build_id == build_id)
}

fn tables(module: &Arc<Module>) -> Result<Option<Answer>, ElfError> {
    let Some(elf) = binary(module)? else { return Ok(None) };
    Ok(Some(Answer::Tables(module.clone(), unwind_tables(&elf)?.map(Arc::new))))
}

fn code(module: &Arc<Module>, offset: FileOffset) -> Result<Option<Answer>, ElfError> {
    let Some(Elf { contents, .. }) = binary(module)? else { return Ok(None) };
    let end = offset.0.saturating_add(CODE_BLOCK_BYTES).min(contents.size());
    let block = contents.read(offset.0.min(end)..end)?;
    Ok(Some(Answer::Code(module.clone(), offset, (*block).as_ref().into())))
}

impl LocalResolver {
    fn names(
        &self,
        module: &Arc<Module>,
        offsets: &[FileOffset],
        warnings: &mut Vec<String>,
    ) -> Result<Option<Answer>, ElfError> {
        let parsed = || self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        let known = parsed().pop(&module.id);
        let mut symbols = match known {
            Some(symbols) => symbols,
            None => {
                let Some(elf) = binary(module)? else { return Ok(None) };
                let debug = debug_file(&elf.build_id);
                ElfSymbols::new(elf, debug, Arc::new(Beside(module.path.to_string().into())))
            }
        };
        symbols.check()?;
        let mut found: Vec<(_, Vec<Symbol>)> = offsets.iter().map(|it| (*it, symbols.symbols(*it))).collect();
        found.retain(|(_, symbols)| !symbols.is_empty());
        warnings
            .extend(symbols.take_problem().map(|it| format!("some names in {} are lost: {it}", module.path)));
        parsed().put(module.id, symbols);
        Ok(Some(Answer::Names(module.clone(), found)))
    }
}
