//! Reads memory that may hold anything as a process of Node.js, and bytes as each of V8's tables.

use std::sync::Arc;

use super::build::V8Build;
use super::chunks::Chunks;
use super::function::Functions;
use super::heap::{Heap, Object};
use super::layout::LAYOUTS;
use super::reader::Reader;
use super::source_map::SourceMap;
use super::{positions, translation};
use crate::pipeline::{Arch, MemoryRange, Registers, RuntimeAddress, Snapshot, Time};

/// Where the memory begins. It goes on for ever, by repeating.
const BASE: u64 = 1 << 24;
/// From here on lies a map for each type, every 16 bytes.
const MAPS: u64 = 1 << 40;

/// Random bytes would never be a pointer, so each pair of them says what one word is.
fn word([sort, value]: [u8; 2]) -> u64 {
    let value = u64::from(value);
    match sort % 8 {
        0 => value % 16,
        1 => (value % 64) << 32,
        2 | 3 => MAPS + 16 * if value < 128 { value % 16 } else { 128 + value % 8 } + 1,
        4 => (value ^ u64::from(sort)).wrapping_mul(0x0101_0101_0101_0101),
        5 => BASE + 8 * value,
        _ => BASE + 8 * value + 1,
    }
}

/// The first byte picks the version. The rest is the stack, BPF's notes and the heap at once.
pub fn v8(input: &[u8]) {
    let Some((version, rest)) = input.split_first() else { return };
    let build = V8Build::made_up(LAYOUTS[usize::from(*version) % LAYOUTS.len()].1);
    if let Ok(map) = SourceMap::parse(rest, "/a/b.js.map") {
        assert!(map.source((0, 9)).is_none_or(|(_, line)| line > 0));
        map.name((0, 9));
    }
    positions::source_positions(rest, build.layout.position_flag_bits);
    positions::bytecode_offsets(&rest[..rest.len() / 2], rest, &build.bytecode_sizes);
    translation::frames(&build.layout, rest, usize::from(version >> 4));

    let words: Vec<_> = rest.as_chunks().0.iter().flat_map(|pair| word(*pair).to_le_bytes()).collect();
    let memory = |address: u64, bytes: &mut [u8]| {
        if let Some(offset) = address.checked_sub(MAPS).filter(|_| bytes.len() == 4) {
            bytes.copy_from_slice(&((offset / 16) as u32).to_le_bytes());
            return Some(());
        }
        let start =
            address.checked_sub(BASE)?.checked_rem(words.len() as u64).filter(|_| bytes.len() <= 4096)?;
        bytes
            .iter_mut()
            .zip(words[start as usize..].iter().chain(words.iter().cycle()))
            .for_each(|(to, from)| *to = *from);
        Some(())
    };
    let (heap, mut functions) = (Heap::new(&build, &memory, Time(0)), Functions::default());
    for object in (0..64).filter_map(|index| Object::of(BASE + 8 * index + 1)) {
        assert!(heap.text(object, 100).is_none_or(|text| text.chars().count() <= 100));
        functions.scripts.get(&heap, object);
        functions.current(&heap, object);
    }
    Chunks::default().contains(&memory, BASE + 4096 * u64::from(*version));
    let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(BASE + 256 + u64::from(*version)));
    registers.set(Arch::X86_64.stack_pointer(), BASE);
    registers.set(Arch::X86_64.frame_pointer(), BASE + 64);
    let stack = Snapshot::new(registers, vec![MemoryRange::new(RuntimeAddress(BASE), words.clone())]);
    let mut reader = Reader::new(Arc::new(build), 0);
    for notes in [&[][..], &words] {
        assert!(reader.read(&memory, &stack, notes, [Time(0), Time(1)]).len() <= 2 + words.len() / 8);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_memory_is_read_to_an_end() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let mut input = vec![0; random.usize(..800)];
            random.fill(&mut input);
            super::v8(&input);
        }
    }
}
