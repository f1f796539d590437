//! Steps over the code that CPython generates, which has no unwind tables and may keep no frame pointer:
//! the trampolines of `-X perf` (`Python/asm_trampoline.S`), and its JIT compiler's output (`Tools/jit`).

use super::classify::Strategy;
use super::isa;
use super::walk::Walk;
use crate::pipeline::{Interpreted, Need, Registers, RuntimeAddress, Snapshot};

/// The most that the frames of the JIT compiler's code and of its shim take together.
const MAX_JIT_WORDS: u64 = 128;
/// The shim saves six registers, and may pad its frame.
const MAX_SHIM_WORDS: u64 = 10;

impl Walk<'_> {
    /// The caller of the latest frame, which is in generated code, if that code is CPython's. Such a frame
    /// only repeats a Python frame, so it is dropped if the sample has those.
    pub(super) fn leave_cpython(
        &mut self,
        (registers, is_exact): (&Registers, bool),
        memory: &Snapshot,
    ) -> Result<Option<Registers>, Need> {
        let Some(python) = self.python else { return Ok(None) };
        let isa = isa::of(registers.arch());
        let calls_loop =
            matches!(&self.frames[self.base..], [.., callee, _] if python.is_loop(callee.address));
        let caller = match (isa.link_register(), registers.stack_pointer()) {
            (None, Some(sp)) => {
                // A trampoline pushes the frame pointer, or in 3.12 and early 3.13 one word of padding.
                let pushed = |words: u64| {
                    let mut caller = registers.clone();
                    if registers.frame_pointer() == Some(sp) {
                        caller.set(registers.arch().frame_pointer(), memory.word(sp)?);
                    }
                    returning_through(sp.wrapping_add(8 * words), &caller, memory)
                };
                match self.plausible(pushed(1).filter(|_| calls_loop))? {
                    Some(caller) => Some(caller),
                    None => match self.loop_below_jit(python, registers, memory)? {
                        Some(caller) => Some(caller),
                        None if is_exact => {
                            // It may be in a trampoline, or only at the start of any other function.
                            let mut callers = [0, 1].into_iter().filter_map(pushed);
                            return self.plausible(callers.find(|it| self.is_interpreter(python, it.pc())));
                        }
                        None => None,
                    },
                }
            }
            _ => {
                let mask = registers.arch().address_mask(self.space);
                let caller = isa.frame_pointer_rule().apply(registers, memory).map(|it| it.masked(mask));
                self.plausible(caller.filter(|_| calls_loop))?
            }
        };
        self.frames.pop_if(|_| caller.is_some() && !python.frames.is_empty());
        Ok(caller)
    }

    /// The frame that entered the JIT compiler's code. The sizes of that code's frames are not known, so
    /// the return address is sought.
    ///
    /// ```text
    /// return address into the loop, or into the function of one instruction that the loop called
    /// the shim's saved registers
    /// return address into the shim, which is generated code too
    /// the frame of one compiled instruction, in which old words may remain      <- sp
    /// ```
    fn loop_below_jit(
        &mut self,
        python: &Interpreted,
        registers: &Registers,
        memory: &Snapshot,
    ) -> Result<Option<Registers>, Need> {
        let Some(sp) = registers.stack_pointer() else { return Ok(None) };
        // The compiled code uses every register as it likes.
        let unknown = Registers::new(registers.arch(), registers.pc());
        let mut shim = 0;
        for index in 0..MAX_JIT_WORDS {
            let place = sp.wrapping_add(8 * index);
            let Some(mut caller) = returning_through(place, &unknown, memory) else { break };
            if self.space.find(caller.pc()).is_some_and(|it| it.module.is_anonymous()) {
                shim = index;
            }
            if index > shim + MAX_SHIM_WORDS
                || !self.is_interpreter(python, caller.pc())
                || self.plausible(Some(caller.clone()))?.is_none()
            {
                continue;
            }
            // If the loop has a frame pointer, that is still in its register or was saved in these frames.
            let saved = (0..index).filter_map(|it| memory.word(sp.wrapping_add(8 * it)));
            let mut pointers: Vec<_> =
                saved.chain(registers.frame_pointer()).filter(|it| *it > place).collect();
            pointers.sort_unstable();
            for pointer in [None].into_iter().chain(pointers.into_iter().map(Some)) {
                pointer.into_iter().for_each(|it| caller.set(registers.arch().frame_pointer(), it));
                if self.leads_through_loop(python, &caller, memory)? {
                    return Ok(Some(caller));
                }
            }
        }
        Ok(None)
    }

    /// Whether `frame` or its caller is the loop, and the loop has a plausible caller.
    fn leads_through_loop(
        &mut self,
        python: &Interpreted,
        frame: &Registers,
        memory: &Snapshot,
    ) -> Result<bool, Need> {
        let Some(caller) = self.caller_by_tables(frame, memory)? else { return Ok(false) };
        Ok(python.is_loop(frame.pc())
            || (python.is_loop(caller.pc()) && self.caller_by_tables(&caller, memory)?.is_some()))
    }

    /// The plausible caller of a frame that has made a call, without adding either to the stack.
    fn caller_by_tables(&mut self, callee: &Registers, memory: &Snapshot) -> Result<Option<Registers>, Need> {
        let site = RuntimeAddress(callee.pc().0.wrapping_sub(1));
        let Some(mapping) = self.space.find(site) else { return Ok(None) };
        let caller = match self.classifier.classify(&mapping.module, mapping.offset_of(site), false)? {
            Strategy::Cfi(rule, _) => rule.apply(callee, memory),
            _ => None,
        };
        self.plausible(caller)
    }

    fn plausible(&self, caller: Option<Registers>) -> Result<Option<Registers>, Need> {
        Ok(self.first_plausible(caller.into_iter().map(|it| (it, false)))?.map(|(caller, _)| caller))
    }

    fn is_interpreter(&self, python: &Interpreted, address: RuntimeAddress) -> bool {
        let module = |address| self.space.find(address).map(|it| it.module.id);
        module(address).is_some_and(|id| Some(id) == module(python.interpreter))
    }
}

/// `callee`'s registers after a return through the address that is at `place` on the stack.
fn returning_through(place: u64, callee: &Registers, memory: &Snapshot) -> Option<Registers> {
    let mut caller = Registers::new(callee.arch(), RuntimeAddress(memory.word(place)?));
    callee.iter().for_each(|(number, value)| caller.set(number, value));
    caller.set(callee.arch().stack_pointer(), place.wrapping_add(8));
    Some(caller)
}
