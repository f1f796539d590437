//! What the runtimes share whose frames are on the native stack, and are found in a sample's copy of it.

use std::sync::Arc;

use super::Memory;
use crate::pipeline::{Language, ManagedStack, RawSample, RuntimeAddress, Snapshot, Time, WalkedCode};

/// A run of frames may begin in what an earlier call left in a native function's buffer. So after a run is found, the
/// search for others goes on for this far.
pub(super) const OVERLAP_BYTES: u64 = 12 << 10;

/// The latest time at which the thread is known to have had the frames of `sample`, whose copy is `stack`.
///
/// That is `now` if the thread was blocked and its stack is still the same. Code that is in use is never freed, so
/// all of it can then be named, even if it is met for the first time.
pub(super) fn last_on_stack(memory: &dyn Memory, sample: &RawSample, stack: &Snapshot, now: Time) -> Time {
    let is_unchanged = || {
        stack.memory().iter().all(|range| {
            let length = range.bytes().len() as u64;
            memory.bytes(range.start().0, length, length).is_some_and(|it| it == range.bytes())
        })
    };
    if sample.cpu.is_none() && is_unchanged() { now } else { sample.time }
}

/// Gives `sample` the frames that were found. `runtime` is any address in the runtime's own code.
pub(super) fn attach<'a>(
    sample: &'a mut RawSample,
    language: &'static Language,
    runtime: u64,
    walked: Option<WalkedCode>,
) -> &'a mut ManagedStack {
    // The process may run another language too, whose frames are in the sample already.
    let alone = || ManagedStack { interpreter: RuntimeAddress(runtime), ..ManagedStack::new(language) };
    let managed = Arc::make_mut(sample.managed.get_or_insert_with(|| Arc::new(alone())));
    managed.walked = walked;
    managed
}
