//! The result of a run: for each view, weights by thread, labels and named stack.

mod builder;
mod costs;
mod detail;
mod estimates;
mod files;
mod functions;
mod idle;
mod latencies;
mod merging;
mod namesakes;
mod quality;
mod sample_ids;
mod selection;
mod table_builder;
mod unnamed;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) use builder::ProfileBuilder;
pub use costs::{Cost, Costs};
pub use detail::Detail;
pub(crate) use detail::Form;
pub(crate) use estimates::error_of;
pub(super) use files::FileSums;
pub use files::{Field, FileKey, FileSummary, Files, MAX_PATHS, Rank};
pub(crate) use functions::Functions;
pub(super) use latencies::Latencies;
pub use latencies::{Latency, SlowCall};
pub use merging::MergeError;
pub use namesakes::Definition;
pub(crate) use namesakes::{Build, Sources};
pub use quality::Quality;
pub(crate) use selection::Column;
pub use selection::{SelectError, Selection};
pub use unnamed::UnnamedCode;

pub use super::catalog::MAX_ORIGINS;
use super::filter::FrameMatch;
pub use super::histogram::Histogram;
pub use super::location::Binary;
pub use super::scheduling::{Activity, Scheduling};
use super::{Filter, Labels, Location, Mapping, StackId, StackTree, Task, Values, View};

/// The thread that a row's samples were taken of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Thread {
    /// Its name when they were taken.
    pub name: Arc<str>,
    /// Its ids, unless the row stands for many threads.
    pub task: Option<Task>,
}

/// All that tells a row apart, beside its stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Origin {
    /// The thread, unless the input had none.
    pub thread: Option<Thread>,
    /// The labels.
    pub labels: Labels,
}

impl Origin {
    /// The label that marks the samples past [`MAX_ORIGINS`], which lose their ids and some or all other labels.
    pub const OTHER: &'static str = "[other]";
}

/// The sum of all samples with one origin and one stack.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// Their thread and labels.
    pub origin: Arc<Origin>,
    /// Their stack; see [`Profile::frames`].
    pub stack: StackId,
    /// The number of observations.
    pub count: u64,
    /// The sums of their values.
    pub values: Values,
}

/// One view's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// What they measure.
    pub view: View,
    /// The rows, ordered by content.
    pub rows: Vec<Row>,
    /// The number of samples that were lost, and so are in no row.
    pub lost: u64,
}

/// The part of a binary that was mapped, and one of the places where it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The address at which offset 0 was, or would have been.
    pub bias: u64,
    /// The lowest mapped offset.
    pub start: u64,
    /// The offset after the highest mapped one.
    pub end: u64,
}

impl Extent {
    pub(super) fn of(mapping: &Mapping) -> Self {
        Self {
            bias: mapping.start.0.wrapping_sub(mapping.offset.0),
            start: mapping.offset.0,
            end: mapping.offset_of(mapping.end).0,
        }
    }

    /// Takes `other` in. The order of calls does not matter.
    pub(super) fn widen(&mut self, other: Self) {
        self.bias = self.bias.min(other.bias);
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
    }
}

/// What a profile says of its recordings as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct About {
    sources: BTreeSet<String>,
    subjects: BTreeSet<String>,
    tags: BTreeSet<String>,
    warnings: BTreeSet<String>,
    wall_time: Option<u64>,
    nanoseconds: u64,
    looks: u64,
    /// The threads that `off-cpu` shows to have run for more than a moment.
    busy_threads: BTreeSet<Task>,
    scheduling: Option<Scheduling>,
}

/// The sums of one recording or several, with names.
///
/// Everything in it is ordered by content, so profiles of the same samples are equal, however
/// they were made.
#[derive(Clone, Debug, Default, derive_more::PartialEq)]
pub struct Profile {
    about: About,
    tables: Vec<Table>,
    binaries: BTreeMap<Arc<Binary>, Option<Extent>>,
    locations: Vec<Location>,
    stacks: StackTree,
    files: Files,
    latencies: Latencies,
    /// What [`Filter::match_frames`] gave for `locations`.
    matches: Option<(FrameMatch, Vec<FrameMatch>)>,
    /// By view, the threads that [`Filter::hide_idle`] has dropped.
    hidden: BTreeMap<String, idle::IdleThreads>,
    pub(crate) original: Option<detail::Original>,
    /// One for each recording. They depend on the order of its samples, so they are not compared.
    #[partial_eq(skip)]
    sample_ids: Vec<sample_ids::SampleIds>,
}

