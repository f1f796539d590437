//! Lists the stacks whose memory grew steadily over a run, as that of a leak does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::common::short_stack::describe;
use super::printable;
use crate::pipeline::{
    Change, Event, HeapViews, IN_USE, OriginId, Profile, Sink, StackId, Task, TaskEvent, Time, UnwoundSample,
    View, ViewId, amount_of_bytes,
};

/// The run is divided into this many spans, whose length doubles whenever the run outgrows them.
const SPANS: usize = 64;
const FIRST_SPAN_NANOSECONDS: u64 = 1 << 25;
/// In a shorter time, all that a program does while it starts would count as steady growth.
const LEAST_NANOSECONDS: u64 = 1_000_000_000;
/// The time is judged in this many parts, and a stack must have grown in most of them.
const PARTS: usize = 8;
const RISING_PARTS: usize = 6;
/// A stack is listed only if it grew by this share of the most that was in use.
const LEAST_SHARE: f64 = 0.02;
const ROWS: usize = 5;

/// A view that samples are taken in, with a sample's origin and stack.
type Key = (ViewId, OriginId, StackId);
/// The spans in which something changed, in order, each with the bytes by which it did.
type Changes = SmallVec<[(usize, i64); 1]>;
/// The bytes of the samples that a process holds, by whether each is a page and by its number.
type Held = FxHashMap<(bool, u64), (Key, i64)>;

/// Writes, for `heap` and `resident`, the stacks whose bytes grew steadily; nothing if there are none. Of several
/// recordings it judges the last.
pub struct Growth<W> {
    output: W,
    recordings: usize,
    history: History,
}

#[derive(Default)]
struct History {
    start: Time,
    now: Time,
    /// How often the spans' length has doubled.
    doublings: u32,
    heap_views: HeapViews,
    /// Most memory is freed in the span that allocated it, and so leaves nothing here.
    changes: FxHashMap<Key, Changes>,
    /// By pid.
    held: FxHashMap<u32, Held>,
    /// The sampled views, with the names of the levels that they make and their periods.
    views: BTreeMap<ViewId, (&'static str, u64)>,
}

impl History {
    fn span_nanoseconds(&self) -> u64 {
        FIRST_SPAN_NANOSECONDS << self.doublings
    }

    /// Moves on to `time`, and returns the span that it lies in.
    fn advance(&mut self, time: Time) -> usize {
        self.now = self.now.max(time);
        let elapsed = self.now.0.saturating_sub(self.start.0);
        while elapsed / self.span_nanoseconds() >= SPANS as u64 {
            self.doublings += 1;
            self.changes.retain(|_, changes| {
                std::mem::take(changes)
                    .into_iter()
                    .for_each(|(span, bytes)| append(changes, span / 2, bytes));
                !changes.is_empty()
            });
        }
        (elapsed / self.span_nanoseconds()) as usize
    }

    fn change(&mut self, time: Time, key: Key, bytes: i64) {
        let span = self.advance(time);
        let changes = self.changes.entry(key).or_default();
        append(changes, span, bytes);
        if changes.is_empty() {
            self.changes.remove(&key);
        }
    }

    fn release(&mut self, time: Time, held: impl IntoIterator<Item = (Key, i64)>) {
        held.into_iter().for_each(|(key, bytes)| self.change(time, key, bytes.saturating_neg()));
    }
}

/// Adds a change in `span`, which is not before any of `changes`.
fn append(changes: &mut Changes, span: usize, mut bytes: i64) {
    if let Some(&(_, earlier)) = changes.last().filter(|(last, _)| *last == span) {
        bytes = bytes.saturating_add(earlier);
        changes.pop();
    }
    if bytes != 0 {
        changes.push((span, bytes));
    }
}

/// The level at the end of each span.
fn levels(changes: &[i128]) -> Vec<i128> {
    let add = |level: &mut i128, change: &i128| {
        *level += change;
        Some(*level)
    };
    changes.iter().scan(0, add).collect()
}

/// By how much `levels` grew from 0, if they did so steadily: in most parts of the time and near its end, in no part
/// by half of the whole, and with little given back.
fn steady_growth(levels: &[i128]) -> Option<i128> {
    let after = |part: usize| (levels.len() * part / PARTS).checked_sub(1).map_or(0, |span| levels[span]);
    let steps: [i128; PARTS] = std::array::from_fn(|part| after(part + 1) - after(part));
    let (growth, given_back) = (after(PARTS), -steps.iter().filter(|it| **it < 0).sum::<i128>());
    let is_steady = steps.iter().filter(|it| **it > 0).count() >= RISING_PARTS
        && growth - after(PARTS - 2) >= growth / 16
        && steps.iter().all(|it| *it <= growth / 2)
        && given_back <= growth / 4;
    is_steady.then_some(growth)
}

impl<W: Write> Growth<W> {
    /// A sink that writes to `output`.
    pub fn new(output: W) -> Self {
        Self { output, recordings: 0, history: History::default() }
    }

    /// What has been written, if `W` holds that.
    pub fn output(&mut self) -> &mut W {
        &mut self.output
    }

