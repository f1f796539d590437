//! The files and calls that cost the most, with the percentiles of their durations.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Files;
use super::call_table::{Entry, NO_PATH};
use crate::pipeline::{Column, Histogram, Origin, StackId};

/// What a [`FileSummary`] is about. A call on two files counts for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKey {
    /// All calls on one file.
    Path,
    /// One call, on all files.
    Call,
    /// One call on one file.
    PathAndCall,
}

/// What puts a [`FileSummary`] first. The variants are in the order of the values of the view `io`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rank {
    /// The number of calls.
    Calls,
    /// The time in them.
    Duration,
    /// The bytes that they moved.
    Bytes,
}

impl Rank {
    /// By the value that is shown of the view `io`.
    pub(crate) fn of(column: &Column<'_>) -> Self {
        match column.index {
            Some(1) => Self::Duration,
            Some(2) => Self::Bytes,
            _ => Self::Calls,
        }
    }
}

/// The sums of some file calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileSummary {
    /// Their file, if they are summed by it and have one.
    pub path: Option<Arc<str>>,
    /// Their name, if they are summed by it.
    pub call: Option<Arc<str>>,
    /// Their number.
    pub calls: u64,
    /// How many of them failed.
    pub errors: u64,
    /// The bytes that they moved.
    pub bytes: u64,
    /// The time in them.
    pub nanoseconds: u64,
    /// The nanoseconds that 50, 90 and 99 in 100 of them took at most, to within a quarter.
    pub latency: [u64; 3],
}

/// The number of a path, and of the first operation that has a call's name.
type Group = (u32, Option<u32>);

impl Files {
    /// At most `rows` summaries, the highest first.
    pub fn top(&self, key: FileKey, rank: Rank, rows: usize) -> Vec<FileSummary> {
        let table = &*self.table;
        let mut firsts = FxHashMap::default();
        let calls =
            table.operations.iter().zip(0..).map(|(it, number)| *firsts.entry(&it.call).or_insert(number));
        let calls: Vec<u32> = calls.collect();
        let groups = |entry: &Entry| {
            let call = (key != FileKey::Path).then_some(calls[entry.key.operation as usize]);
            let (first, second) = if key == FileKey::Call { (NO_PATH, None) } else { self.files_of(entry) };
            [first].into_iter().chain(second).map(move |path| (path, call))
        };

        let mut totals = FxHashMap::<Group, i64>::default();
        for entry in table.entries() {
            for group in groups(&entry) {
                let total = totals.entry(group).or_default();
                *total = total.saturating_add(entry.values[rank as usize]);
            }
        }
        let order = totals.into_iter().map(|(group, total)| (Reverse(total), group)).sorted_unstable();
        let order: Vec<_> = order.take(rows).collect();

        let mut members: FxHashMap<_, _> = order.iter().map(|(_, group)| (*group, Vec::new())).collect();
        for entry in table.entries() {
            groups(&entry)
                .for_each(|group| members.get_mut(&group).into_iter().for_each(|it| it.push(entry)));
        }
        let summaries = order.into_iter().map(|(_, group @ (path, call))| FileSummary {
            path: table.path(path).cloned(),
            call: call.map(|it| table.operations[it as usize].call.clone()),
            ..self.summarize(&members[&group])
        });
        summaries.collect()
    }

    /// Who used each file: its path, a thread, a stack, and their values in the view `io`. The stack is empty
    /// if it was taken at a call on another file.
    pub(crate) fn uses(&self) -> impl Iterator<Item = (Option<&str>, &Origin, StackId, [i64; 4])> {
        self.table.entries().flat_map(|entry| {
            let (origin, stack) = &self.contexts[entry.key.context as usize];
            let is_borrowed = self.table.operations[entry.key.operation as usize].has_borrowed_stack;
            let stack = if is_borrowed { StackId::EMPTY } else { *stack };
            let (first, second) = self.files_of(&entry);
            let paths = [first].into_iter().chain(second).map(|path| self.table.path(path).map(|it| &**it));
            paths.map(move |path| (path, &**origin, stack, entry.values))
        })
    }

    /// The numbers of the paths that an entry counts for. The text of a symbolic link is no file.
    fn files_of(&self, entry: &Entry) -> (u32, Option<u32>) {
        let [first, second] = entry.key.paths;
        let is_link = || self.table.operations[entry.key.operation as usize].call.starts_with("symlink");
        (first, Some(second).filter(|it| *it != NO_PATH && *it != first && !is_link()))
    }

    /// An entry's calls are of one class of duration, so their mean stands for each.
    fn summarize(&self, entries: &[Entry]) -> FileSummary {
        let value = |entry: &Entry, index: usize| entry.values[index].max(0) as u64;
        let mean = |entry: &Entry| value(entry, 1) / value(entry, 0).max(1);
        let sum =
            |of: &dyn Fn(&Entry) -> u64| entries.iter().fold(0u64, |sum, it| sum.saturating_add(of(it)));
        let has_failed = |entry: &Entry| self.table.operations[entry.key.operation as usize].error.is_some();
        let [calls, nanoseconds, bytes] = [0, 1, 2].map(|index| sum(&|it| value(it, index)));
        let errors = sum(&|it| if has_failed(it) { value(it, 0) } else { 0 });

        let mut durations = Histogram::default();
        entries.iter().for_each(|entry| durations.record(mean(entry), value(entry, 0)));
        let latency = durations.quantiles([0.5, 0.9, 0.99]);
        FileSummary { calls, errors, bytes, nanoseconds, latency, ..FileSummary::default() }
    }
}
