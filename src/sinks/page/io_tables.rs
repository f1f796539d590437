//! The tables of files and of calls as a page shows them, and the code that used each file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_derive::Serialize;

use super::document::{Function, text};
use crate::pipeline::{FileKey, FileSummary, Files, Origin, Profile, Rank, StackId, View};

/// The table of files has this many of the highest by calls, by time and by bytes.
const ROWS: usize = 1000;

#[derive(Serialize)]
pub(super) struct Io {
    /// The index of the view `io`.
    pub view: usize,
    files: Vec<Row>,
    calls: Vec<Row>,
    /// How many files have no row.
    unlisted: usize,
    /// How many calls count under `[other]`.
    pooled: u64,
}

#[derive(Serialize)]
struct Row {
    name: String,
    calls: u64,
    errors: u64,
    bytes: u64,
    nanoseconds: u64,
    latency: [u64; 3],
    /// For a call, the function that stands for it in stacks.
    function: Option<usize>,
}

/// The values of the view `io`, by row of the table of files, origin and stack.
pub(super) type FileUses<'a> = BTreeMap<(u32, &'a Origin, StackId), [i64; 4]>;

impl Io {
    /// `functions` are the page's.
    pub(super) fn of<'a>(profile: &'a Profile, functions: &[Function]) -> Option<(Self, FileUses<'a>)> {
        let files = Some(profile.files()).filter(|files| !files.is_empty())?;
        let view = profile.tables().iter().position(|table| table.view.name == View::IO)?;
        let (by_path, by_call) = (busiest(files, FileKey::Path), busiest(files, FileKey::Call));

        let rows: BTreeMap<_, _> = by_path.keys().map(Option::as_deref).zip(0..).collect();
        let (mut uses, mut unlisted) = (FileUses::new(), rustc_hash::FxHashSet::default());
        for (path, origin, stack, values) in files.uses() {
            let Some(row) = rows.get(&path) else {
                unlisted.insert(path);
                continue;
            };
            let sums = uses.entry((*row, origin, stack)).or_default();
            *sums = std::array::from_fn(|it| sums[it].saturating_add(values[it]));
        }
        let call_row = |summary: FileSummary| {
            let is_call = |it: &Function| Some(it.0.as_str()) == summary.call.as_deref() && it.1.is_empty();
            Row { function: functions.iter().position(is_call), ..Row::of(&summary) }
        };
        let io = Self {
            view,
            files: by_path.values().map(Row::of).collect(),
            calls: by_call.into_values().map(call_row).collect(),
            unlisted: unlisted.len(),
            pooled: files.pooled(),
        };
        Some((io, uses))
    }
}

fn busiest(files: &Files, key: FileKey) -> BTreeMap<Option<Arc<str>>, FileSummary> {
    let tops = [Rank::Calls, Rank::Duration, Rank::Bytes].map(|rank| files.top(key, rank, ROWS));
    tops.into_iter().flatten().map(|it| (it.path.clone().or(it.call.clone()), it)).collect()
}

impl Row {
    fn of(summary: &FileSummary) -> Self {
        let FileSummary { calls, errors, bytes, nanoseconds, latency, .. } = *summary;
        let name = text(summary.path.as_deref().or(summary.call.as_deref()).unwrap_or("[no file]"));
        Self { name, calls, errors, bytes, nanoseconds, latency, function: None }
    }
}
