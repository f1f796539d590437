//! What the runtimes that search a copied stack for their frames need to know of x86-64.

use iced_x86::{Decoder, DecoderOptions};

use crate::pipeline::{Arch, Registers, RuntimeAddress, Snapshot};

/// The words of the kernel's `sigcontext` as DWARF register numbers, up to the program counter.
const SIGNAL_CONTEXT: [u16; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7];
/// The code segment of 64-bit programs, which is saved two words after the program counter.
const USER_CODE_SEGMENT: u64 = 0x33;

/// The registers that a signal interrupted, if `slot`, which holds `address`, is where the kernel saved their
/// program counter.
pub(super) fn signal_context(stack: &Snapshot, slot: u64, address: u64) -> Option<Registers> {
    stack.word(slot + 16).filter(|it| it & 0xffff == USER_CODE_SEGMENT)?;
    stack.word(slot - 8).filter(|sp| (slot..slot + (64 << 10)).contains(sp))?;
    let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(address));
    for (number, distance) in SIGNAL_CONTEXT.into_iter().rev().zip(1..) {
        registers.set(number, stack.word(slot - 8 * distance)?);
    }
    Some(registers)
}

/// The longest call, without a prefix.
pub(super) const CALL_BYTES: usize = 7;

/// Whether the last instruction of `code` can be a call.
pub(super) fn ends_in_call(code: &[u8]) -> bool {
    matches!(code, [.., 0xe8, _, _, _, _]) || ends_in_indirect_call(code)
}

/// Whether the last instruction of `code` can be a call through a register or memory.
pub(super) fn ends_in_indirect_call(code: &[u8]) -> bool {
    let endings = (2..=CALL_BYTES).filter_map(|length| code.get(code.len().checked_sub(length)?..));
    endings.filter(|ending| ending[0] == 0xff).any(|ending| {
        let last = Decoder::new(64, ending, DecoderOptions::NONE).decode();
        last.len() == ending.len() && last.is_call_near_indirect()
    })
}
