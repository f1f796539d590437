//! What the unwinder knows of x86-64 and its System V calling convention.

mod go;
mod infer;
mod machine;
mod shortcut;

use std::sync::LazyLock;

pub(super) use go::{go_caller, go_rule, has_go_frame, is_go_root};
pub(super) use infer::{by_return, frame_pointer_distance, infer, is_entry_stub, is_return_address};
pub(super) use shortcut::{FastState, Shortcut};

use super::rule::{Base, Recover, Rule};
use crate::pipeline::{Arch, Registers, RuntimeAddress, Snapshot};

pub(super) const ARCH: Arch = Arch::X86_64;

// DWARF register numbers.
const RAX: u16 = 0;
const RDX: u16 = 1;
pub(super) const FP: u16 = 6;
pub(super) const SP: u16 = 7;
pub(super) const GENERAL_REGISTERS: u16 = 16;
pub(super) const RETURN_ADDRESS: u16 = 16;
/// rbx, rbp and r12 to r15.
const CALLEE_SAVED: [u16; 6] = [3, FP, 12, 13, 14, 15];

/// A register as rules name it: the return address's column reads as the program counter.
pub(super) fn register(registers: &Registers, number: u16) -> Option<u64> {
    if number == RETURN_ADDRESS { Some(registers.pc().0) } else { registers.get(number) }
}

/// The step over a frame record. It cannot tell where the other registers were saved.
///
/// ```text
/// rbp + 16   the caller's stack pointer
/// rbp +  8   return address
/// rbp        the caller's rbp
/// ```
pub(super) fn frame_pointer_rule() -> &'static Rule {
    static RULE: LazyLock<Rule> = LazyLock::new(|| Rule {
        cfa: Recover::Is(Base::Register(FP), 16),
        return_address: Recover::At(Base::Cfa, -8),
        registers: CALLEE_SAVED
            .map(|number| {
                (number, if number == FP { Recover::At(Base::Cfa, -16) } else { Recover::Undefined })
            })
            .into(),
        is_signal_frame: false,
    });
    &RULE
}

/// Whether `rule` finds the caller where [`frame_pointer_rule`] does.
pub(super) fn keeps_frame_pointer(rule: &Rule) -> bool {
    let by_pointer = frame_pointer_rule();
    (&rule.cfa, &rule.return_address, rule.register(FP))
        == (&by_pointer.cfa, &by_pointer.return_address, by_pointer.register(FP))
}

/// Whether `rule` counts from a frame pointer that is not known, as in registers from `/proc`.
pub(super) fn lacks_frame_pointer(rule: &Rule, registers: &Registers) -> bool {
    matches!(rule.cfa, Recover::Is(Base::Register(FP), _)) && registers.get(FP).is_none()
}

/// Whether it is one of the functions that throw exceptions. They alone save rax and rdx, and they
/// end by replacing their return address with that of a handler several frames up.
pub(super) fn may_return_elsewhere(rule: &Rule) -> bool {
    !rule.is_signal_frame
        && [RAX, RDX].iter().all(|it| matches!(rule.register(*it), Some(Recover::At(Base::Cfa, _))))
}

/// Where a function would return to if it had pushed nothing, or only the frame pointer.
pub(super) fn return_address_of_leaf(registers: &Registers, memory: &Snapshot) -> Option<RuntimeAddress> {
    let sp = registers.get(SP).filter(|sp| Some(*sp) != registers.get(FP))?;
    let has_pushed = memory.word(sp).is_some_and(|top| top != 0 && Some(top) == registers.get(FP));
    memory.word(sp.wrapping_add(if has_pushed { 8 } else { 0 })).map(RuntimeAddress)
}

/// The step out of a signal trampoline, whose stack pointer is at the kernel's `ucontext`.
fn signal_rule() -> Rule {
    const MCONTEXT: i64 = 40;
    /// The order of `struct sigcontext`: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp; then rip.
    const SAVED: [u16; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FP, 3, 1, RAX, 2, SP];
    let slot = |index: i64| Recover::At(Base::Cfa, MCONTEXT + 8 * index);
    Rule {
        cfa: Recover::Is(Base::Register(SP), 0),
        return_address: slot(16),
        registers: SAVED.into_iter().zip((0..).map(slot)).collect(),
        is_signal_frame: true,
    }
}
