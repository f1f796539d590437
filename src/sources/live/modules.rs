//! Finds the very file that a process mapped, and holds on to it: it may be deleted or replaced,
//! or its container may end, before its first sample is unwound.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use lru::LruCache;
use rustc_hash::FxHashMap;
use rustix::process::Resource;

use crate::formats::elf::Elf;
use crate::formats::perf::MappedFile;
use crate::host::{FileIdentity, HeldFile, VDSO, own_vdso};
use crate::pipeline::{FileOffset, Mapping, Module, Task, Whereabouts};

/// The most files that are kept open. Those mapped longest ago are found by path again if needed.
const MAX_OPEN_FILES: u64 = 8192;

type Known = (Arc<Module>, Arc<HeldFile>);

pub(super) struct Modules {
    anonymous: Arc<Module>,
    vdso: Option<Arc<Module>>,
    /// By path and inode, those that could not be opened.
    unavailable: FxHashMap<(Vec<u8>, u64), Arc<Module>>,
    known: FxHashMap<(Vec<u8>, FileIdentity), Known>,
    open: LruCache<FileIdentity, Vec<Arc<HeldFile>>>,
}

impl Modules {
    pub(super) fn new() -> Self {
        let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity =
            NonZeroUsize::new((limit / 2).min(MAX_OPEN_FILES) as usize).unwrap_or(NonZeroUsize::MIN);
        Self {
            anonymous: Module::new(Module::ANONYMOUS, &[], Whereabouts::Unavailable),
            vdso: vdso(),
            unavailable: FxHashMap::default(),
            known: FxHashMap::default(),
            open: LruCache::sparse(capacity),
        }
    }

    /// The mapping that `task` made, at `when` if that is known.
    pub(super) fn mapping(&mut self, task: Task, file: &MappedFile, when: Option<SystemTime>) -> Mapping {
        let module = match &self.vdso {
            _ if file.is_anonymous() => self.anonymous.clone(),
            // A 32-bit process has another vdso, and no addresses this high.
            Some(vdso) if file.path == VDSO.as_bytes() && file.start.0 > u32::MAX.into() => vdso.clone(),
            _ => self.find(task, file, when).unwrap_or_else(|| {
                let entry = self.unavailable.entry((file.plain_path().to_vec(), file.inode));
                let path = String::from_utf8_lossy(file.plain_path());
                entry.or_insert_with(|| Module::new(&path, &[], Whereabouts::Unavailable)).clone()
            }),
        };
        let offset = if module.is_anonymous() { FileOffset(file.start.0) } else { file.offset };
        Mapping::new(file.start, file.length, offset, module)
    }

    fn find(&mut self, task: Task, file: &MappedFile, when: Option<SystemTime>) -> Option<Arc<Module>> {
        let path = Path::new(OsStr::from_bytes(file.plain_path()));
        let process = PathBuf::from(format!("/proc/{}", task.tid));
        let range = format!("map_files/{:x}-{:x}", file.start.0, file.start.0.wrapping_add(file.length));
        // Only the first is sure to be it, but it takes a privilege, and a process that still runs.
        let places = [
            process.join(range),
            process.join("root").join(path.strip_prefix("/").ok()?),
            process.join("exe"),
        ];
        let descriptors = std::iter::once_with(|| std::fs::read_dir(process.join("fd")));
        let descriptors = descriptors.flatten().flatten().flatten().map(|entry| entry.path());
        let is_unnamed = file.plain_path() != file.path;
        let places = places.into_iter().chain([path.into()]).chain(descriptors.take(if is_unnamed {
            1024
        } else {
            0
        }));

        let now = SystemTime::now();
        let is_it = |found: &FileIdentity| {
            // Inodes are reused at once, so a file written since the mapping is another one.
            found.inode == file.inode && when.is_none_or(|when| !(when..=now).contains(&found.modified))
        };
        let found =
            places.filter_map(|place| HeldFile::locate(&place).ok()).find(|found| is_it(&found.identity))?;

        let key = (file.plain_path().to_vec(), found.identity);
        let (module, held) = match self.known.get(&key) {
            Some((module, held)) => {
                if !held.is_open() {
                    held.reopen(&found).ok()?;
                }
                (module.clone(), held.clone())
            }
            None => {
                let held = Arc::new(found.open(path).ok()?);
                let module = match Elf::parse(held.clone()) {
                    // Some JIT compilers map their code through a memfd, to keep it from being writable.
                    Err(_) if file.path.starts_with(b"/memfd:") => return Some(self.anonymous.clone()),
                    elf => {
                        let build_id = elf.map(|elf| elf.build_id).unwrap_or_default();
                        Module::new(&path.to_string_lossy(), &build_id, Whereabouts::Held(held.clone()))
                    }
                };
                self.known.entry(key).or_insert((module, held)).clone()
            }
        };
        self.keep_open(held);
        Some(module)
    }

    fn keep_open(&mut self, held: Arc<HeldFile>) {
        match self.open.get_mut(&held.identity) {
            Some(same) if same.iter().any(|it| Arc::ptr_eq(it, &held)) => {}
            Some(same) => same.push(held),
            None => {
                let oldest = self.open.push(held.identity, vec![held]);
                oldest.into_iter().flat_map(|(_, files)| files).for_each(|file| file.close());
            }
        }
    }
}

fn vdso() -> Option<Arc<Module>> {
    let contents = own_vdso()?;
    Some(Module::new(VDSO, &Elf::parse(contents.clone()).ok()?.build_id, Whereabouts::Held(contents)))
}
