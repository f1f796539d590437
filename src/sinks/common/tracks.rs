//! One view in the shape that speedscope and the Firefox Profiler want: each thread's samples in time order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::names::title_of;
use super::sample_thread::SampleThread;
use super::timeline::{Entry, Listing, Timeline};
use crate::pipeline::{Accumulation, Column, Location, Profile, StackId, StackTree, Task};

/// These viewers load a whole file into a browser, and each thread's samples are gathered in memory for it. So past
/// this many samples, plus two for each row of the view, those that are alike and near in time are merged.
const SPARE_SAMPLES: usize = 1 << 19;
/// In nanoseconds. It doubles until few enough samples are left.
const FIRST_WINDOW: u64 = 1_000_000;

/// A thread's ids and name.
pub(crate) type TrackKey = (Option<Task>, Option<String>);

fn key_of(thread: SampleThread<'_>) -> TrackKey {
    (thread.task(), thread.name.map(Into::into))
}

pub(crate) struct TrackSample {
    /// Nanoseconds since the first sample. Merged recordings follow one another.
    pub time: u64,
    pub stack: StackId,
    pub value: i64,
}

pub(crate) struct Tracks<'a> {
    pub threads: BTreeMap<TrackKey, Vec<TrackSample>>,
    /// Whether the samples have times.
    pub is_timed: bool,
    /// Its frames are indices of `locations`.
    pub stacks: Cow<'a, StackTree>,
    pub locations: Vec<Cow<'a, Location>>,
    /// The nanoseconds within which a thread's samples of one stack were merged, if any were.
    window: Option<u64>,
}

impl<'a> Tracks<'a> {
    /// Uses the timed samples if they add up to the column, and else the column's rows. They do not add up
    /// for a gauge, or if the sink was given only the profile.
    pub(crate) fn new(timeline: &'a Timeline, profile: &'a Profile, column: &Column<'a>) -> io::Result<Self> {
        let is_plain_sum = column.table.view.accumulation == Accumulation::Sum;
        let timed =
            is_plain_sum.then(|| Self::of_samples(Listing::new(timeline, profile), column)).transpose()?;
        let adds_up = |it: &Self| it.samples().map(|it| i128::from(it.value)).sum::<i128>() == column.whole();
        Ok(timed.filter(|it| it.is_timed && adds_up(it)).unwrap_or_else(|| Self::of_rows(profile, column)))
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = &TrackSample> {
        self.threads.values().flatten()
    }

    /// The name of a file of these tracks: what was profiled, the quality, and whether samples were merged.
    pub(crate) fn title(&self, profile: &Profile, column: &Column<'_>) -> String {
        let subject = title_of(profile, column);
        let window = self.window.map(Duration::from_nanos);
        let merged = window.map(|it| format!("; samples of one stack are merged within {it:?}"));
        format!("{subject}: {}{}", profile.quality_of([column.table]), merged.unwrap_or_default())
    }

    fn of_rows(profile: &'a Profile, column: &Column<'a>) -> Self {
        let mut threads = BTreeMap::<_, Vec<_>>::new();
        for rows in column.table.rows.chunk_by(|a, b| a.origin == b.origin) {
            let thread = SampleThread::of(&rows[0].origin);
            let samples =
                rows.iter().map(|row| TrackSample { time: 0, stack: row.stack, value: column.value(row) });
            threads.entry(key_of(thread)).or_default().extend(samples);
        }
        let locations = profile.locations().iter().map(Cow::Borrowed).collect();
        Self { threads, is_timed: false, stacks: Cow::Borrowed(profile.stacks()), locations, window: None }
    }

    fn of_samples(listing: Listing<'a>, column: &Column<'a>) -> io::Result<Self> {
        let (mut threads, mut stacks) =
            (Threads::new(SPARE_SAMPLES + 2 * column.table.rows.len()), StackTree::default());
        // The open recording's number, its first sample's time, and its start on the merged timeline.
        let (mut open, mut latest) = (None::<(u32, u64, u64)>, 0u64);
        listing.for_each(Some(column.table), |recording, time, entry| {
            let Entry::Sample(sample) = entry else { return Ok(()) };
            open.take_if(|(open, ..)| *open != recording);
            let (_, first, offset) = *open.get_or_insert((recording, time.0, latest));
            latest = latest.max(offset.saturating_add(time.0.saturating_sub(first)));
            let thread = SampleThread::new(sample.task, sample.thread_name, sample.labels);
            let stack =
                sample.frames.iter().rev().fold(StackId::EMPTY, |caller, it| stacks.push(caller, it.1));
            let observations = i64::try_from(sample.count).unwrap_or(i64::MAX);
            let value = column.index.map_or(observations, |it| sample.values.get(it).copied().unwrap_or(0));
            threads.add(key_of(thread), TrackSample { time: latest, stack, value });
            Ok(())
        })?;
        let (window, locations) = (threads.window, listing.locations);
        Ok(Self {
            threads: threads.finish(),
            is_timed: latest > 0,
            stacks: Cow::Owned(stacks),
            locations,
            window,
        })
    }
}

/// Gathers samples by thread, and merges them whenever there are too many.
struct Threads {
    samples: BTreeMap<TrackKey, Vec<TrackSample>>,
    count: usize,
    most: usize,
    window: Option<u64>,
}

impl Threads {
    fn new(most: usize) -> Self {
        Self { samples: BTreeMap::new(), count: 0, most, window: None }
    }

