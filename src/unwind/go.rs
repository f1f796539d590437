//! The frames of Go code: a table of its own, which is small enough for a capture, made from the
//! runtime's. It has a row for each stretch of code: its start, and its frame's size and role.

use crate::formats::pclntab::{Function, Pclntab};
use crate::pipeline::{ElfAddress, Section};

/// A row's second word has the role in this many bits, and the size above them.
const ROLE_BITS: u32 = 4;

/// What a function means for the way to its caller. The numbers are those in a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It is not Go code.
    Foreign,
    /// Its frame's size leads to its caller.
    Plain,
    Root,
    /// It runs a function on the thread's own stack, for a goroutine.
    SystemStack,
    /// It runs a C function there, also if the thread was there already.
    CallToC,
    /// It runs on the thread's own stack to grow or preempt a goroutine, which it may let go.
    MoreStack,
    /// C calls it on the thread's own stack, and it has a second frame on the goroutine's.
    Callback,
    /// It never runs, and stands on a goroutine's stack for the function that left that.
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

const ROLES: [Role; 12] = {
    use Role::*;
    [
        Foreign,
        Plain,
        Root,
        SystemStack,
        CallToC,
        MoreStack,
        Callback,
        StandIn,
        FramePointer,
        SignalReturn,
        Injected,
        Lost,
    ]
};

fn role(function: &Function<'_>) -> Role {
    match function.name().and_then(|name| name.strip_prefix(b"runtime.")).unwrap_or_default() {
        b"goexit" | b"mstart" | b"rt0_go" | b"mcall" => Role::Root,
        b"systemstack" => Role::SystemStack,
        b"asmcgocall" => Role::CallToC,
        b"morestack" => Role::MoreStack,
        b"cgocallback" => Role::Callback,
        b"systemstack_switch" => Role::StandIn,
        b"sigreturn" | b"sigreturn__sigaction" => Role::SignalReturn,
        b"asyncPreempt" | b"sigpanic" => Role::Injected,
        // Only the child's stack pointer is set, and what that finds is no return address.
        b"clone" => Role::Plain,
        _ if function.switches_stacks() => Role::FramePointer,
        _ => Role::Plain,
    }
}

pub(super) fn frame_table(table: &Pclntab) -> Section {
    let base = table.functions().next().map_or(0, |first| first.start.0);
    let mut rows: Vec<[u32; 2]> = Vec::new();
    // Functions can share their frame sizes, so a damaged table could stand for endlessly many.
    for function in table.functions() {
        let Ok(start) = u32::try_from(function.start.0.wrapping_sub(base)) else { break };
        if rows.len() > table.size() {
            break;
        }
        let mut add = |start: u32, role: Role, size: u32| {
            while rows.pop_if(|last| last[0] >= start).is_some() {}
            rows.push([start, size << ROLE_BITS | role as u32]);
        };
        let (role, mut end) = (role(&function), start);
        let has_frame = role == Role::FramePointer && function.frame_sizes().any(|(_, size)| size > 0);
        for (range, size) in function.frame_sizes() {
            let (from, size) = (start.saturating_add(range.start), size.max(0) as u32);
            end = start.saturating_add(range.end);
            match role {
                // The frame pointer is its own from a few instructions in, until the last but one.
                Role::FramePointer if has_frame => {
                    add(from, Role::Plain, size);
                    if size > 0 && from.max(start.saturating_add(16)) < end.saturating_sub(4) {
                        add(from.max(start.saturating_add(16)), role, size);
                        add(end - 4, Role::Plain, size);
                    }
                }
                Role::FramePointer => add(from, Role::Lost, size),
                // These are returned to at their first byte, and a return address stands for the byte before it.
                Role::SignalReturn | Role::StandIn if from == start => {
                    add(from.saturating_sub(1), role, size)
                }
                role => add(from, role, size),
            }
        }
        add(end, Role::Foreign, 0);
    }
    Section {
        address: ElfAddress(base),
        bytes: rows.into_iter().flatten().flat_map(u32::to_le_bytes).collect(),
    }
}

/// The role of the code at `address`, and how far the stack pointer is below its return address.
pub(super) fn frame_at(table: &Section, address: ElfAddress) -> Option<(Role, u32)> {
    let distance = u32::try_from(address.0.checked_sub(table.address.0)?).ok()?;
    let rows: &[[[u8; 4]; 2]] = table.bytes.as_chunks().0.as_chunks().0;
    let [_, word] =
        rows[..rows.partition_point(|[start, _]| u32::from_le_bytes(*start) <= distance)].last()?;
    let word = u32::from_le_bytes(*word);
    let role = ROLES.get((word % (1 << ROLE_BITS)) as usize).filter(|role| **role != Role::Foreign)?;
    Some((*role, word >> ROLE_BITS))
}
