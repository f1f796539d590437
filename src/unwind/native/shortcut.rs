//! The fast path, for the rules that involve only the stack pointer and the frame pointer.
//!
//! framehop does the same, but it reads each rule from the tables a second time, and keeps it in a
//! second cache. That was a third of the time that unwinding a compiler's samples took.

use super::isa;
use super::rule::{Base, Recover, Rule};
use crate::pipeline::Snapshot;

/// A [`Rule`], as far as it concerns those two registers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shortcut {
    /// The canonical frame address is this far above the stack pointer, or the frame pointer.
    distance: i32,
    is_from_frame_pointer: bool,
    /// Where the frame pointer was saved, from that address; 0 if it was not.
    saved_at: i16,
    /// Where the return address is, from that address; 0 if it is still in the link register.
    return_at: i16,
}

impl Shortcut {
    pub(super) fn of(rule: &Rule) -> Option<Self> {
        let (isa, [sp, fp]) = (isa::of(rule.arch), [rule.arch.stack_pointer(), rule.arch.frame_pointer()]);
        if rule.is_signal_frame || rule.register(sp).is_some() || isa.may_return_elsewhere(rule) {
            return None;
        }
        let return_at = match rule.return_address {
            Recover::At(Base::Cfa, slot @ ..0) => slot.try_into().ok()?,
            Recover::Is(Base::Register(link), 0) if Some(link) == isa.link_register() => 0,
            _ => return None,
        };
        let Recover::Is(Base::Register(base), distance) = rule.cfa else { return None };
        if ![sp, fp].contains(&base) || distance < i64::from(return_at != 0) {
            return None;
        }
        let saved_at = match rule.register(fp) {
            None => 0,
            Some(Recover::At(Base::Cfa, slot @ ..0)) => (*slot).try_into().ok()?,
            Some(_) => return None,
        };
        Some(Self {
            distance: distance.try_into().ok()?,
            is_from_frame_pointer: base == fp,
            saved_at,
            return_at,
        })
    }
}

pub(super) struct FastState<'a> {
    pub sp: u64,
    fp: Option<u64>,
    /// Only the innermost frame has it.
    link: Option<u64>,
    memory: &'a Snapshot,
}

impl<'a> FastState<'a> {
    pub(super) fn new(memory: &'a Snapshot) -> Option<Self> {
        let registers = memory.registers();
        let link = isa::of(registers.arch()).link_register().and_then(|it| registers.get(it));
        Some(Self { sp: registers.stack_pointer()?, fp: registers.frame_pointer(), link, memory })
    }

    pub(super) fn has_frame_pointer(&self) -> bool {
        self.fp.is_some()
    }

    /// Moves to the caller, and returns the return address, unless memory is missing or the
    /// caller's frame is not further up.
    #[inline]
    pub(super) fn step(&mut self, shortcut: Shortcut) -> Option<u64> {
        let base = if shortcut.is_from_frame_pointer { self.fp? } else { self.sp };
        let cfa = base
            .checked_add_signed(shortcut.distance.into())
            .filter(|cfa| *cfa > self.sp || (*cfa == self.sp && shortcut.return_at == 0))?;
        if shortcut.saved_at != 0 {
            // See `Rule::apply` for a slot that is below the stack pointer.
            let slot = cfa.wrapping_add_signed(shortcut.saved_at.into());
            self.fp = self.memory.word(slot).or(self.fp.filter(|_| slot < self.sp));
        }
        self.sp = cfa;
        let link = self.link.take();
        if shortcut.return_at == 0 {
            link
        } else {
            self.memory.word(cfa.wrapping_add_signed(shortcut.return_at.into()))
        }
    }
}
