//! Memory over time, as a page shows it: the lines of the chart, and when what is still held was taken.

use std::time::{Duration, SystemTime};

use serde_derive::Serialize;

use super::buckets::Cell;
use crate::pipeline::{IN_USE, MemoryHistory, Profile, View};

/// What a watch adds to the chart.
pub(crate) struct Watched {
    pub limit: u64,
    /// When the report was due.
    pub moment: SystemTime,
    /// The use that is held against the limit, each reading with how long before the moment it was taken.
    pub readings: Vec<(Duration, u64)>,
}

#[derive(Serialize)]
pub(super) struct Memory {
    /// Each line's name, and its highest level in each bucket.
    series: Vec<(&'static str, Vec<i64>)>,
    limit: Option<u64>,
    /// That of a report, in nanoseconds on the timeline.
    moment: Option<u64>,
}

impl Memory {
    /// `width` is that of the page's buckets, and `length` that of its timeline.
    pub(super) fn of(profile: &Profile, watched: Option<&Watched>, width: u64, length: u64) -> Option<Self> {
        let history = profile.memory_history().filter(|_| length > width)?;
        let buckets = (length / width + 1) as usize;
        let mut series = Vec::new();
        for (index, name) in ["resident", "live heap"].into_iter().enumerate() {
            let levels =
                history.levels.iter().zip(0..).map(|(it, at)| (at * history.width / width, it[index]));
            series.push((name, highest_by_bucket(levels, buckets)));
        }
        let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(profile.wall_time().unwrap_or(0));
        let since_start = |time: SystemTime| time.duration_since(start).unwrap_or_default().as_nanos();
        let moment = watched.map(|it| since_start(it.moment).min(length.into()) as u64);
        if let Some((watched, moment)) = watched.zip(moment) {
            let readings = watched.readings.iter().map(|(age, used)| {
                (u128::from(moment).saturating_sub(age.as_nanos()) as u64 / width, *used as i64)
            });
            series.push(("toward the limit", highest_by_bucket(readings, buckets)));
        }
        series.retain(|(_, levels)| levels.iter().any(|level| *level > 0));
        (!series.is_empty()).then(|| Self { series, limit: watched.map(|it| it.limit), moment })
    }
}

/// `readings` are buckets and levels, in the order of time. A bucket that has none keeps the level before it.
fn highest_by_bucket(readings: impl Iterator<Item = (u64, i64)>, buckets: usize) -> Vec<i64> {
    let (mut readings, mut latest) = (readings.peekable(), 0);
    let highest = |bucket: u64| {
        let own = std::iter::from_fn(|| readings.next_if(|(at, _)| *at <= bucket));
        let highest = own.map(|(_, level)| level).inspect(|level| latest = *level).max();
        highest.unwrap_or(latest)
    };
    (0..buckets as u64).map(highest).collect()
}

/// What is still held, by when it was taken: each cell with its table. `width` is that of the page's buckets.
pub(super) fn held_cells<'a>(
    profile: &'a Profile,
    history: &'a MemoryHistory,
    width: u64,
) -> impl Iterator<Item = (usize, Cell)> + 'a {
    history.held.iter().filter_map(move |held| {
        let (table, row) = profile.row_of_held(held)?;
        let bucket = (u64::from(held.bucket) * history.width / width) as u32;
        Some((table, Cell { owner: row as u32, bucket, count: held.count, values: held.values.clone() }))
    })
}

/// The values of `view` that have no times. The heap has times only for what is in use, and `allocs` only for
/// what was allocated.
pub(super) fn untimed_values(view: &View) -> Vec<usize> {
    match view.is_of_heap() && view.values.len() > IN_USE {
        true if view.default_value >= IN_USE => (0..IN_USE).collect(),
        true => (IN_USE..view.values.len()).collect(),
        false => Vec::new(),
    }
}
