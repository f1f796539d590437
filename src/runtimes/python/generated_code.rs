//! Steps over the code that CPython generates, which has no unwind tables and may keep no frame pointer:
//! the [trampolines](https://github.com/python/cpython/blob/3.13/Python/asm_trampoline.S) of `-X perf`, and
//! the output of its [JIT compiler](https://github.com/python/cpython/tree/3.13/Tools/jit).

use crate::pipeline::{Arch, Need, Registers, RuntimeAddress, Snapshot};
use crate::runtimes::{GeneratedFrame, NativeWalk};

/// The most that the frames of the JIT compiler's code and of its shim take together.
const MAX_JIT_WORDS: u64 = 128;
/// The shim saves six registers, and may pad its frame.
const MAX_SHIM_WORDS: u64 = 10;

/// The caller of `frame`, if CPython generated its code. The flag says that it repeats a Python frame.
pub(super) fn caller(
    walk: &mut dyn NativeWalk,
    frame: &GeneratedFrame<'_>,
) -> Result<Option<(Registers, bool)>, Need> {
    let &GeneratedFrame { registers, memory, .. } = frame;
    let calls_loop = frame.callee.is_some_and(|callee| frame.managed.is_loop(callee));
    let Some(sp) = registers.stack_pointer().filter(|_| registers.arch() == Arch::X86_64) else {
        let caller = walk.caller_by_frame_pointer(registers, memory).filter(|_| calls_loop);
        return Ok(walk.plausible(caller)?.zip(Some(true)));
    };
    // A trampoline pushes the frame pointer, or in 3.12 and early 3.13 one word of padding.
    let pushed = |words: u64| {
        let mut caller = registers.clone();
        if registers.frame_pointer() == Some(sp) {
            caller.set(registers.arch().frame_pointer(), memory.word(sp)?);
        }
        returning_through(sp.wrapping_add(8 * words), &caller, memory)
    };
    if let Some(caller) = walk.plausible(pushed(1).filter(|_| calls_loop))? {
        return Ok(Some((caller, true)));
    }
    match loop_below_jit(walk, frame, sp)? {
        // It may be in a trampoline, or only at the start of any other generated function.
        None if frame.is_exact => {
            let caller = [0, 1].into_iter().filter_map(pushed).find(|it| frame.is_interpreter(it.pc()));
            Ok(walk.plausible(caller)?.zip(Some(false)))
        }
        caller => Ok(caller.zip(Some(true))),
    }
}

/// The frame that entered the JIT compiler's code. The sizes of that code's frames are not known, so
/// the stack is scanned for the return address.
///
/// ```text
/// return address into the loop, or into the function of one instruction that the loop called
/// the shim's saved registers
/// return address into the shim, which is generated code too
/// the frame of one compiled instruction, in which old words may remain      <- sp
/// ```
fn loop_below_jit(
    walk: &mut dyn NativeWalk,
    frame: &GeneratedFrame<'_>,
    sp: u64,
) -> Result<Option<Registers>, Need> {
    let &GeneratedFrame { registers, memory, .. } = frame;
    // The compiled code preserves no registers.
    let unknown = Registers::new(registers.arch(), registers.pc());
    let mut shim = 0;
    for index in 0..MAX_JIT_WORDS {
        let place = sp.wrapping_add(8 * index);
        let Some(mut caller) = returning_through(place, &unknown, memory) else { break };
        if frame.is_generated(caller.pc()) {
            shim = index;
        }
        if index > shim + MAX_SHIM_WORDS
            || !frame.is_interpreter(caller.pc())
            || walk.plausible(Some(caller.clone()))?.is_none()
        {
            continue;
        }
        // If the loop has a frame pointer, that is still in its register or was saved in these frames.
        let saved = (0..index).filter_map(|it| memory.word(sp.wrapping_add(8 * it)));
        let mut pointers: Vec<_> = saved.chain(registers.frame_pointer()).filter(|it| *it > place).collect();
        pointers.sort_unstable();
        for pointer in [None].into_iter().chain(pointers.into_iter().map(Some)) {
            pointer.into_iter().for_each(|it| caller.set(registers.arch().frame_pointer(), it));
            if leads_through_loop(walk, frame, &caller)? {
                return Ok(Some(caller));
            }
        }
    }
    Ok(None)
}

/// Whether `candidate` or its caller is the loop, and the loop has a plausible caller.
fn leads_through_loop(
    walk: &mut dyn NativeWalk,
    &GeneratedFrame { managed, memory, .. }: &GeneratedFrame<'_>,
    candidate: &Registers,
) -> Result<bool, Need> {
    let Some(caller) = walk.caller_by_tables(candidate, memory)? else { return Ok(false) };
    Ok(managed.is_loop(candidate.pc())
        || (managed.is_loop(caller.pc()) && walk.caller_by_tables(&caller, memory)?.is_some()))
}

/// `callee`'s registers after a return through the address that is at `place` on the stack.
fn returning_through(place: u64, callee: &Registers, memory: &Snapshot) -> Option<Registers> {
    let mut caller = callee.with_pc(RuntimeAddress(memory.word(place)?));
    caller.set(callee.arch().stack_pointer(), place.wrapping_add(8));
    Some(caller)
}
