//! Finds an allocator's functions in a binary, by their names.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use lru::LruCache;
use object::read::elf::Sym;
use object::{Endianness, StringTable, elf};

use super::uprobes::Probe;
use crate::formats::elf::Elf;
use crate::host::{FileIdentity, HeldFile, Located};
use crate::pipeline::{ElfAddress, FileOffset};

/// The prefixes that jemalloc's functions can have: its own, and that of Rust's tikv-jemallocator.
const PREFIXES: [&[u8]; 3] = [b"je_", b"_rjem_", b""];

const FUNCTIONS: [(&[u8], Probe); 13] = [
    (b"malloc", Probe::Malloc),
    (b"valloc", Probe::Malloc),
    (b"pvalloc", Probe::Malloc),
    (b"mallocx", Probe::Malloc),
    (b"calloc", Probe::Calloc),
    (b"realloc", Probe::Realloc),
    (b"rallocx", Probe::Realloc),
    (b"memalign", Probe::Memalign),
    (b"aligned_alloc", Probe::Memalign),
    (b"posix_memalign", Probe::PosixMemalign),
    (b"free", Probe::Free),
    (b"dallocx", Probe::Free),
    (b"sdallocx", Probe::Free),
];

/// Symbols that identify jemalloc, tcmalloc and mimalloc, whose `new` does not call `malloc`.
const WITH_OWN_NEW: [&[u8]; 3] = [b"mallocx", b"tc_malloc", b"mi_malloc"];

/// What a file has to do with the heap.
pub(super) struct Binary {
    pub identity: FileIdentity,
    pub has_own_heap: bool,
    pub has_own_new: bool,
    /// Whether it has a `malloc` of no known allocator, which may only forward calls to the next one.
    pub may_forward: bool,
    /// Whether it also has all that it takes to look that one up with `dlsym`.
    pub likely_forwards: bool,
    /// The file, and the probes that its allocator takes, in order.
    pub allocator: Option<(OwnedFd, BTreeSet<(Probe, FileOffset)>)>,
}

/// Those that were mapped most recently.
pub(super) struct Binaries(LruCache<FileIdentity, Arc<Binary>>);

impl Default for Binaries {
    fn default() -> Self {
        Self(LruCache::new(const { NonZeroUsize::new(1024).unwrap() }))
    }
}

impl Binaries {
    pub(super) fn read(&mut self, located: Located) -> Option<Arc<Binary>> {
        let (handle, file) = open(located)?;
        let identity = file.identity;
        let read = || {
            let elf = Elf::parse(Arc::new(file)).ok().filter(|it| it.arch() == crate::pipeline::Arch::HOST);
            let (mut probes, [mut has_malloc, mut has_new, mut bypasses, mut is_c_library]) =
                (BTreeSet::new(), [false; 4]);
            let mut note = |name: &[u8], offset| {
                has_malloc |= name == b"malloc";
                is_c_library |= name == b"__libc_malloc";
                has_new |= name == b"_Znwm";
                bypasses |= WITH_OWN_NEW.contains(&name);
                let plain = PREFIXES.iter().find_map(|prefix| name.strip_prefix(*prefix));
                if let Some(&(_, probe)) = FUNCTIONS.iter().find(|(known, _)| Some(*known) == plain) {
                    probes.insert((probe, offset));
                    probes.extend((probe != Probe::Free).then_some((Probe::Return, offset)));
                }
            };
            elf.iter().for_each(|elf| each_function(elf, &mut note));
            let may_forward = has_malloc && !is_c_library && !bypasses;
            let has = |section, name| elf.as_ref().is_some_and(|elf| has_string(elf, section, name));
            let likely_forwards =
                may_forward && has(".dynstr", b"\0dlsym\0") && has(".rodata", b"\0malloc\0");
            // The library cannot tell that a `malloc` which is not exported forwards calls, so that is assumed.
            let is_seen_elsewhere = likely_forwards && !has(".dynstr", b"malloc\0");
            let is_allocator = !is_seen_elsewhere
                && [Probe::Malloc, Probe::Free].iter().all(|it| probes.iter().any(|(probe, _)| probe == it));
            Arc::new(Binary {
                identity,
                has_own_heap: elf.is_some_and(|elf| crate::runtimes::keeps_profiles(&elf)),
                has_own_new: has_new && bypasses,
                may_forward,
                likely_forwards,
                allocator: is_allocator.then_some((handle, probes)),
            })
        };
        Some(self.0.get_or_insert(identity, read).clone())
    }
}

/// The preloaded library, with the one probe that it takes.
pub(super) fn library(path: &Path) -> Option<Binary> {
    let (handle, file) = open(HeldFile::locate(path).ok()?)?;
    let (identity, mut probes) = (file.identity, BTreeSet::new());
    each_function(&Elf::parse(Arc::new(file)).ok()?, |name, offset| {
        probes.extend((name == b"stackreel_sampled").then_some((Probe::Sampled, offset)));
    });
    Some(Binary {
        identity,
        has_own_heap: false,
        has_own_new: false,
        may_forward: false,
        likely_forwards: false,
        allocator: Some((handle, probes)),
    })
}

/// Both are the same file, so a probe never lands at an offset that was read in another.
fn open(located: Located) -> Option<(OwnedFd, HeldFile)> {
    let file = located.open(Path::new("")).ok()?;
    Some((located.into(), file))
}

/// Visits the functions that a 64-bit file defines.
fn each_function(file: &Elf, mut visit: impl FnMut(&[u8], FileOffset)) {
    for section in [".dynsym", ".symtab"].into_iter().filter_map(|name| file.section(name)) {
        let names = file.sections.get(section.link).and_then(|it| file.read(it).ok());
        let Some((symbols, names)) = file.read(section).ok().zip(names) else { continue };
        let (symbols, names) = ((*symbols).as_ref(), (*names).as_ref());
        let names = StringTable::new(names, 0, names.len() as u64);
        for symbol in object::slice_from_all_bytes::<elf::Sym64<Endianness>>(symbols).unwrap_or_default() {
            if symbol.st_type() == elf::STT_FUNC
                && !symbol.is_undefined(file.endian)
                && let Ok(name) = symbol.name(file.endian, names)
                && let Some(offset) = offset_of(file, ElfAddress(symbol.st_value(file.endian)))
            {
                visit(name, offset);
            }
        }
    }
}

fn has_string(file: &Elf, section: &str, string: &[u8]) -> bool {
    let bytes = file.section(section).and_then(|it| file.read(it).ok());
    bytes.is_some_and(|it| memchr::memmem::find((*it).as_ref(), string).is_some())
}

fn offset_of(file: &Elf, address: ElfAddress) -> Option<FileOffset> {
    file.code.iter().find_map(|segment| {
        let within = address.0.checked_sub(segment.address.0).filter(|at| *at < segment.size)?;
        segment.offset.0.checked_add(within).map(FileOffset)
    })
}
