//! Tells the methods that take a lock from those that wait for an event. Both wait on a condition of their thread's.

use crate::pipeline::{Role, Symbol};

pub(super) fn role(symbol: &Symbol) -> Option<Role> {
    if symbol.function.starts_with("IL_STUB_") {
        return Some(Role::Helper);
    }
    let (class, method) = symbol.function.strip_prefix("System.Threading.")?.split_once('.')?;
    match class {
        "Monitor" if method.contains("Wait") => Some(Role::Idle),
        "Monitor" | "Lock" | "ReaderWriterLockSlim" => Some(Role::ParkingLock),
        "WaitHandle" => Some(Role::Helper),
        _ => None,
    }
}
