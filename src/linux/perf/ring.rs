//! The ring buffers, one a CPU, into which the kernel writes perf events' records.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::{EventTarget, PerfEvent, Settings};
use crate::formats::perf::{Body, Header, Layout, Record};
use crate::pipeline::Time;

const SMALLEST_RING_BYTES: usize = 16 << 10;

struct Ring {
    /// One page of `perf_event_mmap_page`, then the data.
    map: MmapRaw,
    /// A dummy event that owns the ring, so that the ring outlives the events that write to it.
    owner: PerfEvent,
}

#[derive(Default)]
pub(crate) struct Rings {
    by_cpu: BTreeMap<u32, Ring>,
    /// The size of each one's data.
    pub bytes: usize,
    /// A reader that polls is woken whenever so many bytes have been written.
    wake_after: u32,
    /// Holds a record that wraps around a ring's end.
    joined: Vec<u8>,
}

impl Rings {
    /// Rings of `bytes`, a power of two, or as near to it as the limit on locked memory allows.
    /// A reader that polls is woken whenever `wake_after` of a ring's size has been written.
    pub(crate) fn new(cpus: &[u32], mut bytes: usize, wake_after: fn(usize) -> usize) -> io::Result<Self> {
        loop {
            let mut rings = Self { bytes, wake_after: wake_after(bytes) as u32, ..Self::default() };
            match rings.cover(cpus) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory && bytes > SMALLEST_RING_BYTES => {
                    bytes /= 2
                }
                covered => return covered.map(|()| rings),
            }
        }
    }

    /// Adds a ring for each of `cpus` that has none.
    pub(crate) fn cover(&mut self, cpus: &[u32]) -> io::Result<()> {
        for &cpu in cpus {
            let Entry::Vacant(entry) = self.by_cpu.entry(cpu) else { continue };
            let target = EventTarget::Thread(std::process::id());
            let owner = PerfEvent::open(Settings::ring_owner(self.wake_after), target, cpu)?;
            let map = MmapOptions::new().len(rustix::param::page_size() + self.bytes).map_raw(&owner.as_fd());
            let advice = "raise `ulimit -l` or kernel.perf_event_mlock_kb";
            let text = |error| format!("no memory for a ring buffer ({error}); {advice}");
            let map = map.map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, text(error)))?;
            entry.insert(Ring { map, owner });
        }
        Ok(())
    }

    /// Opens and enables an event on `target` for each ring. A thread that has ended gets none, nor does a
    /// CPU that is offline.
    pub(crate) fn open(&self, settings: Settings, target: EventTarget<'_>) -> io::Result<Vec<PerfEvent>> {
        let open = |(cpu, ring): (&u32, &Ring)| {
            let event = PerfEvent::open(settings, target, *cpu)?;
            event.write_to(ring.owner.as_fd())?;
            event.enabled()
        };
        let is_offline =
            |it: &io::Result<_>| it.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::ENODEV));
        match self.by_cpu.iter().map(open).filter(|it| !is_offline(it)).collect::<io::Result<_>>() {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(Vec::new()),
            result => result,
        }
    }

    pub(crate) fn owner(&self, cpu: u32) -> Option<BorrowedFd<'_>> {
        self.by_cpu.get(&cpu).map(|ring| ring.owner.as_fd())
    }

    /// What to poll.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.by_cpu.values().map(|ring| ring.owner.as_fd())
    }

    /// Visits every record that has been written by now.
    pub(crate) fn drain(&mut self, layout: &Layout, mut visit: impl FnMut(Time, Body<'_>)) {
        for Ring { map, .. } in self.by_cpu.values() {
            let control = map.as_mut_ptr().cast::<perf_event_mmap_page>();
            // SAFETY: the mapping begins with this page, whose two words the kernel shares atomically.
            let [head, tail] = unsafe {
                [&raw mut (*control).data_head, &raw mut (*control).data_tail]
                    .map(|it| AtomicU64::from_ptr(it))
            };
            let (end, mut position) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
            // The written bytes from `position` on, up to the end of the ring.
            let written = |position: u64| {
                let start = position as usize % self.bytes;
                let length = (self.bytes - start).min((end - position) as usize);
                // SAFETY: this is within the mapping, and the kernel leaves it alone until the tail passes it.
                unsafe {
                    std::slice::from_raw_parts(map.as_ptr().add(map.len() - self.bytes + start), length)
                }
            };
            while let Some(header) = Header::parse(written(position), layout.big_endian)
                && (Header::BYTES as u64..=end - position).contains(&(header.size as u64))
            {
                let first = written(position);
                let bytes = first.get(..header.size).unwrap_or_else(|| {
                    self.joined.clear();
                    self.joined.extend(first);
                    self.joined.extend(&written(position + first.len() as u64)[..header.size - first.len()]);
                    &self.joined
                });
                if let Some(record) = Record::parse(header, &bytes[Header::BYTES..], layout) {
                    visit(Time(record.time.unwrap_or_default()), record.body);
                }
                position += header.size as u64;
                tail.store(position, Ordering::Release);
            }
        }
    }
}
