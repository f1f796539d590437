//! Finds the very file that a process mapped, and holds on to it: it may be deleted or replaced,
//! or its container may end, before its first sample is unwound.

use std::ffi::OsStr;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use lru::LruCache;
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Resource;

use super::roots::Roots;
use crate::formats::elf::Elf;
use crate::formats::perf::MappedFile;
use crate::host::{FileIdentity, HeldFile, Located, TargetRoot, VDSO, own_vdso};
use crate::linux::procfs;
use crate::pipeline::{Bytes, Contents, FileOffset, Mapping, Module, ModuleStorage, Task};

/// The most files that are kept open. Those mapped longest ago are found by path again if needed.
const MAX_OPEN_FILES: u64 = 8192;

type Known = (Arc<Module>, Arc<HeldFile>);

pub(super) struct Modules {
    pub roots: Roots,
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
            roots: Roots::new(),
            anonymous: Module::new(Module::ANONYMOUS, &[], ModuleStorage::Unavailable),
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
            _ => self.find_through_any_thread(task, file, when).unwrap_or_else(|| {
                let entry = self.unavailable.entry((file.plain_path().to_vec(), file.inode));
                let path = String::from_utf8_lossy(file.plain_path());
                let path = container_runtime_of(&path).unwrap_or(&path);
                let storage =
                    || if path.starts_with('/') { unreachable_file() } else { ModuleStorage::Unavailable };
                entry.or_insert_with(|| Module::new(path, &[], storage())).clone()
            }),
        };
        let offset = if module.is_anonymous() { FileOffset(file.start.0) } else { file.offset };
        Mapping::new(file.start, file.length, offset, module)
    }

    /// The very file, if it has not been written to since `when`. `root` is the task's.
    pub(super) fn locate(
        task: Task,
        root: Option<&TargetRoot>,
        file: &MappedFile,
        when: Option<SystemTime>,
    ) -> Option<Located> {
        let path = Some(Path::new(OsStr::from_bytes(file.plain_path()))).filter(|path| path.is_absolute())?;
        let process = PathBuf::from(format!("/proc/{}", task.tid));
        let range = format!("map_files/{:x}-{:x}", file.start.0, file.start.0.wrapping_add(file.length));
        let now = SystemTime::now();
        // Inodes are reused at once, so a file written since the mapping is another one.
        let checked = |found: io::Result<Located>| {
            found.ok().filter(|Located { identity, .. }| {
                identity.inode == file.inode
                    && when.is_none_or(|when| !(when..=now).contains(&identity.modified))
            })
        };
        let at = |path: PathBuf| checked(HeldFile::locate(&path));
        let by_descriptor = || {
            let is_unnamed = file.plain_path() != file.path;
            let entries = is_unnamed.then(|| std::fs::read_dir(process.join("fd")))?.ok()?;
            entries.flatten().take(1024).find_map(|entry| at(entry.path()))
        };
        let by_path = || root.map_or_else(|| at(path.into()), |root| checked(root.locate(path)));
        // This is sure to be it, but it is slower, and takes a privilege and a process that still runs.
        let by_range = || at(process.join(&range));
        // Since an older mapping was made, another file system may have been mounted at its path.
        (if when.is_some() { by_path().or_else(by_range) } else { by_range().or_else(by_path) })
            .or_else(|| at(process.join("exe")))
            .or_else(by_descriptor)
    }

    /// The thread that made a mapping may have ended since, and `/proc` then shows its root and files no more.
    fn find_through_any_thread(
        &mut self,
        task: Task,
        file: &MappedFile,
        when: Option<SystemTime>,
    ) -> Option<Arc<Module>> {
        self.find(task, file, when).or_else(|| {
            // The first of them may be a main thread that has ended too.
            let mut others = procfs::threads(task.pid).filter(|other| *other != task).take(2);
            others.find_map(|other| self.find(other, file, when))
        })
    }

    fn find(&mut self, task: Task, file: &MappedFile, when: Option<SystemTime>) -> Option<Arc<Module>> {
        let (root, path) = (self.roots.of(task), Path::new(OsStr::from_bytes(file.plain_path())));
        let found = Self::locate(task, root.as_deref(), file, when)?;
        let key = (file.plain_path().to_vec(), found.identity);
        // The debug files beside a file can be sought only in a root that is still held.
        let is_reachable = |module: &Module| module.root.as_ref().is_none_or(|root| root.is_held());
        let (module, held) = match self.known.get(&key).filter(|known| is_reachable(&known.0)) {
            Some(known) => {
                if !known.1.is_open() {
                    known.1.reopen(&found).ok()?;
                }
                known.clone()
            }
            None => {
                let held = Arc::new(found.open_in(root.as_deref(), path).ok()?);
                let elf = Elf::parse(held.clone()).ok();
                // Some JIT compilers map their code through a memfd, to keep it from being writable.
                if elf.is_none() && file.path.starts_with(b"/memfd:") {
                    return Some(self.anonymous.clone());
                }

                let build_id = elf.map(|elf| elf.build_id).unwrap_or_default();
                let mut module =
                    Module::plain(&path.to_string_lossy(), &build_id, ModuleStorage::Held(held.clone()));
                module.root = root.map(|root| root as _);
                self.known.entry(key).insert_entry((Arc::new(module), held)).get().clone()
            }
        };
        self.keep_open(held);
        Some(module)
    }

    /// Lets go of the files that nothing maps or names any more, as after an interval.
    pub(super) fn expire(&mut self) {
        self.unavailable.retain(|_, module| Arc::strong_count(module) > 1);
        self.known.retain(|_, (module, ..)| Arc::strong_count(module) > 1);
        self.open.iter_mut().for_each(|(_, files)| files.retain(|file| Arc::strong_count(file) > 1));
        let unused = self.open.iter().filter(|(_, files)| files.is_empty());
        for identity in unused.map(|(identity, _)| *identity).collect::<Vec<_>>() {
            self.open.pop(&identity);
        }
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

/// To start a container, runc and crun briefly run a sealed copy of themselves, which is in no folder and is often
/// gone before it can be opened. It goes by a name and not a path, so that no warning says that a file is missing.
/// See <https://github.com/opencontainers/runc/tree/main/libcontainer/exeseal>.
fn container_runtime_of(path: &str) -> Option<&'static str> {
    let memfd_of = path.strip_prefix("/memfd:").and_then(|it| Some(it.split_once("_cloned:")?.0));
    ["runc", "crun"].into_iter().find(|name| memfd_of.or(path.strip_prefix('/')) == Some(name))
}

