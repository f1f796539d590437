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
use crate::pipeline::{
    Arch, MemoryRange, RawSample, Registers, RuntimeAddress, Snapshot, Stack, Time, ViewId,
};
use crate::runtimes::made_up::{BASE, repeating};
use crate::runtimes::{Instance, Memory};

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
        (bytes.len() <= 4096).then(|| repeating(&words).read(address, bytes))?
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
        let mut sample = RawSample::new(ViewId(0), Time(0), &[1], Stack::Raw(Box::new(stack.clone())));
        (sample.cpu, sample.bpf_notes) = (Some(0), notes.to_vec());
        reader.complete(&memory, Time(1), None, &mut sample);
        let walked = sample.managed.as_ref().and_then(|it| it.walked.as_ref());
        assert!(walked.is_some_and(|it| it.frames().len() <= 2 + words.len() / 8));
    }
}
