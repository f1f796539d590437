//! Makes the [frame table](crate::runtimes::frame_table) of Go code from the runtime's own table. The special
//! functions are those of <https://go.dev/src/runtime/traceback.go>.

use super::pclntab::{Function, Pclntab};
use crate::pipeline::{ElfAddress, Section};
use crate::runtimes::frame_table::{ROLE_BITS, Role};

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
        // `clone` sets only the child's stack pointer, so the parent's frame unwinds as usual.
        b"clone" => Role::Plain,
        _ if function.switches_stacks() => Role::FramePointer,
        _ => Role::Plain,
    }
}

pub(super) fn frame_table(table: &Pclntab) -> Section {
    let base = table.functions().next().map_or(0, |first| first.start.0);
    let mut rows: Vec<[u32; 2]> = Vec::new();
    // Functions can share a table of frame sizes, so a damaged file could yield rows without bound.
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
                // The frame pointer is valid only between the prologue and the epilogue.
                Role::FramePointer if has_frame => {
                    add(from, Role::Plain, size);
                    if size > 0 && from.max(start.saturating_add(16)) < end.saturating_sub(4) {
                        add(from.max(start.saturating_add(16)), role, size);
                        add(end - 4, Role::Plain, size);
                    }
                }
                Role::FramePointer => add(from, Role::Lost, size),
                // Their return addresses are their first bytes, and the unwinder looks up the byte before.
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
