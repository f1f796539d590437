//! Memory over time: how much was in use, and when the part that is still held was taken.

use std::time::Duration;

use rustc_hash::FxHashMap;
use smart_default::SmartDefault;

use super::heap::ending;
use super::{Event, OriginId, StackId, Time, Values};

/// Time is kept in at most this many buckets, which begin this wide and double as a run grows.
pub(crate) const BUCKETS: u64 = 512;
pub(crate) const FIRST_BUCKET_WIDTH: u64 = 1_000_000;

/// The peak of resident memory is looked for at the end of each millisecond, so that a replay can stop exactly there.
const MILLISECOND: u64 = 1_000_000;
/// A peak is reported if it is above the end by a quarter, and by this many bytes.
const LEAST_FALL: i64 = 4 << 20;

/// The sum of a level over the running processes.
#[derive(Default)]
pub(super) struct ProcessLevels {
    by_pid: FxHashMap<u32, i64>,
    pub sum: i128,
}

impl ProcessLevels {
    pub(super) fn update(&mut self, pid: u32, change: impl FnOnce(i64) -> i64) {
        let level = self.by_pid.entry(pid).or_default();
        let old = std::mem::replace(level, change(*level));
        self.sum += i128::from(*level) - i128::from(old);
    }

    pub(super) fn observe(&mut self, event: &Event) {
        self.sum -= ending(event).and_then(|(pid, _)| self.by_pid.remove(&pid)).map_or(0, i128::from);
    }
}

/// What is still held of the memory that one stack took in one bucket.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    /// The name of the view that it is in.
    pub view: &'static str,
    pub origin: OriginId,
    pub stack: StackId,
    pub bucket: u32,
    pub count: u64,
    pub values: Values,
}

/// The history of one recording, or of its latest interval.
#[derive(Clone, Debug, SmartDefault)]
pub(crate) struct MemoryHistory {
    start: Time,
    /// Of a bucket, and of the whole, in nanoseconds.
    #[default(FIRST_BUCKET_WIDTH)]
    pub width: u64,
    pub length: u64,
    /// For each bucket, the most resident memory and the most live heap, in bytes.
    pub levels: Vec<[i64; 2]>,
    latest: [i64; 2],
    /// What the view `resident` has of the running processes now, and the most that it had, with the time.
    pub(super) resident: i64,
    peak: (i64, Duration),
    /// What that view has in the end. It is filled in when a profile is made.
    pub(super) resident_at_end: i64,
    /// It is filled in when a profile is made.
    pub held: Vec<Held>,
}

impl MemoryHistory {
    pub(super) fn starting(start: Time) -> Self {
        Self { start, ..Self::default() }
    }

    /// An empty history that begins where this one ends.
    pub(super) fn next_interval(&self) -> Self {
        Self { latest: self.latest, ..Self::starting(Time(self.start.0.saturating_add(self.length))) }
    }

    /// Moves on to `time`. The levels stay as they were.
    pub(super) fn advance(&mut self, time: Time) {
        let milliseconds = self.length / MILLISECOND + 1;
        self.length = self.length.max(time.0.saturating_sub(self.start.0));
        if self.length / MILLISECOND >= milliseconds && self.resident > self.peak.0 {
            self.peak = (self.resident, Duration::from_millis(milliseconds));
        }
        while self.length / BUCKETS >= self.width {
            self.width *= 2;
            let highest = |pair: &[[i64; 2]]| [0, 1].map(|it| pair[0][it].max(pair[pair.len() - 1][it]));
            self.levels = self.levels.chunks(2).map(highest).collect();
        }
        self.levels.resize((self.length / self.width) as usize + 1, self.latest);
    }

    /// The most resident memory and its time, if that is well above what is left in the end.
    pub(crate) fn resident_peak(&self) -> Option<(i64, Duration)> {
        let fall = self.peak.0.saturating_sub(self.resident_at_end);
        (fall >= LEAST_FALL.max(self.resident_at_end / 4)).then_some(self.peak)
    }

    /// The most resident memory, and the most live heap, that the running processes had at one time.
    pub(crate) fn highest_levels(&self) -> [i64; 2] {
        self.levels.iter().fold([self.peak.0, 0], |most, levels| [0, 1].map(|it| most[it].max(levels[it])))
    }

    /// Notes the resident memory and the live heap, as they are now.
    pub(super) fn set_levels(&mut self, levels: [i128; 2]) {
        self.latest = levels.map(|level| level.clamp(0, i64::MAX.into()) as i64);
        if let Some(last) = self.levels.last_mut() {
            *last = [0, 1].map(|it| last[it].max(self.latest[it]));
        }
    }

    /// A copy that has `held`: each with its view, its ids, when it was taken, and its values. What was taken before
    /// the start is left out.
    pub(super) fn with_held(
        &self,
        held: impl Iterator<Item = (&'static str, (OriginId, StackId), Time, Values)>,
    ) -> Self {
        let mut sums = FxHashMap::<_, (u64, Values)>::default();
        for (view, ids, time, values) in held.filter(|(_, _, time, _)| *time >= self.start) {
            let sum = sums.entry((view, ids, ((time.0 - self.start.0) / self.width) as u32)).or_default();
            sum.0 += 1;
            sum.1.add(&values);
        }
        let held = sums.into_iter().map(|((view, (origin, stack), bucket), (count, values))| Held {
            view,
            origin,
            stack,
            bucket,
            count,
            values,
        });
        Self { held: held.collect(), ..self.clone() }
    }
}
