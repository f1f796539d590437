//! Reads the ring buffers of `c/buffer.h`. A target can overwrite this shared memory
//! at any time, so it is read as atomic words, and every position and length is checked.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::record::{HEAD_BYTES, Record};
use crate::pipeline::{MAX_STACK_BYTES, Time};

const SMALL_RINGS: usize = 256;
const SMALL_RING_BYTES: u64 = 64 << 10;
const RINGS: usize = SMALL_RINGS + 16;

/// The words that the buffer begins with.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Cookie,
    PidNamespace,
    LargeRingBytes,
    StackBytes,
    Interval,
    State,
    Reader,
    Round,
    LostBlocks = 9,
    LostFrees,
    Programs = 13,
    ProgramsSeenInPart,
    AwaitedThread,
}

/// The values of [`Field::State`].
#[derive(Clone, Copy)]
pub(super) enum State {
    Closed,
    Paused,
    Sampling,
}

/// The values of [`Field::Reader`].
#[derive(Clone, Copy)]
pub(super) enum ReaderKind {
    WithPerfEvents,
    WithoutPerfEvents,
    InThisProcess,
}

const FIELDS: usize = 16;
const WORDS_PER_RING: usize = 8;
const FIRST_LAYOUT: usize = FIELDS + RINGS * WORDS_PER_RING;
const LAYOUTS: usize = 16;
const WORDS_PER_LAYOUT: usize = 64;
const HEADER_WORDS: usize = FIRST_LAYOUT + LAYOUTS * WORDS_PER_LAYOUT;

/// About the most that one drain takes. The rest waits where it costs no more memory.
const DRAIN_BYTES: u64 = 2 << 20;

/// A buffer, and the size of its large rings, which is a power of two.
#[derive(Clone, Copy)]
pub(super) struct Rings<'a> {
    pub words: &'a [AtomicU64],
    pub large_ring_bytes: u64,
}

struct Ring<'a> {
    written: &'a AtomicU64,
    read: &'a AtomicU64,
    writer: &'a AtomicU64,
    data: &'a [AtomicU64],
}

/// The words of a whole buffer, or those before `ring`.
fn words_before(ring: usize, large_ring_bytes: u64) -> usize {
    let small = ring.min(SMALL_RINGS) as u64;
    HEADER_WORDS + (small * SMALL_RING_BYTES + (ring as u64 - small) * large_ring_bytes) as usize / 8
}

impl<'a> Rings<'a> {
    pub(super) fn words_for(large_ring_bytes: u64) -> usize {
        words_before(RINGS, large_ring_bytes)
    }

    pub(super) fn word(self, field: Field) -> &'a AtomicU64 {
        &self.words[field as usize]
    }

    pub(super) fn get(self, field: Field) -> u64 {
        self.word(field).load(Acquire)
    }

    pub(super) fn set(self, field: Field, value: u64) {
        self.word(field).store(value, Release);
    }

    fn ring(self, number: usize) -> Ring<'a> {
        let head = &self.words[FIELDS + number * WORDS_PER_RING..];
        let [start, end] = [number, number + 1].map(|it| words_before(it, self.large_ring_bytes));
        Ring { written: &head[0], read: &head[1], writer: &head[2], data: &self.words[start..end] }
    }

    /// Fills the `struct layout` of this `number`, if there is one and `value` fits it.
    pub(super) fn publish_layout(self, number: usize, runtime: &str, value: &[u8]) {
        let word =
            |bytes: &[u8]| u64::from_ne_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        if let Some([name, words @ ..]) =
            self.words[FIRST_LAYOUT..HEADER_WORDS].chunks(WORDS_PER_LAYOUT).nth(number)
            && value.len() <= size_of_val(words)
        {
            words.iter().zip(value.chunks(8)).for_each(|(place, bytes)| place.store(word(bytes), Relaxed));
            name.store(word(runtime.as_bytes()), Release);
        }
    }

    /// Frees the rings of processes that were killed while they wrote.
    pub(super) fn reclaim(self, is_gone: impl Fn(u32) -> bool) {
        for Ring { writer, .. } in (0..RINGS).map(|number| self.ring(number)) {
            let pid = writer.load(Relaxed);
            if pid != 0 && is_gone(pid as u32) {
                let _ = writer.compare_exchange(pid, 0, Release, Relaxed);
            }
        }
    }
}

