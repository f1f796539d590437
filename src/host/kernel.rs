//! The kernel's symbols, its modules and their build ids.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use object::read::elf::NoteIterator;
use object::{NativeEndian, elf};
use parking_lot::Mutex;

use super::module_symbols::FoundNames;
use super::search::LocalSearch;
use crate::formats::kallsyms::{Kallsyms, parse_modules};
use crate::pipeline::{FileOffset, Module, ModuleId, ModuleStorage, Symbol, Unnamed};

const KALLSYMS: &str = "/proc/kallsyms";
const USUAL_KALLSYMS_BYTES: usize = 8 << 20;

pub(crate) struct Kernel {
    pub symbols: Kallsyms,
    /// The address of each module's code.
    pub modules: BTreeMap<String, u64>,
}

impl Kernel {
    pub(crate) fn running() -> Self {
        // The file states no size, and growing to its megabytes step by step would copy them twice over.
        let mut symbols = Vec::with_capacity(USUAL_KALLSYMS_BYTES);
        if fs::File::open(KALLSYMS).and_then(|mut file| file.read_to_end(&mut symbols)).is_err() {
            symbols.clear();
        }
        let modules = fs::read("/proc/modules").unwrap_or_default();
        Self { symbols: Kallsyms::new(symbols), modules: parse_modules(&String::from_utf8_lossy(&modules)) }
    }

    fn has_addresses(self: &Arc<Self>) -> bool {
        self.symbols.start.is_some()
    }

    /// The function at `offset` in the module `owner`, or with no owner in the kernel itself.
    fn symbol(&self, owner: &str, offset: FileOffset) -> Option<Symbol> {
        let base = if owner.is_empty() { self.symbols.start? } else { *self.modules.get(owner)? };
        let found = self.symbols.find(base.checked_add(offset.0)?).filter(|symbol| symbol.owner == owner)?;
        Some(Symbol::new(&crate::symbolize::demangle(found.name)))
    }
}

/// The kallsyms files that have been parsed.
#[derive(Default)]
pub(super) struct KallsymsCache {
    running: OnceLock<Arc<Kernel>>,
    /// The latest of the copies that perf keeps.
    copy: Mutex<Option<(ModuleId, Arc<Kernel>)>>,
}

impl KallsymsCache {
    /// Names `offsets` from `/proc/kallsyms` if `module` is of the running kernel, else from the copy in
    /// perf's cache.
    pub(super) fn names(
        &self,
        search: &LocalSearch,
        module: &Module,
        offsets: &[FileOffset],
    ) -> Option<FoundNames> {
        let owner = owner(module);
        let is_running = match module.storage {
            ModuleStorage::Held(_) => true,
            ModuleStorage::AtPath => !module.build_id.is_empty() && *module.build_id == build_id(&owner),
            _ => return None,
        };
        let running = is_running.then(|| self.running.get_or_init(|| Arc::new(Kernel::running())).clone());
        let Some(kernel) = running.filter(Kernel::has_addresses).or_else(|| self.copy(search, module)) else {
            return is_running.then_some((Vec::new(), Some(Unnamed::KernelHidden)));
        };
        let found = offsets.iter().filter_map(|it| Some((*it, vec![kernel.symbol(&owner, *it)?])));
        Some((found.collect(), Some(Unnamed::NoSymbol)))
    }

    fn copy(&self, search: &LocalSearch, module: &Module) -> Option<Arc<Kernel>> {
        let mut latest = self.copy.lock();
        if latest.as_ref().is_none_or(|(id, _)| *id != module.id) {
            let places = search.in_perf_cache(module, &module.build_id, &["kallsyms"]);
            let symbols = Kallsyms::new(places.iter().find_map(|place| fs::read(place).ok())?);
            *latest = Some((module.id, Arc::new(Kernel { symbols, modules: BTreeMap::new() })));
        }
        latest.clone().map(|(_, kernel)| kernel).filter(Kernel::has_addresses)
    }
}

/// Whether the running kernel has this release and load address. KASLR chooses among hundreds of addresses,
/// so a match is good evidence of the same boot.
pub(crate) fn is_running(release: &str, start: u64) -> bool {
    let has_start = |symbols| {
        let mut lines = BufReader::new(symbols).split(b'\n').map_while(Result::ok);
        lines.find_map(|line| Kallsyms::new(line).start) == Some(start)
    };
    self::release() == release && fs::File::open(KALLSYMS).is_ok_and(has_start)
}

/// As `uname -r` prints it.
pub(crate) fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// When the monotonic clock was 0. That is later than the boot by the time spent suspended.
pub(crate) fn booted() -> Option<SystemTime> {
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    SystemTime::now().checked_sub(uptime.try_into().ok()?)
}

/// What kallsyms calls a module whose path is `[name]` or `…/name.ko`; empty for the kernel itself.
fn owner(module: &Module) -> String {
    let name = module.path.rsplit('/').next().filter(|_| &*module.path != Module::KERNEL).unwrap_or_default();
    name.trim_matches(['[', ']']).split('.').next().unwrap_or_default().replace('-', "_")
}

/// The build id of the running module `owner`, or of the kernel; empty if it has none.
pub(crate) fn build_id(owner: &str) -> Vec<u8> {
    let path = match owner {
        "" => "/sys/kernel/notes".into(),
        module => format!("/sys/module/{module}/notes/.note.gnu.build-id"),
    };
    let notes = fs::read(path).unwrap_or_default();
    let endian = NativeEndian::default();
    let notes = NoteIterator::<elf::FileHeader64<_>>::new(endian, 4, &notes);
    let mut notes = notes.into_iter().flatten().map_while(Result::ok);
    let note = notes.find(|it| it.name() == elf::ELF_NOTE_GNU && it.n_type(endian) == elf::NT_GNU_BUILD_ID);
    note.map(|it| it.desc().to_vec()).unwrap_or_default()
}
