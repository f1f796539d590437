//! Steps over the code that YJIT generates, which has no unwind tables and by default no frame pointer.
//!
//! Calls between compiled methods are jumps, so however many control frames the code pushes, it has one native
//! frame. See `gen_entry_prologue` in [`codegen.rs`](https://github.com/ruby/ruby/blob/v3_4_0/yjit/src/codegen.rs).
//!
//! ```text
//! return address into `rb_vm_exec`, or into the interpreter that it called
//! the frame pointer, twice, but only with `--yjit-perf`
//! three saved registers
//! at times, registers that are saved around a call into the runtime      <- sp
//! ```
//!
//! ZJIT's code, from 4.0 on, has a native frame for each call, and those are chained by the frame pointer.

use crate::pipeline::{Need, Registers, RuntimeAddress};
use crate::runtimes::{GeneratedFrame, NativeWalk};

const MAX_FRAME_WORDS: u64 = 48;
const MAX_CHAINED_FRAMES: usize = 4096;
/// How many of the interpreter's frames may lie between the compiled code and `rb_vm_exec`.
const MAX_STEPS: usize = 3;

/// The caller of `frame`, if that is Ruby's compiled code. Every word of the frame was pushed by that code, so the
/// first that returns into the interpreter is the return address.
pub(super) fn caller(
    walk: &mut dyn NativeWalk,
    frame: &GeneratedFrame<'_>,
) -> Result<Option<Registers>, Need> {
    let &GeneratedFrame { registers, memory, .. } = frame;
    let (arch, Some(sp)) = (registers.arch(), registers.stack_pointer()) else { return Ok(None) };
    for place in (0..MAX_FRAME_WORDS).map(|index| sp.wrapping_add(8 * index)) {
        if registers.frame_pointer() == Some(place) {
            let step = |callee: &Registers| walk.caller_by_frame_pointer(callee, memory);
            let chain = std::iter::successors(step(registers), step);
            let caller = chain.take(MAX_CHAINED_FRAMES).find(|it| !frame.is_generated(it.pc()));
            return in_interpreter(walk, frame, caller);
        }
        let caller = memory.word(place).map(|address| {
            let mut caller = Registers::new(arch, RuntimeAddress(address));
            caller.set(arch.stack_pointer(), place.wrapping_add(8));
            registers.frame_pointer().into_iter().for_each(|it| caller.set(arch.frame_pointer(), it));
            caller
        });
        if let Some(caller) = in_interpreter(walk, frame, caller)? {
            return Ok(Some(caller));
        }
    }
    Ok(None)
}

/// `candidate`, if it has made a call and is `rb_vm_exec`, or is in the same binary and was called from there.
fn in_interpreter(
    walk: &mut dyn NativeWalk,
    generated: &GeneratedFrame<'_>,
    candidate: Option<Registers>,
) -> Result<Option<Registers>, Need> {
    let &GeneratedFrame { managed, memory, .. } = generated;
    let candidate = walk.plausible(candidate.filter(|it| generated.is_interpreter(it.pc())))?;
    let mut outer = candidate.clone();
    for _ in 0..=MAX_STEPS {
        match outer {
            Some(frame) if managed.is_loop(frame.pc()) => return Ok(candidate),
            Some(frame) => outer = walk.caller_by_tables(&frame, memory)?,
            None => break,
        }
    }
    Ok(None)
}
