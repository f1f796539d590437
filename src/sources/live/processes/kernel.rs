//! What a recording says of the running kernel, so that its frames can be named.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::host::kernel::{Kernel, build_id};
use crate::pipeline::{
    Change, Event, FileOffset, Mapping, Module, ModuleStorage, Routine, RuntimeAddress, Task, TaskEvent, Time,
};

const HIDDEN: &str = "the kernel's symbols are hidden, so its frames have no names; \
                      run as root or with CAP_SYSLOG, and with kernel.kptr_restrict at 1 or less";

/// A mapping for the kernel and for each module, and a routine for each BPF program and trampoline.
pub(crate) fn describe(time: Time, events: &mut Vec<Event>) {
    let kernel = Kernel::running();
    let Some(start) = kernel.symbols.start else { return events.push(Event::Warning(HIDDEN.into())) };
    let (mut extents, mut routines) = (BTreeMap::new(), Vec::new());
    for (symbol, range) in kernel.symbols.functions() {
        match if symbol.owner.is_empty() { Some(start) } else { kernel.modules.get(symbol.owner).copied() } {
            // A module's code for its start lies elsewhere, and is gone by now.
            Some(base) if range.start.wrapping_sub(base) < 1 << 30 => {
                extents.insert((base, symbol.owner), range.end);
            }
            Some(_) => {}
            None => {
                routines.push(Routine::new(RuntimeAddress(range.start), range.end - range.start, symbol.name))
            }
        }
    }
    let mappings = extents.into_iter().map(|((base, owner), end)| {
        let path = if owner.is_empty() { Module::KERNEL.into() } else { format!("[{owner}]") };
        // It has no file, but it is the very kernel that runs.
        let module = Module::of_kernel(&path, &build_id(owner), ModuleStorage::Held(Arc::new(Vec::new())));
        Change::Mapped(Mapping::new(RuntimeAddress(base), end - base, FileOffset(0), module))
    });
    let changes = mappings.chain([Change::Compiled(routines.into())]);
    events.extend(changes.map(|change| Event::Task(TaskEvent::new(time, Task::KERNEL, change))));
}
