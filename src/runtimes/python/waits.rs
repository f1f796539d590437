//! Knows the functions of the standard library that wait for an event by taking a `threading.Lock`.

use crate::pipeline::{Role, Symbol};

/// `Condition.wait` also serves events, queues, semaphores and futures. An executor's worker waits in `SimpleQueue`.
const IDLE: &[(&str, &[&str])] = &[
    ("/threading.py", &["wait", "_wait_for_tstate_lock", "_shutdown"]),
    ("/concurrent/futures/thread.py", &["_worker"]),
];

pub(super) fn role(symbol: &Symbol) -> Option<Role> {
    let (file, function) = (symbol.file.as_deref()?, symbol.function.rsplit('.').next()?);
    IDLE.iter()
        .any(|(end, functions)| file.ends_with(end) && functions.contains(&function))
        .then_some(Role::Idle)
}
