//! Puts samples together from their records in the ring.

use std::num::NonZeroUsize;

use bytemuck::Pod;
use lru::LruCache;
use rustc_hash::FxHashMap;

use super::label;
use super::layout::{self, Piece, Sample};
use super::machine::registers;
use crate::linux::memory::read_exactly;
use crate::pipeline::{
    Coroutine, Labels, MemoryRange, RawSample, RuntimeAddress, Snapshot, Stack, Task, Time, ViewId,
};
use crate::runtimes::BpfRecord;
use crate::sources::live::runtimes::{RecordReader, RuntimeTable};
use crate::sources::live::sampling::stackless;

/// A deep stack comes in pieces with fixed bounds, of which the outer ones seldom change. Pieces
/// from this size on are remembered, and shared between samples: rustc has 600 KB under `main`.
const LARGE_PIECE_BYTES: usize = 4 << 10;
const REMEMBERED_PIECES: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// A piece is forgotten once no sample has had it for this long.
const REMEMBERED_NANOSECONDS: u64 = 1_000_000_000;

#[derive(Default)]
struct Parts {
    memory: Vec<MemoryRange>,
    kernel: Vec<RuntimeAddress>,
    coroutine: Option<Coroutine>,
    goroutine: Option<u64>,
    of_runtime: Vec<BpfRecord>,
    notes: Vec<u8>,
    labels: Labels,
}

/// A sample with all its pieces. Each BPF object gives `category` and `payload` a meaning of its own.
pub(crate) struct RingSample {
    pub time: Time,
    pub task: Task,
    pub category: u32,
    pub payload: [u64; 6],
    sample: RawSample,
}

impl RingSample {
    pub(crate) fn into_sample(self, view: ViewId, values: &[i64]) -> RawSample {
        RawSample { view, values: values.into(), ..self.sample }
    }
}

pub(crate) struct Assembler {
    /// By thread, each of which writes one sample at a time. `pieces` counts down.
    unfinished: FxHashMap<u32, (Sample, Parts)>,
    /// By pid and address, each with the time of its last use.
    remembered: LruCache<(u32, u64), (MemoryRange, Time)>,
    /// The time of the latest sample that was begun.
    pub latest: Time,
    runtimes: RecordReader,
}

impl Assembler {
    pub(crate) fn new(runtimes: RuntimeTable) -> Self {
        Self {
            unfinished: FxHashMap::default(),
            remembered: LruCache::new(REMEMBERED_PIECES),
            latest: Time(0),
            runtimes: RecordReader::new(runtimes),
        }
    }

    /// Takes a record in, and returns the sample that it completes.
    pub(crate) fn add(&mut self, record: &[u8]) -> Option<RingSample> {
        let ([kind, writer], _) = split::<[u32; 2]>(record)?;
        let (sample, parts) = if kind == layout::RECORD_SAMPLE {
            (split::<Sample>(record)?.0, Parts::default())
        } else {
            let (piece, bytes) = split::<Piece>(record)?;
            let ((mut sample, mut parts), bytes) =
                (self.unfinished.remove(&writer)?, bytes.get(..piece.length as usize)?);
            match kind {
                layout::RECORD_PIECE => parts.memory.push(self.range(sample.pid, piece.address, bytes)),
                layout::RECORD_KERNEL_STACK => parts.kernel.extend(kernel_frames(bytes)),
                layout::RECORD_COROUTINE => {
                    parts.coroutine = Some(Coroutine::from_words(split(bytes)?.0));
                    parts.goroutine = Some(piece.address).filter(|it| *it != 0);
                }
                layout::RECORD_NOTE => parts.notes.extend(bytes),
                layout::RECORD_LABEL => {
                    let memory = |address, bytes: &mut [u8]| read_exactly(sample.pid, address, bytes);
                    parts.labels.extend(label::read(bytes, &memory));
                }
                _ => parts.of_runtime.push(BpfRecord {
                    kind: kind.checked_sub(layout::RECORD_RUNTIME)?,
                    data: MemoryRange::new(RuntimeAddress(piece.address), bytes.into()),
                }),
            }
            sample.pieces -= 1;
            (sample, parts)
        };
        self.latest = self.latest.max(Time(sample.time));
        if sample.pieces > 0 {
            self.unfinished.insert(writer, (sample, parts));
            return None;
        }
        let Sample { cpu, category, payload, pid, tid, .. } = sample;
        let (time, task) = (Time(sample.time), Task { pid, tid });
        let mut whole = RawSample {
            cpu: Some(cpu),
            goroutine: parts.goroutine,
            kernel: parts.kernel,
            bpf_notes: parts.notes,
            program_labels: parts.labels,
            ..stackless(ViewId(0), time, task, &[])
        };
        if sample.has_registers != 0 {
            let snapshot = Snapshot::new(registers(&sample.registers), parts.memory);
            whole.stack = Stack::Raw(Box::new(snapshot.with_coroutine(parts.coroutine)));
        }
        self.runtimes.read(pid, time, &parts.of_runtime).into_iter().for_each(|it| it.add_to(&mut whole));
        Some(RingSample { time, task, category, payload, sample: whole })
    }

