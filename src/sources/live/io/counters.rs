//! The sums that the programs keep, read from memory that is shared with them.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use aya::maps::Map;
use memmap2::{MmapOptions, MmapRaw};

use super::layout::{SETS, Sums, WAYS, word};

pub(super) struct Counters {
    sets: Words,
    globals: Words,
}

struct Words(MmapRaw);

impl Words {
    fn new(map: Map, words: usize) -> io::Result<Self> {
        let Map::Array(map) = map else { return Err(io::Error::other("the counters are no array")) };
        MmapOptions::new().len(8 * words).map_raw(&map.fd().as_fd()).map(Self)
    }

    fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page, lasts as long as `self`, and is used only atomically.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }

    /// Reads four sums. The count of calls is read first, since BPF writes it last.
    fn sums(&self, first: usize) -> Sums {
        std::array::from_fn(|index| self.all()[first + index].load(Acquire))
    }
}

impl Counters {
    pub(super) fn new(sets: Map, globals: Map) -> io::Result<Self> {
        Ok(Self {
            sets: Words::new(sets, SETS * word::PER_SET)?,
            globals: Words::new(globals, word::OF_GLOBALS)?,
        })
    }

    /// Has the programs forget the calls in progress, and the times of the last ones.
    pub(super) fn begin_epoch(&self) {
        self.globals.all()[word::EPOCH].fetch_add(1, AcqRel);
    }

    /// The batches that may have grown since this was last asked.
    pub(super) fn grown(&self) -> impl Iterator<Item = usize> {
        let marks = self.globals.all()[word::HAS_GROWN..].iter().enumerate();
        let marks = marks
            .filter(|(_, marks)| marks.load(Acquire) != 0)
            .flat_map(|(index, marks)| (8 * index..).zip(marks.swap(0, AcqRel).to_ne_bytes()));
        marks.filter(|(_, mark)| *mark != 0).flat_map(|(set, _)| set * WAYS..(set + 1) * WAYS)
    }

    /// The sums of the batch with `serial`, or `None` if another batch has replaced it.
    pub(super) fn batch(&self, index: usize, serial: u64) -> Option<Sums> {
        let first = index / WAYS * word::PER_SET + word::FIRST_BATCH + index % WAYS * word::PER_BATCH;
        let sums = self.sets.sums(first + word::SUMS_IN_BATCH);
        (self.sets.all()[first].load(Acquire) == serial).then_some(sums)
    }

    /// The sums of calls for which the ring had no room. Each system call has `OVERFLOWS_PER_CALL`.
    pub(super) fn overflow(&self, index: usize) -> Sums {
        self.globals.sums(word::OVERFLOW + 4 * index)
    }
}
