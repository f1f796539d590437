//! The wait for a reader of an output that is a named pipe.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::terminal;

/// Set by the signals that end a run, where those are caught.
pub static IS_ASKED_TO_END: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// One signal is enough for all pipes.
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// Says that the pipe at `path` has no reader, and gives it up if a signal comes during the wait. An earlier one
/// only ended the recording, whose profile is still wanted.
pub fn keep_waiting(path: &Path, waited: Duration) -> io::Result<()> {
    if waited.is_zero() && !HAS_GIVEN_UP.load(Ordering::Relaxed) {
        IS_ASKED_TO_END.store(false, Ordering::Relaxed);
        terminal::note(format_args!(
            "waiting for a reader of the pipe {}; Ctrl-C gives it up",
            path.display()
        ));
    }
    if IS_ASKED_TO_END.load(Ordering::Relaxed) {
        HAS_GIVEN_UP.store(true, Ordering::Relaxed);
        return Err(io::Error::other("the wait for a reader of the pipe was interrupted"));
    }
    Ok(())
}
