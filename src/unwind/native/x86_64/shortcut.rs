//! The fast path, for the rules that involve only the stack pointer and the frame pointer.
//!
//! framehop does the same, but it reads each rule from the tables a second time, and keeps it in a
//! second cache. That was a third of the time that unwinding a compiler's samples took.

use super::{FP, SP, may_return_elsewhere};
use crate::pipeline::Snapshot;
use crate::unwind::native::rule::{Base, Recover, Rule};

/// A [`Rule`], as far as it concerns those two registers.
#[derive(Clone, Copy, Debug)]
pub(in crate::unwind) struct Shortcut {
    /// The canonical frame address is this far above the stack pointer, or the frame pointer.
    distance: i32,
    is_from_frame_pointer: bool,
    /// Where the frame pointer was saved, from that address; 0 if it was not.
    saved_at: i16,
}

impl Shortcut {
    pub(in crate::unwind) fn of(rule: &Rule) -> Option<Self> {
        let is_plain = !rule.is_signal_frame && rule.return_address == Recover::At(Base::Cfa, -8);
        if !is_plain || rule.register(SP).is_some() || may_return_elsewhere(rule) {
            return None;
        }
        let Recover::Is(Base::Register(base @ (SP | FP)), distance @ 1..) = rule.cfa else { return None };
        let saved_at = match rule.register(FP) {
            None => 0,
            Some(Recover::At(Base::Cfa, slot @ ..0)) => (*slot).try_into().ok()?,
            Some(_) => return None,
        };
        Some(Self { distance: distance.try_into().ok()?, is_from_frame_pointer: base == FP, saved_at })
    }
}

pub(in crate::unwind) struct FastState<'a> {
    pub sp: u64,
    fp: Option<u64>,
    memory: &'a Snapshot,
}

impl<'a> FastState<'a> {
    pub(in crate::unwind) fn new(memory: &'a Snapshot) -> Option<Self> {
        Some(Self { sp: memory.registers().get(SP)?, fp: memory.registers().get(FP), memory })
    }

    pub(in crate::unwind) fn has_frame_pointer(&self) -> bool {
        self.fp.is_some()
    }

    /// Moves to the caller, and returns the return address, unless memory is missing or the
    /// caller's frame is not further up.
    #[inline]
    pub(in crate::unwind) fn step(&mut self, shortcut: Shortcut) -> Option<u64> {
        let base = if shortcut.is_from_frame_pointer { self.fp? } else { self.sp };
        let cfa = base.checked_add_signed(shortcut.distance.into()).filter(|cfa| *cfa > self.sp)?;
        if shortcut.saved_at != 0 {
            // See `Rule::apply` for a slot that is below the stack pointer.
            let slot = cfa.wrapping_add_signed(shortcut.saved_at.into());
            self.fp = self.memory.word(slot).or(self.fp.filter(|_| slot < self.sp));
        }
        self.sp = cfa;
        self.memory.word(cfa.wrapping_sub(8))
    }
}
