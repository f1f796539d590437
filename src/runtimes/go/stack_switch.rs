//! Follows a thread between a goroutine's stack and its own. The functions that switch are in
//! <https://go.dev/src/runtime/asm_amd64.s> and <https://go.dev/src/runtime/asm_arm64.s>.

use crate::pipeline::{Arch, Coroutine, Registers, RuntimeAddress, Snapshot};
use crate::runtimes::Step;
use crate::runtimes::frame_table::Role;

/// See [`BuiltIn::leave_stack_switch`](crate::runtimes::BuiltIn::leave_stack_switch).
pub(super) fn caller(
    (role, step): (Role, Step<'_>),
    (callee, is_exact): (&Registers, bool),
    state: &mut Coroutine,
    memory: &Snapshot,
) -> Option<Registers> {
    let (arch, sp) = (callee.arch(), callee.stack_pointer()?);
    let step_from = |sp| {
        let mut moved = callee.clone();
        moved.set(arch.stack_pointer(), sp);
        step(&moved)
    };
    let resume = |state: &mut Coroutine| {
        let mut caller = Registers::new(arch, RuntimeAddress(std::mem::take(&mut state.pc)));
        caller.set(arch.stack_pointer(), state.sp);
        Some(caller)
    };
    let is_on_goroutine = (state.low..state.high).contains(&sp);
    if arch == Arch::Aarch64 {
        // Only the switches for the runtime's own functions are followed here, and not those of cgo.
        return match role {
            Role::SystemStack | Role::MoreStack if is_on_goroutine => step(callee),
            Role::SystemStack if !is_exact => resume(state),
            _ => None,
        };
    }
    match (role, is_on_goroutine) {
        (Role::Callback, true) => {
            // `cgocallback` has two frames. This one returns to where the goroutine called C. The one on the
            // thread's own stack begins with the previous `system_sp`.
            let (resumed, other) = (step(callee)?, state.system_sp);
            (state.pc, state.sp, state.system_sp) =
                (resumed.pc().0, resumed.stack_pointer()?, memory.word(other)?);
            step_from(other)
        }
        (Role::Callback, false) | (_, true) => step(callee),
        // If `asmcgocall` was called on the thread's own stack, it saved no goroutine but its stack pointer.
        (Role::CallToC, false) if !is_exact && memory.word(sp.wrapping_add(8))? == 0 => {
            step_from(memory.word(sp)?)
        }
        // It may not have switched yet, unless the frame pointer is near the goroutine's saved `sp`.
        _ if is_exact && callee.frame_pointer()?.wrapping_sub(state.sp) >= 4096 => None,
        _ => resume(state),
    }
}
