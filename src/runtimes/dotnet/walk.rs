//! Finds the managed frames in one copied stack.
//!
//! They form runs, each from a call by native code up to the next call of native code. Only the pipeline can
//! unwind the native frames between runs. So each word that can be the start of a run is tried, and the pipeline
//! takes the one at which its own walk arrives.

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use super::jit_methods::Reading;
use super::sites::{MethodSite, Site, Sites, follows_call};
use super::unwind::Rule;
use crate::pipeline::{FramePosition, Location, Registers, RuntimeAddress, Snapshot, WalkedFrame};
use crate::runtimes::locations::UNREAD;
use crate::runtimes::memory::ADDRESSES;
use crate::runtimes::walking::OVERLAP_BYTES;
use crate::runtimes::x86_64::signal_context;

/// A stub pushes at most so many words.
const MAX_STUB_WORDS: i64 = 3;
/// How much of one frame is searched for its frame pointer.
const MAX_FRAME_BYTES: u64 = 64 << 10;
/// How often each word of the stack may be looked at, on average.
const VISITS: usize = 8;
/// The rule of a frame whose rbp points at its caller's.
const CHAINED: Rule = Rule { is_from_frame_pointer: true, return_address: 8, frame_pointer: Some(0) };

/// The value of rbp below native code, which only the pipeline's walk knows.
const HIDDEN: u64 = FramePosition::SAME_FRAME_POINTER;
/// How far a faulting method's stack pointer is above its address in the runtime's made-up frame, by its alignment.
const FAULT_DISTANCES: [u64; 2] = [136, 144];

static STUB: LazyLock<Arc<Location>> = LazyLock::new(|| Arc::new(Location::named("[stub]")));

struct Walk<'a> {
    sites: &'a mut Sites,
    reading: Reading<'a>,
    stack: &'a Snapshot,
    frames: Vec<WalkedFrame>,
    /// By stack pointer and address, the run that each frame was found in, as an index in `ends`.
    runs: FxHashMap<(u64, RuntimeAddress), usize>,
    /// For each run, the stack pointer of the native code that called it; `None` if it breaks off.
    ends: Vec<Option<u64>>,
    visits_left: usize,
}

pub(super) fn walk(sites: &mut Sites, reading: Reading<'_>, stack: &Snapshot) -> Vec<WalkedFrame> {
    let (frames, runs, ends) = Default::default();
    let visits_left = VISITS * (stack.size() / 8 + 1);
    let mut walk = Walk { sites, reading, stack, frames, runs, ends, visits_left };
    if let Some(top) = interrupted_at(stack.registers()) {
        let end = walk.run(top, !stack.is_after_call);
        walk.search_runs(end.unwrap_or(top.stack_pointer));
    }
    // Native code keeps any data in rbp, which a capture must not hold.
    for WalkedFrame { position, caller, .. } in &mut walk.frames {
        position.frame_pointer = None;
        caller
            .as_mut()
            .and_then(|it| it.frame_pointer.take_if(|fp| *fp != HIDDEN && stack.word(*fp).is_none()));
    }
    walk.frames
}

/// The first slot from `address` on that can hold a return address. The stack is aligned to 16 bytes at each call.
fn return_slot_from(address: u64) -> u64 {
    (address + 8).next_multiple_of(16) - 8
}

fn interrupted_at(registers: &Registers) -> Option<FramePosition> {
    let stack_pointer = registers.stack_pointer().filter(|it| ADDRESSES.contains(it))?;
    Some(FramePosition { stack_pointer, address: registers.pc(), frame_pointer: registers.frame_pointer() })
}

