//! Puts samples together from their records in the ring.

use bytemuck::Pod;
use rustc_hash::FxHashMap;

use super::layout::{self, Piece, Sample};
use crate::pipeline::{Arch, MemoryRange, RawSample, Registers, RuntimeAddress, Snapshot, Stack, Task, Time};
use crate::sources::live::cpu_sample;

#[derive(Default)]
pub(super) struct Assembler {
    /// By CPU, each of which writes one sample at a time. `pieces` counts down.
    unfinished: FxHashMap<u32, (Sample, Vec<MemoryRange>)>,
    /// The time of the latest sample that was begun.
    pub latest: Time,
}

fn split<T: Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = record.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

impl Assembler {
    /// Takes a record in, and returns the sample that it completes.
    pub(super) fn add(&mut self, record: &[u8]) -> Option<RawSample> {
        let ([kind, cpu], _) = split::<[u32; 2]>(record)?;
        let (sample, mut memory) = match kind {
            layout::RECORD_SAMPLE => (split::<Sample>(record)?.0, Vec::new()),
            layout::RECORD_PIECE => {
                let (piece, bytes) = split::<Piece>(record)?;
                let (mut sample, mut memory) = self.unfinished.remove(&cpu)?;
                append(&mut memory, piece.address, bytes.get(..piece.length as usize)?);
                sample.pieces -= 1;
                (sample, memory)
            }
            _ => return None,
        };
        self.latest = self.latest.max(Time(sample.time));
        if sample.pieces > 0 {
            self.unfinished.insert(cpu, (sample, memory));
            return None;
        }
        // A signal stack can lie within the stack that was interrupted.
        memory.sort_by_key(|range| range.start);
        memory.dedup_by(|later, earlier| {
            let overlaps = later.start.0 < earlier.start.0 + earlier.bytes.len() as u64;
            if overlaps {
                let known = earlier.bytes.len() - (later.start.0 - earlier.start.0) as usize;
                earlier.bytes.extend(later.bytes.get(known..).unwrap_or_default());
            }
            overlaps
        });
        let task = Task { pid: sample.pid, tid: sample.tid };
        Some(cpu_sample(Time(sample.time), task, cpu, sample.period, stack(&sample, memory)))
    }

    pub(super) fn earliest_unfinished(&self) -> Option<Time> {
        self.unfinished.values().map(|(sample, _)| Time(sample.time)).min()
    }
}

fn append(memory: &mut Vec<MemoryRange>, address: u64, bytes: &[u8]) {
    match memory.last_mut() {
        Some(last) if last.start.0 + last.bytes.len() as u64 == address => {
            last.bytes.extend_from_slice(bytes)
        }
        _ => memory.push(MemoryRange { start: RuntimeAddress(address), bytes: bytes.to_vec() }),
    }
}

fn stack(sample: &Sample, memory: Vec<MemoryRange>) -> Stack {
    if sample.has_registers == 0 {
        return Stack::Absent;
    }
    let saved = &sample.registers;
    let arch = if saved[layout::CS] as u16 == layout::USER_CODE_64 { Arch::X86_64 } else { Arch::Other };
    let mut registers = Registers::new(arch, RuntimeAddress(saved[layout::IP]));
    if arch == Arch::X86_64 {
        for (index, number) in layout::GENERAL_REGISTERS.into_iter().enumerate().chain([layout::SP]) {
            registers.set(number, saved[index]);
        }
    }
    Stack::Raw(Box::new(Snapshot::new(registers, memory)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(cpu: u32, time: u64, pieces: u32) -> Vec<u8> {
        let mut sample =
            Sample { kind: layout::RECORD_SAMPLE, cpu, time, pieces, has_registers: 1, ..Sample::default() };
        sample.registers[layout::CS] = layout::USER_CODE_64.into();
        bytemuck::bytes_of(&sample).to_vec()
    }

    fn piece(cpu: u32, address: u64, bytes: &[u8]) -> Vec<u8> {
        let head = Piece { kind: layout::RECORD_PIECE, cpu, address, length: bytes.len() as u64 };
        [bytemuck::bytes_of(&head), bytes, b"unused room"].concat()
    }

    fn ranges(sample: Option<RawSample>) -> Vec<(u64, Vec<u8>)> {
        let Stack::Raw(snapshot) = sample.unwrap().stack else { panic!("no snapshot") };
        snapshot.memory().iter().map(|range| (range.start.0, range.bytes.clone())).collect()
    }

    #[test]
    fn pieces_of_two_cpus_interleave_and_gaps_stay_gaps() {
        let mut assembler = Assembler::default();
        for record in [begin(0, 5, 3), piece(0, 100, b"ab"), begin(1, 6, 1), piece(0, 102, b"cd")] {
            assert!(assembler.add(&record).is_none());
        }
        assert_eq!(ranges(assembler.add(&piece(1, 100, b"xy"))), [(100, b"xy".to_vec())]);
        assert_eq!(assembler.earliest_unfinished(), Some(Time(5)));
        let expected = [(100, b"abcd".to_vec()), (200, b"ef".to_vec())];
        assert_eq!(ranges(assembler.add(&piece(0, 200, b"ef"))), expected);
    }

    #[test]
    fn a_signal_stack_within_the_interrupted_one_is_merged_into_it() {
        let mut assembler = Assembler::default();
        assembler.add(&begin(0, 5, 2));
        assembler.add(&piece(0, 102, b"cdef"));
        assert_eq!(ranges(assembler.add(&piece(0, 100, b"abcd"))), [(100, b"abcdef".to_vec())]);
    }
}
