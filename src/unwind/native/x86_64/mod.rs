//! Unwinding on x86-64. The [System V psABI](https://gitlab.com/x86-psABIs/x86-64-ABI) gives the stack frame
//! in "Function Calling Sequence", and the registers' numbers in "DWARF Definition".

mod infer;
mod symbolic;

use std::sync::LazyLock;

use super::isa::Isa;
use super::rule::{Base, Recover, Rule};
use crate::pipeline::{Arch, Registers, RuntimeAddress, Snapshot};
use crate::runtimes::frame_table::Role;

const ARCH: Arch = Arch::X86_64;

// DWARF register numbers.
const RAX: u16 = 0;
const RDX: u16 = 1;
const FP: u16 = ARCH.frame_pointer();
const SP: u16 = ARCH.stack_pointer();
const GENERAL_REGISTERS: u16 = 16;
/// rbx, rbp and r12 to r15.
const CALLEE_SAVED: [u16; 6] = [3, FP, 12, 13, 14, 15];

const RETURN_ADDRESS: Recover = Recover::At(Base::Cfa, -8);
const SAVED_FP: Recover = Recover::At(Base::Cfa, -16);

pub(super) struct X86_64;

impl Isa for X86_64 {
    fn return_column(&self) -> u16 {
        GENERAL_REGISTERS
    }

    fn link_register(&self) -> Option<u16> {
        None
    }

    /// ```text
    /// rbp + 16   the caller's stack pointer
    /// rbp +  8   return address
    /// rbp        the caller's rbp
    /// ```
    fn frame_pointer_rule(&self) -> &'static Rule {
        static RULE: LazyLock<Rule> = LazyLock::new(|| {
            ordinary_rule((FP, 16), |it| if it == FP { SAVED_FP } else { Recover::Undefined })
        });
        &RULE
    }

    fn keeps_frame_pointer(&self, rule: &Rule) -> bool {
        let by_pointer = self.frame_pointer_rule();
        (&rule.cfa, &rule.return_address, rule.register(FP))
            == (&by_pointer.cfa, &by_pointer.return_address, by_pointer.register(FP))
    }

    fn may_return_elsewhere(&self, rule: &Rule) -> bool {
        rule.saves(&[RAX, RDX])
    }

    /// The sign of that is a return address on top of the stack, or just under a pushed frame pointer.
    fn may_lack_record(
        &self,
        registers: &Registers,
        memory: &Snapshot,
        is_code: &dyn Fn(RuntimeAddress) -> bool,
    ) -> bool {
        let Some(sp) = registers.get(SP).filter(|sp| Some(*sp) != registers.get(FP)) else { return false };
        let has_pushed = memory.word(sp).is_some_and(|top| top != 0 && Some(top) == registers.get(FP));
        // V8 does not clear its frames, so a return address on top may be left from a finished call. In that
        // case the word below it is a saved frame pointer that points into the current frame.
        let within = sp..registers.get(FP).unwrap_or(0);
        let is_stale =
            !has_pushed && memory.word(sp.wrapping_sub(8)).is_some_and(|old| within.contains(&old));
        let top = memory.word(sp.wrapping_add(if has_pushed { 8 } else { 0 }));
        !is_stale && top.map(RuntimeAddress).is_some_and(is_code)
    }

    /// A frame's first word, below the return address, is the caller's frame pointer.
    fn table_rule(&self, role: Role, size: u32) -> Rule {
        match role {
            Role::SignalReturn => signal_rule(),
            Role::FramePointer => self.frame_pointer_rule().clone(),
            _ => {
                let cfa = Recover::Is(Base::Register(SP), i64::from(size) + 8);
                let rule = Rule::new(
                    ARCH,
                    cfa,
                    RETURN_ADDRESS,
                    Vec::from_iter((size > 0).then_some((FP, SAVED_FP))),
                );
                Rule { is_signal_frame: role == Role::Injected, ..rule }
            }
        }
    }
}

/// The rule of a frame whose CFA is a register plus an offset. `recover` is for the callee-saved registers.
fn ordinary_rule((base, offset): (u16, i64), recover: impl Fn(u16) -> Recover) -> Rule {
    let registers = CALLEE_SAVED.map(|number| (number, recover(number)));
    Rule::new(ARCH, Recover::Is(Base::Register(base), offset), RETURN_ADDRESS, registers.into())
}

/// The rule for a signal trampoline, whose stack pointer is at the kernel's `ucontext`. See
/// [`sigcontext.h`](https://github.com/torvalds/linux/blob/v6.1/arch/x86/include/uapi/asm/sigcontext.h).
fn signal_rule() -> Rule {
    const MCONTEXT: i64 = 40;
    /// The order of `struct sigcontext`: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp; then rip.
    const SAVED: [u16; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FP, 3, 1, RAX, 2, SP];
    let slot = |index: i64| Recover::At(Base::Cfa, MCONTEXT + 8 * index);
    Rule::of_signal_frame(ARCH, slot(16), SAVED.into_iter().zip((0..).map(slot)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::MemoryRange;

    #[test]
    fn the_remains_of_an_earlier_call_are_no_sign_of_a_missing_frame() {
        let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(0x9000));
        registers.set(SP, 0x100);
        registers.set(FP, 0x138);
        let may_lack = |below: u64| {
            let stack =
                MemoryRange::new(RuntimeAddress(0xf8), [below, 0x5000].map(u64::to_le_bytes).concat());
            let memory = Snapshot::new(registers.clone(), vec![stack]);
            X86_64.may_lack_record(&registers, &memory, &|address| address.0 == 0x5000)
        };
        assert_eq!([0x120, 0x138, 0].map(may_lack), [false, true, true]);
    }
}