impl Walk<'_> {
    fn site(&mut self, address: u64, is_exact: bool) -> Site {
        let Some(visits_left) = self.visits_left.checked_sub(1) else { return Site::Invalid };
        self.visits_left = visits_left;
        if ADDRESSES.contains(&address) {
            self.sites.get(self.reading, address, is_exact)
        } else {
            Site::Invalid
        }
    }

    /// Tries the words from `start` up, but not those deep within a run that was found.
    fn search_runs(&mut self, start: u64) {
        let (stack, code, mut known) = (self.stack, self.sites.managed_addresses(self.reading.memory), 0..0);
        for range in stack.memory().iter().filter(|it| ADDRESSES.contains(&it.start().0)) {
            let mut slot = return_slot_from(start.max(range.start().0));
            let rest = range.bytes().get((slot - range.start().0) as usize..).unwrap_or_default();
            for word in rest.as_chunks().0.iter().step_by(2) {
                let address = u64::from_le_bytes(*word);
                if address >= code.start
                    && address <= code.end
                    && !known.contains(&slot)
                    && let Some(end) = self.try_run(slot, address).filter(|end| *end > known.end)
                {
                    known = slot + OVERLAP_BYTES..end;
                }
                slot += 16;
            }
        }
    }

    /// Follows the runs that would begin with `address`, which is in `slot`.
    fn try_run(&mut self, slot: u64, address: u64) -> Option<u64> {
        // The collector suspends a thread with a signal.
        if let Some(registers) = signal_context(self.stack, slot, address) {
            return self.run(interrupted_at(&registers)?, true);
        }
        let at = |stack_pointer, frame_pointer| FramePosition {
            stack_pointer,
            address: RuntimeAddress(address),
            frame_pointer,
        };
        // After a null reference, the handler moves to the thread's stack. Below the red zone, it pushes the faulting
        // address, rbp and an address in the runtime. See `ExecuteHandlerOnCustomStack` in
        // https://github.com/dotnet/runtime/blob/v10.0.0/src/coreclr/pal/src/arch/amd64/signalhandlerhelper.cpp
        if self.stack.word(slot - 16).is_some_and(|it| self.sites.is_in_runtime(self.reading.memory, it)) {
            for distance in FAULT_DISTANCES {
                self.run(at(slot + distance, self.stack.word(slot - 8)), true);
            }
        }
        self.run(at(slot + 8, Some(HIDDEN)), false).filter(|end| *end > slot + 8)
    }

    /// Adds the frames from `first` on. Returns the stack pointer of the native frame that called them.
    fn run(&mut self, first: FramePosition, mut is_exact: bool) -> Option<u64> {
        let (mut at, mut callee) = (first, None::<MethodSite>);
        let (number, count) = (self.ends.len(), self.frames.len());
        let end = loop {
            if let Some(run) = self.runs.get(&(at.stack_pointer, at.address)) {
                break self.ends.get(*run).copied().flatten();
            }
            let site = self.site(at.address.0, is_exact);
            let (location, caller) = match &site {
                Site::Native => break Some(at.stack_pointer),
                Site::Invalid => {
                    self.frames[count..].last_mut().into_iter().for_each(|it| it.caller = None);
                    break None;
                }
                Site::Method(site) => {
                    (site.location.as_ref().unwrap_or(&UNREAD), self.caller(at, site.rule, first))
                }
                Site::Stub => (&*STUB, self.caller_of_stub(at)),
                Site::Unread => (&*UNREAD, self.caller_of_unread(at, first, is_exact)),
            };
            let location = Some(location.clone());
            let site = if let Site::Method(site) = site { Some(site) } else { None };
            // A method calls its own `finally` blocks, and they are shown as the method itself.
            let has_called_funclet = callee
                .zip(site.as_ref())
                .is_some_and(|(callee, site)| callee.is_funclet && callee.method == site.method);
            match self.frames.last_mut() {
                Some(funclet) if has_called_funclet => funclet.caller = caller,
                _ => {
                    self.runs.insert((at.stack_pointer, at.address), number);
                    self.frames.push(WalkedFrame { position: at, location, caller });
                }
            }
            let Some(caller) = caller else { break None };
            (at, is_exact, callee) = (caller, false, site);
        };
        self.ends.extend((self.frames.len() > count).then_some(end));
        end
    }

    fn apply(&self, at: FramePosition, rule: Rule) -> Option<FramePosition> {
        let base = if rule.is_from_frame_pointer { at.frame_pointer? } else { at.stack_pointer };
        let slot = base
            .checked_add_signed(rule.return_address)
            .filter(|it| (at.stack_pointer..ADDRESSES.end).contains(it))?;
        let frame_pointer = match rule.frame_pointer {
            Some(distance) => self.stack.word(base.wrapping_add_signed(distance)),
            None => at.frame_pointer,
        };
        Some(FramePosition {
            stack_pointer: slot + 8,
            address: RuntimeAddress(self.stack.word(slot)?),
            frame_pointer,
        })
    }

    fn is_return_address(&mut self, address: u64) -> bool {
        match self.site(address, false) {
            Site::Native => follows_call(self.reading.memory, address),
            Site::Method(_) | Site::Unread => true,
            Site::Stub | Site::Invalid => false,
        }
    }

    /// The caller of the frame `at`, in the run that began with `first`.
    fn caller(&mut self, at: FramePosition, rule: Rule, first: FramePosition) -> Option<FramePosition> {
        let frame_pointer = match at.frame_pointer {
            None | Some(HIDDEN) if rule.is_from_frame_pointer => self.recorded_frame_pointer(at),
            _ => return self.apply(at, rule),
        };
        self.checked_caller(FramePosition { frame_pointer, ..at }, rule)
            .or_else(|| self.caller_below_native_code(at, rule, first))
    }

    fn checked_caller(&mut self, at: FramePosition, rule: Rule) -> Option<FramePosition> {
        self.apply(at, rule).filter(|it| self.is_return_address(it.address.0))
    }

    /// The caller of a frame whose rbp is hidden. Native code most often pushes that first, or else leaves it alone.
    fn caller_below_native_code(
        &mut self,
        at: FramePosition,
        rule: Rule,
        first: FramePosition,
    ) -> Option<FramePosition> {
        let candidates = [self.stack.word(first.stack_pointer - 16), self.stack.registers().frame_pointer()];
        candidates
            .into_iter()
            .find_map(|frame_pointer| self.checked_caller(FramePosition { frame_pointer, ..at }, rule))
    }

    /// Before a P/Invoke, a method stores its stack pointer, an address in its code and its rbp side by side in
    /// its frame, as part of an `InlinedCallFrame`.
    fn recorded_frame_pointer(&mut self, at: FramePosition) -> Option<u64> {
        let stack = self.stack;
        for slot in (at.stack_pointer..at.stack_pointer + MAX_FRAME_BYTES).step_by(8) {
            self.visits_left = self.visits_left.checked_sub(usize::from(slot % 64 == 0))?;
            if stack.word(slot)? == at.stack_pointer
                && stack.word(slot + 8)?.abs_diff(at.address.0) < MAX_FRAME_BYTES
            {
                return stack.word(slot + 16);
            }
        }
        None
    }

    /// What a stub pushes are no return addresses, so the first one is its own.
    fn caller_of_stub(&mut self, at: FramePosition) -> Option<FramePosition> {
        (0..=MAX_STUB_WORDS)
            .find_map(|words| self.checked_caller(at, Rule { return_address: 8 * words, ..Rule::default() }))
    }

    /// Most methods chain their frames by rbp. If this one does not, the chain skips its caller, whose return
    /// address then lies in between.
    fn caller_of_unread(
        &mut self,
        at: FramePosition,
        first: FramePosition,
        is_exact: bool,
    ) -> Option<FramePosition> {
        // A finished frame is aligned, so this is a stub, or a method that has pushed nothing.
        let may_have_no_frame = is_exact && at.stack_pointer == return_slot_from(at.stack_pointer);
        if may_have_no_frame && let Some(caller) = self.checked_caller(at, Rule::default()) {
            return Some(caller);
        }
        let caller = match at.frame_pointer {
            None | Some(HIDDEN) => self.caller_below_native_code(at, CHAINED, first),
            Some(_) => self.checked_caller(at, CHAINED),
        };
        let caller = caller.filter(|it| it.stack_pointer - at.stack_pointer <= MAX_FRAME_BYTES)?;
        let mut between = (return_slot_from(at.stack_pointer)..caller.stack_pointer - 16).step_by(16);
        (!between.any(|slot| self.may_lead_to(slot, caller)) && self.visits_left > 0).then_some(caller)
    }

    /// Whether `slot` may hold the return address of a frame that the chain skips on its way to `caller`. What an
    /// earlier call left behind mostly leads elsewhere.
    fn may_lead_to(&mut self, mut slot: u64, caller: FramePosition) -> bool {
        while slot + 8 < caller.stack_pointer {
            let Some(address) = self.stack.word(slot) else { return true };
            match self.site(address, false) {
                Site::Method(MethodSite { rule, .. }) if !rule.is_from_frame_pointer => {
                    slot += 8 + rule.return_address.unsigned_abs();
                }
                // The native code that calls a method is in the chain, and is itself called by native code.
                Site::Native => return matches!(self.site(caller.address.0, false), Site::Native),
                Site::Method(_) | Site::Unread => return true,
                Site::Stub | Site::Invalid => return false,
            }
        }
        slot + 8 == caller.stack_pointer
    }
}
