//! Starts a run's threads, and says which limit is in the way if that fails.

use std::io;
use std::thread::{Builder, JoinHandle};

use rustix::process::{Resource, getrlimit};

pub(super) fn spawn<T: Send + 'static>(
    name: &str,
    stack_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Builder::new().name(name.into()).stack_size(stack_bytes).spawn(work).map_err(|error| {
        let advice = match getrlimit(Resource::As).current {
            Some(bytes) => format!("`ulimit -v` allows only {} MiB of address space; raise it", bytes >> 20),
            None => "raise `ulimit -u`, or the cgroup's pids.max".into(),
        };
        io::Error::new(error.kind(), format!("cannot start a thread ({error}): {advice}"))
    })
}
