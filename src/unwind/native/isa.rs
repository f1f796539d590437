//! What the unwinder needs to know of an instruction set.

use super::aarch64::Aarch64;
use super::code::{Code, Missing};
use super::rule::Rule;
use super::x86_64::X86_64;
use crate::pipeline::{Arch, Registers, RuntimeAddress, Snapshot};
use crate::runtimes::frame_table::Role;

pub(super) fn of(arch: Arch) -> &'static dyn Isa {
    if arch == Arch::Aarch64 { &Aarch64 } else { &X86_64 }
}

pub(super) trait Isa: Disassembler + Sync {
    /// The CFI's column for the return address. No general register but arm64's sp has a higher number.
    fn return_column(&self) -> u16;

    /// The register in which a call leaves its return address, unless it pushes that.
    fn link_register(&self) -> Option<u16>;

    /// The rule that follows the frame pointer. It recovers no other callee-saved register.
    fn frame_pointer_rule(&self) -> &'static Rule;

    /// Whether `rule` finds the caller where [`Self::frame_pointer_rule`] does.
    fn keeps_frame_pointer(&self, rule: &Rule) -> bool;

    /// Whether `rule` belongs to a function that throws, such as `_Unwind_RaiseException`. Only those save
    /// the registers of a return value, and they overwrite their return address with that of a handler.
    fn may_return_elsewhere(&self, rule: &Rule) -> bool;

    /// Whether an interrupted function may be in its prologue or epilogue, and so have no frame record.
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

    /// The rule for a row of a runtime's frame table.
    fn table_rule(&self, role: Role, size: u32) -> Rule;
}

/// What is learned by reading machine code. All positions in it are file offsets.
pub(super) trait Disassembler {
    /// How far the frame pointer is above the stack pointer at `pc`, in the function that begins at
    /// `start`, unless the size of its frame varies.
    fn frame_pointer_distance(&self, _code: &Code, _start: u64, _pc: u64) -> Result<Option<u64>, Missing> {
        Ok(None)
    }

    /// Whether `offset` follows a call or is a signal trampoline. True if the code cannot be read.
    fn is_return_address(&self, code: &Code, offset: u64) -> Result<bool, Missing>;

    /// Whether the byte `distance` past the entry point is in its first straight run of code.
    fn is_entry_stub(&self, code: &Code, entry: u64, distance: u64) -> Result<bool, Missing>;

    /// The rule at `pc`, inferred by following the instructions to a return.
    fn by_return(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Rule>, Missing>;

    /// The candidate rules at `pc`, best first, or `None` if it is the outermost frame of a thread.
    fn infer(&self, code: &Code, pc: u64, is_exact: bool) -> Result<Option<Vec<Rule>>, Missing>;
}
