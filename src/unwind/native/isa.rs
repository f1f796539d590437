//! The seam behind which the unwinder's knowledge of each instruction set lies.

use super::aarch64::Aarch64;
use super::code::{Code, Missing};
use super::rule::Rule;
use super::x86_64::X86_64;
use crate::pipeline::{Arch, Goroutine, Registers, RuntimeAddress, Snapshot};
use crate::unwind::go::Role;

pub(super) fn of(arch: Arch) -> &'static dyn Isa {
    if arch == Arch::Aarch64 { &Aarch64 } else { &X86_64 }
}

/// Places in code are offsets in its file.
pub(super) trait Isa: Sync {
    /// The tables' column for the return address. The general registers are at most this.
    fn return_column(&self) -> u16;

    /// The register in which a call leaves its return address, unless it pushes that.
    fn link_register(&self) -> Option<u16>;

    /// The step over a frame record. It cannot tell where the other registers were saved.
    fn frame_pointer_rule(&self) -> &'static Rule;

    /// Whether `rule` finds the caller where [`Self::frame_pointer_rule`] does.
    fn keeps_frame_pointer(&self, rule: &Rule) -> bool;

    /// Whether it is one of the functions that throw exceptions. They alone save the registers of a
    /// result, and they end by replacing their return address with that of a handler several frames up.
    fn may_return_elsewhere(&self, rule: &Rule) -> bool;

    /// Whether a function that was interrupted may not have made its frame record, or have given it up.
    fn may_lack_record(
        &self,
        registers: &Registers,
        memory: &Snapshot,
        is_code: &dyn Fn(RuntimeAddress) -> bool,
    ) -> bool;

    /// The stack pointer of a frame that has `rule`, from its frame pointer.
    fn stack_pointer(&self, _rule: &Rule, _frame_pointer: u64) -> Option<u64> {
        None
    }

    /// How far the frame pointer is above the stack pointer at `pc`, in the function that begins at
    /// `start`, unless the size of its frame varies.
    fn frame_pointer_distance(&self, _code: &Code, _start: u64, _pc: u64) -> Result<Option<u64>, Missing> {
        Ok(None)
    }

    /// Whether a call or a signal can return to `offset`. Code that cannot be read passes.
    fn is_return_address(&self, code: &Code, offset: u64) -> Result<bool, Missing>;

    /// Whether the byte `distance` past the entry point is in its first straight run of code.
    fn is_entry_stub(&self, code: &Code, entry: u64, distance: u64) -> Result<bool, Missing>;

    /// The rule at `pc` that the way from there to a return shows.
    fn by_return(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Rule>, Missing>;

    /// The rules that may hold at `pc`, best first, or `None` if a thread began there.
    fn infer(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Vec<Rule>>, Missing>;

    /// The rule for a frame of Go's, of `size` bytes.
    fn go_rule(&self, role: Role, size: u32) -> Rule;

    /// The caller of a function of Go's that may have switched stacks. `state` follows the walk.
    fn go_caller(
        &self,
        function: (Role, &Rule),
        callee: (&Registers, bool),
        state: &mut Option<Goroutine>,
        memory: &Snapshot,
    ) -> Option<Registers>;
}
