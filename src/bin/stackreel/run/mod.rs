//! Starts a profiler, launches or attaches to its target, and sees both to their ends.

mod browser;
mod child;
mod closing;
mod empty;
mod hints;
mod next_step;
mod numbered;
mod packages;
mod signals;
mod summary;
mod supervisor;
mod with_outputs;

pub use child::{command, raise_file_limit};
pub use signals::{StopRequest, catch_early_write_request, survive_file_size_limit};
pub use supervisor::{Action, DOWNLOAD_GRACE, Phase, Subject, Supervisor};
pub use with_outputs::{Run, RunOptions, serve_metrics};
