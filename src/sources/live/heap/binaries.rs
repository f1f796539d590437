//! Decides what each binary has to do with the heap, and remembers that.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use lru::LruCache;

use super::functions::Functions;
use super::uprobes::Probe;
use crate::formats::elf::Elf;
use crate::host::{FileIdentity, HeldFile, Located};
use crate::pipeline::FileOffset;
use crate::runtimes::{self, AllocationHook};
use crate::sources::live::uprobes::open_file;

/// What a file has to do with the heap.
pub(super) struct Binary {
    pub identity: FileIdentity,
    pub has_own_heap: bool,
    /// The name of its runtime, if its probes are on the allocator of a collected heap.
    pub collector: Option<&'static str>,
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
        let (handle, file) = open_file(located)?;
        let identity = file.identity;
        let read = || {
            let elf = Elf::parse(Arc::new(file)).ok().filter(|it| it.arch() == crate::pipeline::Arch::HOST);
            let nothing = Binary::without_allocator(identity);
            Arc::new(match elf {
                Some(elf) => nothing.with_allocator_of(&elf, handle),
                None => nothing,
            })
        };
        Some(self.0.get_or_insert(identity, read).clone())
    }
}

impl Binary {
    fn without_allocator(identity: FileIdentity) -> Self {
        let (has_own_heap, collector, may_forward, likely_forwards, allocator) = Default::default();
        Self { identity, has_own_heap, collector, may_forward, likely_forwards, allocator }
    }

    fn with_allocator_of(self, file: &Elf, handle: OwnedFd) -> Self {
        if let Some((runtime, hooks)) = runtimes::allocation_hooks(file) {
            let probes = hooks.into_iter().filter_map(|hook| match hook {
                AllocationHook::Buffer(address) => {
                    Some((Probe::CollectedBuffer, file.offset_of_code(address)?))
                }
                AllocationHook::Object(address) => {
                    Some((Probe::CollectedObject, file.offset_of_code(address)?))
                }
            });
            return Self { collector: Some(runtime), allocator: Some((handle, probes.collect())), ..self };
        }
        let functions = Functions::of(file);
        let may_forward = functions.has_malloc && !functions.is_c_library && !functions.is_known_allocator;
        let likely_forwards = may_forward
            && has_string(file, ".dynstr", b"\0dlsym\0")
            && has_string(file, ".rodata", b"\0malloc\0");
        // The library cannot tell that a `malloc` which is not exported forwards calls, so that is assumed.
        let is_seen_elsewhere = likely_forwards && !has_string(file, ".dynstr", b"malloc\0");
        let is_allocator = !is_seen_elsewhere
            && functions.has(&[Probe::Malloc, Probe::New])
            && functions.has(&[Probe::Free])
            && (functions.has_malloc || !runtimes::has_private_allocator(file));
        Self {
            has_own_heap: runtimes::keeps_profiles(file),
            may_forward,
            likely_forwards,
            allocator: is_allocator.then(|| (handle, functions.probes(file))),
            ..self
        }
    }
}

/// The preloaded library, with the one probe that it takes.
pub(super) fn library(path: &Path) -> Option<Binary> {
    let (handle, file) = open_file(HeldFile::locate(path).ok()?)?;
    let identity = file.identity;
    let file = Elf::parse(Arc::new(file)).ok()?;
    let [address] = file.addresses_of(".symtab", ["stackreel_sampled"]).ok()?;
    let probes =
        address.and_then(|it| Some((Probe::Sampled, file.offset_of_code(it)?))).into_iter().collect();
    Some(Binary { allocator: Some((handle, probes)), ..Binary::without_allocator(identity) })
}

fn has_string(file: &Elf, section: &str, string: &[u8]) -> bool {
    let bytes = file.section(section).and_then(|it| file.read(it).ok());
    bytes.is_some_and(|it| memchr::memmem::find((*it).as_ref(), string).is_some())
}
