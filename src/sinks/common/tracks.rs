//! One view in the shape that speedscope and the Firefox Profiler want: each thread's samples in time order.

use std::collections::BTreeMap;

use super::timeline::{Entry, Timeline};
use crate::pipeline::{
    Accumulation, Column, LabelValue, Labels, Location, Profile, StackId, StackTree, Task, Thread,
};

/// The thread of a sample, as far as it is known.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TrackThread<'a> {
    pub task: Option<Task>,
    pub name: Option<&'a str>,
}

impl<'a> TrackThread<'a> {
    pub(crate) fn of(thread: Option<&'a Thread>, labels: &'a Labels) -> Self {
        thread.map_or_else(|| Self::labelled(labels), |it| Self { task: it.task, name: Some(&it.name) })
    }

    /// pprof has no threads, but the labels `pid`, `tid` and `comm`.
    fn labelled(labels: &'a Labels) -> Self {
        let id = |key: &str| labels.get(key)?.to_string().parse().ok();
        let name = match labels.get("comm") {
            Some(LabelValue::Text(name)) => Some(&**name),
            _ => None,
        };
        Self { task: id("pid").zip(id("tid")).map(|(pid, tid)| Task { pid, tid }), name }
    }
}

pub(crate) struct TrackSample {
    /// Nanoseconds since the first sample. Merged recordings follow one another.
    pub time: u64,
    pub stack: StackId,
    pub value: i64,
}

pub(crate) struct Tracks<'a> {
    pub threads: BTreeMap<TrackThread<'a>, Vec<TrackSample>>,
    /// Whether the samples have times.
    pub is_timed: bool,
    /// Its frames are indices of `locations`.
    pub stacks: &'a StackTree,
    pub locations: Vec<&'a Location>,
}

impl<'a> Tracks<'a> {
    /// Uses the timed samples if they add up to the column, and else the column's rows. They do not add up
    /// for a gauge, or if the sink was given only the profile.
    pub(crate) fn new(timeline: &'a Timeline, profile: &'a Profile, column: &Column<'a>) -> Self {
        let rows = Self::of_rows(profile, column);
        let is_plain_sum = column.table.view.accumulation == Accumulation::Sum;
        let samples = is_plain_sum.then(|| Self::of_samples(timeline, profile, column));
        samples.filter(|samples| samples.is_timed && samples.total() == rows.total()).unwrap_or(rows)
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = &TrackSample> {
        self.threads.values().flatten()
    }

    fn total(&self) -> i128 {
        self.samples().map(|sample| i128::from(sample.value)).sum()
    }

    fn of_rows(profile: &'a Profile, column: &Column<'a>) -> Self {
        let mut threads = BTreeMap::<_, Vec<_>>::new();
        for row in &column.table.rows {
            let sample = TrackSample { time: 0, stack: row.stack, value: column.value(row) };
            let thread = TrackThread::of(row.origin.thread.as_ref(), &row.origin.labels);
            threads.entry(thread).or_default().push(sample);
        }
        let locations = profile.locations().iter().collect();
        Self { threads, is_timed: false, stacks: profile.stacks(), locations }
    }

    fn of_samples(timeline: &'a Timeline, profile: &'a Profile, column: &Column<'a>) -> Self {
        let mut threads = BTreeMap::<_, Vec<_>>::new();
        // The open recording's number, its first sample's time, and its start on the merged timeline.
        let (mut open, mut latest) = (None::<(usize, u64, u64)>, 0u64);
        for entry in timeline.entries(profile, Some(column.table)) {
            let Entry::Sample(sample) = entry else { continue };
            open.take_if(|(recording, ..)| *recording != sample.recording);
            let (_, first, offset) = *open.get_or_insert((sample.recording, sample.time.0, latest));
            latest = latest.max(offset.saturating_add(sample.time.0.saturating_sub(first)));
            let shared = sample.shared;
            let track_thread = match (shared.task, shared.thread_name.as_deref()) {
                (None, None) => TrackThread::labelled(&shared.labels),
                (task, name) => TrackThread { task, name },
            };
            let count = i64::try_from(shared.count).unwrap_or(i64::MAX);
            let value = column.index.map_or(count, |index| sample.values.get(index).copied().unwrap_or(0));
            threads.entry(track_thread).or_default().push(TrackSample {
                time: latest,
                stack: sample.stack,
                value,
            });
        }
        let locations = timeline.named_locations(profile.locations());
        Self { threads, is_timed: latest > 0, stacks: &timeline.stacks, locations }
    }
}
