//! What reading Python needs to know of x86-64.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use itertools::Itertools;

/// The address of the tid in `struct pthread`. In glibc the third word points to the structure itself. In
/// musl the third and the fourth link the threads, so either both point to it or neither does.
pub(super) fn tid_place(pthread: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    let is_glibc = word(pthread + 0x10)? == pthread && word(pthread + 0x18)? != pthread;
    Some(pthread + if is_glibc { 0x2d0 } else { 0x30 })
}

/// The range of `function`'s cold part, from the targets of its conditional jumps. An unconditional jump is
/// ignored, since it may be a tail call. `code` reads a number of bytes at an address.
pub(super) fn cold_part(
    function: &Range<u64>,
    code: impl Fn(u64, u64) -> Option<Vec<u8>>,
) -> Option<Range<u64>> {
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