/// Stands for a file that could not be opened for lack of descriptors, and gives that cause to its readers.
struct Unopened(Errno);

impl Contents for Unopened {
    fn size(&self) -> u64 {
        0
    }

    fn read(&self, _: Range<u64>) -> io::Result<Bytes> {
        Err(self.0.into())
    }
}

/// The storage of a file that could not be found or opened. Opening one takes up to three descriptors at a time.
fn unreachable_file() -> ModuleStorage {
    let spare = || rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    match (0..3).map(|_| spare()).collect::<Result<Vec<_>, _>>() {
        Err(error @ (Errno::MFILE | Errno::NFILE)) => ModuleStorage::Held(Arc::new(Unopened(error))),
        _ => ModuleStorage::Unavailable,
    }
}

fn vdso() -> Option<Arc<Module>> {
    let contents = own_vdso()?;
    Some(Module::new(VDSO, &Elf::parse(contents.clone()).ok()?.build_id, ModuleStorage::Held(contents)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_runtimes_copy_of_itself_is_no_missing_file() {
        let module = |path: &str| {
            let file = MappedFile { path: path.into(), ..MappedFile::default() };
            Modules::new().mapping(Task::leader(i32::MAX as u32), &file, None).module.path.to_string()
        };
        let paths = ["/runc", "/memfd:crun_cloned:/proc/self/exe (deleted)", "/gone/runc"];
        assert_eq!(paths.map(module), ["runc", "crun", "/gone/runc"]);
    }

    #[test]
    fn an_unused_copy_of_a_file_is_closed_while_another_is_in_use() {
        let (mut modules, file) = (Modules::new(), tempfile::NamedTempFile::new().unwrap());
        let copies = [(); 2].map(|()| Arc::new(HeldFile::open(file.path()).unwrap()));
        copies.iter().for_each(|copy| modules.keep_open(copy.clone()));
        let [used, unused] = copies;
        let watched = Arc::downgrade(&unused);
        drop(unused);
        modules.expire();
        assert_eq!([Arc::strong_count(&used), watched.strong_count()], [2, 0]);
    }
}
