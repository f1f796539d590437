//! Sums a view up by process, thread, binary or source file.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::pipeline::{COMMAND_LABEL, Column, Cost, FrameKind, Location, Origin, Profile};
use crate::sinks::SampleThread;

/// One row of a text table.
#[derive(Default)]
pub(super) struct TableRow {
    pub own: i128,
    pub total: i128,
    /// The errors of those two, if they are estimates of memory by function.
    pub errors: [i128; 2],
    pub indent: String,
    pub name: String,
    /// What follows the name, and is never shortened.
    pub place: String,
}

impl TableRow {
    pub(super) fn new(name: String, (own, total): (i128, i128)) -> Self {
        Self { name, own, total, ..Self::default() }
    }

    pub(super) fn of_function(cost: &Cost<'_>) -> Self {
        Self {
            place: cost.place(),
            errors: [cost.own_error, cost.total_error],
            ..Self::new(cost.name.to_string(), (cost.own, cost.total))
        }
    }
}

/// `name_of` gives an origin's name, and its ids as they are shown.
fn by_origin(
    column: &Column<'_>,
    name_of: impl Fn(&Origin) -> (Option<String>, Vec<String>),
) -> Vec<TableRow> {
    let mut sums = BTreeMap::<_, i128>::new();
    for rows in column.table.rows.chunk_by(|a, b| a.origin == b.origin) {
        let sum: i128 = rows.iter().map(|row| i128::from(column.value(row))).sum();
        *sums.entry(name_of(&rows[0].origin)).or_default() += sum;
    }
    let rows = sums.into_iter().map(|((name, ids), sum)| TableRow {
        place: Cost::place_of(&ids.join(", "), ""),
        ..TableRow::new(name.unwrap_or_else(|| "[unknown]".into()), (sum, sum))
    });
    rows.collect()
}

/// An id as it is shown, such as `tid 7`. In another tool's pprof file, the label `key` may be any text.
fn shown_id(origin: &Origin, key: &str, number: Option<u32>) -> Option<String> {
    let id = number.map(|it| it.to_string()).or_else(|| origin.labels.get(key).map(ToString::to_string))?;
    Some(format!("{key} {id}"))
}

/// A process that ran several programs has a row for each, if the samples have the label `command`.
pub(super) fn by_process(column: &Column<'_>) -> Vec<TableRow> {
    let mut names = BTreeMap::new();
    for rows in column.table.rows.chunk_by(|a, b| a.origin == b.origin) {
        let SampleThread { pid, tid, name } = SampleThread::of(&rows[0].origin);
        if pid.is_some() && (pid == tid || !names.contains_key(&pid)) {
            names.insert(pid, name);
        }
    }
    by_origin(column, |origin| {
        let SampleThread { pid, name, .. } = SampleThread::of(origin);
        let command = origin.labels.get(COMMAND_LABEL).map(ToString::to_string);
        let name = command.or_else(|| names.get(&pid).copied().flatten().or(name).map(Into::into));
        (name, shown_id(origin, "pid", pid).into_iter().collect())
    })
}

pub(super) fn by_thread(column: &Column<'_>) -> Vec<TableRow> {
    by_origin(column, |origin| {
        let SampleThread { pid, tid, name } = SampleThread::of(origin);
        let ids = [("pid", pid), ("tid", tid)].into_iter();
        (name.map(Into::into), ids.filter_map(|(key, id)| shown_id(origin, key, id)).collect())
    })
}

fn binary_of(location: &Location) -> String {
    match (location.kind, &location.binary) {
        (FrameKind::Managed(language) | FrameKind::Task(language), _) => format!("[{}]", language.name()),
        (FrameKind::Truncated, _) => Location::TRUNCATED.into(),
        (_, Some(binary)) => binary.path.to_string(),
        (FrameKind::Kernel, None) => "[kernel]".into(),
        (_, None) => "[unknown]".into(),
    }
}

/// `name_of` names the function at a depth of a location, where 0 is the innermost.
fn by_frame(
    profile: &Profile,
    column: &Column<'_>,
    name_of: fn(&Location, usize) -> String,
) -> Vec<TableRow> {
    let mut names = IndexSet::<_, FxBuildHasher>::default();
    let keys = profile.locations().iter().map(|location| {
        let depths = 0..location.symbols.len().max(1);
        depths.map(|depth| names.insert_full(name_of(location, depth)).0 as u32).collect()
    });
    let (keys, stackless) = (keys.collect::<Vec<SmallVec<[u32; 4]>>>(), column.stackless());
    let sums =
        profile.stacks().sums_by_key(column.values(), names.len(), |location| &keys[location as usize]);
    let all = names.into_iter().zip(sums).chain([(Location::NO_STACK.into(), (stackless, stackless))]);
    all.map(|(name, sums)| TableRow::new(name, sums)).collect()
}

pub(super) fn by_binary(profile: &Profile, column: &Column<'_>) -> Vec<TableRow> {
    by_frame(profile, column, |location, _| binary_of(location))
}

pub(super) fn by_file(profile: &Profile, column: &Column<'_>) -> Vec<TableRow> {
    by_frame(profile, column, |location, depth| {
        match (location.symbols.get(depth).and_then(|it| it.file.as_deref()), location.kind) {
            (Some(file), _) => file.into(),
            (None, FrameKind::Truncated) => binary_of(location),
            (None, _) => format!("[no lines] {}", binary_of(location)),
        }
    })
}
