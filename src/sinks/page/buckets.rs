//! When samples were taken, in buckets that widen, so that a run of any length takes bounded memory.

use itertools::Itertools;
use smart_default::SmartDefault;

use super::memory::{held_cells, untimed_values};
use crate::pipeline::{
    Accumulation, BUCKETS, Event, FIRST_BUCKET_WIDTH, IN_USE, OriginId, PackedSums, Profile, Run, StackId,
    Sum, Table, Time, UnwoundSample, Values, ViewId,
};

/// The bucket of what has no time. It lies past every range.
const NO_TIME: u32 = 1 << 20;
/// Buckets are also widened once there are this many cells, plus two for each series.
const SPARE_CELLS: usize = 1 << 19;

/// The sum of one row's samples in one bucket.
#[derive(Clone)]
pub(super) struct Cell {
    /// The number of its row.
    pub owner: u32,
    pub bucket: u32,
    pub count: u64,
    pub values: Values,
}

impl Cell {
    fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.values.add(&other.values);
    }
}

/// A cell's key is its series and then its bucket. A series is the samples that will be one row: those of one recording,
/// view, origin and stack.
type Cells = PackedSums<5>;
const BUCKET: usize = 4;

#[derive(Clone, SmartDefault)]
pub(in crate::sinks) struct Buckets {
    /// In nanoseconds.
    #[default(FIRST_BUCKET_WIDTH)]
    width: u64,
    cells: Cells,
    /// The cells are counted exactly once there may be more than this.
    #[default(SPARE_CELLS)]
    next_count: usize,
    /// For each recording, whether its samples have times. In converted files all are at the start.
    is_timed: Vec<bool>,
    /// Whether the open recording is of a format with no times, whose samples need not be looked at.
    is_converted: bool,
    /// The open recording's start, on its own clock and on the timeline, where recordings follow one another.
    start: (Time, u64),
    now: Time,
    length: u64,
}

/// A finished timeline.
pub(super) struct Timing {
    pub width: u64,
    pub length: u64,
    /// For each table, its cells by row and bucket, if it has a timeline.
    pub tables: Vec<Option<Vec<Cell>>>,
}

impl Buckets {
    pub(in crate::sinks) fn event(&mut self, event: &Event) {
        self.now = self.now.max(event.time().unwrap_or_default());
        match event {
            Event::Start(run) => {
                (self.start, self.now) = ((run.time, self.length), run.time);
                self.is_timed.push(false);
                self.is_converted = [Run::FOLDED, Run::PPROF].contains(&run.source.as_str());
            }
            Event::End(time) => drop(self.reach(*time)),
            _ => {}
        }
    }

    pub(in crate::sinks) fn sample(&mut self, sample: &UnwoundSample<'_>) {
        let UnwoundSample { raw, view, ids: (origin, stack), .. } = *sample;
        let Some(is_timed) = self.is_timed.last_mut() else { return };
        if self.is_converted || view.accumulation != Accumulation::Sum {
            return;
        }
        *is_timed |= raw.time > self.start.0;
        let end = self.reach(raw.time);
        let recording = self.is_timed.len() as u32 - 1;
        let key = |bucket: u64| [recording, raw.view.0, origin.0, stack.index() as u32, bucket as u32];

        let (column, mut values) = (view.default_value, raw.values.clone());
        if view.is_of_heap() && values.len() > IN_USE {
            // What is in use falls again with each free, so it is no sum over time.
            values = [values[0], values[1], 0, 0][..].into();
        }
        // A thread's wait of seconds is one sample at its end, but belongs to every bucket that it spans.
        let time = u64::try_from(values[column]).unwrap_or(0);
        let is_long = time > view.period.clamp(self.width / 8, self.width);
        if is_long && raw.task.is_some() && view.values[column].unit == "nanoseconds" {
            let begin = end.saturating_sub(time).max(self.start.1);
            let (mut part, mut given) = (vec![0; values.len()], 0);
            for bucket in begin / self.width..end / self.width {
                let elapsed = u128::from((bucket + 1) * self.width - begin);
                let due = (u128::from(time) * elapsed / u128::from(end - begin)) as i64;
                part[column] = due - std::mem::replace(&mut given, due);
                self.cells.add(key(bucket), 0, &part);
            }
            part[column] = -given;
            values.add(&part);
        }
        self.cells.add(key(end / self.width), raw.count, &values);
        if self.cells.most_keys() > self.next_count {
            self.make_room();
        }
    }

