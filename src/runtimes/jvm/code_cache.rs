//! Finds the blob of generated code that holds an address, and notices when another has taken its place. See
//! [`heap.cpp`](https://github.com/openjdk/jdk21u/blob/master/src/hotspot/share/memory/heap.cpp).

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::compiled::Compiled;
use super::layout::{BlobLayout, CompiledLayout, HeapLayout};
use super::sites::Site;
use super::unloading::Reading;
use super::vm_structs::Field;
use crate::pipeline::Time;
use crate::runtimes::Memory;

/// The cache is emptied when it holds about this much.
const MAX_CACHED_BYTES: usize = 16 << 20;
/// A code cache has at most three heaps.
const MAX_HEAPS: u64 = 8;
const FREE_SEGMENT: u64 = 255;
const MAX_HOPS: usize = 4096;
/// What is read of code says nothing of a sample that is older than this, since the code may be newer.
const MAX_LAG_NANOSECONDS: u64 = 2_000_000_000;
/// Code that was in use this lately is taken to have been there still, if the process or the code is gone.
const RECENT: Duration = Duration::from_secs(1);

/// The blobs whose code makes no frame.
const FRAMELESS: [&str; 4] =
    ["vtable chunks", "I2C/C2I adapters", "MethodHandles adapters", "InlineCacheBuffer"];

struct Heap {
    addresses: Range<u64>,
    /// A byte for each segment, which says how many segments to go back towards the start of its block.
    segment_map: u64,
    segment_shift: u64,
}

pub(super) enum Kind {
    Interpreter,
    Compiled(Compiled),
    Frameless,
    /// Native code calls Java through it, by the foreign function API.
    Upcall,
    Stubs,
}

/// What tells a blob from another at its address: its name's address, its size and its compile id.
type Identity = [u64; 3];

pub(super) struct Blob {
    pub addresses: Range<u64>,
    pub name: String,
    pub kind: Kind,
    /// With the return address.
    pub frame_bytes: u64,
    /// By address, and whether that is a program counter rather than a return address.
    pub sites: FxHashMap<(u64, bool), Site>,
    identity: Identity,
    /// When it was first read, or last got a site.
    pub changed: Time,
    /// Other code may have been here before this time, or before this epoch.
    valid_from: (Time, u64),
    /// When it was last seen to be there, and in which epoch.
    checked: (Time, u64),
}

impl Blob {
    /// Whether it is known to have been there when the sample was taken.
    pub(super) fn was_there(&self, &Reading { taken, epoch_taken, epoch, .. }: &Reading<'_>) -> bool {
        let is_in_time = (self.valid_from.0..self.checked.0.after(RECENT)).contains(&taken);
        !matches!(self.kind, Kind::Compiled(_))
            || (is_in_time && self.valid_from.1 <= epoch_taken && self.checked.1 == epoch)
    }
}

pub(super) struct CodeCache {
    /// From the start of its first heap to the end of its last.
    pub addresses: Range<u64>,
    pub cached_bytes: usize,
    heaps: Vec<Heap>,
    layout: (HeapLayout, BlobLayout, CompiledLayout),
    /// By start. None overlap.
    blobs: BTreeMap<u64, Blob>,
}

impl CodeCache {
    pub(super) fn read(
        memory: &dyn Memory,
        layout: (HeapLayout, BlobLayout, CompiledLayout),
    ) -> Option<Self> {
        let at = &layout.0;
        let root = at.heaps.pointer(memory, 0)?;
        let heaps = match at.array {
            None => vec![root],
            Some((length, data)) => (0..length.size(memory, root)?.min(MAX_HEAPS))
                .map(|index| memory.pointer(data.pointer(memory, root)? + 8 * index))
                .collect::<Option<_>>()?,
        };
        let heaps = heaps.into_iter().map(|heap| {
            Some(Heap {
                addresses: at.start.pointer(memory, heap)?..at.end.pointer(memory, heap)?,
                segment_map: at.segment_map.pointer(memory, heap)?,
                segment_shift: at.segment_shift.number(memory, heap).filter(|it| *it < 32)?,
            })
        });
        let heaps: Vec<_> = heaps.collect::<Option<_>>()?;
        let addresses = heaps.iter().map(|it| it.addresses.start).min()?
            ..heaps.iter().map(|it| it.addresses.end).max()?;
        Some(Self { addresses, cached_bytes: 0, heaps, layout, blobs: BTreeMap::new() })
    }

