//! Finds a module's binary and debug file on this machine, by GDB's conventions for [separate debug
//! files](https://sourceware.org/gdb/current/onlinedocs/gdb.html/Separate-Debug-Files.html).

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::inode_check::mismatch;
use super::{HeldFile, VDSO, own_vdso};
use crate::formats::elf::{Elf, ElfError};
use crate::pipeline::warning::unreadable_file;
use crate::pipeline::{Contents, Module, ModuleStorage, Unnamed};

/// Where distributions install separate debug files.
const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// perf has room for this much of a build id.
const SHORT_ID_BYTES: usize = 20;
/// The largest file whose CRC is computed. A huge sparse file could otherwise take hours.
const MAX_SUMMED_BYTES: u64 = 32 << 30;

#[derive(Default)]
pub(super) struct LocalSearch {
    pub symbol_paths: Vec<PathBuf>,
    perf_cache: Option<PathBuf>,
    /// The ELF files under the symbol paths, by build id. They are listed when first needed.
    index: OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>,
}

pub(super) fn open(path: &Path) -> Result<Elf, ElfError> {
    Elf::parse(Arc::new(HeldFile::open(path)?))
}

/// Opens a path that comes from a module, within the root of the module's process.
pub(super) fn open_beside(module: &Module, path: &Path) -> Option<Elf> {
    module.root.as_ref().map_or_else(|| open(path), |root| Elf::parse(root.open(path)?)).ok()
}

fn checksum(file: &dyn Contents) -> io::Result<u32> {
    if file.size() > MAX_SUMMED_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let (mut crc, mut buffer) = (flate2::Crc::new(), vec![0; 256 << 10]);
    for offset in (0..file.size()).step_by(buffer.len()) {
        let length = (file.size() - offset).min(buffer.len() as u64) as usize;
        file.read_into(offset, &mut buffer[..length])?;
        crc.update(&buffer[..length]);
    }
    Ok(crc.sum())
}

fn short(build_id: &[u8]) -> &[u8] {
    &build_id[..build_id.len().min(SHORT_ID_BYTES)]
}

fn has_id(file: &Elf, build_id: &[u8]) -> bool {
    short(&file.build_id) == short(build_id)
}

/// `.build-id/ab/cdef…`, the layout of GDB's debug folder and of perf's cache.
fn by_id(folder: &Path, build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(folder.join(format!(".build-id/{first:02x}/{}", hex::encode(rest))))
}

impl LocalSearch {
    pub(super) fn new(symbol_paths: Vec<PathBuf>) -> Self {
        let named = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let perf_cache = named.or_else(|| Some(std::env::home_dir()?.join(".debug")));
        Self { symbol_paths, perf_cache, index: OnceLock::new() }
    }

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
    pub(super) fn in_perf_cache(&self, module: &Module, build_id: &[u8], names: &[&str]) -> Vec<PathBuf> {
        let cache = self.perf_cache.as_ref().filter(|_| matches!(module.storage, ModuleStorage::AtPath));
        let Some(entry) = cache.and_then(|cache| by_id(cache, build_id)) else { return Vec::new() };
        names.iter().map(|name| entry.join(name)).chain([entry.clone()]).collect()
    }

