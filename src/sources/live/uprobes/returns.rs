//! Finds the `ret` instructions at which a function ends, and steps from one to its caller.
//!
//! A probe in the middle of an instruction would corrupt the target. So the code is never decoded in a straight
//! line, but only along the jumps that it can take from its entry, tail calls among them.

use std::collections::BTreeSet;

use super::instructions::{Effect, Flow, Indirect, Instruction, MAX_INSTRUCTION_BYTES};
use crate::formats::elf::{Elf, SlotTarget};
use crate::pipeline::{Arch, ElfAddress, Registers, RuntimeAddress, Snapshot};

pub(crate) const MAX_INSTRUCTIONS: usize = 8192;
/// The most instructions that pad the way to an aligned address.
const MAX_PADDING: usize = 64;
/// Each probe takes a descriptor, and tens of milliseconds to remove.
const MAX_RETURNS: usize = 32;

/// The instructions that the code at `entry` can reach, those on its straight path first. `target` says where an
/// instruction may jump.
///
/// Assembly may keep constants right after a call that never returns. So a call is not followed if what comes after
/// it, but for padding, has its address taken.
pub(crate) fn walk(
    entry: u64,
    instruction_at: impl Fn(u64) -> Option<Instruction>,
    target: impl Fn(&Instruction) -> Option<u64>,
) -> Vec<Instruction> {
    let data: BTreeSet<_> = reach(entry, &instruction_at, &target).filter_map(|it| it.data).collect();
    let precedes_data = |call: &Instruction| {
        let past_padding =
            |at: &u64| Some(instruction_at(*at).filter(|it| it.effect == Effect::Nothing)?.end);
        std::iter::successors(Some(call.end), past_padding).take(MAX_PADDING).any(|at| data.contains(&at))
    };
    let stopping_at_data = |address| match instruction_at(address)? {
        it if matches!(it.flow, Flow::Call(_)) && precedes_data(&it) => {
            Some(Instruction { flow: Flow::Stop, ..it })
        }
        it => Some(it),
    };
    reach(entry, stopping_at_data, &target).collect()
}

fn reach(
    entry: u64,
    instruction_at: impl Fn(u64) -> Option<Instruction>,
    target: impl Fn(&Instruction) -> Option<u64>,
) -> impl Iterator<Item = Instruction> {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![entry]);
    let next = move || {
        let found =
            std::iter::from_fn(|| pending.pop()).filter(|at| seen.insert(*at)).find_map(&instruction_at)?;
        pending.extend(target(&found).into_iter().chain(found.next()));
        Some(found)
    };
    std::iter::from_fn(next).take(MAX_INSTRUCTIONS)
}

/// The positions of the returns that the code at `entry` can reach. `resolve` gives the function that a slot of
/// the GOT leads to.
fn follow(
    arch: Arch,
    entry: u64,
    code: impl Fn(u64) -> Option<Vec<u8>>,
    resolve: impl Fn(u64) -> Option<u64>,
) -> Vec<u64> {
    let target = |it: &Instruction| match it.flow {
        Flow::Indirect(Indirect::Slot(slot)) => resolve(slot),
        _ => it.target(),
    };
    let reached = walk(entry, |at| Instruction::decode(arch, &code(at)?, at), target);
    reached.iter().filter(|it| it.flow == Flow::Return).map(|it| it.address).take(MAX_RETURNS).collect()
}

/// The returns of the function at `entry`.
pub(crate) fn reachable(file: &Elf, entry: ElfAddress) -> Vec<ElfAddress> {
    let code = |at: u64| file.code_in(at..at.saturating_add(MAX_INSTRUCTION_BYTES));
    let resolve = |slot| match file.slot_target(ElfAddress(slot))? {
        SlotTarget::Own(function) => Some(function.0),
        SlotTarget::Imported(_) => None,
    };
    follow(file.arch(), entry.0, code, resolve).into_iter().map(ElfAddress).collect()
}

/// Makes the snapshot of a thread that stands at a `ret` that of its caller.
pub(crate) fn step_out(snapshot: &mut Snapshot) {
    const LINK_REGISTER: u16 = 30;
    let return_address = match Arch::HOST {
        Arch::Aarch64 => snapshot.registers().get(LINK_REGISTER),
        _ => snapshot.registers().get(Arch::HOST.stack_pointer()).and_then(|sp| snapshot.word(sp)),
    };
    return_address.into_iter().for_each(|address| return_to(snapshot, address));
}

/// The same for a known `return_address`.
pub(crate) fn return_to(snapshot: &mut Snapshot, return_address: u64) {
    let (registers, stack_pointer) = (snapshot.registers(), Arch::HOST.stack_pointer());
    let sp = registers.get(stack_pointer).unwrap_or(0).wrapping_add(if Arch::HOST == Arch::Aarch64 {
        0
    } else {
        8
    });
    let mut caller = Registers::new(Arch::HOST, RuntimeAddress(return_address));
    registers.iter().chain([(stack_pointer, sp)]).for_each(|(number, value)| caller.set(number, value));
    let returned = Snapshot::new(caller, snapshot.memory().to_vec());
    *snapshot = returned.with_coroutine(snapshot.coroutine).after_call(true);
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
        // lea rdi, [rip + 3]; call rax; nop; a constant
        assert_eq!(returns(Arch::X86_64, b"\x48\x8d\x3d\x03\0\0\0\xff\xd0\x90\xc3"), [0; 0]);
        // cbz x0, 8; ret; b 16; a ret that nothing reaches; ret
        let code = [0xb400_0040_u32, 0xd65f_03c0, 0x1400_0002, 0xd65f_03c0, 0xd65f_03c0];
        assert_eq!(returns(Arch::Aarch64, code.map(u32::to_le_bytes).as_flattened()), [4, 16]);
    }
}
