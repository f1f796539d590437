//! Walks one stack, frame by frame, by the strategy of each address.

use std::sync::Arc;

use super::classify::{Classifier, Strategy};
use super::isa;
use super::rule::{Base, Recover, Rule};
use super::runtimes::table_caller;
use crate::pipeline::{
    AddressSpace, Frame, MAX_DEPTH, ManagedStack, Mapping, Need, Registers, RuntimeAddress, Site, Snapshot,
    Unwound,
};
use crate::runtimes::frame_table::Role;

/// How many steps of a walk may fail to move up the stack. An alternate signal stack, `vfork` and `longjmp`
/// each cause one. More than this many mean that the walk is in a loop.
const MAX_BACKWARD_STEPS: u32 = 16;

pub(super) struct Walk<'a> {
    pub classifier: &'a mut Classifier,
    pub space: &'a AddressSpace,
    pub frames: &'a mut Vec<Frame>,
    /// The index in `frames` of this walk's first frame.
    pub base: usize,
    /// The sample's managed frames, if its process runs a runtime that has such.
    pub managed: Option<&'a ManagedStack>,
    /// The latest frame's mapping, which is mostly the next one's too.
    mapping: Option<&'a Mapping>,
}

/// A frame's position on its stack, for checking progress. On arm64 the stack pointer is unknown after a step
/// by frame pointer, so the frame pointer stands in for it.
pub(super) fn stack_position(registers: &Registers) -> Option<u64> {
    // The outermost frame has a frame pointer of 0, which must compare as the highest.
    registers.stack_pointer().or(registers.frame_pointer().map(|it| it.wrapping_sub(1).saturating_add(2)))
}