    pub(crate) fn earliest_unfinished(&self) -> Option<Time> {
        self.unfinished.values().map(|(sample, _)| Time(sample.time)).min()
    }

    fn range(&mut self, pid: u32, address: u64, bytes: &[u8]) -> MemoryRange {
        let copy = || MemoryRange::new(RuntimeAddress(address), bytes.to_vec());
        if bytes.len() < LARGE_PIECE_BYTES {
            return copy();
        }
        let oldest = Time(self.latest.0.saturating_sub(REMEMBERED_NANOSECONDS));
        while self.remembered.peek_lru().is_some_and(|(_, (_, used))| *used < oldest) {
            self.remembered.pop_lru();
        }
        let (range, used) = self.remembered.get_or_insert_mut((pid, address), || (copy(), oldest));
        *used = self.latest;
        if range.bytes() != bytes {
            *range = copy();
        }
        range.clone()
    }
}

/// The structure that a record begins with, and the rest.
pub(crate) fn split<T: Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = record.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

pub(crate) fn kernel_frames(bytes: &[u8]) -> Vec<RuntimeAddress> {
    bytes.as_chunks().0.iter().map(|word| RuntimeAddress(u64::from_ne_bytes(*word))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(writer: u32, time: u64, pieces: u32) -> Vec<u8> {
        let sample = Sample {
            kind: layout::RECORD_SAMPLE,
            writer,
            time,
            pieces,
            has_registers: 1,
            ..bytemuck::Zeroable::zeroed()
        };

        bytemuck::bytes_of(&sample).to_vec()
    }

    fn piece(writer: u32, address: u64, bytes: &[u8]) -> Vec<u8> {
        let head = Piece { kind: layout::RECORD_PIECE, writer, address, length: bytes.len() as u64 };
        [bytemuck::bytes_of(&head), bytes, b"unused room"].concat()
    }

    fn ranges(sample: Option<RingSample>) -> Vec<MemoryRange> {
        let Stack::Raw(snapshot) = sample.unwrap().sample.stack else { panic!("no snapshot") };
        snapshot.memory().to_vec()
    }

    fn range(address: u64, bytes: &[u8]) -> MemoryRange {
        MemoryRange::new(RuntimeAddress(address), bytes.to_vec())
    }

    #[test]
    fn the_pieces_of_two_threads_may_interleave() {
        let mut assembler = Assembler::new(RuntimeTable::default());
        for record in [begin(0, 5, 2), piece(0, 100, b"ab"), begin(1, 6, 1)] {
            assert!(assembler.add(&record).is_none());
        }
        assert_eq!(ranges(assembler.add(&piece(1, 100, b"xy"))), [range(100, b"xy")]);
        assert_eq!(assembler.earliest_unfinished(), Some(Time(5)));
        assert_eq!(ranges(assembler.add(&piece(0, 200, b"ef"))), [range(100, b"ab"), range(200, b"ef")]);
    }

    #[test]
    fn a_large_piece_is_shared_only_while_it_stays_the_same_and_in_use() {
        let mut assembler = Assembler::new(RuntimeTable::default());
        let [first, same, changed, late] = [(1, 0), (1, 1), (2, 2), (2, 4)].map(|(byte, seconds)| {
            assembler.add(&begin(0, seconds * 1_000_000_000, 1));
            ranges(assembler.add(&piece(0, 4096, &[byte; LARGE_PIECE_BYTES]))).remove(0)
        });
        assert!(first.is_shared_with(&same) && !changed.is_shared_with(&late));
        assert_eq!((first.bytes()[0], changed.bytes()[0]), (1, 2));
    }
}
