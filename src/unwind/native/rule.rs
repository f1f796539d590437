//! The evaluator: how to get all of a caller's registers from its callee's.

use super::{expression, isa};
use crate::pipeline::{Arch, Registers, RuntimeAddress, Snapshot};

/// What an offset counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    /// The canonical frame address: the caller's stack pointer before the call.
    Cfa,
    /// One of the callee's registers.
    Register(u16),
}

/// How to get one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Recover {
    Undefined,
    /// It is this sum.
    Is(Base, i64),
    /// It is in memory, at this sum.
    At(Base, i64),
    /// It is the result of this DWARF expression.
    IsExpression(Box<[u8]>),
    /// It is in memory, at the result of this DWARF expression.
    AtExpression(Box<[u8]>),
}

/// One row of an unwind table, or the like, inferred from code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rule {
    pub arch: Arch,
    pub cfa: Recover,
    pub return_address: Recover,
    /// Those that are not listed keep their values, even the ones that a callee may clobber:
    /// OpenSSL's AES-GCM keeps its frame's address in rax across calls that it knows spare it.
    pub registers: Vec<(u16, Recover)>,
    /// The caller was interrupted by a signal, so its address is not that of a return.
    pub is_signal_frame: bool,
}

impl Rule {
    pub(super) fn register(&self, number: u16) -> Option<&Recover> {
        self.registers.iter().find(|(listed, _)| *listed == number).map(|(_, recover)| recover)
    }

    /// Whether it is an ordinary frame that holds all of these registers.
    pub(super) fn saves(&self, registers: &[u16]) -> bool {
        !self.is_signal_frame
            && registers.iter().all(|it| matches!(self.register(*it), Some(Recover::At(Base::Cfa, _))))
    }

    /// Whether it has an expression, which may compute with any value.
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

/// A register as rules name it. A return address's column that is none reads as the program counter.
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
