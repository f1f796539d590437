//! Finds V8's [frames](https://github.com/v8/v8/blob/main/src/execution/frame-constants.h) in a copied stack.
//!
//! ```text
//! fp +  8   return address
//! fp        the caller's fp
//! fp -  8   the context, or in a frame that runs no function a marker of its type
//! fp - 16   the closure, or in a frame that calls C++ the stack pointer at that call
//! fp - 32   unless the code is optimized: the bytecode
//! fp - 40   in the interpreter: the offset in the bytecode
//! ```
//!
//! Native code may keep no frame pointer, so the chain cannot be followed from the registers. Instead, all
//! that looks like a frame is listed, and the native walk later passes through those that are real.

use super::heap::{Object, smi};
use crate::pipeline::{FramePosition, MAX_DEPTH, RuntimeAddress, Snapshot};
use crate::runtimes::memory::ADDRESSES;

/// A marker is twice a `StackFrame::Type`.
const MAX_MARKER: u64 = 2 * 48;
/// A call with spread arguments can put this much on the stack.
const MAX_FRAME_BYTES: u64 = 8 << 20;
/// What lies this far below the stack pointer is copied too, but holds no frames.
const RED_ZONE: u64 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It runs this closure, of a script or a builtin.
    Function(Object),
    /// It has this `StackFrame::Type`.
    Typed(u32),
}

/// One frame of `stack`, by its frame pointer.
#[derive(Clone, Copy)]
pub(super) struct StackFrame<'a> {
    pub stack: &'a Snapshot,
    pub pointer: u64,
}

fn is_marker(word: u64) -> bool {
    word & 1 == 0 && word.wrapping_sub(1) < MAX_MARKER
}

impl StackFrame<'_> {
    fn slot(self, distance: u64) -> Option<u64> {
        self.stack.word(self.pointer.checked_sub(distance)?)
    }

    /// `None` if it does not look like one of V8's.
    pub(super) fn kind(self) -> Option<Kind> {
        match self.slot(8)? {
            marker if is_marker(marker) => Some(Kind::Typed(marker as u32 / 2)),
            context => Object::of(context).and(Object::of(self.slot(16)?)).map(Kind::Function),
        }
    }

    pub(super) fn bytecode(self) -> Option<Object> {
        Object::of(self.slot(32)?)
    }

    /// The distance from the tagged pointer to the bytecode array.
    pub(super) fn bytecode_offset(self) -> Option<i32> {
        smi(self.slot(40)?)
    }

    /// Where it stands, if its callee's return address is at `slot`.
    pub(super) fn returning_from(self, slot: u64) -> Option<FramePosition> {
        let address = self.stack.word(slot).filter(|it| ADDRESSES.contains(it))?;
        Some(FramePosition {
            stack_pointer: slot + 8,
            address: RuntimeAddress(address),
            frame_pointer: Some(self.pointer),
        })
    }

    pub(super) fn caller(self) -> Option<FramePosition> {
        Self { pointer: self.slot(0)?, ..self }.returning_from(self.pointer.checked_add(8)?)
    }
}

/// All the places where one of V8's frames seems to have made a call.
pub(super) fn calls(stack: &Snapshot) -> Vec<(StackFrame<'_>, FramePosition)> {
    let sp = stack.registers().stack_pointer().unwrap_or(0);
    let mut calls = Vec::new();
    for range in stack.memory().iter().filter(|it| ADDRESSES.contains(&it.start().0)) {
        let mut address = range.start().0.next_multiple_of(8);
        let bytes = range.bytes().get((address - range.start().0) as usize..).unwrap_or_default();
        for word in bytes.as_chunks().0 {
            let (slot, word) = (address, u64::from_le_bytes(*word));
            address += 8;
            let (pointer, return_slot) = if word.wrapping_sub(slot + 16) < MAX_FRAME_BYTES {
                // A callee has saved the frame pointer here.
                (word, slot + 8)
            } else if is_marker(word)
                && let Some(at_call) =
                    stack.word(slot - 8).filter(|it| slot.wrapping_sub(*it) < MAX_FRAME_BYTES)
            {
                (slot + 8, at_call.wrapping_sub(8))
            } else {
                continue;
            };
            let frame = StackFrame { stack, pointer };
            if sp.wrapping_sub(slot + 1) >= RED_ZONE && calls.len() < 2 * MAX_DEPTH && frame.kind().is_some()
            {
                calls.extend(frame.returning_from(return_slot).map(|position| (frame, position)));
            }
        }
    }
    calls
}
