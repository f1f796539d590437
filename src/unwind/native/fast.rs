//! The fast walk, for frames whose rules involve only the stack pointer and the frame pointer.
//!
//! framehop does the same, but more slowly here; `docs/performance.md` has the figures.

use super::classify::Strategy;
use super::isa;
use super::rule::{Base, Recover, Rule};
use super::walk::Walk;
use crate::pipeline::{Frame, Need, RuntimeAddress, Site, Snapshot, Unwound};

/// A [`Rule`] reduced to those two registers and the return address.
#[derive(Clone, Copy, Debug)]
pub(super) struct FastRule {
    /// The CFA is this far above the stack pointer, or the frame pointer.
    distance: i32,
    is_from_frame_pointer: bool,
    /// The slot of the caller's frame pointer, relative to the CFA; 0 if it was not saved.
    saved_at: i16,
    /// The slot of the return address, relative to the CFA; 0 if it is still in the link register.
    return_at: i16,
}

impl FastRule {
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
        let distance = distance.try_into().ok()?;
        Some(Self { distance, is_from_frame_pointer: base == fp, saved_at, return_at })
    }
}

/// The rule that was last applied at each stack address. Outer frames stay in place from sample to sample, so
/// this saves a lookup in the classifier's map, which for a large program outgrows the CPU's caches.
pub(super) struct FastRuleCache(Box<[Option<(Site, FastRule)>; 1024]>);

impl Default for FastRuleCache {
    fn default() -> Self {
        Self(Box::new([None; _]))
    }
}

impl FastRuleCache {
    #[inline]
    fn at(&mut self, sp: u64) -> &mut Option<(Site, FastRule)> {
        &mut self.0[(sp / 16) as usize % self.0.len()]
    }
}

struct FastState<'a> {
    sp: u64,
    fp: Option<u64>,
    /// The link register, which is known only in the innermost frame.
    link: Option<u64>,
    memory: &'a Snapshot,
}

impl<'a> FastState<'a> {
    fn new(memory: &'a Snapshot) -> Option<Self> {
        let registers = memory.registers();
        let link = isa::of(registers.arch()).link_register().and_then(|it| registers.get(it));
        Some(Self { sp: registers.stack_pointer()?, fp: registers.frame_pointer(), link, memory })
    }

    /// Moves to the caller, and returns the return address, unless memory is missing or the
    /// caller's frame is not further up.
    #[inline]
    fn step(&mut self, rule: FastRule) -> Option<u64> {
        let base = if rule.is_from_frame_pointer { self.fp? } else { self.sp };
        let cfa = base
            .checked_add_signed(rule.distance.into())
            .filter(|cfa| *cfa > self.sp || (*cfa == self.sp && rule.return_at == 0))?;
        if rule.saved_at != 0 {
            // See `Rule::apply` for a slot that is below the stack pointer.
            let slot = cfa.wrapping_add_signed(rule.saved_at.into());
            self.fp = self.memory.word(slot).or(self.fp.filter(|_| slot < self.sp));
        }
        self.sp = cfa;
        let link = self.link.take();
        if rule.return_at == 0 {
            link
        } else {
            self.memory.word(cfa.wrapping_add_signed(rule.return_at.into()))
        }
    }
}

impl Walk<'_> {
    /// Walks by fast rules alone. Returns `None` at the first frame that needs the full walk.
    pub(super) fn fast(&mut self, snapshot: &Snapshot) -> Result<Option<Unwound>, Need> {
        let Some(mut state) = FastState::new(snapshot) else { return Ok(None) };
        let (mut pc, mut is_exact) = (snapshot.registers().pc(), !snapshot.is_after_call);
        let mask = snapshot.registers().arch().address_mask(self.space);
        loop {
            let site = self.locate(pc, is_exact).map(|(mapping, site)| mapping.site_of(site));
            if self.is_null_root(pc, is_exact) {
                return Ok(Some(Unwound::Whole));
            }
            let fast_rule = match *self.classifier.fast_rules.at(state.sp) {
                Some((known, fast_rule)) if Some(known) == site => {
                    self.frames.push(Frame {
                        address: pc,
                        site: known,
                        follows_addresses: true,
                        stack_pointer: state.sp,
                    });
                    fast_rule
                }
                _ => match self.enter(pc, state.sp, is_exact)? {
                    Some(&(Strategy::Cfi(_, Some(fast_rule)) | Strategy::Table(_, _, Some(fast_rule)))) => {
                        *self.classifier.fast_rules.at(state.sp) = site.zip(Some(fast_rule));
                        fast_rule
                    }
                    Some(Strategy::Root | Strategy::FiberRoot) => return Ok(Some(Unwound::Whole)),
                    Some(_) => return Ok(None),
                    // If only the innermost frame was found, its CFI may be wrong. The full walk checks that.
                    None => return Ok((self.frames.len() != self.base + 1).then_some(Unwound::Truncated)),
                },
            };
            let Some(caller) = state.step(fast_rule) else {
                return Ok(state.fp.is_some().then_some(Unwound::Truncated));
            };
            (pc, is_exact) = (RuntimeAddress(caller & mask), false);
        }
    }
}