/// Whether the CFA of `rule` is relative to a stack or frame pointer that is unknown. `/proc/PID/syscall`,
/// for one, gives no frame pointer.
fn lacks_base(rule: &Rule, registers: &Registers) -> bool {
    let pointers = [rule.arch.stack_pointer(), rule.arch.frame_pointer()];
    matches!(rule.cfa, Recover::Is(Base::Register(base), _) if pointers.contains(&base) && registers.get(base).is_none())
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        classifier: &'a mut Classifier,
        space: &'a AddressSpace,
        frames: &'a mut Vec<Frame>,
    ) -> Self {
        Self { classifier, space, base: frames.len(), frames, managed: None, mapping: None }
    }

    /// The mapping and lookup address of the frame at `pc`. `None` if it is not mapped, or the stack has
    /// reached [`MAX_DEPTH`].
    #[inline]
    pub(super) fn locate(
        &mut self,
        pc: RuntimeAddress,
        is_exact: bool,
    ) -> Option<(&'a Mapping, RuntimeAddress)> {
        let site = RuntimeAddress(pc.0.wrapping_sub(u64::from(!is_exact)));
        if !self.mapping.is_some_and(|mapping| mapping.contains(site)) {
            self.mapping = self.space.find(site);
        }
        Some((self.mapping.filter(|_| self.frames.len() < MAX_DEPTH)?, site))
    }

    /// Adds the frame at `pc` and returns its strategy, or `None` if the walk cannot go on.
    ///
    /// A return address outside executable memory is a misread word, so it adds no frame.
    #[inline]
    pub(super) fn enter(
        &mut self,
        pc: RuntimeAddress,
        stack_pointer: u64,
        is_exact: bool,
    ) -> Result<Option<&Strategy>, Need> {
        let Some((mapping, site)) = self.locate(pc, is_exact) else {
            self.frames.extend(is_exact.then(|| Frame::new(pc, Site::Unknown)));
            return Ok(None);
        };
        let strategy = self.classifier.classify(&mapping.module, mapping.offset_of(site), is_exact)?;
        // No call precedes a signal trampoline or a fiber's start, so `pc` itself names the frame.
        let is_trampoline = match strategy {
            Strategy::Cfi(_, Some(_)) | Strategy::Root | Strategy::Generated | Strategy::Unreadable => false,
            Strategy::Cfi(rule, None) => rule.is_signal_frame,
            Strategy::Inferred(rules) => rules.first().is_some_and(|rule| rule.is_signal_frame),
            Strategy::Table(role, ..) => *role == Role::SignalReturn,
            Strategy::FiberRoot => true,
        };
        let follows_addresses = match strategy {
            Strategy::Cfi(rule, None) => !is_trampoline && !rule.computes(),
            Strategy::Inferred(_) => !is_trampoline,
            Strategy::Table(role, ..) => *role == Role::Plain,
            _ => true,
        };
        let site = mapping.site_of(if is_trampoline { pc } else { site });
        self.frames.push(Frame { address: pc, site, follows_addresses, stack_pointer });
        Ok(Some(strategy))
    }

    pub(super) fn by_tables(&mut self, snapshot: &Snapshot) -> Result<Unwound, Need> {
        if let Some(unwound) = self.fast(snapshot)? {
            return Ok(unwound);
        }
        self.frames.truncate(self.base);
        self.full(snapshot)
    }

    fn full(&mut self, snapshot: &Snapshot) -> Result<Unwound, Need> {
        let (mut registers, mut is_exact) = (snapshot.registers().clone(), !snapshot.is_after_call);
        let (mut may_have_gaps, mut backward_steps, mut coroutine) = (false, 0, snapshot.coroutine);
        let (isa, mask) = (isa::of(registers.arch()), registers.arch().address_mask(self.space));
        let step = |rule: &Rule, callee: &Registers| {
            Some((rule.apply(callee, snapshot)?.masked(mask), rule.is_signal_frame))
        };
        let walked = self.managed.and_then(|it| it.walked.as_ref());
        'frames: while let Some(strategy) =
            self.enter(registers.pc(), registers.stack_pointer().unwrap_or(0), is_exact)?
        {
            let found =
                walked.and_then(|it| Some((it, it.find(registers.stack_pointer()?, registers.pc())?)));
            let caller = match strategy {
                Strategy::Generated | Strategy::Inferred(_) | Strategy::Unreadable if found.is_some() => {
                    let caller =
                        found.map(|(walked, found)| self.leave_walked_frame(walked, found, &registers));
                    caller.transpose()?.flatten().zip(Some(false))
                }
                Strategy::Root | Strategy::FiberRoot if may_have_gaps => break,
                Strategy::Root | Strategy::FiberRoot => return Ok(Unwound::Whole),
                Strategy::Cfi(rule, _) if lacks_base(rule, &registers) => {
                    let rule = rule.clone();
                    let callee = self.with_base(&rule, &registers, is_exact)?;
                    self.first_plausible(callee.and_then(|callee| step(&rule, &callee)).into_iter())?
                }
                Strategy::Cfi(rule, _) if isa.may_return_elsewhere(rule) => {
                    // If it was interrupted here, its return address may already be the handler's.
                    may_have_gaps |= is_exact;
                    let caller = step(rule, &registers);
                    self.first_plausible(caller.into_iter())?
                }
                Strategy::Cfi(rule, _) => match step(rule, &registers) {
                    Some((caller, false)) if is_exact && !self.is_code(caller.pc()) => {
                        let by_code = self.rule_from_code(registers.pc())?;
                        self.first_plausible(by_code.and_then(|rule| step(&rule, &registers)).into_iter())?
                    }
                    caller => caller,
                },
                // The thread has left its own stack for no coroutine, as the scheduler does.
                Strategy::Table(Role::MoreStack, ..)
                    if coroutine.is_some_and(|it| it.high == 0) && !may_have_gaps =>
                {
                    return Ok(Unwound::Whole);
                }
                &Strategy::Table(role, ref rule, _) => {
                    let caller = table_caller((role, rule), (&registers, is_exact), &mut coroutine, snapshot);
                    let was_interrupted = rule.is_signal_frame;
                    self.frames.pop_if(|_| role == Role::StandIn);
                    caller.map(|caller| (caller, was_interrupted))
                }
                Strategy::Inferred(rules) => {
                    let rules = rules.clone();
                    self.first_plausible(rules.iter().filter_map(|rule| step(rule, &registers)))?
                }
                Strategy::Generated | Strategy::Unreadable => 'step: {
                    if matches!(strategy, Strategy::Unreadable) {
                        may_have_gaps = true;
                    } else if let Some(walked) = walked {
                        if walked.code().contains(&registers.pc().0) {
                            break 'step None;
                        }
                        may_have_gaps = true;
                    } else if let Some(caller) =
                        self.leave_generated_code((&registers, is_exact), snapshot)?
                    {
                        // The stack pointer stays if a loop jumped to the code, so this is no backward step.
                        (registers, is_exact) = (caller, false);
                        continue 'frames;
                    }
                    // In a prologue or an epilogue the frame pointer is the caller's, so this step would skip
                    // that caller.
                    may_have_gaps |= is_exact
                        && isa.may_lack_record(&registers, snapshot, &|it| {
                            self.is_code(RuntimeAddress(it.0 & mask))
                        });
                    self.first_plausible(step(isa.frame_pointer_rule(), &registers).into_iter())?
                }
            };
            let Some((caller, was_interrupted)) = caller else { break };
            backward_steps += u32::from(stack_position(&caller) <= stack_position(&registers));
            if backward_steps > MAX_BACKWARD_STEPS {
                break;
            }
            (registers, is_exact) = (caller, was_interrupted);
        }
        let is_whole = !may_have_gaps && self.is_null_root(registers.pc(), is_exact);
        Ok(if is_whole { Unwound::Whole } else { Unwound::Truncated })
    }

    fn is_code(&self, return_address: RuntimeAddress) -> bool {
        self.space.find(RuntimeAddress(return_address.0.wrapping_sub(1))).is_some()
    }

    /// Decodes the instructions at `pc`, after the CFI gave a return address outside executable memory. Some
    /// assembly has wrong CFI: that of OpenSSL's `bn_gather5` omits the frame that it makes.
    fn rule_from_code(&mut self, pc: RuntimeAddress) -> Result<Option<Arc<Rule>>, Need> {
        let Some(mapping) = self.mapping else { return Ok(None) };
        self.classifier.rule_from_code(&mapping.module, mapping.offset_of(pc))
    }

    /// Completes `registers` by deriving the missing stack pointer from the frame pointer, or the reverse.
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
        let pc = mapping.offset_of(registers.pc());
        let distance = self.classifier.frame_pointer_distance(&mapping.module, pc, is_exact)?;
        Ok(distance.map(|distance| with(rule.arch.frame_pointer(), sp.wrapping_add(distance))))
    }

    /// The first candidate whose address follows a call instruction, or which a signal interrupted (the
    /// flag).
    pub(super) fn first_plausible(
        &self,
        callers: impl Iterator<Item = (Registers, bool)>,
    ) -> Result<Option<(Registers, bool)>, Need> {
        for (caller, was_interrupted) in callers {
            if let Some(mapping) = self.space.find(caller.pc())
                && (was_interrupted
                    || self.classifier.is_return_address(&mapping.module, mapping.offset_of(caller.pc()))?)
            {
                return Ok(Some((caller, was_interrupted)));
            }
        }
        Ok(None)
    }

    /// Takes a list of return addresses as it is. The stack is whole if the last one is a root.
    pub(super) fn by_calls(&mut self, calls: &[RuntimeAddress]) -> Result<Unwound, Need> {
        let mut unwound = Unwound::Truncated;
        for (depth, &pc) in calls.iter().take(MAX_DEPTH).enumerate() {
            unwound = match self.enter(pc, 0, depth == 0)? {
                Some(Strategy::Root | Strategy::FiberRoot) => Unwound::Whole,
                Some(_) => Unwound::Truncated,
                None => {
                    self.frames.extend((depth > 0 && pc.0 != 0).then(|| Frame::new(pc, Site::Unknown)));
                    Unwound::Truncated
                }
            };
        }
        Ok(unwound)
    }

    /// Takes the addresses from a walk by frame pointers. Such a walk skips the caller of each function that
    /// keeps no frame pointer, so the stack is whole only if the CFI shows no such function in it.
    pub(super) fn by_chain(
        &mut self,
        chain: impl Iterator<Item = RuntimeAddress>,
        is_first_exact: bool,
    ) -> Result<Unwound, Need> {
        let keeps_frame_pointer = |rule: &Rule| isa::of(rule.arch).keeps_frame_pointer(rule);
        let mut may_have_gaps = false;
        for (depth, pc) in chain.take(MAX_DEPTH).enumerate() {
            may_have_gaps |= match self.enter(pc, 0, depth == 0 && is_first_exact)? {
                Some(Strategy::Root | Strategy::FiberRoot) if may_have_gaps => break,
                Some(Strategy::Root | Strategy::FiberRoot) => return Ok(Unwound::Whole),
                Some(Strategy::Cfi(rule, _)) => !keeps_frame_pointer(rule),
                Some(Strategy::Inferred(rules)) => !rules.first().is_some_and(keeps_frame_pointer),
                Some(Strategy::Table(_, rule, _)) => {
                    rule.is_signal_frame || rule.register(rule.arch.frame_pointer()).is_none()
                }
                Some(Strategy::Generated) => false,
                Some(Strategy::Unreadable) => true,
                None => {
                    self.frames.extend((depth > 0).then(|| Frame::new(pc, Site::Unknown)));
                    true
                }
            };
        }
        Ok(Unwound::Truncated)
    }
}
