//! Finds all the machine code of an interpreter's loop, by which its native frames are recognised.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use itertools::Itertools;

use crate::formats::elf::Elf;
use crate::pipeline::{Arch, Language, ManagedStack, RuntimeAddress};

const MAX_LOOP_BYTES: u64 = 1 << 20;

/// A stack with no frames, but with the addresses that are needed to merge frames among native ones. `code` and
/// `loops` are the file's addresses.
pub(super) fn empty_stack(
    language: &'static Language,
    code: &Range<u64>,
    loops: &[Range<u64>; 2],
    bias: u64,
) -> ManagedStack {
    ManagedStack {
        interpreter: RuntimeAddress(code.start.wrapping_add(bias)),
        loops: loops.each_ref().map(|it| it.start.wrapping_add(bias)..it.end.wrapping_add(bias)),
        ..ManagedStack::new(language)
    }
}

/// `function`, and the `.cold` part that a compiler split from it. That is found by decoding jumps, since
/// stripping removes its symbol. On arm64 there is none, since a conditional branch reaches only 1 MiB.
pub(super) fn with_cold_part(file: &Elf, function: Range<u64>) -> [Range<u64>; 2] {
    let code = |start, length: u64| file.code_at(start, length.min(MAX_LOOP_BYTES));
    let cold = (file.arch() == Arch::X86_64).then(|| cold_part(&function, code)).flatten();
    [function, cold.filter(|it| it.end - it.start <= MAX_LOOP_BYTES).unwrap_or_default()]
}

/// The range of `function`'s cold part, from the targets of its conditional jumps. An unconditional jump is
/// ignored, since it may be a tail call. `code` reads a number of bytes at an address.
fn cold_part(function: &Range<u64>, code: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Option<Range<u64>> {
    const MAX_BLOCK_BYTES: u64 = 1024;
    let hot = code(function.start, function.end - function.start)?;
    let jumps = Decoder::with_ip(64, &hot, function.start, DecoderOptions::NONE).into_iter();
    let targets = jumps.filter(|it| it.is_jcc_near()).map(|it| it.near_branch_target());
    let (first, last) = targets.filter(|it| !function.contains(it)).minmax().into_option()?;
    let block = code(last, MAX_BLOCK_BYTES)?;
    let mut block = Decoder::with_ip(64, &block, last, DecoderOptions::NONE).into_iter();
    let goes_on =
        [FlowControl::Next, FlowControl::Call, FlowControl::IndirectCall, FlowControl::ConditionalBranch];
    let end = block.find(|it| !goes_on.contains(&it.flow_control()))?.next_ip();
    (first < end).then_some(first..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cold_part_runs_to_the_end_of_its_last_block() {
        let code = |address, _| match address {
            // je 0x800; jne 0x810; call 0x2000; ret
            0x1000 => Some(b"\x0f\x84\xfa\xf7\xff\xff\x0f\x85\x04\xf8\xff\xff\xe8\xef\x0f\0\0\xc3".to_vec()),
            // call rax; jmp rbx; nop
            0x810 => Some(b"\xff\xd0\xff\xe3\x90".to_vec()),
            _ => None,
        };
        assert_eq!(cold_part(&(0x1000..0x1012), code), Some(0x800..0x814));
    }
}
