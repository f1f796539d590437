//! Walks one stack, frame by frame, by the plans for its addresses.

use std::sync::Arc;

use super::isa;
use super::plan::{Plan, Planner};
use super::rule::{Base, Recover, Rule};
use super::shortcut::FastState;
use crate::pipeline::{
    AddressSpace, Frame, Interpreted, MAX_DEPTH, Mapping, Need, Registers, RuntimeAddress, Site, Snapshot,
    Unwound,
};
use crate::unwind::go::Role;

/// How often a walk may fail to move up the stack. Signals on a stack of their own, `vfork` and
/// `longjmp` do that by right; a walk that keeps doing it is going in circles.
const MAX_BACKWARD_STEPS: u32 = 16;

pub(super) struct Walk<'a> {
    pub planner: &'a mut Planner,
    pub space: &'a AddressSpace,
    pub frames: &'a mut Vec<Frame>,
    /// How many frames were there before this walk's.
    pub base: usize,
    /// What is known of the process's Python, if it runs one.
    pub python: Option<&'a Interpreted>,
    /// The latest frame's mapping, which is mostly the next one's too.
    mapping: Option<&'a Mapping>,
}

/// How far up its stack a frame is. On Arm, a step by frame pointer does not find the stack pointer.
fn height(registers: &Registers) -> Option<u64> {
    // The outermost record has a frame pointer of 0.
    registers.stack_pointer().or(registers.frame_pointer().map(|it| it.wrapping_sub(1).saturating_add(2)))
}

/// Whether `rule` counts from a stack or frame pointer that is not known, as in registers from `/proc`.
fn lacks_base(rule: &Rule, registers: &Registers) -> bool {
    let pointers = [rule.arch.stack_pointer(), rule.arch.frame_pointer()];
    matches!(rule.cfa, Recover::Is(Base::Register(base), _) if pointers.contains(&base) && registers.get(base).is_none())
}

fn keeps_frame_pointer(rule: &Rule) -> bool {
    isa::of(rule.arch).keeps_frame_pointer(rule)
}

impl<'a> Walk<'a> {
    pub(super) fn new(planner: &'a mut Planner, space: &'a AddressSpace, frames: &'a mut Vec<Frame>) -> Self {
        Self { planner, space, base: frames.len(), frames, python: None, mapping: None }
    }

    pub(super) fn leaf_only(&mut self, pc: RuntimeAddress) -> Unwound {
        self.frames.push(Frame::new(pc, self.space.site_of(pc)));
        Unwound::Truncated
    }

    /// The mapping of the frame at `pc`, and an address in its instruction, if there is room for it.
    #[inline]
    fn locate(&mut self, pc: RuntimeAddress, is_exact: bool) -> Option<(&'a Mapping, RuntimeAddress)> {
        let site = RuntimeAddress(pc.0.wrapping_sub(u64::from(!is_exact)));
        if !self.mapping.is_some_and(|mapping| mapping.contains(site)) {
            self.mapping = self.space.find(site);
        }
        Some((self.mapping.filter(|_| self.frames.len() < MAX_DEPTH)?, site))
    }

    /// Adds the frame at `pc` and returns its plan, or `None` if the walk cannot go on.
    ///
    /// A caller outside executable memory is no frame but a misread word, and is left out.
    #[inline]
    fn enter(
        &mut self,
        pc: RuntimeAddress,
        stack_pointer: u64,
        is_exact: bool,
    ) -> Result<Option<&Plan>, Need> {
        let Some((mapping, site)) = self.locate(pc, is_exact) else {
            self.frames.extend(is_exact.then(|| Frame::new(pc, Site::Unknown)));
            return Ok(None);
        };
        let plan = self.planner.plan(&mapping.module, mapping.offset_of(site), is_exact)?;
        // No call precedes a trampoline, so the byte before it belongs to something else.
        let is_trampoline = match plan {
            Plan::Described(_, Some(_)) | Plan::Root | Plan::Generated | Plan::Blind => false,
            Plan::Described(rule, None) => rule.is_signal_frame,
            Plan::Inferred(rules) => rules.first().is_some_and(|rule| rule.is_signal_frame),
            Plan::Go(role, ..) => *role == Role::SignalReturn,
            Plan::FiberRoot => true,
        };
        let follows_addresses = match plan {
            Plan::Described(rule, None) => !is_trampoline && !rule.computes(),
            Plan::Inferred(_) => !is_trampoline,
            Plan::Go(role, ..) => *role == Role::Plain,
            _ => true,
        };
        let site = mapping.site_of(if is_trampoline { pc } else { site });
        self.frames.push(Frame { address: pc, site, follows_addresses, stack_pointer });
        Ok(Some(plan))
    }

    pub(super) fn by_tables(&mut self, snapshot: &Snapshot) -> Result<Unwound, Need> {
        if let Some(unwound) = self.fast(snapshot)? {
            return Ok(unwound);
        }
        self.frames.truncate(self.base);
        self.full(snapshot)
    }