    /// The file with the module's code, or `None` if there is none to look for.
    pub(super) fn binary(&self, module: &Module) -> Result<Option<Elf>, ElfError> {
        let (path, id) = (Path::new(&*module.path), &*module.build_id);
        if let ModuleStorage::Held(contents) = &module.storage {
            return Elf::parse(contents.clone()).map(Some);
        }
        let is_it = |file: &Elf| file.has_code() && (id.is_empty() || has_id(file, id));
        let mut paths: Vec<_> = self.indexed(id).collect();
        if matches!(module.storage, ModuleStorage::AtPath) {
            let ends = [path.strip_prefix("/").ok(), path.file_name().map(Path::new)];
            let joined = self.symbol_paths.iter().cartesian_product(ends.into_iter().flatten());
            paths.extend(joined.map(|(folder, end)| folder.join(end)));
            paths.extend(self.in_perf_cache(module, id, &["elf", "vdso"]));
        }
        if let Some(found) = paths.iter().filter_map(|path| open(path).ok()).find(is_it) {
            return Ok(Some(found));
        }
        let own = match &module.storage {
            _ if module.is_kernel => None,
            ModuleStorage::AtPath if &*module.path == VDSO => own_vdso().map(Elf::parse).transpose()?,
            ModuleStorage::AtPath => match mismatch(module)? {
                None => Some(open(path)?),
                Some(mismatch) => {
                    let text = format!(
                        "{mismatch}, and the recording has no build id to check it by; if it is the same build, \
                         give its folder as --symbol-path"
                    );
                    return Err(io::Error::other(text).into());
                }
            },
            ModuleStorage::Unavailable if path.is_absolute() => {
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

    /// The debug files with this build id in the symbol paths, `/usr/lib/debug` and perf's cache.
    pub(super) fn by_build_id(
        &self,
        module: &Module,
        build_id: &[u8],
        warnings: &mut Vec<String>,
    ) -> Vec<Elf> {
        let is_recorded = matches!(module.storage, ModuleStorage::Recorded);
        let system = by_id(Path::new(DEBUG_FOLDER), build_id).filter(|_| !is_recorded);
        let system = system.map(|path| path.with_extension("debug"));
        let contained =
            system.as_ref().filter(|_| module.root.is_some()).and_then(|it| open_beside(module, it));
        // perf's cache is in a home folder, which need not be this user's to read.
        let cached = self.in_perf_cache(module, build_id, &["debug"]);
        let found = self.indexed(build_id).chain(system).filter_map(|path| match open(&path) {
            Err(error) if error.unnamed() == Unnamed::Unreadable => {
                warnings.push(unreadable_file(path.display(), error));
                None
            }
            opened => opened.ok(),
        });
        let found = found.chain(cached.iter().filter_map(|path| open(path).ok())).chain(contained);
        found.filter(|file| has_id(file, build_id)).collect()
    }

    /// The file that `.gnu_debuglink` names, in one of the folders that GDB searches.
    fn by_debug_link(
        &self,
        module: &Module,
        binary: &Elf,
        is_of_use: impl Fn(&Elf) -> bool,
    ) -> Option<Result<Elf, String>> {
        let (name, crc) = binary.debug_link()?;
        let name = Path::new(OsStr::from_bytes(&name)).file_name()?;
        let folder = Path::new(&*module.path).parent()?;
        let system = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let own = [folder.to_owned(), folder.join(".debug"), system];
        let own = own.iter().filter(|_| !matches!(module.storage, ModuleStorage::Recorded));
        let own = own.filter_map(|folder| open_beside(module, &folder.join(name)));
        let given = self.symbol_paths.iter().filter_map(|folder| open(&folder.join(name)).ok());
        let mut files = own.chain(given).filter(is_of_use).peekable();
        files.peek()?;
        let found = files.find(|file| checksum(&*file.contents).is_ok_and(|sum| sum == crc));
        Some(found.ok_or_else(|| {
            let (name, binary) = (name.display(), &module.path);
            format!("{name} is not used: its CRC is not the one that {binary} names, or it is over 32 GiB")
        }))
    }

    /// The module's debug file with the highest `score`, if that is above 0.
    pub(super) fn debug_file(
        &self,
        module: &Module,
        binary: Option<&Elf>,
        score: fn(&Elf) -> u8,
        warnings: &mut Vec<String>,
    ) -> Option<Elf> {
        let build_id = binary.map_or(&*module.build_id, |binary| &binary.build_id);
        let files = self.by_build_id(module, build_id, warnings).into_iter().filter(|file| score(file) > 0);
        let best = files.max_by_key(|file| (file.is_whole(), score(file)));
        let to_beat = best.as_ref().filter(|file| file.is_whole()).map_or(0, score);
        let linked =
            binary.and_then(|binary| self.by_debug_link(module, binary, |file| score(file) > to_beat));
        linked.and_then(|file| file.map_err(|problem| warnings.push(problem)).ok()).or(best)
    }
}
