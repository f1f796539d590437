//! Knows the methods that take a `Mutex` or a `Monitor`. While one's block runs, that block is the innermost frame.

use crate::pipeline::{Role, Symbol};

pub(super) fn role(symbol: &Symbol) -> Option<Role> {
    match symbol.function.split_once('#')? {
        ("Thread::Mutex", "lock" | "synchronize")
        | ("Monitor", "enter" | "synchronize" | "mon_enter" | "mon_synchronize") => Some(Role::ScheduledLock),
        ("MonitorMixin", _) => Some(Role::Helper),
        _ => None,
    }
}
