//! Tells the Java methods that take a lock from those that wait for an event. Both park their thread.

use crate::pipeline::{Role, Symbol};

pub(super) fn role(symbol: &Symbol) -> Option<Role> {
    let name = &*symbol.function;
    let starts_with_any = |name: &str, all: &[&str]| all.iter().any(|it| name.starts_with(it));
    match name.strip_prefix("java.util.concurrent.locks.") {
        Some(name) if name.contains("$Condition") => Some(Role::Idle),
        Some(name) if starts_with_any(name, &["Reentrant", "StampedLock"]) => Some(Role::ParkingLock),
        Some(_) => Some(Role::Helper),
        None if name.ends_with(".misc.Unsafe.park") => Some(Role::Helper),
        None => {
            starts_with_any(name, &["java.lang.Object.wait", "java.lang.Thread.sleep"]).then_some(Role::Idle)
        }
    }
}
