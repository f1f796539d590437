//! Steps over the two kinds of code that PHP generates, which have no unwind tables and keep no frame pointer.
//!
//! The loop jumps to the code of [opcache's JIT compiler](https://github.com/php/php-src/tree/master/ext/opcache/jit),
//! which then runs in the loop's frame. PCRE calls the code that it compiles for a regular expression, which makes a
//! frame of its own whose size depends on the pattern.

use std::ops::Range;

use crate::pipeline::{Arch, Need, Registers, RuntimeAddress};
use crate::runtimes::{GeneratedFrame, NativeWalk};

/// The most that opcache's code puts on the stack: in the stubs that it calls, and as it leaves a trace.
const MAX_STUB_WORDS: u64 = 4;
const MAX_EXIT_WORDS: u64 = 64;
const MAX_PATTERN_WORDS: u64 = 2048;
/// A pattern's code saves this many registers, right below its return address.
const SAVED_WORDS: u64 = 6;
/// The most native frames between a pattern's code and the loop.
const MAX_MATCHING_FRAMES: usize = 16;

/// The frame that follows `frame`, if PHP generated its code. For opcache's code, that is the loop.
pub(super) fn caller(
    walk: &mut dyn NativeWalk,
    frame: &GeneratedFrame<'_>,
) -> Result<Option<Registers>, Need> {
    let Some(sp) = frame.registers.stack_pointer() else { return Ok(None) };
    // Both kinds are in anonymous memory, so what PHP is doing says which is tried first.
    let innermost = frame.managed.frames.first().and_then(|it| it.location.symbols.first());
    let is_matching = frame.callee.map_or_else(
        || innermost.is_some_and(|it| it.file.is_none() && it.function.starts_with("preg_")),
        |callee| is_pcre(frame, callee),
    );
    if !is_matching && let Some(found) = loop_frame(walk, frame, sp, 0..MAX_STUB_WORDS)? {
        return Ok(Some(found));
    }
    if (is_matching || frame.is_exact)
        && let Some(found) = pattern_caller(walk, frame, sp)?
    {
        return Ok(Some(found));
    }
    loop_frame(walk, frame, sp, 0..MAX_EXIT_WORDS)
}

/// The loop's frame, if it ends a number of `words` above `sp`.
fn loop_frame(
    walk: &mut dyn NativeWalk,
    frame: &GeneratedFrame<'_>,
    sp: u64,
    words: Range<u64>,
) -> Result<Option<Registers>, Need> {
    // The loop's unwind rule is the same everywhere between its prologue and its epilogue.
    let code = &frame.managed.loops[0];
    let mut candidate = frame.registers.with_pc(RuntimeAddress(code.start.midpoint(code.end)));
    for skipped in words {
        candidate.set(candidate.arch().stack_pointer(), sp.wrapping_add(8 * skipped));
        if let Some(caller) = walk.caller_by_tables(&candidate, frame.memory)?
            && !is_pcre(frame, caller.pc())
            && walk.caller_by_tables(&caller, frame.memory)?.is_some()
        {
            return Ok(Some(candidate));
        }
    }
    Ok(None)
}

/// Scans the stack for the return address into PCRE, which is a library or a part of the interpreter's binary. The
/// frame may hold return addresses of earlier calls too, but those seldom lead back to the loop.
fn pattern_caller(
    walk: &mut dyn NativeWalk,
    frame: &GeneratedFrame<'_>,
    sp: u64,
) -> Result<Option<Registers>, Need> {
    let &GeneratedFrame { registers, memory, .. } = frame;
    let arch = registers.arch();
    let places =
        (0..MAX_PATTERN_WORDS).take_while(|_| arch == Arch::X86_64).map(|it| sp.wrapping_add(8 * it));
    let words = places.map_while(|place| Some((place, RuntimeAddress(memory.word(place)?))));
    let in_library = words.clone().filter(|(_, word)| is_pcre(frame, *word));
    for (place, address) in in_library.chain(words.filter(|(_, word)| frame.is_interpreter(*word))) {
        let Some(mut caller) = walk.plausible(Some(registers.with_pc(address)))? else { continue };
        caller.set(arch.stack_pointer(), place.wrapping_add(8));
        // If the caller has a frame pointer, that is among the saved registers, or not saved yet.
        let saved = (1..=SAVED_WORDS).filter_map(|it| memory.word(place.wrapping_sub(8 * it)));
        let mut pointers: Vec<_> = saved.chain(registers.frame_pointer()).collect();
        pointers.sort_unstable_by_key(|it| it.wrapping_sub(place));
        for pointer in pointers {
            caller.set(arch.frame_pointer(), pointer);
            if leads_to_loop(walk, frame, caller.clone())? {
                return Ok(Some(caller));
            }
        }
    }
    Ok(None)
}

/// Whether the callers of `callee` lead to the loop, or to opcache's code that runs in it.
fn leads_to_loop(
    walk: &mut dyn NativeWalk,
    frame: &GeneratedFrame<'_>,
    mut callee: Registers,
) -> Result<bool, Need> {
    for _ in 0..MAX_MATCHING_FRAMES {
        let Some(caller) = walk.caller_by_tables(&callee, frame.memory)? else { break };
        if frame.managed.is_loop(caller.pc()) {
            return Ok(true);
        }
        if let Some(sp) = caller.stack_pointer()
            && frame.is_generated(caller.pc())
        {
            let generated = GeneratedFrame { registers: &caller, ..*frame };
            return Ok(loop_frame(walk, &generated, sp, 0..MAX_STUB_WORDS)?.is_some());
        }
        callee = caller;
    }
    Ok(false)
}

fn is_pcre(frame: &GeneratedFrame<'_>, address: RuntimeAddress) -> bool {
    frame.space.find(address).is_some_and(|it| it.module.path.contains("/libpcre2-"))
}
