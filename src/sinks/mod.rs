//! Sinks: one for each output format, each writing to any [`Write`](std::io::Write), and
//! [`FileSink`], which puts any of them safely into a file.

#[macro_use]
mod macros;

mod assembly;
#[cfg(feature = "parquet")]
mod call_parquet;
mod call_rows;
mod call_tree;
mod capture;
mod code_kind;
mod file;
mod file_table;
mod firefox;
mod flame_graph;
mod folded;
mod format;
mod function;
mod groups;
mod growth;
mod heap_blocks;
mod json_lines;
mod latency;
pub(crate) mod memory_answer;
mod metrics;
mod names;
mod numbered;
mod output_file;
mod overview;
pub(crate) mod page;
mod perf_data;
mod pprof;
#[cfg(feature = "push")]
mod push;
mod shares;
mod speedscope;
mod stacks;
mod stats;
mod stream_copy;
mod timeline;
mod top;
mod tracks;
mod variants;

#[cfg(feature = "parquet")]
pub use call_parquet::CallParquet;
pub use call_rows::CallRows;
pub use capture::Capture;
pub use code_kind::CodeKind;
pub use file::FileSink;
pub use firefox::Firefox;
pub use flame_graph::FlameGraph;
pub(crate) use flame_graph::{Base, Picture, Verdict};
pub use folded::Folded;
pub use format::Format;
pub use function::FunctionReport;
pub use growth::Growth;
pub use json_lines::JsonLines;
pub use latency::LatencyReport;
pub use metrics::{Export, Exporter, MetricsFormat, MetricsServer};
pub(crate) use names::field;
pub use names::printable;
pub(crate) use numbered::without_numbers;
pub use output_file::OutputFile;
pub use overview::{LockOverview, Overview};
pub use page::Page;
pub use perf_data::PerfData;
pub use pprof::Pprof;
#[cfg(feature = "push")]
pub use push::{Protocol, Push, PushCounts, PushHealth, PushOptions};
pub use short_names::shorten;
pub use speedscope::Speedscope;
pub use stacks::Stacks;
pub use stats::Stats;
pub use top::{Grouping, Layout, Sort, Top};

use crate::symbolize::short_names;
