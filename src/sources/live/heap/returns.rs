//! Finds the `ret` instructions at which a function ends, and steps from one to its caller.
//!
//! A probe in the middle of an instruction would corrupt the target. So the code is never decoded in a straight
//! line, but only along the jumps that it can take from its entry, tail calls among them.

use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::formats::elf::Elf;
use crate::pipeline::{Arch, ElfAddress, Registers, RuntimeAddress, Snapshot};

const MAX_INSTRUCTIONS: usize = 8192;
/// Each probe takes a descriptor, and tens of milliseconds to remove.
const MAX_RETURNS: usize = 32;
/// No instruction is longer.
const WINDOW: u64 = 16;

/// Where the code can go from one instruction.
#[derive(Default)]
struct Step {
    is_return: bool,
    next: Option<u64>,
    target: Option<u64>,
    /// The word that it jumps through, as an entry of the PLT does.
    slot: Option<u64>,
}

fn step_x86_64(bytes: &[u8], at: u64) -> Step {
    // Zeros would decode, but they are padding after a call that does not return.
    if bytes.starts_with(&[0, 0]) {
        return Step::default();
    }
    let instruction = Decoder::with_ip(64, bytes, at, DecoderOptions::NONE).decode();
    let (next, target) = (Some(instruction.next_ip()), Some(instruction.near_branch_target()));
    match instruction.flow_control() {
        FlowControl::Return => Step { is_return: true, ..Step::default() },
        FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => Step { next, ..Step::default() },
        FlowControl::ConditionalBranch => Step { next, target, ..Step::default() },
        FlowControl::UnconditionalBranch => Step { target, ..Step::default() },
        FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
            Step { slot: Some(instruction.ip_rel_memory_address()), ..Step::default() }
        }
        _ => Step::default(),
    }
}

fn step_aarch64(bytes: &[u8], at: u64) -> Step {
    let Some(word) = bytes.first_chunk().copied().map(u32::from_le_bytes) else { return Step::default() };
    let next = Some(at.wrapping_add(4));
    let target = |low: u32, bits: u32| {
        let words = (word << (32 - low - bits)) as i32 >> (32 - bits);
        Some(at.wrapping_add_signed(4 * i64::from(words)))
    };
    match word {
        0xd65f_03c0 => Step { is_return: true, ..Step::default() },
        // b
        _ if word >> 26 == 0b000101 => Step { target: target(0, 26), ..Step::default() },
        // b.cond, and cbz or cbnz
        _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0b011010 => {
            Step { next, target: target(5, 19), ..Step::default() }
        }
        // tbz or tbnz
        _ if word >> 25 & 0x3f == 0b011011 => Step { next, target: target(5, 14), ..Step::default() },
        // blr
        _ if word >> 10 == 0xd63f_0000 >> 10 => Step { next, ..Step::default() },
        // Any other branch to a register, brk, and udf.
        _ if word >> 25 == 0b1101011 || word >> 21 == 0xd420_0000 >> 21 || word >> 16 == 0 => Step::default(),
        _ => Step { next, ..Step::default() },
    }
}

/// The positions of the returns that the code at `entry` can reach, those on its straight path first. `resolve`
/// gives the function that a slot of the GOT leads to.
fn follow(
    arch: Arch,
    entry: u64,
    code: impl Fn(u64) -> Option<Vec<u8>>,
    resolve: impl Fn(u64) -> Option<u64>,
) -> Vec<u64> {
    let step = if arch == Arch::Aarch64 { step_aarch64 } else { step_x86_64 };
    let (mut seen, mut pending, mut returns) = (BTreeSet::new(), vec![entry], Vec::new());
    while seen.len() < MAX_INSTRUCTIONS
        && returns.len() < MAX_RETURNS
        && let Some(at) = pending.pop()
    {
        if let Some(bytes) = seen.insert(at).then(|| code(at)).flatten() {
            let Step { is_return, next, target, slot } = step(&bytes, at);
            returns.extend(is_return.then_some(at));
            pending.extend(target.or_else(|| resolve(slot?)).into_iter().chain(next));
        }
    }
    returns
}

/// The returns of the function at `entry`.
pub(super) fn reachable(file: &Elf, entry: ElfAddress) -> Vec<ElfAddress> {
    let code = |at: u64| {
        let segment = file.code.iter().find(|it| at.wrapping_sub(it.address.0) < it.size)?;
        let within = at - segment.address.0;
        let start = segment.offset.0.checked_add(within)?;
        let end = start.checked_add(WINDOW.min(segment.size - within))?;
        Some((*file.contents.read(start..end).ok()?).as_ref().to_vec())
    };
    let resolve = |slot| file.own_function_in_slot(ElfAddress(slot)).map(|it| it.0);
    follow(file.arch(), entry.0, code, resolve).into_iter().map(ElfAddress).collect()
}

/// Makes the snapshot of a thread that stands at a `ret` that of its caller.
pub(super) fn step_out(snapshot: &mut Snapshot) {
    const LINK_REGISTER: u16 = 30;
    let (registers, stack_pointer) = (snapshot.registers(), Arch::HOST.stack_pointer());
    let sp = registers.get(stack_pointer).unwrap_or(0);
    let (pc, sp) = match Arch::HOST {
        Arch::Aarch64 => (registers.get(LINK_REGISTER), sp),
        _ => (snapshot.word(sp), sp.wrapping_add(8)),
    };
    let Some(pc) = pc else { return };
    let mut caller = Registers::new(Arch::HOST, RuntimeAddress(pc));
    registers.iter().chain([(stack_pointer, sp)]).for_each(|(number, value)| caller.set(number, value));
    *snapshot = Snapshot::new(caller, snapshot.memory().to_vec());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn returns(arch: Arch, code: &[u8]) -> Vec<u64> {
        follow(arch, 0, |at| Some(code.get(at as usize..)?.to_vec()), |slot| (slot == 106).then_some(7))
    }

    #[test]
    fn a_ret_is_found_only_where_the_code_can_go() {
        // je 8; mov eax, 0xc3; ret; jmp 11; a ret that nothing reaches; ret
        assert_eq!(returns(Arch::X86_64, b"\x74\x06\xb8\xc3\0\0\0\xc3\xeb\x01\xc3\xc3"), [7, 11]);
        // jmp [rip + 100]; a ret that nothing reaches; ret
        assert_eq!(returns(Arch::X86_64, b"\xff\x25\x64\0\0\0\xc3\xc3"), [7]);
        // call rax, and then padding
        assert_eq!(returns(Arch::X86_64, b"\xff\xd0\0\0\xc3"), [0; 0]);
        // cbz x0, 8; ret; b 16; a ret that nothing reaches; ret
        let code = [0xb400_0040_u32, 0xd65f_03c0, 0x1400_0002, 0xd65f_03c0, 0xd65f_03c0];
        assert_eq!(returns(Arch::Aarch64, code.map(u32::to_le_bytes).as_flattened()), [4, 16]);
    }
}