    /// The blob that holds `address`. One check of it serves all samples that were taken before.
    pub(super) fn blob(&mut self, reading: &Reading<'_>, address: u64) -> Option<&mut Blob> {
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.blobs, self.cached_bytes) = Default::default();
        }
        if self.cached(address).is_none_or(|it| it.checked.0 < reading.taken || it.checked.1 != reading.epoch)
        {
            self.refresh(reading, address);
        }
        self.cached(address)
    }

    pub(super) fn forget_read_at(&mut self, time: Time) {
        self.blobs.retain(|_, blob| blob.changed != time);
    }

    fn cached(&mut self, address: u64) -> Option<&mut Blob> {
        let (_, blob) = self.blobs.range_mut(..=address).next_back()?;
        blob.addresses.contains(&address).then_some(blob)
    }

    /// If no blob is there now, the one that was cached stays, since it may have been freed after the sample.
    fn refresh(&mut self, &Reading { memory, now, epoch, .. }: &Reading<'_>, address: u64) -> Option<()> {
        let (_, at, compiled) = &self.layout;
        let start = self.find_start(memory, address)?;
        let size = at.size.size(memory, start).filter(|size| (start..start + size).contains(&address))?;
        let name = at.name.pointer(memory, start)?;
        // In other blobs than methods this word is code, which may be patched.
        let compile_id = || compiled.compile_id.number(memory, start);
        if let Some(known) = self.blobs.get_mut(&start) {
            let id = if matches!(known.kind, Kind::Compiled(_)) { compile_id()? } else { 0 };
            if known.identity == [name, size, id] {
                known.checked = (now, epoch);
                return Some(());
            }
        }
        let text = at.name.text(memory, start)?;
        let (kind, id) = match &*text {
            "nmethod" | "native nmethod" => {
                (Kind::Compiled(Compiled::read(memory, start, at, compiled)?), compile_id()?)
            }
            "Interpreter" => (Kind::Interpreter, 0),
            name if FRAMELESS.contains(&name) => (Kind::Frameless, 0),
            name if name.starts_with("upcall_stub") => (Kind::Upcall, 0),
            _ => (Kind::Stubs, 0),
        };
        let frame_bytes = 8 * at.frame_words.size(memory, start).unwrap_or(0);

        let mut valid_from = Time(now.0.saturating_sub(MAX_LAG_NANOSECONDS));
        while let Some((&old, blob)) =
            self.blobs.range(..start + size).next_back().filter(|(_, it)| it.addresses.end > start)
        {
            if blob.checked.0.after(RECENT) > now {
                valid_from = now;
            }
            self.blobs.remove(&old);
        }
        let records = if let Kind::Compiled(compiled) = &kind { compiled.footprint() } else { 0 };
        self.cached_bytes += 2 * size_of::<Blob>() + text.len() + records;
        let blob = Blob {
            addresses: start..start + size,
            name: text,
            kind,
            frame_bytes,
            sites: FxHashMap::default(),
            identity: [name, size, id],
            changed: now,
            valid_from: (valid_from, epoch),
            checked: (now, epoch),
        };
        self.blobs.insert(start, blob);
        Some(())
    }

    fn find_start(&self, memory: &dyn Memory, address: u64) -> Option<u64> {
        let heap = self.heaps.iter().find(|it| it.addresses.contains(&address))?;
        let mut segment = (address - heap.addresses.start) >> heap.segment_shift;
        for _ in 0..MAX_HOPS {
            match Field::BYTE.number(memory, heap.segment_map + segment)? {
                FREE_SEGMENT => return None,
                0 => {
                    let (at, block) =
                        (&self.layout.0, heap.addresses.start + (segment << heap.segment_shift));
                    return (at.is_used.number(memory, block)? != 0).then_some(block + at.block_header_bytes);
                }
                hop => segment = segment.checked_sub(hop)?,
            }
        }
        None
    }
}
