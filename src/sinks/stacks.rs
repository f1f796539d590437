//! Each thread's stacks as text, as a debugger lists them. In a dump, equal stacks are listed once.

use std::io::{self, BufWriter, Write};

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::common::names::printable;
use super::without_numbers;
use crate::pipeline::{FrameKind, Location, Origin, Profile, Row, STATE_LABEL, Sink, Task};

/// Labels that all threads of a process share. They are left out of a thread's heading.
const OF_PROCESSES: [&str; 7] =
    ["cgroup_path", "command", "container_id", "container_name", "namespace", "pod_name", "pod_uid"];
/// The label that names an asyncio task or a greenlet.
const TASK: &str = "task";
const MEMBERS_WIDTH: usize = 100;

sink_struct! {
    /// Writes one view's stacks, innermost frame first, each under its thread's ids, name and labels.
    /// In a view of counts, the threads or tasks that have the same stack and state are listed together.
    Stacks
}

impl<W: Write + Send> Sink for Stacks<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let value_type = column.value_type();
        let unit = value_type.with_decimals(0).unit;
        let mut groups = IndexMap::<_, Vec<&Row>, FxBuildHasher>::default();
        for (row, number) in column.table.rows.iter().sorted_by_key(|row| task_of(&row.origin)).zip(0..) {
            let is_task = row.origin.labels.contains_key(TASK);
            let stack: Vec<_> = profile.frames(row.stack).flat_map(|it| lines(it, false)).collect();
            let apart = (unit != "count" || column.index.is_none()).then_some(number);
            groups.entry((apart, is_task, details(&row.origin, false), stack)).or_default().push(row);
        }
        let mut output = BufWriter::new(&mut self.output);
        for ((_, is_task, shared, stack), rows) in groups {
            let sum = value_type.number(rows.iter().map(|row| i128::from(column.value(row))).sum());
            let (origin, members) =
                (&rows[0].origin, rows.iter().map(|row| &*row.origin).unique().collect_vec());
            let is_plain = unit == "count" && sum == members.len().to_string();
            let weight = if is_plain { String::new() } else { format!(" [{sum} {unit}]") };
            let (heading, stack) = match members.len() {
                1 => {
                    let stack = profile.frames(rows[0].stack).flat_map(|it| lines(it, true)).collect();
                    (vec![format!("{}{}{weight}", who(origin), details(origin, true))], stack)
                }
                _ => {
                    let heading = format!("{}{shared}{weight}", who_all(&members, is_task));
                    ([heading].into_iter().chain(member_lines(&members)).collect(), stack)
                }
            };
            heading.iter().try_for_each(|line| writeln!(output, "{}", printable(line)))?;
            if stack.is_empty() {
                writeln!(output, "    {}", Location::NO_STACK)?;
            }
            stack.iter().try_for_each(|line| writeln!(output, "    {}", printable(line)))?;
            writeln!(output)?;
        }
        output.flush()
    }
}

fn task_of(origin: &Origin) -> Option<Task> {
    origin.thread.as_ref()?.task
}

/// Such as `thread 12 "worker" of process 10`.
fn who(origin: &Origin) -> String {
    match origin.thread.as_ref().map(|thread| (thread.task, &thread.name)) {
        Some((Some(task), name)) => format!("thread {} \"{name}\" of process {}", task.tid, task.pid),
        Some((None, name)) => format!("threads \"{name}\""),
        None => "stack".into(),
    }
}

/// Such as `200 threads of process 10`.
fn who_all(members: &[&Origin], are_tasks: bool) -> String {
    let processes = match &members.iter().filter_map(|it| Some(task_of(it)?.pid)).unique().collect_vec()[..] {
        [] => String::new(),
        [pid] => format!(" of process {pid}"),
        several => format!(" of {} processes", several.len()),
    };
    format!("{} {}{processes}", members.len(), if are_tasks { "tasks" } else { "threads" })
}

/// Such as `: sleeping, waker=server`.
fn details(Origin { labels, .. }: &Origin, with_task: bool) -> String {
    let is_shown =
        |key: &str| key != STATE_LABEL && !OF_PROCESSES.contains(&key) && (with_task || key != TASK);
    let others = labels.iter().filter(|(key, _)| is_shown(key)).map(|(key, value)| format!("{key}={value}"));
    let details = labels.get(STATE_LABEL).map(ToString::to_string).into_iter().chain(others).join(", ");
    if details.is_empty() { details } else { format!(": {details}") }
}

/// Every member's name, and the ids of threads as ranges: `"worker" 11-14 17 "flusher" 15`.
fn member_lines(members: &[&Origin]) -> Vec<String> {
    let mut by_name = IndexMap::<_, Vec<u32>, FxBuildHasher>::default();
    for origin in members {
        let (task, thread) = (origin.labels.get(TASK), origin.thread.as_ref());
        let name = task.map(ToString::to_string).or_else(|| Some(thread?.name.to_string()));
        let tid = task_of(origin).filter(|_| task.is_none()).map(|it| it.tid);
        by_name.entry(name.unwrap_or_default()).or_default().extend(tid);
    }
    let words = by_name.into_iter().flat_map(|(name, tids)| {
        let ranges = tids.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        [format!("\"{name}\"")].into_iter().chain(ranges).collect_vec()
    });
    let lines = words.map(|word| format!("  {word}")).coalesce(|line, word| match line.len() + word.len() {
        ..=MEMBERS_WIDTH => Ok(line + &word[1..]),
        _ => Err((line, word)),
    });
    lines.collect()
}

/// Each of a frame's functions, with its source line or else its binary. Tasks that differ only in their numbers
/// have the same lines, unless `with_numbers` is set.
fn lines(location: &Location, with_numbers: bool) -> impl Iterator<Item = String> {
    location.names().enumerate().map(move |(index, name)| {
        if matches!(location.kind, FrameKind::Task(_)) && !with_numbers {
            return without_numbers(&name);
        }
        let Some(symbol) = location.symbols.get(index).filter(|_| location.kind == FrameKind::Native) else {
            return name.into_owned();
        };
        match (&symbol.file, &location.binary) {
            (Some(file), _) if symbol.line != 0 => format!("{name}  {file}:{}", symbol.line),
            (_, Some(binary)) => format!("{name}  ({})", binary.file_name()),
            _ => name.into_owned(),
        }
    })
}
