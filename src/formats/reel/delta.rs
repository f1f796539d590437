//! A snapshot as its difference from an earlier one. Consecutive stacks of a thread share their
//! outer frames, byte for byte and at the same addresses.

use super::{ReelError, wire};
use crate::pipeline::{Arch, MAX_STACK_BYTES, MemoryRange, Registers, RuntimeAddress, Snapshot};

const WORD: usize = 8;
/// Fewer equal words than this cost more as a run than as literals.
const MIN_COPY_WORDS: usize = 2;

/// What `base` holds from `address` to the end of that range.
fn held_at(base: Option<&Snapshot>, address: u64) -> &[u8] {
    let ranges = base.map_or(&[][..], Snapshot::memory);
    let range = ranges[..ranges.partition_point(|range| range.start.0 <= address)].last();
    range
        .and_then(|range| range.bytes.get(usize::try_from(address - range.start.0).ok()?..))
        .unwrap_or_default()
}

fn register_in(base: Option<&Snapshot>, number: u16) -> u64 {
    base.and_then(|base| base.registers().get(number)).unwrap_or(0)
}

fn equal_words(new: &[u8], old: &[u8]) -> usize {
    new.as_chunks::<WORD>()
        .0
        .iter()
        .zip(old.as_chunks::<WORD>().0)
        .take_while(|(new, old)| new == old)
        .count()
}

pub(super) fn encode(snapshot: &Snapshot, base: Option<&Snapshot>, slot: u32) -> wire::Snapshot {
    let registers = snapshot.registers();
    let mut delta = wire::Snapshot {
        slot,
        machine: match registers.arch() {
            Arch::X86_64 => object::elf::EM_X86_64.into(),
            Arch::Other => 0,
        },
        pc: registers.pc().0,
        ..wire::Snapshot::default()
    };
    for (number, value) in registers.iter() {
        delta.known |= 1 << number;
        delta.registers.push(value ^ register_in(base, number));
    }
    for MemoryRange { start, bytes } in snapshot.memory() {
        delta.ranges.extend([start.0, bytes.len() as u64]);
        let (mut literal_start, mut at) = (0, 0);
        while at < bytes.len() {
            let words = equal_words(&bytes[at..], held_at(base, start.0.wrapping_add(at as u64)));
            if words < MIN_COPY_WORDS {
                at += WORD;
                continue;
            }
            delta.literal.extend_from_slice(&bytes[literal_start..at]);
            delta.runs.extend([(at - literal_start) as u32, (words * WORD) as u32]);
            at += words * WORD;
            literal_start = at;
        }
        if literal_start < bytes.len() {
            delta.literal.extend_from_slice(&bytes[literal_start..]);
            delta.runs.extend([(bytes.len() - literal_start) as u32, 0]);
        }
    }
    delta
}

pub(super) fn decode(delta: &wire::Snapshot, base: Option<&Snapshot>) -> Result<Snapshot, ReelError> {
    let (ranges, _) = delta.ranges.as_chunks();
    if ranges.iter().fold(0u64, |sum, [_, length]| sum.saturating_add(*length)) > MAX_STACK_BYTES as u64 {
        return Err(ReelError::Invalid("a sample's memory is over the limit of 16 MiB"));
    }
    apply(delta, ranges, base).ok_or(ReelError::Invalid("a sample's memory does not add up"))
}

fn apply(delta: &wire::Snapshot, ranges: &[[u64; 2]], base: Option<&Snapshot>) -> Option<Snapshot> {
    let is_x86_64 = delta.machine == u32::from(object::elf::EM_X86_64);
    let arch = if is_x86_64 { Arch::X86_64 } else { Arch::Other };
    let mut registers = Registers::new(arch, RuntimeAddress(delta.pc));
    let mut values = delta.registers.iter();
    for number in (0..Registers::COUNT as u16).filter(|number| delta.known >> number & 1 == 1) {
        registers.set(number, values.next()? ^ register_in(base, number));
    }

    let (mut runs, mut literal) = (delta.runs.as_chunks().0.iter(), delta.literal.as_slice());
    let memory = ranges.iter().map(|&[start, length]| {
        let mut bytes = Vec::with_capacity(length as usize);
        while bytes.len() < length as usize {
            let [fresh, copied] = runs.next()?.map(|length| length as usize);
            if bytes.len() + fresh + copied > length as usize {
                return None;
            }
            bytes.extend_from_slice(literal.split_off(..fresh)?);
            bytes.extend_from_slice(held_at(base, start.wrapping_add(bytes.len() as u64)).get(..copied)?);
        }
        Some(MemoryRange { start: RuntimeAddress(start), bytes })
    });
    Some(Snapshot::new(registers, memory.collect::<Option<_>>()?))
}
