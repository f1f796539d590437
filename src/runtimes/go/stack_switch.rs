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
        // A callback from C is not followed here.
        return match role {
            Role::SystemStack | Role::MoreStack | Role::CallToC if is_on_goroutine => step(callee),
            // Called on the thread's own stack, `asmcgocall` saves a null goroutine and then its stack pointer.
            Role::CallToC if !is_exact && memory.word(sp)? == 0 => {
                step_from(memory.word(sp.wrapping_add(8))?)
            }
            Role::SystemStack | Role::CallToC if !is_exact => resume(state),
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
        (Role::CallToC, false) if !is_exact => match saved_stack_pointer(memory, sp) {
            Some(saved) => step_from(saved),
            None => resume(state),
        },
        // It may not have switched yet, unless the frame pointer is near the goroutine's saved `sp`.
        _ if is_exact && callee.frame_pointer()?.wrapping_sub(state.sp) >= 4096 => None,
        _ => resume(state),
    }
}

/// If `asmcgocall` was called on the thread's own stack, it saved its stack pointer and a null goroutine.
/// Older versions of Go make 64 bytes of room for these, and newer ones 16. The rest of the room keeps
/// whatever it held before, so a null word alone proves nothing.
fn saved_stack_pointer(memory: &Snapshot, sp: u64) -> Option<u64> {
    [(16, 0), (64, 40)].into_iter().find_map(|(room, slot)| {
        let (saved, goroutine) =
            (memory.word(sp.wrapping_add(slot))?, memory.word(sp.wrapping_add(slot + 8))?);
        (goroutine == 0 && saved.wrapping_sub(room) & !15 == sp).then_some(saved)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::MemoryRange;

    const SP: u64 = 0x7000;

    fn saved_in(words: [u64; 8]) -> Option<u64> {
        let stack = MemoryRange::new(RuntimeAddress(SP), words.map(u64::to_le_bytes).concat());
        saved_stack_pointer(&Snapshot::new(Registers::new(Arch::X86_64, RuntimeAddress(0)), vec![stack]), SP)
    }

    #[test]
    fn a_call_of_c_from_the_threads_own_stack_is_found_in_both_layouts() {
        assert_eq!(saved_in([SP + 24, 0, 1, 1, 1, 1, 1, 1]), Some(SP + 24));
        assert_eq!(saved_in([1, 1, 1, 1, 1, SP + 72, 0, 1]), Some(SP + 72));
    }

    #[test]
    fn zeros_left_in_the_unused_room_do_not_hide_a_goroutine() {
        let (depth, goroutine) = (0x120, 0xc0_0000_21a0);
        assert_eq!(saved_in([0, 0, 0, 0, 0, depth, goroutine, 0]), None);
    }
}
