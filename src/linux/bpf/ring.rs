//! Reads a BPF ring buffer, as laid out in <https://docs.kernel.org/bpf/ringbuf.html>.
//!
//! aya's reader maps all of the data twice, which counts twice as resident memory, and it cannot
//! tell an empty ring from one whose next record is still being written.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use aya::maps::MapData;
use memmap2::{MmapOptions, MmapRaw};

/// The kernel maps the data twice in a row. We map only enough of the second copy for a record that wraps.
const MAX_RECORD_BYTES: usize = 32 << 10;

// A record's header: its length with two flags, and a word of the kernel's.
const HEADER_BYTES: usize = 8;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

pub(crate) struct Ring {
    /// One page, which begins with the reader's position.
    consumer: MmapRaw,
    /// One page that begins with the writers' position, and then the data.
    producer: MmapRaw,
    bytes: usize,
    map: MapData,
}

impl Ring {
    pub(crate) fn new(map: MapData, bytes: usize) -> io::Result<Self> {
        let (page, fd) = (rustix::param::page_size(), map.fd().as_fd());
        let consumer = MmapOptions::new().len(page).map_raw(&fd)?;
        let length = page + bytes + MAX_RECORD_BYTES;
        let producer = MmapOptions::new().offset(page as u64).len(length).map_raw_read_only(&fd)?;
        Ok(Self { consumer, producer, bytes, map })
    }

    /// Visits the records that have been begun by now. Returns `false` if it had to stop at one
    /// that is still being written.
    pub(crate) fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        // SAFETY: each mapping begins with an aligned word that the kernel shares atomically.
        let [consumer, producer] =
            [&self.consumer, &self.producer].map(|map| unsafe { &*map.as_ptr().cast::<AtomicU64>() });
        let data = self.producer.len() - MAX_RECORD_BYTES - self.bytes;
        let (mut position, end) = (consumer.load(Ordering::Relaxed), producer.load(Ordering::Acquire));
        while position < end {
            // SAFETY: positions are multiples of 8, so a whole header lies here, within the data.
            let header = unsafe { self.producer.as_ptr().add(data + position as usize % self.bytes) };
            // SAFETY: as above; the kernel clears the busy flag atomically, after the record is written.
            let state = unsafe { &*header.cast::<AtomicU32>() }.load(Ordering::Acquire);
            let length = (state & !(BUSY | DISCARDED)) as usize;
            if state & BUSY != 0 {
                return false;
            }
            if state & DISCARDED == 0 && HEADER_BYTES + length <= MAX_RECORD_BYTES {
                // SAFETY: it ends within the mapping, and stays as it is until the position passes it.
                visit(unsafe { std::slice::from_raw_parts(header.add(HEADER_BYTES), length) });
            }
            position += (HEADER_BYTES + length).next_multiple_of(8) as u64;
            consumer.store(position, Ordering::Release);
        }
        true
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}
