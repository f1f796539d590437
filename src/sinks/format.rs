//! The output formats, by name and by file ending.

use std::io::{self, Write};
use std::path::Path;

use super::common::timeline::Timeline;
use super::{
    CallRows, Capture, Export, Firefox, FlameGraph, Folded, JsonLines, MetricsFormat, Page, PerfData, Pprof,
    Speedscope, Stacks, Stats, Top, firefox, json_lines, perf_data, speedscope,
};
use crate::pipeline::{Profile, Selection, Sink};

type TimelineWriter = fn(&Timeline, &Profile, &Selection, &mut dyn Write) -> io::Result<()>;

/// An output format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// See [`Capture`].
    Capture,
    /// See [`Capture::raw`]. No ending or name chooses it.
    RawCapture,
    /// See [`Pprof`].
    Pprof,
    /// See [`Folded`].
    Folded,
    /// See [`FlameGraph`].
    FlameGraph,
    /// See [`Top`].
    Top,
    /// See [`PerfData`].
    PerfData,
    /// See [`JsonLines`].
    JsonLines,
    /// See [`Page`].
    Page,
    /// See [`Speedscope`].
    Speedscope,
    /// See [`Firefox`].
    Firefox,
    /// See [`Stacks`].
    Stacks,
    /// See [`CallRows::csv`].
    CallsCsv,
    /// See [`CallRows::json_lines`].
    CallsJson,
    /// The same rows as Parquet. It takes the cargo feature `parquet`; see [`check`](Self::check).
    CallsParquet,
    /// See [`Stats`].
    Stats,
    /// The scheduler's metrics; see [`Export`].
    Metrics(MetricsFormat),
}

impl Format {
    /// The formats that an ending or a name can choose. Later versions may have more.
    pub const ALL: &'static [Self] = &[
        Self::Capture,
        Self::Pprof,
        Self::Folded,
        Self::FlameGraph,
        Self::Top,
        Self::PerfData,
        Self::JsonLines,
        Self::Page,
        Self::Speedscope,
        Self::Firefox,
        Self::Stacks,
        Self::CallsCsv,
        Self::CallsJson,
        Self::CallsParquet,
        Self::Stats,
        Self::Metrics(MetricsFormat::Text),
        Self::Metrics(MetricsFormat::Json),
        Self::Metrics(MetricsFormat::Prometheus),
    ];

    /// The endings of its files, without the dot. Each is also a name for it.
    pub fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Capture | Self::RawCapture => &["reel"],
            Self::Pprof => &["pprof", "pb.gz"],
            Self::Folded => &["folded"],
            Self::FlameGraph => &["svg"],
            Self::Top => &["txt", "top"],
            Self::PerfData => &["data"],
            Self::JsonLines => &["jsonl"],
            Self::Page => &["html"],
            Self::Speedscope => &["speedscope.json", "speedscope"],
            Self::Firefox => &["firefox.json", "firefox"],
            Self::Stacks => &["stacks"],
            Self::CallsCsv => &["csv"],
            Self::CallsJson => &["calls.jsonl"],
            Self::CallsParquet => &["parquet"],
            Self::Stats => &["stats.json"],
            Self::Metrics(MetricsFormat::Json) => &["pmu.json"],
            Self::Metrics(MetricsFormat::Prometheus) => &["prom"],
            Self::Metrics(_) => &["pmu.txt"],
        }
    }

    /// The format that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|it| it.endings().iter().any(|ending| ending.eq_ignore_ascii_case(name)))
    }

    /// The format that the ending of `path` stands for.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy();
        name.match_indices('.').find_map(|(dot, _)| Self::named(&name[dot + 1..]))
    }

    /// Fails if this build cannot write it, as its sink then does.
    pub fn check(self) -> io::Result<()> {
        if self == Self::CallsParquet && !cfg!(feature = "parquet") {
            let advice = "this build of stackreel has no Parquet. Add `--features parquet` to `cargo install`, \
                          or write .csv or .jsonl";
            return Err(io::Error::new(io::ErrorKind::Unsupported, advice));
        }
        Ok(())
    }

    /// Whether it is a capture of either form.
    pub fn is_capture(self) -> bool {
        matches!(self, Self::Capture | Self::RawCapture)
    }

    /// Whether it is written while events come, and holds all views. Frames have no names yet at that time, so
    /// filters on frames do not apply to it.
    pub fn is_streamed(self) -> bool {
        self.is_capture() || matches!(self, Self::CallsCsv | Self::CallsJson | Self::CallsParquet)
    }

    /// Whether it is text, and so fit for a terminal.
    pub fn is_text(self) -> bool {
        !self.is_capture() && !matches!(self, Self::Pprof | Self::PerfData | Self::CallsParquet)
    }

    /// Whether a file of it holds one view only.
    pub fn has_one_view(self) -> bool {
        !self.is_streamed() && !matches!(self, Self::JsonLines | Self::Page | Self::Stats | Self::Metrics(_))
    }

    /// The function that writes this format from a [`Timeline`], if it lists samples one by one.
    pub(super) fn timeline_writer(self) -> Option<TimelineWriter> {
        match self {
            Self::PerfData => Some(perf_data::write),
            Self::JsonLines => Some(json_lines::write),
            Self::Speedscope => Some(speedscope::write),
            Self::Firefox => Some(firefox::write),
            _ => None,
        }
    }

    /// A sink that writes this format to `output`.
    pub fn sink<'a>(self, output: impl Write + Send + 'a, selection: Selection) -> Box<dyn Sink + 'a> {
        match self {
            Self::Capture => Box::new(Capture::new(output)),
            Self::RawCapture => Box::new(Capture::raw(output)),
            Self::Pprof => Box::new(Pprof::new(output).select(selection)),
            Self::Folded => Box::new(Folded::new(output).select(selection)),
            Self::FlameGraph => Box::new(FlameGraph::new(output).select(selection)),
            Self::Top => Box::new(Top::new(output).select(selection)),
            Self::PerfData => Box::new(PerfData::new(output).select(selection)),
            Self::JsonLines => Box::new(JsonLines::new(output).select(selection)),
            Self::Page => Box::new(Page::new(output).select(selection)),
            Self::Speedscope => Box::new(Speedscope::new(output).select(selection)),
            Self::Firefox => Box::new(Firefox::new(output).select(selection)),
            Self::Stacks => Box::new(Stacks::new(output).select(selection)),
            Self::CallsCsv => Box::new(CallRows::csv(output)),
            Self::CallsJson => Box::new(CallRows::json_lines(output)),
            #[cfg(feature = "parquet")]
            Self::CallsParquet => Box::new(super::CallParquet::new(output)),
            #[cfg(not(feature = "parquet"))]
            Self::CallsParquet => Box::new(NoParquet),
            Self::Stats => Box::new(Stats::new(output)),
            Self::Metrics(format) => Box::new(Export::new(format.exporter(output))),
        }
    }
}

#[cfg(not(feature = "parquet"))]
struct NoParquet;

#[cfg(not(feature = "parquet"))]
impl Sink for NoParquet {
    fn profile(&mut self, _: &Profile) -> io::Result<()> {
        Format::CallsParquet.check()
    }
}