    /// The walk by shortcuts, or `None` at the first frame that is beyond it.
    fn fast(&mut self, snapshot: &Snapshot) -> Result<Option<Unwound>, Need> {
        let Some(mut state) = FastState::new(snapshot) else { return Ok(None) };
        let (mut pc, mut is_exact) = (snapshot.registers().pc(), !snapshot.is_after_call);
        let mask = snapshot.registers().arch().address_mask(self.space);
        loop {
            let site = self.locate(pc, is_exact).map(|(mapping, site)| mapping.site_of(site));
            let shortcut = match *self.planner.recent.at(state.sp) {
                Some((known, shortcut)) if Some(known) == site => {
                    self.frames.push(Frame {
                        address: pc,
                        site: known,
                        follows_addresses: true,
                        stack_pointer: state.sp,
                    });
                    shortcut
                }
                _ => match self.enter(pc, state.sp, is_exact)? {
                    Some(&(Plan::Described(_, Some(shortcut)) | Plan::Go(_, _, Some(shortcut)))) => {
                        *self.planner.recent.at(state.sp) = site.zip(Some(shortcut));
                        shortcut
                    }
                    Some(Plan::Root | Plan::FiberRoot) => return Ok(Some(Unwound::Whole)),
                    Some(_) => return Ok(None),
                    // The innermost frame's tables may be wrong.
                    None => return Ok((self.frames.len() != self.base + 1).then_some(Unwound::Truncated)),
                },
            };
            let Some(caller) = state.step(shortcut) else {
                return Ok(state.has_frame_pointer().then_some(Unwound::Truncated));
            };
            (pc, is_exact) = (RuntimeAddress(caller & mask), false);
        }
    }

