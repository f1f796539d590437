//! Writes a report, one file at a time and each as a stream.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::folder::{Folder, SUMMARY};
use super::summary::Summary;
use super::targets::TargetState;
use super::{Cause, Kill, Usage};
use crate::pipeline::{IN_USE, Profile, Selection, Sink, Table, View};
use crate::sinks::{MemoryAnswer, Page, Pprof};

const VIEWS: [&str; 8] = [
    View::RESIDENT,
    View::HEAP,
    View::ALLOCS,
    View::BLOCK,
    View::MUTEX,
    View::THREAD_CREATE,
    View::THREADS,
    View::GOROUTINE,
];

/// A report that has been written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Its folder.
    pub path: PathBuf,
    /// Why it was written.
    pub cause: Cause,
    /// The reading that it is about.
    pub usage: Option<Usage>,
    /// The targets that were killed.
    pub kills: Vec<Kill>,
    /// All that in one line.
    pub summary: String,
    /// How much memory was in use, how much of that has a stack, and the top stacks, in a few lines.
    pub answer: Vec<String>,
    /// Which of its profiles are empty or incomplete, and why.
    pub notes: Vec<String>,
}

/// `dump_age` is how long before the report the threads were last dumped, if ever.
pub(super) fn write(
    folder: &Folder,
    summary: &Summary<'_>,
    mut profile: Profile,
    targets: &TargetState,
    dump_age: Option<Duration>,
) -> io::Result<Report> {
    let has_native = targets.flush.runtime_pids.is_empty()
        || summary.processes.keys().any(|pid| !targets.flush.runtime_pids.contains(pid));
    trim(&mut profile, summary, targets, has_native);
    let answer = answer(&profile, summary);
    let (mut draft, mut profiles, mut all_notes) = (folder.draft()?, Map::new(), Vec::new());
    let tags = profile.tags_mut().clone();
    for index in 0..profile.tables().len() {
        let name = profile.tables()[index].view.name.clone();
        let notes = notes(&profile.tables()[index], targets, has_native, dump_age);
        profile.tags_mut().extend(notes.iter().cloned());
        let selection = Selection::of_view(&name);
        draft.write(&format!("{name}.pb.gz"), |file| Pprof::new(file).select(selection).profile(&profile))?;
        profile.tags_mut().clone_from(&tags);

        let table = &profile.tables()[index];
        let quality = profile.quality_of([table]);
        let total =
            table.rows.iter().map(|row| row.values[table.view.default_value]).fold(0, i64::saturating_add);
        let unit = &table.view.values[table.view.default_value].unit;
        let figures = json!({"total": total, "unit": unit, "lost": quality.lost, "truncated": quality.truncated, "notes": notes});
        profiles.insert(name, figures);
        all_notes.extend(notes);
    }
    draft.write(SUMMARY, |file| {
        let (mut json, mut output) = (summary.json(), BufWriter::new(file));
        (json["profiles"], json["warnings"]) = (profiles.into(), profile.warnings().collect());
        json["answer"] = answer.as_ref().map(answer_json).into();
        serde_json::to_writer_pretty(&mut output, &json)?;
        writeln!(output)?;
        output.flush()
    })?;
    draft.write("report.html", |file| {
        let lines = [summary.headline(), summary.command_line().join(" ")];
        let lines = lines.iter().chain(&all_notes).filter(|line| !line.is_empty());
        let opening = answer.as_ref().map_or(View::HEAP, |it| it.view);
        let page = Page::new(file).select(Selection::of_view(opening)).answer(answer.clone());
        let page = page.watched(summary.watched());
        lines.map(String::as_str).fold(page, Page::note).profile(&profile)
    })?;
    Ok(Report {
        path: draft.publish(summary.time)?,
        cause: summary.cause,
        usage: summary.reading.map(|reading| reading.usage),
        kills: summary.kills.to_vec(),
        summary: summary.headline(),
        answer: answer.iter().flat_map(MemoryAnswer::lines).collect(),
        notes: all_notes,
    })
}

/// The use that is held against the limit can be more than the targets' own, since a cgroup also has other processes
/// and the kernel's memory.
fn answer(profile: &Profile, summary: &Summary<'_>) -> Option<MemoryAnswer> {
    let [resident, heap] = [View::RESIDENT, View::HEAP].map(|view| MemoryAnswer::of(profile, view));
    let used = summary.reading.map_or(0, |it| it.usage.used.try_into().unwrap_or(i64::MAX));
    [resident, heap].into_iter().flatten().reduce(MemoryAnswer::with_heap).map(|it| it.out_of(used))
}

fn answer_json(answer: &MemoryAnswer) -> Value {
    let stacks: Value = answer
        .stacks
        .iter()
        .map(|it| json!({"frames": it.frames, "bytes": it.bytes, "error": it.error}))
        .collect();
    let MemoryAnswer { view, in_use, with_stack, .. } = answer;
    json!({"view": view, "in_use": in_use, "with_stack": with_stack, "stacks": stacks, "text": answer.lines()})
}

/// What a view lacks, and why.
fn notes(table: &Table, targets: &TargetState, has_native: bool, dump_age: Option<Duration>) -> Vec<String> {
    let view = table.view.name.as_str();
    let native = targets.native_gaps.iter().filter(|(name, _)| has_native && *name == view);
    let mut notes: Vec<_> =
        native.map(|(_, cause)| format!("the {view} profile is unavailable: {cause}")).collect();
    match (view, dump_age) {
        _ if !notes.is_empty() || !has_native => {}
        (View::THREADS, _) if table.rows.is_empty() => {
            notes.push("the threads profile is unavailable: the targets ended before they were read".into())
        }
        (View::THREADS, Some(age)) if !age.is_zero() => {
            notes.push(format!("the threads are as they were {:.1} s before", age.as_secs_f64()))
        }
        (View::HEAP, _) if targets.is_attached => {
            notes.push("a native heap has only what was allocated after the watch began".into())
        }
        _ => {}
    }
    notes.extend(
        targets.flush.runtime_gaps.iter().filter(|(name, _)| *name == view).map(|(_, text)| text.clone()),
    );
    notes
}

/// Keeps only the views of a report, and drops the memory and the tasks of processes that had ended.
fn trim(profile: &mut Profile, summary: &Summary<'_>, targets: &TargetState, has_native: bool) {
    let is_concerned =
        |pid: &u32| summary.processes.contains_key(pid) || summary.kills.iter().any(|it| it.pid == *pid);
    let gone: BTreeSet<_> = targets.flush.ended.iter().filter(|pid| !is_concerned(pid)).collect();
    let place = |table: &Table| VIEWS.iter().position(|name| *name == table.view.name);
    let tables = profile.tables_mut();
    tables.retain(|table| match table.view.name.as_str() {
        View::THREADS => has_native,
        View::GOROUTINE => !targets.flush.runtime_pids.is_empty(),
        _ => place(table).is_some(),
    });
    tables.sort_by_key(place);
    for Table { view, rows, .. } in tables {
        rows.retain_mut(|row| {
            let pid = row.origin.thread.as_ref().and_then(|thread| thread.task).map(|task| task.pid);
            let is_gone = pid.is_some_and(|pid| gone.contains(&pid));
            if is_gone && view.is_of_heap() {
                row.values = [&row.values[..IN_USE], &[0, 0]].concat()[..].into();
            }
            row.values.iter().any(|value| *value != 0)
                && !(is_gone && [View::GOROUTINE, View::RESIDENT].contains(&&*view.name))
        });
    }
}
