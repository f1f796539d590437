//! Decodes generated code, to tell how much of its frame exists at one instruction.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::runtimes::x86_64::ends_in_indirect_call;

/// The longest form of a call: `mov r10, imm64; call r10`.
pub(super) const CALL_BYTES: usize = 13;

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    None,
    To(u64),
    /// A call through a register or memory, or code that could not be read.
    Unknown,
}

/// What the code from one instruction on does to the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ahead {
    /// The return address is `depth` bytes above the stack pointer. The caller's rbp is at `saved`, or else in
    /// its register.
    Return { depth: u64, saved: Option<u64> },
    /// It takes its stack pointer from rbp.
    FramePointer,
    /// It raises the stack pointer by so many bytes, as far as it was followed.
    Rise(i64),
}

/// `bytes` end at `return_address`.
pub(super) fn call_before(bytes: &[u8; CALL_BYTES], return_address: u64) -> Call {
    match *bytes {
        [0x49, 0xba, target @ .., 0x41, 0xff, 0xd2] => Call::To(u64::from_le_bytes(target)),
        [.., 0xe8, a, b, c, d] => {
            Call::To(return_address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
        }
        _ if ends_in_indirect_call(bytes) => Call::Unknown,
        _ => Call::None,
    }
}

fn register(instruction: &Instruction, operand: u32) -> Register {
    match instruction.op_kind(operand) {
        OpKind::Register if operand < instruction.op_count() => instruction.op_register(operand),
        _ => Register::None,
    }
}

/// By how much it raises the stack pointer; `None` if it sets that in another way.
fn rise(instruction: &Instruction) -> Option<i64> {
    let immediate = || instruction.try_immediate(1).ok().map(|it| i64::from(it as i32));
    match (instruction.mnemonic(), register(instruction, 0)) {
        (Mnemonic::Call | Mnemonic::Ret | Mnemonic::Cmp | Mnemonic::Test, _) => Some(0),
        (Mnemonic::Leave, _) => None,
        (Mnemonic::Add, Register::RSP) => immediate(),
        (Mnemonic::Sub, Register::RSP) => immediate().map(|it| -it),
        (Mnemonic::Lea, Register::RSP) if instruction.memory_base() == Register::RSP => {
            Some(i64::from(instruction.memory_displacement64() as i32))
        }
        (mnemonic, Register::RSP) if mnemonic != Mnemonic::Push => None,
        _ => Some(instruction.stack_pointer_increment().into()),
    }
}

/// `rest` is what is still to run of a prologue that makes a frame of `frame_bytes`.
pub(super) fn in_prologue(rest: &[u8], frame_bytes: u64) -> Option<Ahead> {
    let (mut depth, mut is_saved) = (frame_bytes.checked_sub(8)?, true);
    for instruction in Decoder::new(64, rest, DecoderOptions::NONE) {
        depth = depth.checked_add_signed(rise(&instruction)?)?;
        is_saved &= match instruction.mnemonic() {
            Mnemonic::Push => register(&instruction, 0) != Register::RBP,
            _ => instruction.memory_base() != Register::RSP || register(&instruction, 1) != Register::RBP,
        };
    }
    Some(Ahead::Return { depth, saved: depth.checked_sub(8).filter(|_| is_saved) })
}

/// Follows at most `steps` instructions of `code`, past conditional jumps. With `follows_jumps`, it takes the
/// others too, if they stay within `code`.
pub(super) fn ahead(code: &[u8], steps: usize, follows_jumps: bool) -> Ahead {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let (mut risen, mut saved, mut has_pushed) = (0i64, None, false);
    let returns = |depth: i64, saved: Option<i64>| match u64::try_from(depth) {
        Ok(depth) => Ahead::Return { depth, saved: saved.and_then(|it| it.try_into().ok()) },
        Err(_) => Ahead::Rise(depth),
    };
    for _ in 0..steps {
        let instruction = decoder.decode();
        match (instruction.mnemonic(), register(&instruction, 0), register(&instruction, 1)) {
            (Mnemonic::Ret, ..) => return returns(risen, saved),
            // The frame is made here, so rbp has just been pushed.
            (Mnemonic::Mov, Register::RBP, Register::RSP) => {
                return returns(risen + 8, (!has_pushed).then_some(risen));
            }
            (Mnemonic::Push, Register::RBP, _) => has_pushed = true,
            (Mnemonic::Pop, Register::RBP, _) if !has_pushed => saved = Some(risen),
            // A jump right after the frame is popped, as when an exception is passed to the caller.
            (Mnemonic::Jmp, ..) if saved == Some(risen - 8) => return returns(risen, saved),
            (Mnemonic::Jmp, ..) if follows_jumps && instruction.is_jmp_short_or_near() => {
                let target = instruction.near_branch64();
                if decoder.set_position(target as usize).is_err() {
                    break;
                }
                decoder.set_ip(target);
            }
            (Mnemonic::Jmp | Mnemonic::Hlt, ..) => break,
            _ if matches!(instruction.flow_control(), FlowControl::Exception | FlowControl::Interrupt) => {
                break;
            }
            _ => {}
        }
        match rise(&instruction) {
            Some(rise) => risen += rise,
            None => return Ahead::FramePointer,
        }
    }
    Ahead::Rise(risen)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `mov [rsp-0x14000], eax; push rbp; sub rsp, 0x30`
    const PROLOGUE: [u8; 12] = [0x89, 0x84, 0x24, 0, 0xc0, 0xfe, 0xff, 0x55, 0x48, 0x83, 0xec, 0x30];
    /// `add rsp, 0x30; pop rbp; cmp rsp, [r15+0x20]; ja +1; ret`
    const EPILOGUE: [u8; 12] = [0x48, 0x83, 0xc4, 0x30, 0x5d, 0x49, 0x3b, 0x67, 0x20, 0x77, 1, 0xc3];

    fn returns(depth: u64, saved: Option<u64>) -> Ahead {
        Ahead::Return { depth, saved }
    }

    #[test]
    fn a_frame_grows_in_its_prologue() {
        let found = [0, 7, 8, 12].map(|at| in_prologue(&PROLOGUE[at..], 0x40).unwrap());
        assert_eq!(
            found,
            [returns(0, None), returns(0, None), returns(8, Some(0)), returns(0x38, Some(0x30))]
        );
        // `mov [rsp+0x10], rbp`, after `sub rsp, 0x18`
        assert_eq!(in_prologue(&[0x48, 0x89, 0x6c, 0x24, 0x10], 0x20), Some(returns(0x18, None)));
    }

    #[test]
    fn a_frame_shrinks_in_its_epilogue() {
        let found = [0, 4, 5, 11].map(|at| ahead(&EPILOGUE[at..], 9, false));
        assert_eq!(
            found,
            [returns(0x38, Some(0x30)), returns(8, Some(0)), returns(0, None), returns(0, None)]
        );
    }

    #[test]
    fn a_stub_is_followed_to_where_it_makes_or_leaves_its_frame() {
        // `push rbp; mov rbp, rsp; jmp +1; hlt; leave; ret`
        let stub = [0x55, 0x48, 0x8b, 0xec, 0xeb, 1, 0xf4, 0xc9, 0xc3];
        let found = [0, 1, 4, 8].map(|at| ahead(&stub[at..], 9, true));
        assert_eq!(found, [returns(0, None), returns(8, Some(0)), Ahead::FramePointer, returns(0, None)]);
        // `pop rsi; pop rdi; jmp -9`, as a garbage collector's barrier ends
        assert_eq!(ahead(&[0x5e, 0x5f, 0xeb, 0xf7], 9, false), Ahead::Rise(16));
    }

    #[test]
    fn a_return_address_follows_a_call() {
        let before = |end: &[u8]| {
            call_before(&[&[0x90; CALL_BYTES][end.len()..], end].concat().try_into().unwrap(), 0x1000)
        };
        assert_eq!(before(&[0xe8, 0xf0, 0xff, 0xff, 0xff]), Call::To(0xff0));
        assert_eq!(
            before(&[0x49, 0xba, 7, 0, 0, 0, 0, 0, 0xe8, 0, 0x41, 0xff, 0xd2]),
            Call::To(0xe8 << 48 | 7)
        );
        assert_eq!([before(&[0xff, 0xd6]), before(&[0xff, 0xe6])], [Call::Unknown, Call::None]);
    }
}
