//! Starts a profiler, launches or attaches to its target, and sees both to their ends.

mod browser;
mod child;
mod empty;
mod hints;
mod numbered;
mod packages;
mod signals;
mod summary;
mod supervisor;
mod with_outputs;

pub use child::{command, raise_file_limit};
pub use signals::{StopRequest, survive_file_size_limit};
pub use supervisor::{Action, DOWNLOAD_GRACE, Subject, Supervisor};
pub use with_outputs::{Run, serve_metrics};
