//! Unwind rules, which compute all of a caller's registers from its callee's. They follow the rows of section
//! 6.4.1 of [DWARF 5](https://dwarfstd.org/doc/DWARF5.pdf).

use super::{expression, isa};
use crate::pipeline::{Arch, Registers, RuntimeAddress, Snapshot};

/// What an offset is relative to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    /// The canonical frame address (CFA): the caller's stack pointer before the call.
    Cfa,
    /// One of the callee's registers.
    Register(u16),
}

/// How to recover the CFA or one register: DWARF's "register rule".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Recover {
    Undefined,
    /// The value is base + offset.
    Is(Base, i64),
    /// The value is in memory at base + offset.
    At(Base, i64),
    /// The value is the result of this DWARF expression.
    IsExpression(Box<[u8]>),
    /// The value is in memory, at the address that this DWARF expression gives.
    AtExpression(Box<[u8]>),
}

/// A register's DWARF number, and its rule.
type Saved = (u16, Recover);

/// One row of the CFI table, or its equivalent inferred from instructions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rule {
    pub arch: Arch,
    pub cfa: Recover,
    pub return_address: Recover,
    /// A register that is not listed keeps its value, even a caller-saved one: OpenSSL's AES-GCM keeps its
    /// frame's address in rax across calls to helpers that leave rax alone.
    pub registers: Vec<Saved>,
    /// The caller was interrupted by a signal, so its address is not that of a return.
    pub is_signal_frame: bool,
}

impl Rule {
    pub(super) fn new(arch: Arch, cfa: Recover, return_address: Recover, registers: Vec<Saved>) -> Self {
        Self { arch, cfa, return_address, registers, is_signal_frame: false }
    }

    /// The rule of a signal trampoline. Its CFA is its stack pointer, at which the kernel saved all registers.
    pub(super) fn of_signal_frame(arch: Arch, pc: Recover, registers: impl Iterator<Item = Saved>) -> Self {
        let cfa = Recover::Is(Base::Register(arch.stack_pointer()), 0);
        Self { is_signal_frame: true, ..Self::new(arch, cfa, pc, registers.collect()) }
    }

    pub(super) fn register(&self, number: u16) -> Option<&Recover> {
        self.registers.iter().find(|(listed, _)| *listed == number).map(|(_, recover)| recover)
    }

    /// Whether this frame saves all of `registers` on the stack, and is no signal frame.
    pub(super) fn saves(&self, registers: &[u16]) -> bool {
        !self.is_signal_frame
            && registers.iter().all(|it| matches!(self.register(*it), Some(Recover::At(Base::Cfa, _))))
    }

    /// Whether the rule has a DWARF expression, which may read any register or word of the stack.
    pub(super) fn computes(&self) -> bool {
        let mut all = self.registers.iter().map(|(_, it)| it).chain([&self.cfa, &self.return_address]);
        all.any(|recover| matches!(recover, Recover::IsExpression(_) | Recover::AtExpression(_)))
    }

    /// The caller's registers, or `None` if its address or its frame cannot be found.
    pub(super) fn apply(&self, callee: &Registers, memory: &Snapshot) -> Option<Registers> {
        let cfa = self.cfa.value(None, callee, memory)?;
        let pc = self.return_address.value(Some(cfa), callee, memory)?;
        let mut caller = Registers::new(callee.arch(), RuntimeAddress(pc));
        for (number, value) in callee.iter().filter(|(number, _)| self.register(*number).is_none()) {
            caller.set(number, value);
        }
        if self.register(self.arch.stack_pointer()).is_none() {
            caller.set(self.arch.stack_pointer(), cfa);
        }
        for (number, recover) in &self.registers {
            let value = recover.value(Some(cfa), callee, memory).or_else(|| {
                // In an epilogue, tables still name the slot that a register was popped from.
                // perf events copy nothing below the stack pointer, but the register is right.
                let Recover::At(Base::Cfa, offset) = recover else { return None };
                (cfa.wrapping_add_signed(*offset) < callee.stack_pointer()?).then(|| callee.get(*number))?
            });
            if let Some(value) = value {
                caller.set(*number, value);
            }
        }
        Some(caller)
    }
}

/// Reads a register by its DWARF number. On x86-64 the return address's column is no real register, and reads
/// as the program counter.
pub(super) fn register(registers: &Registers, number: u16) -> Option<u64> {
    let isa = isa::of(registers.arch());
    if number == isa.return_column() && isa.link_register().is_none() {
        Some(registers.pc().0)
    } else {
        registers.get(number)
    }
}

impl Recover {
    fn value(&self, cfa: Option<u64>, callee: &Registers, memory: &Snapshot) -> Option<u64> {
        let sum = |base: &Base, offset: &i64| {
            let base = match base {
                Base::Cfa => cfa,
                Base::Register(number) => register(callee, *number),
            };
            Some(base?.wrapping_add_signed(*offset))
        };
        match self {
            Self::Undefined => None,
            Self::Is(base, offset) => sum(base, offset),
            Self::At(base, offset) => memory.word(sum(base, offset)?),
            Self::IsExpression(code) => expression::evaluate(code, cfa, callee, memory),
            Self::AtExpression(code) => memory.word(expression::evaluate(code, cfa, callee, memory)?),
        }
    }
}
