//! Sinks: one for each output format, each writing to any [`Write`](std::io::Write), and
//! [`FileSink`], which puts any of them safely into a file.

mod capture;
mod file;
mod flame_graph;
mod folded;
mod format;
mod names;
mod pprof;
mod stats;
mod top;

pub use capture::Capture;
pub use file::FileSink;
pub use flame_graph::FlameGraph;
pub use folded::Folded;
pub use format::Format;
pub use names::printable;
pub use pprof::Pprof;
pub use stats::Stats;
pub use top::Top;
