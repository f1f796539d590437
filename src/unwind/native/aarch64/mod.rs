//! Unwinding on arm64. Frame records are in
//! [AAPCS64](https://github.com/ARM-software/abi-aa/blob/main/aapcs64/aapcs64.rst#the-frame-pointer), and the
//! registers' numbers in
//! [AADWARF64](https://github.com/ARM-software/abi-aa/blob/main/aadwarf64/aadwarf64.rst).

mod infer;

use std::sync::LazyLock;

use super::isa::Isa;
use super::rule::{Base, Recover, Rule};
use crate::pipeline::{Arch, Registers, RuntimeAddress, Snapshot};
use crate::runtimes::frame_table::Role;

const ARCH: Arch = Arch::Aarch64;

// DWARF register numbers, which are those of x0 to x30 and sp.
const FP: u16 = ARCH.frame_pointer();
const LR: u16 = 30;
const SP: u16 = ARCH.stack_pointer();

pub(super) struct Aarch64;

/// A rule that recovers only the return address and the frame pointer.
fn plain_rule(cfa: Recover, return_address: Recover, frame_pointer: Option<Recover>) -> Rule {
    let unknown = (19..FP).chain([LR]).map(|number| (number, Recover::Undefined));
    Rule::new(ARCH, cfa, return_address, unknown.chain(frame_pointer.map(|it| (FP, it))).collect())
}

/// The rule for a signal trampoline, whose stack pointer is at the kernel's `rt_sigframe`. See
/// [`signal.c`](https://github.com/torvalds/linux/blob/v6.1/arch/arm64/kernel/signal.c).
fn signal_rule() -> Rule {
    /// After the `siginfo`, the start of the `ucontext` and a fault's address: x0 to x30, sp and pc.
    const REGISTERS: i64 = 128 + 176 + 8;
    let slot = |number: u16| Recover::At(Base::Cfa, REGISTERS + 8 * i64::from(number));
    Rule::of_signal_frame(ARCH, slot(SP + 1), (0..=SP).map(|number| (number, slot(number))))
}

/// The offset of the frame record from the CFA, if `rule` saves x29 and x30 side by side.
fn record_of(rule: &Rule) -> Option<i64> {
    let &Recover::At(Base::Cfa, record) = rule.register(FP)? else { return None };
    (rule.return_address == Recover::At(Base::Cfa, record.checked_add(8)?)).then_some(record)
}

impl Isa for Aarch64 {
    fn return_column(&self) -> u16 {
        LR
    }

    fn link_register(&self) -> Option<u16> {
        Some(LR)
    }

    /// A record can lie anywhere in its frame, so it says nothing of the caller's stack pointer.
    ///
    /// ```text
    /// x29 + 8   return address
    /// x29       the caller's x29
    /// ```
    fn frame_pointer_rule(&self) -> &'static Rule {
        static RULE: LazyLock<Rule> = LazyLock::new(|| {
            let at = |offset| Recover::At(Base::Cfa, offset);
            let mut rule = plain_rule(Recover::Is(Base::Register(FP), 16), at(-8), Some(at(-16)));
            rule.registers.push((SP, Recover::Undefined));
            rule
        });
        &RULE
    }

    fn keeps_frame_pointer(&self, rule: &Rule) -> bool {
        record_of(rule).is_some()
    }

    fn may_return_elsewhere(&self, rule: &Rule) -> bool {
        rule.saves(&[0, 1, 2, 3])
    }

    /// A function's return address stays in x30 until it makes a call. If x30 differs from the address in the
    /// frame record, then either it has made a call, and x30 is near `pc`, or the record is its caller's.
    fn may_lack_record(
        &self,
        registers: &Registers,
        memory: &Snapshot,
        is_code: &dyn Fn(RuntimeAddress) -> bool,
    ) -> bool {
        const LARGE_FUNCTION_BYTES: u64 = 64 << 10;
        let recorded = registers.get(FP).and_then(|record| memory.word(record.wrapping_add(8)));
        registers.get(LR).is_none_or(|link| {
            Some(link) != recorded
                && is_code(RuntimeAddress(link))
                && link.abs_diff(registers.pc().0) > LARGE_FUNCTION_BYTES
        })
    }

    fn stack_pointer(&self, rule: &Rule, frame_pointer: u64) -> Option<u64> {
        let Recover::Is(Base::Register(SP), size) = rule.cfa else { return None };
        frame_pointer.checked_sub_signed(record_of(rule)?.checked_add(size)?)
    }

    /// A frame begins with the return address, and its frame pointer points to the caller's, just below that.
    fn table_rule(&self, role: Role, size: u32) -> Rule {
        let (cfa, size) = (Recover::Is(Base::Register(SP), size.into()), i64::from(size));
        match role {
            Role::SignalReturn => signal_rule(),
            Role::Injected => plain_rule(cfa, Recover::Undefined, None),
            Role::FramePointer => plain_rule(
                Recover::Is(Base::Register(FP), size + 8),
                Recover::At(Base::Cfa, -size),
                Some(Recover::At(Base::Cfa, -size - 8)),
            ),
            _ if size == 0 => plain_rule(cfa, Recover::Is(Base::Register(LR), 0), None),
            _ => plain_rule(cfa, Recover::At(Base::Cfa, -size), None),
        }
    }
}
