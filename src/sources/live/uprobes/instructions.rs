//! Decodes instructions as far as placing probes takes: where the code goes next, and what it does to its frame.

use iced_x86::{Code, Decoder, DecoderOptions, EncodingKind, FlowControl, Mnemonic, OpKind, Register};

use crate::pipeline::Arch;

/// No instruction is longer.
pub(crate) const MAX_INSTRUCTION_BYTES: u64 = 16;

/// Where the code goes from one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    Call(Callee),
    Return,
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    Indirect(Indirect),
    /// Nowhere, as after a trap.
    Stop,
}

/// The function that a call or a tail call leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Callee {
    /// A function of the same file, or a stub of the PLT.
    At(u64),
    /// The function whose address is in this word.
    InSlot(u64),
    Unknown,
}

/// Where an indirect jump gets its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Indirect {
    /// From the word at this address, as an entry of the PLT does.
    Slot(u64),
    /// From one of the words that begin at this address.
    Table(u64),
    Register(u32),
    Elsewhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    GrowsFrame,
    ShrinksFrame,
    /// It puts the sum of two registers into this one, as the code for a `switch` does with its table's entry.
    Adds(u32),
    /// It does nothing, as the padding before an aligned address does.
    Nothing,
    Other,
}

/// What Linux does with an instruction that has a probe; see `arch_uprobe_analyze_insn` in
/// <https://github.com/torvalds/linux/blob/v6.1/arch/x86/kernel/uprobes.c>.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probing {
    Emulated,
    /// It takes a second trap, and so several times as long.
    Stepped,
    /// Linux refuses `lock`. It takes some of AVX for what has the same last byte of opcode, and would run
    /// `vzeroupper` as a jump.
    Unsafe,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    pub effect: Effect,
    pub probing: Probing,
    /// If it is a brief computation that leaves Go's `g` alone: the bytes by which it lowers the stack pointer.
    pub brief: Option<u64>,
    /// The address of the data that it reads or points to, if that is part of the instruction.
    pub data: Option<u64>,
}

impl Instruction {
    /// The one that `bytes` begin with, unless those are no code.
    pub(crate) fn decode(arch: Arch, bytes: &[u8], address: u64) -> Option<Self> {
        if arch == Arch::Aarch64 { aarch64(bytes, address) } else { x86_64(bytes, address) }
    }

    /// The address of the next instruction, if the code can go on there.
    pub(crate) fn next(&self) -> Option<u64> {
        matches!(self.flow, Flow::Next | Flow::Call(_) | Flow::Branch(_)).then_some(self.end)
    }

    /// Where it may jump, if that is part of the instruction.
    pub(crate) fn target(&self) -> Option<u64> {
        if let Flow::Jump(target) | Flow::Branch(target) = self.flow { Some(target) } else { None }
    }
}

fn x86_64(bytes: &[u8], address: u64) -> Option<Instruction> {
    let it = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    // Zeros would decode, but they are data, or padding after a call that does not return.
    if it.is_invalid() || bytes.starts_with(&[0, 0]) || (it.is_privileged() && it.code() != Code::Hlt) {
        return None;
    }
    let flow = match it.flow_control() {
        FlowControl::Next => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(match it.is_call_near() {
            true => Callee::At(it.near_branch_target()),
            false if it.is_ip_rel_memory_operand() => Callee::InSlot(it.ip_rel_memory_address()),
            false => Callee::Unknown,
        }),
        FlowControl::Return => Flow::Return,
        FlowControl::UnconditionalBranch => Flow::Jump(it.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(it.near_branch_target()),
        FlowControl::IndirectBranch => Flow::Indirect(match it.op0_kind() {
            OpKind::Register => Indirect::Register(it.op0_register() as u32),
            _ if it.is_ip_rel_memory_operand() => Indirect::Slot(it.ip_rel_memory_address()),
            _ if it.memory_base() == Register::None => Indirect::Table(it.memory_displacement64()),
            _ => Indirect::Elsewhere,
        }),
        _ => Flow::Stop,
    };
    let effect = match (it.mnemonic(), it.op0_register()) {
        (Mnemonic::Push, _) | (Mnemonic::Sub, Register::RSP) => Effect::GrowsFrame,
        (Mnemonic::Pop | Mnemonic::Leave, _) | (Mnemonic::Add, Register::RSP) => Effect::ShrinksFrame,
        (Mnemonic::Add, sum) if it.op1_kind() == OpKind::Register => Effect::Adds(sum as u32),
        (Mnemonic::Nop, _) => Effect::Nothing,
        _ => Effect::Other,
    };
    let probing = match flow {
        _ if it.encoding() != EncodingKind::Legacy || it.has_lock_prefix() => Probing::Unsafe,
        Flow::Jump(_) | Flow::Branch(_) => Probing::Emulated,
        _ if matches!(it.code(), Code::Push_r64 | Code::Call_rel32_64) => Probing::Emulated,
        _ => Probing::Stepped,
    };
    let data = it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address());
    Some(Instruction { address, end: it.next_ip(), flow, effect, probing, brief: brief_x86_64(&it), data })
}