    /// If there are too many cells, widens the buckets until a quarter of the room for them is free.
    fn make_room(&mut self) {
        self.cells = Cells::of_sorted(self.cells.iter());
        let series = self.cells.iter().dedup_by(|a, b| a.key[..BUCKET] == b.key[..BUCKET]).count();
        let most = SPARE_CELLS + 2 * series;
        if self.cells.most_keys() > most {
            while self.cells.most_keys() > most / 4 * 3 && self.width < u64::MAX {
                self.widen();
            }
        }
        // Counting takes a pass over all cells, so it must not come at every sample near the limit.
        self.next_count = most.max(self.cells.most_keys() + most / 8);
    }

    /// Starts an empty timeline at the latest time, since the next interval numbers its stacks anew.
    pub(in crate::sinks) fn restart(&mut self) {
        *self = Self { start: (self.now, 0), now: self.now, is_timed: vec![false], ..Self::default() };
    }

    /// Makes room for a time of the open recording, and returns its place on the timeline.
    fn reach(&mut self, time: Time) -> u64 {
        let at = self.start.1.saturating_add(time.0.saturating_sub(self.start.0.0));
        self.length = self.length.max(at);
        while at / BUCKETS >= self.width {
            self.widen();
        }
        at
    }

    fn widen(&mut self) {
        self.width = self.width.saturating_mul(2);
        self.cells = Cells::of_sorted(self.cells.iter().update(|cell| cell.key[BUCKET] /= 2));
    }

    /// The timeline of the samples that this has seen, and of the memory that `profile` still holds.
    pub(super) fn finish(&self, profile: &Profile) -> Timing {
        let history = profile.memory_history();
        let width = self.width.max(history.map_or(0, |it| it.width));
        let length = self.length.max(history.map_or(0, |it| it.length));
        let mut find = profile.row_finder();
        let mut tables: Vec<Vec<Cell>> = profile.tables().iter().map(|_| Vec::new()).collect();
        for Sum { key: [recording, view, origin, stack, bucket], count, values } in self.cells.iter() {
            let (recording, stack) = (recording as usize, StackId::at(stack as usize));
            if self.is_timed[recording]
                && let Some((table, row)) = find(recording, ViewId(view), OriginId(origin), stack)
            {
                let bucket = (u64::from(bucket) * self.width / width) as u32;
                tables[table].push(Cell { owner: row as u32, bucket, count, values: values[..].into() });
            }
        }
        for (table, cell) in history.into_iter().flat_map(|it| held_cells(profile, it, width)) {
            tables[table].push(cell);
        }
        let tables = tables.into_iter().zip(profile.tables()).map(|(cells, table)| {
            (!cells.is_empty() && length > width).then(|| completed(cells, table)).flatten()
        });
        Timing { width, length, tables: tables.collect() }
    }
}

/// `cells`, and one with no time for each row that they do not add up to. Only a level and the
/// [`untimed_values`] may have such a rest. In any other sum it means that this sink missed samples, or that the
/// aggregator did more than add them, and then there is no timeline.
fn completed(mut cells: Vec<Cell>, table: &Table) -> Option<Vec<Cell>> {
    let mut rests: Vec<_> = table.rows.iter().map(|row| (row.count, row.values.clone())).collect();
    for cell in &cells {
        let (count, values) = &mut rests[cell.owner as usize];
        *count = count.checked_sub(cell.count)?;
        values.add(&cell.values.iter().map(|it| it.saturating_neg()).collect::<smallvec::SmallVec<[_; 4]>>());
    }
    let (is_level, untimed) = (table.view.accumulation != Accumulation::Sum, untimed_values(&table.view));
    for ((count, values), owner) in rests.into_iter().zip(0..) {
        let mut left = (0..values.len()).filter(|column| values[*column] != 0);
        if count == 0 && left.clone().next().is_none() {
            continue;
        }
        (is_level || count == 0 && left.all(|column| untimed.contains(&column))).then_some(())?;
        cells.push(Cell { owner, bucket: NO_TIME, count, values });
    }
    join(&mut cells);
    Some(cells)
}

/// Sorts cells, and merges those that share an owner and a bucket.
fn join(cells: &mut Vec<Cell>) {
    cells.sort_unstable_by_key(|cell| (cell.owner, cell.bucket));
    cells.dedup_by(|later, first| {
        let is_same = (later.owner, later.bucket) == (first.owner, first.bucket);
        if is_same {
            first.add(later);
        }
        is_same
    });
}
