//! Finds what Ruby no longer exports from 3.3 on, by decoding exported functions that refer to it. Distributions
//! strip all other symbols.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use crate::formats::elf::Elf;

const MAX_FUNCTION_BYTES: u64 = 4096;

fn instructions(file: &Elf, function: &Range<u64>) -> Option<Vec<Instruction>> {
    let code = file.code_at(function.start, (function.end - function.start).min(MAX_FUNCTION_BYTES))?;
    Some(Decoder::with_ip(64, &code, function.start, DecoderOptions::NONE).into_iter().collect())
}

/// The address of `ruby_current_vm_ptr`, which is the only variable that `ruby_vm_at_exit` uses.
pub(super) fn vm_pointer(file: &Elf, vm_at_exit: &Range<u64>) -> Option<u64> {
    let variables = file.bss_addresses()?;
    let relative = instructions(file, vm_at_exit)?.into_iter().filter(Instruction::is_ip_rel_memory_operand);
    relative.map(|it| it.ip_rel_memory_address()).find(|it| variables.contains(it))
}

/// The function that `function` ends by calling, or by jumping to.
fn last_callee(instructions: &[Instruction], function: &Range<u64>) -> Option<u64> {
    let mut called = None;
    for instruction in instructions {
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::Call => called = Some(target),
            FlowControl::UnconditionalBranch if !function.contains(&target) => return Some(target),
            FlowControl::Return => return called,
            _ => {}
        }
    }
    None
}

/// The code of `rb_vm_exec`. Both `rb_iseq_eval` and `rb_iseq_eval_main` end by calling it, and they must agree.
pub(super) fn vm_exec(file: &Elf, callers: [&Range<u64>; 2]) -> Option<Range<u64>> {
    let [first, second] = callers.map(|it| last_callee(&instructions(file, it)?, it));
    function_at(file, first.filter(|_| first == second)?)
}

/// The code of the function that begins at `start`, by the unwind tables.
fn function_at(file: &Elf, start: u64) -> Option<Range<u64>> {
    let (index, tables) = (file.section(".eh_frame_hdr")?, file.section(".eh_frame")?);
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.address.0).set_eh_frame(tables.address.0);
    let (index, tables) = (file.read(index).ok()?, file.read(tables).ok()?);
    let index = EhFrameHdr::new((*index).as_ref(), LittleEndian).parse(&bases, 8).ok()?;
    let tables = EhFrame::new((*tables).as_ref(), LittleEndian);
    let entry = index.table()?.fde_for_address(&tables, &bases, start, EhFrame::cie_from_offset).ok()?;
    (entry.initial_address() == start).then(|| start..entry.end_address())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_callee_of(code: &[u8]) -> Option<u64> {
        let instructions: Vec<_> =
            Decoder::with_ip(64, code, 0x1000, DecoderOptions::NONE).into_iter().collect();
        last_callee(&instructions, &(0x1000..0x1000 + code.len() as u64))
    }

    #[test]
    fn the_last_callee_is_called_or_jumped_to() {
        // call 0x1105; jmp 0x1007; jmp 0x120c
        assert_eq!(last_callee_of(b"\xe8\0\x01\0\0\xeb\0\xe9\0\x02\0\0"), Some(0x120c));
        // call 0x1105; call 0x120a; ret; call 0x1310
        assert_eq!(last_callee_of(b"\xe8\0\x01\0\0\xe8\0\x02\0\0\xc3\xe8\0\x03\0\0"), Some(0x120a));
        assert_eq!(last_callee_of(b"\x90\xc3"), None);
    }
}
