//! The unwinder, on any tables, code, registers and stack.
#![no_main]

use std::sync::Arc;

use arbitrary::Arbitrary;
use stackreel::pipeline::code::*;
use stackreel::pipeline::unwinding::*;
use stackreel::pipeline::*;
use stackreel::unwind::NativeUnwinder;

const CODE: u64 = 0x1000;
const STACK: u64 = 0x7000_0000;

#[derive(Arbitrary, Debug)]
enum Word {
    Code(u8),
    Stack(u8),
    Any(u64),
}

impl Word {
    fn value(&self) -> u64 {
        match self {
            Self::Code(offset) => CODE + u64::from(*offset),
            Self::Stack(index) => STACK + 8 * u64::from(*index),
            Self::Any(value) => *value,
        }
    }
}

#[derive(Arbitrary, Debug)]
struct Input {
    by_frame_pointers: bool,
    is_arm: bool,
    pc: Word,
    entry: Word,
    registers: [Word; 32],
    stack: Vec<Word>,
    /// The start, the length and the instructions of functions' entries.
    functions: Vec<(u8, u8, Vec<u8>)>,
    code: Vec<u8>,
    debug_frame: Vec<u8>,
}

/// A well-formed `.eh_frame` around arbitrary instructions.
fn eh_frame(is_arm: bool, functions: &[(u8, u8, Vec<u8>)]) -> Vec<u8> {
    // No augmentation, factors of 1 and -8, and the rule at a function's first instruction.
    let mut section = b"\x0e\0\0\0\0\0\0\0\x01\0\x01\x78\x10\x0c\x07\x08\x90\x01".to_vec();
    if is_arm {
        section[12..].copy_from_slice(b"\x1e\x0c\x1f\0\0\0");
    }
    for (start, length, instructions) in functions {
        section.extend((20 + instructions.len() as u32).to_le_bytes());
        section.extend((section.len() as u32).to_le_bytes());
        section.extend([CODE + u64::from(*start), u64::from(*length)].map(u64::to_le_bytes).concat());
        section.extend(instructions);
    }
    section
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let module = Module::new("/program", &[], ModuleStorage::Recorded);
    let mut space = AddressSpace::default();
    space.insert(Mapping::new(RuntimeAddress(CODE), 0x1000, FileOffset(0), module.clone()));
    let mut tables = UnwindTables::default();
    tables.segments.push(Segment { offset: FileOffset(0), address: ElfAddress(CODE), size: 0x1000 });
    let arch = if input.is_arm { Arch::Aarch64 } else { Arch::X86_64 };
    tables.arch = arch;
    tables.entry = ElfAddress(input.entry.value());
    tables.eh_frame.bytes = eh_frame(input.is_arm, &input.functions).into();
    tables.debug_frame.bytes = input.debug_frame.into();

    let mut run = Run::new("fuzz", Time(0));
    run.unwind = if input.by_frame_pointers { UnwindMethod::FramePointers } else { UnwindMethod::Dwarf };
    let mut unwinder = NativeUnwinder::default();
    unwinder.observe(&Event::Start(Box::new(run)));
    unwinder.observe(&Event::Answer(Answer::Tables(module.clone(), Some(Arc::new(tables)))));
    unwinder.observe(&Event::Answer(Answer::Code(module, FileOffset(0), input.code.into())));

    let mut registers = Registers::new(arch, RuntimeAddress(input.pc.value()));
    (0..).zip(&input.registers).for_each(|(number, word)| registers.set(number, word.value()));
    let bytes = input.stack.iter().flat_map(|word| word.value().to_le_bytes()).collect();
    let snapshot = Snapshot::new(registers, vec![MemoryRange::new(RuntimeAddress(STACK), bytes)]);
    let mut frames = Vec::new();
    let unwound = unwinder.unwind(&Stack::Raw(Box::new(snapshot)), &space, &mut frames);
    assert!(!matches!(unwound, Unwound::Waiting(_)), "it asked for what it had");
    assert!((1..=MAX_DEPTH + 1).contains(&frames.len()) && frames[0].address.0 == input.pc.value());
});
