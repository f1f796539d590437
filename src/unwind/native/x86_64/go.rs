//! Follows a thread of Go's between a goroutine's stack and its own.

use super::{ARCH, FP, SP, frame_pointer_rule, signal_rule};
use crate::pipeline::{Goroutine, Registers, RuntimeAddress, Snapshot};
use crate::unwind::go::Role;
use crate::unwind::native::rule::{Base, Recover, Rule};

/// The rule for a frame of `size` bytes, whose first word is the caller's frame pointer.
pub(super) fn go_rule(role: Role, size: u32) -> Rule {
    match role {
        Role::SignalReturn => signal_rule(),
        Role::FramePointer => frame_pointer_rule().clone(),
        _ => Rule {
            arch: ARCH,
            cfa: Recover::Is(Base::Register(SP), i64::from(size) + 8),
            return_address: Recover::At(Base::Cfa, -8),
            registers: (size > 0).then_some((FP, Recover::At(Base::Cfa, -16))).into_iter().collect(),
            is_signal_frame: role == Role::Injected,
        },
    }
}

/// The caller of a function that may have switched stacks. `state` follows the walk.
pub(super) fn go_caller(
    (role, rule): (Role, &Rule),
    (callee, is_exact): (&Registers, bool),
    state: &mut Option<Goroutine>,
    memory: &Snapshot,
) -> Option<Registers> {
    let with_sp = |sp| {
        let mut moved = callee.clone();
        moved.set(SP, sp);
        moved
    };
    let (sp, state) = match role {
        Role::Lost => return None,
        Role::SystemStack | Role::CallToC | Role::MoreStack | Role::Callback => {
            (callee.get(SP)?, state.as_mut()?)
        }
        _ => return rule.apply(callee, memory),
    };
    match (role, (state.low..state.high).contains(&sp)) {
        (Role::Callback, true) => {
            // Its frame here leads to where the goroutine called C. Its twin begins with the older `system_sp`.
            let (resumed, twin) = (rule.apply(callee, memory)?, state.system_sp);
            (state.pc, state.sp, state.system_sp) = (resumed.pc().0, resumed.get(SP)?, memory.word(twin)?);
            rule.apply(&with_sp(twin), memory)
        }
        (Role::Callback, false) | (_, true) => rule.apply(callee, memory),
        // If it was called on this stack, it has saved no goroutine, but its stack pointer.
        (Role::CallToC, false) if !is_exact && memory.word(sp.wrapping_add(8))? == 0 => {
            rule.apply(&with_sp(memory.word(sp)?), memory)
        }
        // Unless the frame pointer is still the goroutine's, it may just have been called on this stack.
        _ if is_exact && callee.get(FP)?.wrapping_sub(state.sp) >= 4096 => None,
        _ => {
            let mut caller = Registers::new(callee.arch(), RuntimeAddress(std::mem::take(&mut state.pc)));
            caller.set(SP, state.sp);
            Some(caller)
        }
    }
}