impl Profile {
    /// One table for each view, in the order in which they were declared.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// The calls of the view `io` by file.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The calls of the view `calls`, for each function by the name that it was asked for by.
    pub fn latencies(&self) -> impl Iterator<Item = (&str, &Latency)> {
        self.latencies.iter()
    }

    /// For leaving views, rows and values out.
    pub(crate) fn tables_mut(&mut self) -> &mut Vec<Table> {
        &mut self.tables
    }

    /// For giving one output comments of its own.
    pub(crate) fn tags_mut(&mut self) -> &mut BTreeSet<String> {
        &mut self.about.tags
    }

    /// A stack's frames, innermost first. A cut stack ends in a frame of
    /// [`FrameKind::Truncated`](super::FrameKind::Truncated).
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Location> {
        self.stacks.frames(stack).map(|index| &self.locations[index as usize])
    }

    /// Every distinct frame.
    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// The stacks, whose frames are indices of [`Self::locations`]. They are numbered depth first:
    /// all that begin with a stack come right after it.
    pub(crate) fn stacks(&self) -> &StackTree {
        &self.stacks
    }

    /// Every binary that has a frame, and where it was mapped if that is known.
    pub fn binaries(&self) -> impl Iterator<Item = (&Binary, Option<Extent>)> {
        self.binaries.iter().map(|(binary, extent)| (&**binary, *extent))
    }

    /// Where `binary` was mapped; if that is unknown, all of it at 0.
    pub(crate) fn extent(&self, binary: &Binary) -> Extent {
        self.binaries.get(binary).copied().flatten().unwrap_or(Extent { bias: 0, start: 0, end: u64::MAX })
    }

    /// What took the samples, such as `ebpf`.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.about.sources.iter().map(String::as_str)
    }

    /// The names of the programs that were profiled, where they are known.
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.about.subjects.iter().map(String::as_str)
    }

    /// The recordings' tags.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.about.tags.iter().map(String::as_str)
    }

    /// What went wrong while recording or reading.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.about.warnings.iter().map(String::as_str)
    }

    /// When the earliest recording began, in nanoseconds since 1970.
    pub fn wall_time(&self) -> Option<u64> {
        self.about.wall_time
    }

    /// The scheduler's metrics, if they were recorded.
    pub fn scheduling(&self) -> Option<&Scheduling> {
        self.about.scheduling.as_ref()
    }

    /// The sum of the recordings' lengths.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.about.nanoseconds)
    }

    /// Drops the rows whose stacks `filter` does not keep.
    pub(super) fn retain_matching(&mut self, filter: &Filter) {
        self.matches = filter.match_frames(&self.locations);
        let Some((of_empty, of_location)) = &self.matches else { return };
        let of_stack = self.stacks.derive(*of_empty, |caller, it| of_location[it as usize].max(*caller));
        let is_kept = |stack: StackId| of_stack[stack.index()] == FrameMatch::Focus;
        self.files.retain(is_kept);
        self.latencies.retain(is_kept);
        self.tables.iter_mut().for_each(|table| table.rows.retain(|row| is_kept(row.stack)));
    }

    /// Whether the filter, if there was one, keeps a stack of these [`Self::locations`].
    pub(crate) fn keeps(&self, locations: impl Iterator<Item = usize>) -> bool {
        let Some((of_empty, of_location)) = &self.matches else { return true };
        locations.map(|it| of_location[it]).fold(*of_empty, Ord::max) == FrameMatch::Focus
    }

    /// The sum of this profile and `other`, view by view. They must have a view in common.
    pub fn merge(&self, other: &Self) -> Result<Self, MergeError> {
        let mut sum = ProfileBuilder::default();
        sum.add_profile(self)?;
        sum.add_profile(other)?;
        Ok(sum.finish())
    }
}
