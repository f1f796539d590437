//! The wait for a reader of an output that is a named pipe.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::terminal;

/// A script may end the run first and read the pipe next, so a reader always has this long to come.
const MIN_WAIT: Duration = Duration::from_secs(1);

/// Set by the signals that end a run, where those are caught.
pub static IS_ASKED_TO_END: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Says that the pipe at `path` has no reader, and gives it up once a signal has asked this process to end.
pub fn keep_waiting(path: &Path, waited: Duration) -> io::Result<()> {
    if waited.is_zero() {
        terminal::note(format_args!("waiting for a reader of the pipe {}", path.display()));
    }
    if waited >= MIN_WAIT && IS_ASKED_TO_END.load(Ordering::Relaxed) {
        return Err(io::Error::other("the run was interrupted, and the pipe has no reader"));
    }
    Ok(())
}
