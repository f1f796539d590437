//! Standard input and output as places to read from and write to.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The path that stands for standard input or output.
pub const STANDARD_STREAM: &str = "-";

pub fn is_standard(path: &Path) -> bool {
    path == Path::new(STANDARD_STREAM)
}

/// Whether `path` is one of the system's names for standard output.
pub fn names_standard_output(path: &Path) -> bool {
    ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].map(Path::new).contains(&path)
}

/// Standard output, on which a closed pipe is no error, since a reader such as `head` may exit early.
pub struct StandardOutput;

static IS_PIPE_CLOSED: AtomicBool = AtomicBool::new(false);

pub fn is_pipe_closed() -> bool {
    IS_PIPE_CLOSED.load(Relaxed)
}

fn unless_closed<T>(result: io::Result<T>, instead: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_PIPE_CLOSED.store(true, Relaxed);
            Ok(instead)
        }
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))),
        written => written,
    }
}

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}
