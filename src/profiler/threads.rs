//! Starts a run's threads, and says which limit is in the way if that fails.

use std::io;
use std::thread::{Builder, JoinHandle};

use rustix::process::{Resource, getrlimit};

/// The stack of a thread that needs no more than Rust's default.
pub(super) const STACK_BYTES: usize = 2 << 20;
/// The address space that must be left beside a new thread's stack. The thread begins by mapping a stack for
/// signals, and Rust aborts the process if that fails.
const SPARE_BYTES: usize = 1 << 20;

/// Fails if `ulimit -v` leaves no room for the thread.
pub(super) fn builder(name: &str, stack_bytes: usize) -> io::Result<Builder> {
    if let Some(limit) = getrlimit(Resource::As).current
        && mapped_bytes().is_some_and(|used| (used + stack_bytes + SPARE_BYTES) as u64 > limit)
    {
        let advice = format!("`ulimit -v` allows only {} MiB of address space; raise it", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::OutOfMemory, format!("cannot start a thread: {advice}")));
    }
    Ok(Builder::new().name(name.into()).stack_size(stack_bytes))
}

fn mapped_bytes() -> Option<usize> {
    let pages: usize = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').next()?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

pub(super) fn spawn<T: Send + 'static>(
    name: &str,
    stack_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    builder(name, stack_bytes)?.spawn(work).map_err(|error| {
        let advice = "raise `ulimit -u`, `ulimit -v` or the cgroup's pids.max";
        io::Error::new(error.kind(), format!("cannot start a thread ({error}): {advice}"))
    })
}
