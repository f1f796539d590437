//! Turns a recording's mappings into modules, and decides where each one's file is to be sought.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use smart_default::SmartDefault;

use crate::formats::perf::{MappedFile, Metadata};
use crate::host::kernel;
use crate::pipeline::{FileOffset, Mapping, Module, ModuleStorage, RuntimeAddress, Time};

/// perf's clock and the monotonic one both start at boot, though not at the same instant.
const CLOCK_OFFSET: Duration = Duration::from_secs(2);
/// Only the monotonic clock is slewed by NTP, by at most one part in this many.
const CLOCK_DRIFT: u32 = 2000;

/// The path, the build id, and without a build id the inode and its generation.
type Key = (Vec<u8>, Vec<u8>, [u64; 2]);

#[derive(SmartDefault)]
pub(super) struct Modules {
    known: FxHashMap<Key, Arc<Module>>,
    /// The release of the kernel that replays, and when its monotonic clock was 0.
    #[default(kernel::release())]
    release: String,
    #[default(kernel::booted())]
    booted: Option<SystemTime>,
    /// When the recording's file was last written, if it is a file.
    pub written: Option<SystemTime>,
    is_of_this_boot: bool,
}

impl Modules {
    /// Stores in `module` the inode of its `file` and a bound on when it was mapped, for checking the file
    /// later.
    fn identify(&self, module: &mut Module, file: &MappedFile, time: Time) {
        // A file with the recorded inode is on the machine that recorded. The time then counts from this
        // boot or from an earlier one, which bounds it even for a recording that was copied or piped in.
        let uptime = Some(Duration::from_nanos(time.0)).filter(|it| !it.is_zero() && file.inode != 0);
        let by_clock = uptime.and_then(|it| self.booted?.checked_add(it + it / CLOCK_DRIFT + CLOCK_OFFSET));
        let recorded = &mut module.recorded_file;
        recorded.inode = Some(file.inode).filter(|inode| *inode != 0);
        // In the records that perf synthesizes, the generation is 0 or 1.
        recorded.generation = u32::try_from(file.generation).ok().filter(|generation| *generation > 1);
        recorded.mapped_by = by_clock.into_iter().chain(self.written).min();
    }

    pub(super) fn of_user(&mut self, file: MappedFile, time: Time, metadata: &Metadata) -> Mapping {
        let (path, offset) = match file.is_anonymous() {
            true => (Module::ANONYMOUS.as_bytes(), FileOffset(file.start.0)),
            false => (file.plain_path(), file.offset),
        };
        let build_id = build_id(&file, &file.path, metadata);
        // Without a build id, the file is sought by its path. That says nothing if the file was gone by
        // then, was on another kind of machine, or is the vdso of a 32-bit process or of another kernel.
        let is_foreign = metadata.arch.as_ref().is_some_and(|arch| arch != std::env::consts::ARCH);
        let has_other_vdso = file.start.0 <= u32::MAX.into()
            || metadata.release.as_ref().is_some_and(|it| *it != self.release);
        let is_doubtful = is_foreign || path != file.path || (path == b"[vdso]" && has_other_vdso);
        let is_sought =
            (path.starts_with(b"/") || path == b"[vdso]") && !(is_doubtful && build_id.is_empty());
        let storage = if is_sought { ModuleStorage::AtPath } else { ModuleStorage::Unavailable };
        let goes_by_inode = build_id.is_empty() && path.starts_with(b"/");
        let inode = if goes_by_inode { [file.inode, file.generation] } else { [0; 2] };
        let key = (file.path.clone(), build_id.clone(), inode);
        let module = self.known.get(&key).cloned().unwrap_or_else(|| {
            let mut module = Module::plain(&String::from_utf8_lossy(path), build_id, storage);
            if goes_by_inode {
                self.identify(&mut module, &file, time);
            }
            self.known.entry(key).or_insert(Arc::new(module)).clone()
        });
        Mapping::new(file.start, file.length, offset, module)
    }

    /// `None` if the kernel hid its addresses from perf.
    pub(super) fn of_kernel(&mut self, file: MappedFile, metadata: &Metadata) -> Option<Mapping> {
        let end = file.start.0.saturating_add(file.length);
        // The kernel's own path ends in the name of a symbol, whose address stands for the offset.
        let own = [&b"_text"[..], b"_stext"].iter().find_map(|symbol| file.path.strip_suffix(*symbol));
        let start = if own.is_some() && file.offset.0 != 0 { file.offset.0 } else { file.start.0 };
        let length = end.checked_sub(start).filter(|_| start != 0)?;
        let build_id = build_id(&file, own.unwrap_or(&file.path), metadata);
        if own.is_some() && build_id.is_empty() {
            // A pipe has no build ids.
            self.is_of_this_boot = metadata.release.as_ref().is_some_and(|it| kernel::is_running(it, start));
        }
        let storage = match self.is_of_this_boot && build_id.is_empty() {
            true => ModuleStorage::Held(Arc::new(Vec::new())),
            false => ModuleStorage::AtPath,
        };
        let path = if own.is_some() { Module::KERNEL.into() } else { String::from_utf8_lossy(&file.path) };
        let module = self.known.entry((file.path.clone(), build_id.clone(), [0; 2]));
        let module = module.or_insert_with(|| Module::of_kernel(&path, build_id, storage));
        Some(Mapping::new(RuntimeAddress(start), length, FileOffset(0), module.clone()))
    }
}

fn build_id<'a>(file: &'a MappedFile, listed_as: &[u8], metadata: &'a Metadata) -> &'a Vec<u8> {
    metadata.build_ids.get(listed_as).filter(|_| file.build_id.is_empty()).unwrap_or(&file.build_id)
}
