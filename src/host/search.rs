//! Finds a module's binary and its debug file on this machine.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use rustc_hash::FxHashMap;

use super::{HeldFile, VDSO, own_vdso};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::{Module, Whereabouts};
use crate::symbolize::Companions;

/// Where distributions install separate debug files.
const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// perf has room for this much of a build id.
const SHORT_ID_BYTES: usize = 20;

#[derive(Default)]
pub(super) struct Search {
    pub symbol_paths: Vec<PathBuf>,
    pub perf_cache: Option<PathBuf>,
    /// The ELF files under the symbol paths, by build id. They are listed when first needed.
    index: OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>,
}

fn open(path: &Path) -> Result<Elf, ElfError> {
    Elf::parse(Arc::new(HeldFile::open(path)?))
}

fn short(build_id: &[u8]) -> &[u8] {
    &build_id[..build_id.len().min(SHORT_ID_BYTES)]
}

fn has_id(file: &Elf, build_id: &[u8]) -> bool {
    short(&file.build_id) == short(build_id)
}

/// `.build-id/ab/cdef…`, as GDB and perf file things.
fn by_id(folder: &Path, build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(folder.join(format!(".build-id/{first:02x}/{}", hex::encode(rest))))
}

impl Search {
    fn indexed(&self, build_id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let index = self.index.get_or_init(|| {
            let (mut index, mut folders) = (FxHashMap::<_, Vec<_>>::default(), self.symbol_paths.clone());
            while let Some(folder) = folders.pop() {
                for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        folders.push(entry.path());
                    } else if let Some(file) =
                        open(&entry.path()).ok().filter(|file| !file.build_id.is_empty())
                    {
                        index.entry(short(&file.build_id).to_vec()).or_default().push(entry.path());
                    }
                }
            }
            index.values_mut().for_each(|paths| paths.sort());
            index
        });
        index.get(short(build_id)).cloned().into_iter().flatten()
    }

    /// perf keeps a file under its build id, or since version 4.10 in a folder of that name.
    fn in_perf_cache(&self, module: &Module, build_id: &[u8], names: &[&str]) -> Vec<PathBuf> {
        let cache = self.perf_cache.as_ref().filter(|_| matches!(module.whereabouts, Whereabouts::AtPath));
        let Some(entry) = cache.and_then(|cache| by_id(cache, build_id)) else { return Vec::new() };
        names.iter().map(|name| entry.join(name)).chain([entry.clone()]).collect()
    }

    /// The file with the module's code, or `None` if there is none to look for.
    pub(super) fn binary(&self, module: &Module) -> Result<Option<Elf>, ElfError> {
        let (path, id) = (Path::new(&*module.path), &*module.build_id);
        if let Whereabouts::Held(contents) = &module.whereabouts {
            return Elf::parse(contents.clone()).map(Some);
        }
        let is_it = |file: &Elf| file.has_code() && (id.is_empty() || has_id(file, id));
        let mut places: Vec<_> = self.indexed(id).collect();
        if matches!(module.whereabouts, Whereabouts::AtPath) {
            let ends = [path.strip_prefix("/").ok(), path.file_name().map(Path::new)];
            places.extend(
                self.symbol_paths
                    .iter()
                    .flat_map(|folder| ends.into_iter().flatten().map(|it| folder.join(it))),
            );
            places.extend(self.in_perf_cache(module, id, &["elf", "vdso"]));
        }
        if let Some(found) = places.iter().filter_map(|place| open(place).ok()).find(is_it) {
            return Ok(Some(found));
        }
        let own = match &module.whereabouts {
            Whereabouts::AtPath if &*module.path == VDSO => own_vdso().map(Elf::parse).transpose()?,
            Whereabouts::AtPath => Some(open(path)?),
            Whereabouts::Unavailable if path.is_absolute() => {
                return Err(io::Error::other("it was out of reach").into());
            }
            _ => None,
        };
        match own {
            Some(file) if !id.is_empty() && !has_id(&file, id) => {
                Err(io::Error::other("the file there has another build id than the one that ran").into())
            }
            own => Ok(own),
        }
    }

    /// The file with this build id that says the most, if it says more than a binary's own symbols may.
    pub(super) fn debug_file(&self, module: &Module, build_id: &[u8]) -> Option<Elf> {
        let is_recorded = matches!(module.whereabouts, Whereabouts::Recorded);
        let system = by_id(Path::new(DEBUG_FOLDER), build_id).filter(|_| !is_recorded);
        let places = self.indexed(build_id).chain(system.map(|path| path.with_extension("debug")));
        let places = places.chain(self.in_perf_cache(module, build_id, &["debug"]));
        let found = places.filter_map(|place| open(&place).ok()).filter(|file| has_id(file, build_id));
        found.filter(|file| file.richness() > 0).max_by_key(Elf::richness)
    }
}

/// Looks for a module's companions where a reference says, and beside the module.
pub(super) struct Beside(pub Arc<Search>, pub Arc<Module>);

impl Companions for Beside {
    fn supplement(&self, path: &Path, build_id: &[u8]) -> Option<Elf> {
        let named = open(&Path::new(&*self.1.path).with_file_name(path)).ok();
        named.filter(|file| file.build_id == build_id).or_else(|| self.0.debug_file(&self.1, build_id))
    }

    fn package(&self) -> Option<Elf> {
        open(&Path::new(&*self.1.path).with_added_extension("dwp")).ok()
    }

    fn split(&self, path: &Path) -> Vec<Elf> {
        let beside = path.file_name().map(|name| Path::new(&*self.1.path).with_file_name(name));
        [path.into()].into_iter().chain(beside).filter_map(|path: PathBuf| open(&path).ok()).collect()
    }
}
