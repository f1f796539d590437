//! Sinks: one for each output format, each writing to any [`Write`](std::io::Write), and
//! [`FileSink`], which puts any of them safely into a file.

// Most modules below are one sink each. `common` has what they share, and `format` lists them. `file` writes any of
// them safely, `overview` is the closing summary and no sink, and `metrics` has the exporters and their server.
#[macro_use]
mod common;

#[cfg(feature = "parquet")]
mod call_parquet;
mod call_rows;
mod capture;
mod file;
mod firefox;
mod flame_graph;
mod folded;
mod format;
mod function;
mod growth;
mod json_lines;
mod latency;
mod metrics;
mod overview;
pub(crate) mod page;
mod perf_data;
mod pprof;
#[cfg(feature = "push")]
mod push;
mod speedscope;
mod stacks;
mod stats;
mod top;

#[cfg(feature = "parquet")]
pub use call_parquet::CallParquet;
pub use call_rows::CallRows;
pub use capture::Capture;
pub use common::code_kind::CodeKind;
#[cfg(feature = "live")]
pub(crate) use common::memory_answer::MemoryAnswer;
pub(crate) use common::names::field;
pub use common::names::printable;
pub(crate) use common::numbered::without_numbers;
pub(crate) use common::sample_thread::SampleThread;
pub use file::{FileSink, OutputFile};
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
pub use overview::{LockOverview, Overview};
pub use page::Page;
pub use perf_data::PerfData;
pub use pprof::Pprof;
#[cfg(feature = "push")]
pub use push::{Protocol, Push, PushCounts, PushHealth, PushOptions};
pub use speedscope::Speedscope;
pub use stacks::Stacks;
pub use stats::Stats;
pub use top::{Grouping, Layout, Sort, Top};

pub use crate::symbolize::short_names::shorten;