    fn full(&mut self, snapshot: &Snapshot) -> Result<Unwound, Need> {
        let (mut registers, mut is_exact) = (snapshot.registers().clone(), !snapshot.is_after_call);
        let (mut may_have_gaps, mut backward_steps, mut goroutine) = (false, 0, snapshot.goroutine);
        let (isa, mask) = (isa::of(registers.arch()), registers.arch().address_mask(self.space));
        let step = |rule: &Rule, callee: &Registers| {
            Some((rule.apply(callee, snapshot)?.masked(mask), rule.is_signal_frame))
        };
        while let Some(plan) = self.enter(registers.pc(), registers.stack_pointer().unwrap_or(0), is_exact)? {
            let caller = match plan {
                Plan::Root | Plan::FiberRoot if may_have_gaps => break,
                Plan::Root | Plan::FiberRoot => return Ok(Unwound::Whole),
                Plan::Described(rule, _) if lacks_base(rule, &registers) => {
                    let rule = rule.clone();
                    let callee = self.with_base(&rule, &registers, is_exact)?;
                    self.first_plausible(callee.and_then(|callee| step(&rule, &callee)).into_iter())?
                }
                Plan::Described(rule, _) if isa.may_return_elsewhere(rule) => {
                    // In the function itself, the handler's address may look like a return's.
                    may_have_gaps |= is_exact;
                    let caller = step(rule, &registers);
                    self.first_plausible(caller.into_iter())?
                }
                Plan::Described(rule, _) => match step(rule, &registers) {
                    Some((caller, false)) if is_exact && !self.is_code(caller.pc()) => {
                        let by_code = self.second_opinion(registers.pc())?;
                        self.first_plausible(by_code.and_then(|rule| step(&rule, &registers)).into_iter())?
                    }
                    caller => caller,
                },
                // The thread has left its own stack for no goroutine, as the scheduler does.
                Plan::Go(Role::MoreStack, ..)
                    if goroutine.is_some_and(|it| it.high == 0) && !may_have_gaps =>
                {
                    return Ok(Unwound::Whole);
                }
                &Plan::Go(role, ref rule, _) => {
                    let caller =
                        isa.go_caller((role, rule), (&registers, is_exact), &mut goroutine, snapshot);
                    let was_interrupted = rule.is_signal_frame;
                    self.frames.pop_if(|_| role == Role::StandIn);
                    caller.map(|caller| (caller, was_interrupted))
                }
                Plan::Inferred(rules) => {
                    let rules = rules.clone();
                    self.first_plausible(rules.iter().filter_map(|rule| step(rule, &registers)))?
                }
                Plan::Generated | Plan::Blind => 'step: {
                    if matches!(plan, Plan::Blind) {
                        may_have_gaps = true;
                    } else if let Some(caller) = self.leave_cpython((&registers, is_exact), snapshot)? {
                        break 'step Some((caller, false));
                    }
                    // Before it has made its frame, and after, the pointer is still its caller's.
                    may_have_gaps |= is_exact
                        && isa.may_lack_record(&registers, snapshot, &|it| {
                            self.is_code(RuntimeAddress(it.0 & mask))
                        });
                    self.first_plausible(step(isa.frame_pointer_rule(), &registers).into_iter())?
                }
            };
            let Some((caller, was_interrupted)) = caller else { break };
            backward_steps += u32::from(height(&caller) <= height(&registers));
            if backward_steps > MAX_BACKWARD_STEPS {
                break;
            }
            (registers, is_exact) = (caller, was_interrupted);
        }
        Ok(Unwound::Truncated)
    }

    fn is_code(&self, return_address: RuntimeAddress) -> bool {
        self.space.find(RuntimeAddress(return_address.0.wrapping_sub(1))).is_some()
    }

    /// What the code at `pc` says, for when its tables have led nowhere. Assembly is sometimes
    /// declared to have no frame although it makes one, as OpenSSL's `bn_gather5` is.
    fn second_opinion(&mut self, pc: RuntimeAddress) -> Result<Option<Arc<Rule>>, Need> {
        let Some(mapping) = self.mapping else { return Ok(None) };
        self.planner.rule_by_code(&mapping.module, mapping.offset_of(pc))
    }

    /// `registers` with the one of the stack and the frame pointer that they lack, found from the other.
    fn with_base(
        &mut self,
        rule: &Rule,
        registers: &Registers,
        is_exact: bool,
    ) -> Result<Option<Registers>, Need> {
        let with = |number, value| {
            let mut registers = registers.clone();
            registers.set(number, value);
            registers
        };
        let Some((mapping, sp)) = self.mapping.zip(registers.stack_pointer()) else {
            let sp = registers.frame_pointer().and_then(|fp| isa::of(rule.arch).stack_pointer(rule, fp));
            return Ok(sp.map(|sp| with(rule.arch.stack_pointer(), sp)));
        };
        let distance = self.planner.frame_pointer_distance(
            &mapping.module,
            mapping.offset_of(registers.pc()),
            is_exact,
        )?;
        Ok(distance.map(|distance| with(rule.arch.frame_pointer(), sp.wrapping_add(distance))))
    }

    /// The first of these callers that resumes where a caller can.
    pub(super) fn first_plausible(
        &self,
        callers: impl Iterator<Item = (Registers, bool)>,
    ) -> Result<Option<(Registers, bool)>, Need> {
        for (caller, was_interrupted) in callers {
            if let Some(mapping) = self.space.find(caller.pc())
                && (was_interrupted
                    || self.planner.is_return_address(&mapping.module, mapping.offset_of(caller.pc()))?)
            {
                return Ok(Some((caller, was_interrupted)));
            }
        }
        Ok(None)
    }

    pub(super) fn by_frame_pointers(&mut self, snapshot: &Snapshot) -> Result<Unwound, Need> {
        let (space, arch) = (self.space, snapshot.registers().arch());
        let frames = std::iter::successors(Some(snapshot.registers().clone()), |callee| {
            let caller =
                isa::of(arch).frame_pointer_rule().apply(callee, snapshot)?.masked(arch.address_mask(space));
            let in_call = RuntimeAddress(caller.pc().0.wrapping_sub(1));
            (height(&caller) > height(callee) && space.find(in_call).is_some()).then_some(caller)
        });
        self.along(frames.map(|registers| registers.pc()), !snapshot.is_after_call)
    }

    /// Takes a list of calls as it is. It is whole if its last is a root.
    pub(super) fn calls(&mut self, calls: &[RuntimeAddress]) -> Result<Unwound, Need> {
        let mut unwound = Unwound::Truncated;
        for (depth, &pc) in calls.iter().take(MAX_DEPTH).enumerate() {
            unwound = match self.enter(pc, 0, depth == 0)? {
                Some(Plan::Root | Plan::FiberRoot) => Unwound::Whole,
                Some(_) => Unwound::Truncated,
                None => {
                    self.frames.extend((depth > 0 && pc.0 != 0).then(|| Frame::new(pc, Site::Unknown)));
                    Unwound::Truncated
                }
            };
        }
        Ok(unwound)
    }

    /// Takes a chain of frame pointers as it is. It skips the caller of every function that keeps
    /// no frame pointer, so it is whole only if the tables show none of those on the way.
    pub(super) fn along(
        &mut self,
        chain: impl Iterator<Item = RuntimeAddress>,
        is_first_exact: bool,
    ) -> Result<Unwound, Need> {
        let mut may_have_gaps = false;
        for (depth, pc) in chain.take(MAX_DEPTH).enumerate() {
            may_have_gaps |= match self.enter(pc, 0, depth == 0 && is_first_exact)? {
                Some(Plan::Root | Plan::FiberRoot) if may_have_gaps => break,
                Some(Plan::Root | Plan::FiberRoot) => return Ok(Unwound::Whole),
                Some(Plan::Described(rule, _)) => !keeps_frame_pointer(rule),
                Some(Plan::Inferred(rules)) => !rules.first().is_some_and(keeps_frame_pointer),
                Some(Plan::Go(_, rule, _)) => {
                    rule.is_signal_frame || rule.register(rule.arch.frame_pointer()).is_none()
                }
                Some(Plan::Generated) => false,
                Some(Plan::Blind) => true,
                None => {
                    self.frames.extend((depth > 0).then(|| Frame::new(pc, Site::Unknown)));
                    true
                }
            };
        }
        Ok(Unwound::Truncated)
    }
}
