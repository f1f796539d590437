//! The assemblies of one process, which give its methods their names and lines.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::image::{Image, Storage};
use super::layout::Layout;
use super::metadata::Metadata;
use super::names;
use super::pdb::{MAX_PDB_BYTES, Pdb};
use super::ready_to_run::ReadyToRun;
use crate::pipeline::{Module, ModuleId, ModuleStorage, Symbol};
use crate::runtimes::Memory;

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_PATH_UNITS: usize = 4096;
/// All are forgotten when there are more.
const MAX_ASSEMBLIES: usize = 4096;
/// Assemblies whose PDBs would go past this have no lines.
const MAX_TOTAL_PDB_BYTES: u32 = 256 << 20;

pub(super) struct Assembly {
    pub image: Image,
    pub precompiled: Option<ReadyToRun>,
    metadata: Metadata,
    /// It tells builds apart.
    pub id: [u32; 4],
    /// `None` if it was not loaded from a file of its own.
    folder: Option<PathBuf>,
    pdb: OnceCell<Option<Pdb>>,
}

impl Assembly {
    pub(super) fn open(storage: Storage, process: &dyn Memory, path: Option<&str>) -> Option<Self> {
        let image = Image::parse(storage, process)?;
        let view = image.view(process);
        let metadata = Metadata::parse(&view, image.metadata)?;
        let (id, precompiled) = (metadata.module_id(&view)?, ReadyToRun::parse(&view, image.ready_to_run));
        drop(view);
        let folder = path.and_then(|it| Path::new(it).parent()).filter(|it| it.is_absolute()).map(Into::into);
        Some(Self { image, precompiled, metadata, id, folder, pdb: OnceCell::new() })
    }

    /// Whether the type in `type_row` declares the method in `row`.
    pub(super) fn declares(&self, process: &dyn Memory, type_row: u32, row: u32) -> bool {
        names::owner(&self.metadata, &self.image.view(process), row) == Some(type_row)
    }

    /// The method in `row`, with no line.
    pub(super) fn symbol(&self, process: &dyn Memory, row: u32) -> Option<Symbol> {
        names::method_name(&self.metadata, &self.image.view(process), row).map(|it| Symbol::new(&it))
    }

    /// Its PDB is sought once. `pdb_bytes` counts what all of them take.
    pub(super) fn pdb(&self, process: &dyn Memory, pdb_bytes: &Cell<u32>) -> Option<&Pdb> {
        let find = || {
            let limit = MAX_PDB_BYTES.min(MAX_TOTAL_PDB_BYTES.saturating_sub(pdb_bytes.get()));
            let image = self.image.view(process);
            let pdb = Pdb::find((&image, self.image.debug), (process, self.folder.as_deref()), limit)?;
            pdb_bytes.set(pdb_bytes.get() + pdb.bytes.len() as u32);
            Some(pdb)
        };
        self.pdb.get_or_init(find).as_ref()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// A file that is mapped as code.
    File(ModuleId),
    /// An image at this address.
    Image(u64),
    /// The image of the runtime's `Module` at this address.
    Module(u64),
}

#[derive(Default)]
pub(super) struct Assemblies {
    /// `None` for a file that is no assembly.
    known: FxHashMap<Key, Option<Assembly>>,
    pub pdb_bytes: Cell<u32>,
}

impl Assemblies {
    pub(super) fn get(&self, key: Key) -> Option<&Assembly> {
        self.known.get(&key)?.as_ref()
    }

    fn insert(&mut self, key: Key, assembly: Option<Assembly>) {
        if self.known.len() >= MAX_ASSEMBLIES {
            *self = Self::default();
        }
        let replaced = self.known.insert(key, assembly).flatten().and_then(|it| it.pdb.into_inner()?);
        self.pdb_bytes.update(|bytes| bytes - replaced.map_or(0, |it| it.bytes.len() as u32));
    }

    /// `None` if the file is no assembly.
    pub(super) fn open_file(&mut self, process: &dyn Memory, module: &Module) -> Option<Key> {
        let key = Key::File(module.id);
        if !self.known.contains_key(&key) {
            let assembly = match &module.storage {
                ModuleStorage::Held(file) if file.size() <= MAX_FILE_BYTES => {
                    Assembly::open(Storage::of_file(file.clone()), process, Some(&module.path))
                }
                _ => None,
            };
            self.insert(key, assembly);
        }
        self.get(key).map(|_| key)
    }

    /// Only images that are never unloaded have precompiled code that runs.
    pub(super) fn open_image(&mut self, process: &dyn Memory, base: u64) -> Option<Key> {
        let key = Key::Image(base);
        if !self.known.contains_key(&key) {
            self.insert(key, Some(Assembly::open(Storage::Process(base), process, None)?));
        }
        Some(key)
    }

    /// One that `is_collectible` may have been replaced since the last call. The result has the id of its build.
    pub(super) fn open_module(
        &mut self,
        (process, layout): (&dyn Memory, &Layout),
        module: u64,
        is_collectible: bool,
    ) -> Option<(Key, [u32; 4])> {
        let key = Key::Module(module);
        if is_collectible || !self.known.contains_key(&key) {
            let path = layout
                .module_path
                .pointer(process, module)
                .and_then(|it| process.terminated(it, MAX_PATH_UNITS));
            let path = path
                .map(|it| String::from_utf16_lossy(&Vec::from_iter(it.into_iter().map(u16::from_le_bytes))));
            let base = layout.module_image.pointer(process, module)?;
            let mut assembly = Assembly::open(Storage::Process(base), process, path.as_deref())?;
            if let Some(Some(earlier)) =
                self.known.get_mut(&key).filter(|it| it.as_ref().is_some_and(|it| it.id == assembly.id))
            {
                assembly.pdb = std::mem::take(&mut earlier.pdb);
            }
            self.insert(key, Some(assembly));
        }
        Some((key, self.get(key)?.id))
    }
}
