//! The modules that a recording's mappings are of, and where each is to be sought.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::formats::perf::{MappedFile, Metadata};
use crate::pipeline::{FileOffset, Mapping, Module, RuntimeAddress, Task, Whereabouts};

pub(super) struct Modules {
    /// By path and build id.
    known: FxHashMap<(Vec<u8>, Vec<u8>), Arc<Module>>,
    /// Whether the kernel of this release, loaded at this address, is the one that runs here.
    is_running: fn(&str, u64) -> bool,
    is_of_this_boot: bool,
}

impl Modules {
    pub(super) fn new(is_running: fn(&str, u64) -> bool) -> Self {
        Self { known: FxHashMap::default(), is_running, is_of_this_boot: false }
    }

    pub(super) fn mapping(&mut self, task: Task, file: MappedFile, metadata: &Metadata) -> Option<Mapping> {
        if task == Task::KERNEL { self.of_kernel(file, metadata) } else { Some(self.of_user(file, metadata)) }
    }

    fn of_user(&mut self, file: MappedFile, metadata: &Metadata) -> Mapping {
        let (path, offset) = match file.is_anonymous() {
            true => (Module::ANONYMOUS.as_bytes(), FileOffset(file.start.0)),
            false => (file.plain_path(), file.offset),
        };
        let build_id = build_id(&file, &file.path, metadata);
        // Without a build id, only the path says which file it was. It says nothing if the file was
        // gone by then, was on another kind of machine, or is the vdso of a 32-bit process.
        let is_foreign = metadata.arch.as_ref().is_some_and(|arch| arch != std::env::consts::ARCH);
        let is_doubtful =
            is_foreign || path != file.path || (path == b"[vdso]" && file.start.0 <= u32::MAX.into());
        let is_sought =
            (path.starts_with(b"/") || path == b"[vdso]") && !(is_doubtful && build_id.is_empty());
        let whereabouts = if is_sought { Whereabouts::AtPath } else { Whereabouts::Unavailable };
        let module = self.known.entry((file.path.clone(), build_id.clone()));
        let module =
            module.or_insert_with(|| Module::new(&String::from_utf8_lossy(path), build_id, whereabouts));
        Mapping::new(file.start, file.length, offset, module.clone())
    }

    /// `None` if the kernel hid its addresses from perf.
    fn of_kernel(&mut self, file: MappedFile, metadata: &Metadata) -> Option<Mapping> {
        let end = file.start.0.saturating_add(file.length);
        // The kernel's own path ends in the name of a symbol, whose address stands for the offset.
        let own = [&b"_text"[..], b"_stext"].iter().find_map(|symbol| file.path.strip_suffix(*symbol));
        let start = if own.is_some() && file.offset.0 != 0 { file.offset.0 } else { file.start.0 };
        let length = end.checked_sub(start).filter(|_| start != 0)?;
        let build_id = build_id(&file, own.unwrap_or(&file.path), metadata);
        if own.is_some() && build_id.is_empty() {
            // A pipe has no build ids.
            self.is_of_this_boot = metadata.release.as_ref().is_some_and(|it| (self.is_running)(it, start));
        }
        let whereabouts = match self.is_of_this_boot && build_id.is_empty() {
            true => Whereabouts::Held(Arc::new(Vec::new())),
            false => Whereabouts::AtPath,
        };
        let path = if own.is_some() { Module::KERNEL.into() } else { String::from_utf8_lossy(&file.path) };
        let module = self.known.entry((file.path.clone(), build_id.clone()));
        let module = module.or_insert_with(|| Module::of_kernel(&path, build_id, whereabouts));
        Some(Mapping::new(RuntimeAddress(start), length, FileOffset(0), module.clone()))
    }
}

fn build_id<'a>(file: &'a MappedFile, listed_as: &[u8], metadata: &'a Metadata) -> &'a Vec<u8> {
    metadata.build_ids.get(listed_as).filter(|_| file.build_id.is_empty()).unwrap_or(&file.build_id)
}