fn brief_x86_64(it: &iced_x86::Instruction) -> Option<u64> {
    use Mnemonic::{Add, And, Cmp, Endbr64, Lea, Mov, Movsxd, Movzx, Or, Sar, Shl, Shr, Sub, Test, Xor};
    match (it.mnemonic(), it.op0_register().full_register()) {
        (Sub, Register::RSP) => it.try_immediate(1).ok(),
        (Cmp | Test, _) => Some(0),
        (_, Register::RSP | Register::R14) => None,
        (Endbr64 | Mov | Movsxd | Movzx | Lea | Add | Sub | And | Or | Xor | Shl | Shr | Sar, _) => Some(0),
        _ => None,
    }
}

fn aarch64(bytes: &[u8], address: u64) -> Option<Instruction> {
    const SP: u32 = 31;
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let (first, second) = (word & 31, word >> 5 & 31);
    let target = |low: u32, bits: u32| {
        let words = (word << (32 - low - bits)) as i32 >> (32 - bits);
        address.wrapping_add_signed(4 * i64::from(words))
    };
    let flow = match word {
        0xd65f_03c0 => Flow::Return,
        // b
        _ if word >> 26 == 0b000101 => Flow::Jump(target(0, 26)),
        // b.cond, and cbz or cbnz
        _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0b011010 => Flow::Branch(target(5, 19)),
        // tbz or tbnz
        _ if word >> 25 & 0x3f == 0b011011 => Flow::Branch(target(5, 14)),
        // bl and blr
        _ if word >> 26 == 0b100101 => Flow::Call(Callee::At(target(0, 26))),
        _ if word >> 10 == 0xd63f_0000 >> 10 => Flow::Call(Callee::Unknown),
        // br
        _ if word >> 10 == 0xd61f_0000 >> 10 => Flow::Indirect(Indirect::Register(second)),
        // Any other branch to a register, brk, and udf.
        _ if word >> 25 == 0b1101011 || word >> 21 == 0xd420_0000 >> 21 || word >> 16 == 0 => Flow::Stop,
        _ => Flow::Next,
    };
    let effect = match word >> 22 {
        // sub and add of a number
        0x344 | 0x345 if first == SP => Effect::GrowsFrame,
        0x244 | 0x245 if first == SP => Effect::ShrinksFrame,
        // stp that moves its base first, and ldp that moves it afterwards
        0x2a6 | 0x1b6 if second == SP => Effect::GrowsFrame,
        0x2a3 | 0x1b3 if second == SP => Effect::ShrinksFrame,
        // str and ldr, likewise
        0x3e0 if second == SP && word >> 10 & 3 == 3 => Effect::GrowsFrame,
        0x3e1 if second == SP && word >> 10 & 3 == 1 => Effect::ShrinksFrame,
        // add of a register
        0x22c..=0x22f => Effect::Adds(first),
        _ if word == 0xd503_201f => Effect::Nothing,
        _ => Effect::Other,
    };
    Some(Instruction {
        address,
        end: address.wrapping_add(4),
        flow,
        effect,
        probing: Probing::Stepped,
        brief: None,
        // ldr of a literal
        data: (word & 0x3b00_0000 == 0x1800_0000).then(|| target(5, 19)),
    })
}