    fn write_view(&mut self, profile: &Profile, view: ViewId, name: &str, period: u64) -> io::Result<()> {
        let (history, mut find_row) = (&self.history, profile.row_finder());
        let spans = (history.now.0.saturating_sub(history.start.0) / history.span_nanoseconds()) as usize + 1;
        let (mut total, mut by_stack) = (vec![0; spans], FxHashMap::<_, Vec<i128>>::default());
        let add = |sums: &mut [i128], changes: &[i128]| {
            sums.iter_mut().zip(changes).for_each(|(sum, it)| *sum += it)
        };
        for (&(_, origin, stack), changes) in history.changes.iter().filter(|(key, _)| key.0 == view) {
            let mut by_span = [0; SPANS];
            changes.iter().for_each(|&(span, bytes)| by_span[span] = bytes.into());
            add(&mut total, &by_span);
            if let Some((table, row)) = find_row(self.recordings.saturating_sub(1), view, origin, stack) {
                let stack = profile.tables()[table].rows[row].stack;
                add(by_stack.entry(stack).or_insert_with(|| vec![0; spans]), &by_span);
            }
        }
        let mut by_text = BTreeMap::<_, Vec<i128>>::new();
        for (stack, changes) in by_stack {
            let frames: Vec<_> = profile.frames(stack).collect();
            add(by_text.entry(describe(&frames)).or_insert_with(|| vec![0; spans]), &changes);
        }

        // Many programs free everything as they exit, so the time after the last high level is left out.
        let total = levels(&total);
        let most = total.iter().copied().max().unwrap_or(0);
        let spans = total.iter().rposition(|level| *level >= most - most / 10).map_or(0, |last| last + 1);
        let nanoseconds = (spans as u64).saturating_mul(history.span_nanoseconds());
        let nanoseconds = nanoseconds.min(history.now.0.saturating_sub(history.start.0));
        let least = ((most as f64 * LEAST_SHARE) as i128).max(PARTS as i128 * i128::from(period));
        let grown = by_text
            .iter()
            .filter_map(|(text, changes)| Some((steady_growth(&levels(&changes[..spans]))?, text)));
        let mut grown: Vec<_> = grown.filter(|(bytes, _)| *bytes >= least).collect();
        if grown.is_empty() || nanoseconds < LEAST_NANOSECONDS {
            return Ok(());
        }
        grown.sort_by_key(|(bytes, _)| Reverse(*bytes));
        let seconds = nanoseconds as f64 / 1e9;
        writeln!(self.output, "{name}: these stacks grew steadily for {seconds:.1} s")?;
        for (bytes, text) in grown.into_iter().take(ROWS) {
            let rate = amount_of_bytes((bytes as f64 / seconds) as i128);
            writeln!(self.output, "{:>12} {rate:>11}/s  {}", amount_of_bytes(bytes), printable(text))?;
        }
        Ok(())
    }
}

impl<W: Write + Send> Sink for Growth<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let history = &mut self.history;
        match event {
            Event::Start(run) => {
                *history = History { start: run.time, now: run.time, ..History::default() };
                self.recordings += 1;
            }
            Event::View(view) => history.heap_views.declare(view),
            Event::Freed(free) | Event::Released(free) => {
                let number = (matches!(event, Event::Released(_)), free.block);
                let held = history.held.get_mut(&free.pid).and_then(|it| it.remove(&number));
                history.release(free.time, held);
            }
            Event::FreedAll(pid)
            | Event::Task(TaskEvent { task: Task { pid, .. }, change: Change::Exec(_), .. }) => {
                let held = history.held.remove(pid).unwrap_or_default();
                history.release(event.time().unwrap_or_default(), held.into_values());
            }
            // What a process holds at its exit is no longer in use, so a series of brief ones is no growth.
            Event::Task(TaskEvent { time, task, ends_process: true, .. }) => {
                let held = history.held.remove(&task.pid).unwrap_or_default();
                history.release(*time, held.into_values());
            }
            Event::End(time) => drop(history.advance(*time)),
            _ => {}
        }
        Ok(())
    }

    fn sample(&mut self, UnwoundSample { raw, view, ids, .. }: &UnwoundSample<'_>) -> io::Result<()> {
        let history = &mut self.history;
        let (name, bytes) = match raw.block {
            _ if history.heap_views.sampled() == Some(raw.view) => (View::HEAP, raw.values[IN_USE + 1]),
            Some(_) if view.name == View::RESIDENT && raw.count > 0 => (View::RESIDENT, raw.values[0]),
            _ => return Ok(()),
        };
        let key = (raw.view, ids.0, ids.1);
        history.views.insert(raw.view, (name, view.period));
        history.change(raw.time, key, bytes);
        if let Some(block) = raw.block {
            let held = history.held.entry(raw.task.unwrap_or_default().pid).or_default();
            let earlier = held.insert((name == View::RESIDENT, block), (key, bytes));
            history.release(raw.time, earlier);
        }
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        for (view, (name, period)) in self.history.views.clone() {
            self.write_view(profile, view, name, period)?;
        }
        // The ids of an interval's samples mean nothing in the next.
        let History { now, heap_views, .. } = self.history;
        self.history = History { start: now, now, heap_views, ..History::default() };
        self.output.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_was_freed_is_forgotten_once_one_span_covers_its_life() {
        let key = |stack| (ViewId(0), OriginId::default(), StackId::at(stack));
        let at = |span: u64| Time(span * FIRST_SPAN_NANOSECONDS);
        let mut history = History::default();
        for (span, stack, bytes) in [(0, 1, 8), (0, 1, -8), (2, 2, 8), (2, 3, 5), (3, 2, -8), (3, 3, 2)] {
            history.change(at(span), key(stack), bytes);
        }
        assert_eq!(history.changes.len(), 2);
        history.advance(at(SPANS as u64));
        assert_eq!(Vec::from_iter(history.changes), [(key(3), Changes::from([(1, 7)]))]);
    }
}
