//! A snapshot as its difference from an earlier one. Consecutive stacks of a thread share their
//! outer frames, byte for byte and at the same addresses.

use super::{ReelError, wire};
use crate::pipeline::{Arch, Coroutine, MAX_STACK_BYTES, MemoryRange, Registers, RuntimeAddress, Snapshot};

const WORD: usize = 8;
/// Fewer equal words than this cost more as a run than as literals.
const MIN_COPY_WORDS: usize = 2;

/// The last of `base`'s ranges that begins at or before `address`.
fn range_at(base: Option<&Snapshot>, address: u64) -> Option<&MemoryRange> {
    let ranges = base?.memory();
    ranges[..ranges.partition_point(|range| range.start().0 <= address)].last()
}

/// What `base` holds from `address` to the end of that range.
fn held_at(base: Option<&Snapshot>, address: u64) -> &[u8] {
    let range = range_at(base, address);
    range.and_then(|it| it.bytes().get(usize::try_from(address - it.start().0).ok()?..)).unwrap_or_default()
}

fn register_in(base: Option<&Snapshot>, number: u16) -> u64 {
    base.and_then(|base| base.registers().get(number)).unwrap_or(0)
}

fn equal_words(new: &[u8], old: &[u8]) -> usize {
    let words = new.as_chunks::<WORD>().0.iter().zip(old.as_chunks::<WORD>().0);
    words.take_while(|(new, old)| new == old).count()
}

pub(super) fn encode(snapshot: &Snapshot, base: Option<&Snapshot>, slot: u32) -> wire::Snapshot {
    let registers = snapshot.registers();
    let mut delta = wire::Snapshot {
        slot,
        machine: registers.arch().elf_machine(),
        pc: registers.pc().0,
        coroutine: snapshot.coroutine.into_iter().flat_map(Coroutine::words).collect(),
        after_call: snapshot.is_after_call,
        ..wire::Snapshot::default()
    };
    for (number, value) in registers.iter() {
        delta.known |= 1 << number;
        delta.registers.push(value ^ register_in(base, number));
    }
    for range in snapshot.memory() {
        let (start, bytes) = (range.start(), range.bytes());
        delta.ranges.extend([start.0, bytes.len() as u64]);
        if range_at(base, start.0).is_some_and(|old| old.is_shared_with(range)) {
            delta.runs.extend([0, bytes.len() as u32]);
            continue;
        }
        let (mut literal_start, mut at, mut old) = (0, 0, &[][..]);
        while at < bytes.len() {
            if old.is_empty() {
                old = held_at(base, start.0.wrapping_add(at as u64));
            }
            let words = equal_words(&bytes[at..], old);
            old = old.get(words.max(1) * WORD..).unwrap_or_default();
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
    let arch = Arch::of_elf_machine(delta.machine);
    let mut registers = Registers::new(arch, RuntimeAddress(delta.pc));
    let mut values = delta.registers.iter();
    for number in (0..Registers::COUNT as u16).filter(|number| delta.known >> number & 1 == 1) {
        registers.set(number, values.next()? ^ register_in(base, number));
    }

    let (mut runs, mut literal) = (delta.runs.as_chunks().0.iter().peekable(), delta.literal.as_slice());
    let memory = ranges.iter().map(|&[start, length]| {
        if let Some(old) = range_at(base, start)
            && (old.start().0, old.bytes().len() as u64) == (start, length)
            && runs.next_if(|run| **run == [0, length as u32]).is_some()
        {
            return Some(old.clone());
        }
        let mut bytes = Vec::with_capacity(length as usize);
        while bytes.len() < length as usize {
            let [fresh, copied] = runs.next()?.map(|length| length as usize);
            if bytes.len() + fresh + copied > length as usize {
                return None;
            }
            bytes.extend_from_slice(literal.split_off(..fresh)?);
            bytes.extend_from_slice(held_at(base, start.wrapping_add(bytes.len() as u64)).get(..copied)?);
        }
        Some(MemoryRange::new(RuntimeAddress(start), bytes))
    });
    let coroutine = delta.coroutine.first_chunk().copied().map(Coroutine::from_words);
    let snapshot = Snapshot::new(registers, memory.collect::<Option<_>>()?);
    Some(snapshot.with_coroutine(coroutine).after_call(delta.after_call))
}
