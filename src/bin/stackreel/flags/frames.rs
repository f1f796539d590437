//! The flags that choose which frames are shown, and what counts as one frame.

use clap::{Args, ValueEnum};
use stackreel::pipeline::Filter;
use stackreel::pipeline::profile::Detail;

#[derive(Args)]
pub struct FrameFlags {
    /// What makes a frame: each line or address, or a whole function
    #[arg(long, value_enum, value_name = "UNIT", default_value_t = Unit::Line)]
    by: Unit,
    /// Keep the C functions by which the Python interpreter runs its frames
    #[arg(long)]
    python_plumbing: bool,
    /// Keep only the samples of threads that held Python's global lock
    #[arg(long)]
    gil: bool,
    /// Accepted for perf-agent's sake: Python frames are always read, and nothing is injected
    #[arg(long)]
    inject_python: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Unit {
    Line,
    Function,
}

impl FrameFlags {
    pub fn apply(&self, filter: Filter) -> Filter {
        let mut detail = Detail::default();
        (detail.by_function, detail.plumbing) = (self.by == Unit::Function, self.python_plumbing);
        if self.gil { filter.gil() } else { filter }.detail(detail)
    }
}
