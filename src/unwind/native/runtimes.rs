//! The steps of a walk that a language's runtime decides: out of generated code, and across a switch of
//! stacks.

use super::classify::Strategy;
use super::isa;
use super::rule::Rule;
use super::walk::Walk;
use crate::pipeline::{
    Coroutine, FramePosition, Need, Registers, RuntimeAddress, Site, Snapshot, WalkedCode, WalkedFrame,
};
use crate::runtimes::frame_table::Role;
use crate::runtimes::{BUILT_IN, GeneratedFrame, NativeWalk};

/// The caller of a function in a frame table.
pub(super) fn table_caller(
    (role, rule): (Role, &Rule),
    callee: (&Registers, bool),
    coroutine: &mut Option<Coroutine>,
    memory: &Snapshot,
) -> Option<Registers> {
    let step = |callee: &Registers| rule.apply(callee, memory);
    match role {
        Role::Lost => None,
        Role::SystemStack | Role::CallToC | Role::MoreStack | Role::Callback => {
            let coroutine = coroutine.as_mut()?;
            BUILT_IN.iter().find_map(|it| it.leave_stack_switch((role, &step), callee, coroutine, memory))
        }
        _ => step(callee.0),
    }
}

impl Walk<'_> {
    /// The caller of the latest frame, which its runtime has unwound itself as `found`.
    pub(super) fn leave_walked_frame(
        &mut self,
        walked: &WalkedCode,
        found: &WalkedFrame,
        callee: &Registers,
    ) -> Result<Option<Registers>, Need> {
        let arch = callee.arch();
        if let Some(frame) = self.frames.last_mut().filter(|_| found.location.is_some()) {
            frame.site = Site::Unknown;
        }
        let caller = found.caller.map(|position| {
            let mut caller = Registers::new(arch, position.address);
            caller.set(arch.stack_pointer(), position.stack_pointer);
            let frame_pointer = match position.frame_pointer {
                Some(FramePosition::SAME_FRAME_POINTER) => callee.frame_pointer(),
                other => other,
            };
            frame_pointer.into_iter().for_each(|it| caller.set(arch.frame_pointer(), it));
            caller
        });
        // V8's deoptimizer plants the starts of builtins as return addresses, and no call precedes those.
        if walked.code().contains(&found.position.address.0) { self.plausible(caller) } else { Ok(caller) }
    }

    /// Whether `pc` is the return address of 0 that the process's runtime puts at the start of a fiber.
    #[inline]
    pub(super) fn is_null_root(&self, pc: RuntimeAddress, is_exact: bool) -> bool {
        let language = || self.managed.map(|it| it.language);
        pc.0 == 0 && !is_exact && BUILT_IN.iter().any(|it| it.has_null_roots() && it.language() == language())
    }

    /// The caller of the latest frame, which is in generated code, if the process's runtime can find it.
    pub(super) fn leave_generated_code(
        &mut self,
        (registers, is_exact): (&Registers, bool),
        memory: &Snapshot,
    ) -> Result<Option<Registers>, Need> {
        let Some(managed) = self.managed else { return Ok(None) };
        let Some(runtime) = BUILT_IN.iter().find(|it| it.language() == Some(managed.language)) else {
            return Ok(None);
        };
        let callee = self.frames[self.base..].iter().nth_back(1).map(|it| it.address);
        let frame = GeneratedFrame { registers, is_exact, callee, memory, space: self.space, managed };
        let Some((caller, repeats)) = runtime.leave_generated_code(self, &frame)? else { return Ok(None) };
        self.frames.pop_if(|_| repeats && !managed.frames.is_empty());
        Ok(Some(caller))
    }
}

impl NativeWalk for Walk<'_> {
    fn plausible(&self, caller: Option<Registers>) -> Result<Option<Registers>, Need> {
        Ok(self.first_plausible(caller.into_iter().map(|it| (it, false)))?.map(|(caller, _)| caller))
    }

    fn caller_by_tables(&mut self, callee: &Registers, memory: &Snapshot) -> Result<Option<Registers>, Need> {
        let site = RuntimeAddress(callee.pc().0.wrapping_sub(1));
        let Some(mapping) = self.space.find(site) else { return Ok(None) };
        let caller = match self.classifier.classify(&mapping.module, mapping.offset_of(site), false)? {
            Strategy::Cfi(rule, _) => rule.apply(callee, memory),
            _ => None,
        };
        self.plausible(caller)
    }

    fn caller_by_frame_pointer(&self, callee: &Registers, memory: &Snapshot) -> Option<Registers> {
        let caller = isa::of(callee.arch()).frame_pointer_rule().apply(callee, memory)?;
        Some(caller.masked(callee.arch().address_mask(self.space)))
    }
}