impl Ring<'_> {
    fn word(&self, position: u64) -> u64 {
        self.data[(position / 8) as usize & (self.data.len() - 1)].load(Relaxed)
    }

    fn copy(&self, position: u64, bytes: &mut [u8]) {
        let (wrapped, first) = self.data.split_at((position / 8) as usize & (self.data.len() - 1));
        for (to, word) in bytes.as_chunks_mut().0.iter_mut().zip(first.iter().chain(wrapped)) {
            *to = word.load(Relaxed).to_ne_bytes();
        }
    }

    /// The record at `position` and its length, if it can be one and ends by `end`.
    fn record(&self, position: u64, end: u64) -> Option<(Record, u64)> {
        let [length, kind]: [u32; 2] = bytemuck::cast(self.word(position));
        let (length, unread) = (u64::from(length), end.wrapping_sub(position));
        let longest = unread.min(HEAD_BYTES + MAX_STACK_BYTES as u64);
        if length % 8 != 0
            || !(HEAD_BYTES..=longest).contains(&length)
            || unread > size_of_val(self.data) as u64
        {
            return None;
        }
        let mut body = vec![0; (length - HEAD_BYTES) as usize];
        self.copy(position.wrapping_add(HEAD_BYTES), &mut body);
        Some((Record::parse(kind, self.word(position.wrapping_add(16)), body), length))
    }
}

pub(super) struct Reader {
    positions: Vec<u64>,
    /// The last drain's result: no later record may be given an earlier time.
    complete: Time,
}

impl Reader {
    /// Skips what the buffer holds already.
    pub(super) fn new(rings: Rings<'_>) -> Self {
        let skip = |Ring { written, read, .. }| {
            let position = written.load(Acquire);
            read.store(position, Release);
            position
        };
        Self { positions: (0..RINGS).map(|number| skip(rings.ring(number))).collect(), complete: Time(0) }
    }

    /// Visits records in the order of their times, and returns the time, at most `now`, before which no
    /// more will come. Those that were published late, or by another clock, are moved into order.
    pub(super) fn drain(
        &mut self,
        rings: Rings<'_>,
        now: Time,
        clock: impl FnOnce() -> Time,
        mut visit: impl FnMut(Time, Record),
    ) -> Time {
        let ends: Vec<_> = (0..RINGS).map(|number| rings.ring(number).written.load(Acquire)).collect();
        let (earliest, latest) = (self.complete, clock().max(self.complete));
        let next = |number: usize, position: u64| {
            let time = || Time(rings.ring(number).word(position.wrapping_add(8)));
            (position != ends[number]).then(|| Reverse((time(), number)))
        };
        let mut fronts: BinaryHeap<_> =
            self.positions.iter().enumerate().filter_map(|it| next(it.0, *it.1)).collect();
        let mut taken = 0;
        while taken < DRAIN_BYTES
            && let Some(Reverse((time, number))) = fronts.pop()
        {
            let (ring, position) = (rings.ring(number), &mut self.positions[number]);
            let rest = ends[number].wrapping_sub(*position);
            let (record, length) = ring.record(*position, ends[number]).unwrap_or((Record::Damaged, rest));
            *position = position.wrapping_add(length);
            ring.read.store(*position, Release);
            taken = length.saturating_add(taken);
            fronts.extend(next(number, *position));
            visit(time.clamp(earliest, latest), record);
        }
        rings.set(Field::Round, rings.get(Field::Round).wrapping_add(1));
        self.complete = fronts.peek().map_or(now, |Reverse((time, _))| now.min(*time)).max(earliest);
        self.complete
    }

    /// Whether the buffer holds more than one drain takes.
    pub(super) fn has_backlog(&self, rings: Rings<'_>) -> bool {
        let unread =
            |(number, read): (usize, &u64)| rings.ring(number).written.load(Acquire).wrapping_sub(*read);
        self.positions.iter().enumerate().map(unread).fold(0, u64::saturating_add) > DRAIN_BYTES
    }
}
