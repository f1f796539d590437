//! The functions through which HotSpot reports allocations to its flight recorder. It calls them whether or not
//! that is on: once for each new thread-local allocation buffer (TLAB), and for each object outside one. See
//! `allocTracer.hpp` in `src/hotspot/share/gc/shared`.

use crate::formats::elf::Elf;
use crate::runtimes::AllocationHook;

/// The beginnings of their mangled names, whose ends vary by version. The second of each pair is that of JDK 8u262
/// and later; earlier updates have other arguments.
const IN_NEW_TLAB: [&str; 2] = [
    "_ZN11AllocTracer27send_allocation_in_new_tlabE",
    "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWord",
];
const OUTSIDE_TLAB: [&str; 2] = [
    "_ZN11AllocTracer28send_allocation_outside_tlabE",
    "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWord",
];

/// None if `libjvm` has no symbol table.
pub(super) fn hooks(libjvm: &Elf) -> Vec<AllocationHook> {
    let mut hooks = Vec::new();
    libjvm.each_function(|name, address| {
        // A part or a copy that the compiler made of the function has a dot in its name.
        let is = |starts: [&str; 2]| {
            starts.iter().any(|it| name.starts_with(it.as_bytes())) && !name.contains(&b'.')
        };
        hooks.extend(is(IN_NEW_TLAB).then_some(AllocationHook::Buffer(address)));
        hooks.extend(is(OUTSIDE_TLAB).then_some(AllocationHook::Object(address)));
    });
    hooks
}
