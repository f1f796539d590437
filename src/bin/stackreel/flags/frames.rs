//! The flags that choose which frames are shown, and what counts as one frame.

use clap::Args;
use stackreel::pipeline::Filter;
use stackreel::pipeline::profile::Detail;

#[derive(Args)]
pub struct FrameFlags {
    /// What makes a frame: each line or address, or a whole function
    #[arg(long, value_name = "UNIT", default_value = "line", value_parser = ["line", "function"])]
    pub by: String,
    /// Keep the native functions by which an interpreter or a virtual machine runs its frames
    #[arg(long, visible_alias = "python-plumbing")]
    plumbing: bool,
    /// Keep only the samples of threads that held Python's global lock
    #[arg(long)]
    gil: bool,
    /// In off-cpu and wall, leave out the threads that only idle, such as a pool's without work
    #[arg(long)]
    hide_idle: bool,
    /// Accepted for perf-agent's sake: Python frames are always read, and nothing is injected
    #[arg(long)]
    inject_python: bool,
}

impl FrameFlags {
    pub fn apply(&self, filter: Filter) -> Filter {
        let mut detail = Detail::default();
        (detail.by_function, detail.plumbing) = (self.by == "function", self.plumbing);
        let filter = if self.hide_idle { filter.hide_idle() } else { filter };
        if self.gil { filter.gil() } else { filter }.detail(detail)
    }
}
