//! The unwind table of code that a runtime describes by itself, in a form that is small enough for a
//! capture. Each row has the start of a stretch of code, and its frame's size and role.

use crate::pipeline::{ElfAddress, Section};

/// A row's second word has the role in this many bits, and the size above them.
pub(super) const ROLE_BITS: u32 = 4;

/// How a function's caller is found. The numbers are those in a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub(crate) enum Role {
    /// The table does not cover it.
    Foreign,
    /// Its frame's size leads to its caller.
    Plain,
    /// A thread or a coroutine began here.
    Root,
    /// It runs a function on the thread's own stack, for a coroutine.
    SystemStack,
    /// It runs a C function there, also if the thread was there already.
    CallToC,
    /// It runs on the thread's own stack to grow or preempt a coroutine, which it may not resume.
    MoreStack,
    /// C calls it on the thread's own stack, and it has a second frame on the coroutine's.
    Callback,
    /// It never runs, and stands on a coroutine's stack for the function that left that.
    StandIn,
    /// It sets the stack pointer, so only the frame pointer leads to its caller.
    FramePointer,
    /// A signal handler returns to it.
    SignalReturn,
    /// A signal handler made it look as if the interrupted instruction had called it.
    Injected,
    /// Nothing leads to its caller.
    Lost,
}

/// The role of the code at `address`, and how far the stack pointer is below its return address.
pub(crate) fn frame_at(table: &Section, address: ElfAddress) -> Option<(Role, u32)> {
    let distance = u32::try_from(address.0.checked_sub(table.address.0)?).ok()?;
    let rows: &[[[u8; 4]; 2]] = table.bytes.as_chunks().0.as_chunks().0;
    let [_, word] =
        rows[..rows.partition_point(|[start, _]| u32::from_le_bytes(*start) <= distance)].last()?;
    let word = u32::from_le_bytes(*word);
    let role = Role::from_repr((word % (1 << ROLE_BITS)) as usize).filter(|role| *role != Role::Foreign)?;
    Some((role, word >> ROLE_BITS))
}
