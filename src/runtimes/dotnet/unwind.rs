//! Where a frame keeps its return address. Precompiled and JIT code both carry
//! [Windows' unwind data](https://learn.microsoft.com/en-us/cpp/build/exception-handling-x64), on Linux too.
//!
//! That of a method which replaced another on the stack covers both frames, so the call is shown once.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};

use super::cursor::Cursor;
use crate::runtimes::Memory;

/// Enough for an epilogue that pops every register, and its jump.
pub(super) const EPILOGUE_BYTES: usize = 32;
const RBP: u8 = 5;

/// A method's main body, or one of its funclets: a `catch`, a `finally` or a filter. Addresses are relative.
#[derive(Clone, Copy)]
pub(super) struct RuntimeFunction {
    pub start: u32,
    pub end: u32,
    pub unwind_info: u32,
}

impl RuntimeFunction {
    pub(super) const BYTES: u32 = 12;

    pub(super) fn read(memory: &dyn Memory, table: u64, index: u32) -> Option<Self> {
        let [start, end, unwind_info] = memory.numbers(table + u64::from(Self::BYTES) * u64::from(index))?;
        Some(Self { start, end, unwind_info })
    }
}

/// The slots of one frame, by their distance from a register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Rule {
    /// The register is rbp and not rsp, in a method that uses `stackalloc`.
    pub is_from_frame_pointer: bool,
    pub return_address: i64,
    /// `None` if the caller's rbp is still in its register.
    pub frame_pointer: Option<i64>,
}

/// An `UNWIND_INFO`.
pub(super) struct UnwindInfo(pub Vec<u8>);

impl UnwindInfo {
    pub(super) fn read(memory: &dyn Memory, address: u64) -> Option<Self> {
        memory.bytes(address, 4 + 2 * memory.number(address + 2, 1)?, u32::MAX).map(Self)
    }

    /// The rule at `offset` in its function, outside of epilogues.
    pub(super) fn rule(&self, offset: u32) -> Option<Rule> {
        let (&[version, _, _, frame], codes) = self.0.split_first_chunk()?;
        // The flags above the version may say that there are handlers, but not that more data is chained.
        (version & 0x27 == 1).then_some(())?;
        let (mut codes, mut rule) = (Cursor(codes), Rule::default());
        // Each code undoes one instruction of the prologue, the last one first.
        while let Some(&[end, code]) = codes.take(2) {
            let (mut undone, info) = (rule, code >> 4);
            let from_rbp = |units: u32| {
                let return_address = -16 * i64::from(units);
                (frame & 15 == RBP).then_some(Rule {
                    is_from_frame_pointer: true,
                    return_address,
                    frame_pointer: None,
                })
            };
            match code & 15 {
                0 => {
                    undone.frame_pointer =
                        (info == RBP).then_some(rule.return_address).or(rule.frame_pointer);
                    undone.return_address += 8;
                }
                1 if info == 0 => undone.return_address += 8 * i64::from(codes.fixed(2)?),
                1 => undone.return_address += i64::from(codes.fixed(4)?),
                2 => undone.return_address += 8 * i64::from(info + 1),
                3 => undone = from_rbp((frame >> 4).into())?,
                // .NET adds this one, for a frame pointer that is far from the stack pointer.
                11 => undone = from_rbp(codes.fixed(4)?)?,
                // These store a register in the frame.
                4 if info != RBP => drop(codes.take(2)?),
                5 if info != RBP => drop(codes.take(4)?),
                _ => return None,
            }
            if u32::from(end) <= offset {
                rule = undone;
            }
        }
        Some(rule)
    }
}

/// The rule if `code`, which is at `address` in `method`, only pops registers and then returns or makes a tail call.
pub(super) fn epilogue_rule(code: &[u8], address: u64, method: Range<u64>) -> Option<Rule> {
    let mut rule = Rule::default();
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let leaves = match instruction.mnemonic() {
            Mnemonic::Pop => {
                if instruction.op0_register() == Register::RBP {
                    rule.frame_pointer = Some(rule.return_address);
                }
                rule.return_address += 8;
                continue;
            }
            Mnemonic::Ret => true,
            Mnemonic::Jmp if rule.return_address > 0 => true,
            Mnemonic::Jmp if instruction.is_jmp_short_or_near() => {
                instruction.near_branch64() == method.start || !method.contains(&instruction.near_branch64())
            }
            // Unlike the jump of a `switch`, a tail call goes through a fixed slot, or has the prefix REX.W.
            Mnemonic::Jmp => instruction.is_ip_rel_memory_operand() || code[0] & 0xf8 == 0x48,
            _ => false,
        };
        return leaves.then_some(rule);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_rsp(return_address: i64, frame_pointer: Option<i64>) -> Option<Rule> {
        Some(Rule { is_from_frame_pointer: false, return_address, frame_pointer })
    }

    #[test]
    fn a_frame_grows_in_its_prologue() {
        // `push rbp; push rbx; sub rsp, 0x200`
        let info = UnwindInfo(vec![0x19, 9, 4, 0, 9, 0x01, 0x40, 0, 2, 0x30, 1, 0x50]);
        let expected = [by_rsp(0, None), by_rsp(8, Some(0)), by_rsp(16, Some(8)), by_rsp(0x210, Some(0x208))];
        assert_eq!([0, 1, 2, 9].map(|offset| info.rule(offset)), expected);
    }

    #[test]
    fn a_frame_of_varying_size_is_found_from_rbp() {
        // `push rbp; sub rsp, 0x20; lea rbp, [rsp+0x20]`, in both encodings
        let near = UnwindInfo(vec![1, 10, 3, 0x25, 10, 0x03, 5, 0x32, 1, 0x50]);
        let far = UnwindInfo(vec![1, 10, 5, 0xf5, 10, 0x0b, 2, 0, 0, 0, 5, 0x32, 1, 0x50]);
        let expected = Rule { is_from_frame_pointer: true, return_address: 8, frame_pointer: Some(0) };
        assert_eq!(
            [near.rule(10), far.rule(10), far.rule(5)],
            [Some(expected), Some(expected), by_rsp(0x28, Some(0x20))]
        );
    }

    #[test]
    fn a_frame_shrinks_in_its_epilogue() {
        // `add rsp, 8; pop rbx; pop rbp; ret`
        let code = [0x48, 0x83, 0xc4, 8, 0x5b, 0x5d, 0xc3];
        let found = [0, 4, 5, 6].map(|at| epilogue_rule(&code[at..], 0x100, 0..0x200));
        assert_eq!(found, [None, by_rsp(16, Some(8)), by_rsp(8, Some(0)), by_rsp(0, None)]);
    }

    #[test]
    fn only_a_jump_that_leaves_the_method_ends_an_epilogue() {
        let jumps = [
            &[0xeb, 0x10][..],
            &[0xff, 0xe0],
            &[0xe9, 0, 0x10, 0, 0],
            &[0x48, 0xff, 0xe0],
            &[0xff, 0x25, 0, 0, 0, 0],
        ];
        assert_eq!(
            jumps.map(|it| epilogue_rule(it, 0x100, 0..0x200).is_some()),
            [false, false, true, true, true]
        );
    }
}
