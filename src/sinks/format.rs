//! The output formats, by name and by file ending.

use std::io::Write;
use std::path::Path;

use super::{Capture, FlameGraph, Folded, Pprof, Stats, Top};
use crate::pipeline::{Selection, Sink};

/// An output format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// See [`Capture`].
    Capture,
    /// See [`Pprof`].
    Pprof,
    /// See [`Folded`].
    Folded,
    /// See [`FlameGraph`].
    FlameGraph,
    /// See [`Top`].
    Top,
    /// See [`Stats`].
    Stats,
}

impl Format {
    /// Every format.
    pub const ALL: &'static [Self] =
        &[Self::Capture, Self::Pprof, Self::Folded, Self::FlameGraph, Self::Top, Self::Stats];

    /// The endings of its files, without the dot. Each is also a name for it.
    pub fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Capture => &["reel"],
            Self::Pprof => &["pprof", "pb.gz"],
            Self::Folded => &["folded"],
            Self::FlameGraph => &["svg"],
            Self::Top => &["txt", "top"],
            Self::Stats => &["stats.json"],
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

    /// Whether it is written while events come, and holds all views.
    pub(super) fn is_streamed(self) -> bool {
        self == Self::Capture
    }

    /// A sink that writes this format to `output`.
    pub fn sink<'a>(self, output: impl Write + Send + 'a, selection: Selection) -> Box<dyn Sink + 'a> {
        match self {
            Self::Capture => Box::new(Capture::new(output)),
            Self::Pprof => Box::new(Pprof::new(output).select(selection)),
            Self::Folded => Box::new(Folded::new(output).select(selection)),
            Self::FlameGraph => Box::new(FlameGraph::new(output).select(selection)),
            Self::Top => Box::new(Top::new(output).select(selection)),
            Self::Stats => Box::new(Stats::new(output)),
        }
    }
}