    /// Samples must come in the order of their times.
    fn add(&mut self, thread: TrackKey, sample: TrackSample) {
        let latest = sample.time;
        self.samples.entry(thread).or_default().push(sample);
        self.count += 1;
        if self.count <= self.most {
            return;
        }
        let window = self.window.get_or_insert(FIRST_WINDOW);
        loop {
            self.count = self.samples.values_mut().map(|samples| merge(samples, *window)).sum();
            if self.count <= self.most / 4 * 3 || *window >= latest {
                break;
            }
            *window = window.saturating_mul(2);
        }
        // A run of very many threads has a sample for each, whatever the window.
        self.most = self.most.max(self.count / 3 * 4);
    }

    fn finish(mut self) -> BTreeMap<TrackKey, Vec<TrackSample>> {
        if let Some(window) = self.window {
            self.samples.values_mut().for_each(|samples| _ = merge(samples, window));
        }
        self.samples
    }
}

/// Adds up the samples of each stack in each `window` of time, at the first one's time. Returns how many are left.
fn merge(samples: &mut Vec<TrackSample>, window: u64) -> usize {
    let key = |it: &TrackSample| (it.time / window, it.stack, it.value < 0);
    for together in samples.chunk_by_mut(|a, b| a.time / window == b.time / window) {
        together.sort_by_key(|it| (it.stack, it.value < 0));
    }
    samples.dedup_by(|later, first| {
        let sum = first.value.checked_add(later.value).filter(|_| key(later) == key(first));
        sum.inspect(|sum| first.value = *sum).is_some()
    });
    samples.sort_by_key(|it| it.time);
    samples.shrink_to_fit();
    samples.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_samples_are_merged_and_keep_their_order_and_their_sums() {
        let (mut threads, stack_of) = (Threads::new(100), |step: u64| StackId::at(step as usize % 3));
        for step in 0..9000 {
            let thread = (Some(Task::leader(step as u32 % 2)), None);
            threads.add(thread, TrackSample { time: step * FIRST_WINDOW, stack: stack_of(step), value: 7 });
            assert!(threads.count <= 100);
        }
        let threads = threads.finish();
        assert_eq!(threads.len(), 2);
        for samples in threads.values() {
            assert!(samples.len() > 10 && samples.is_sorted_by_key(|it| it.time));
            let sum = |stack| samples.iter().filter(|it| it.stack == stack).map(|it| it.value).sum::<i64>();
            assert_eq!([0, 1, 2].map(stack_of).map(sum), [1500 * 7; 3]);
        }
    }
}
