//! Each thread's stacks as text, as a debugger lists them.

use std::io::{self, BufWriter, Write};

use super::names::printable;
use crate::pipeline::{FrameKind, Location, Origin, Profile, Sink};

/// Labels that all threads of a process share. They are left out of a thread's heading.
const OF_PROCESSES: [&str; 7] =
    ["cgroup_path", "command", "container_id", "container_name", "namespace", "pod_name", "pod_uid"];

sink_struct! {
    /// Writes one view's stacks, innermost frame first, each under its thread's ids, name and labels.
    Stacks
}

impl<W: Write + Send> Sink for Stacks<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let mut rows: Vec<_> = column.table.rows.iter().collect();
        rows.sort_by_key(|row| row.origin.thread.as_ref().and_then(|thread| thread.task));
        let mut output = BufWriter::new(&mut self.output);
        for row in rows {
            let weight = match (column.value(row), column.value_type().unit) {
                (1, unit) if unit == "count" => String::new(),
                (value, unit) => format!(" [{value} {unit}]"),
            };
            writeln!(output, "{}", printable(&(heading(&row.origin) + &weight)))?;
            let mut lines = profile.frames(row.stack).flat_map(lines).peekable();
            if lines.peek().is_none() {
                writeln!(output, "    [no stack]")?;
            }
            lines.try_for_each(|line| writeln!(output, "    {}", printable(&line)))?;
            writeln!(output)?;
        }
        output.flush()
    }
}

/// Such as `thread 12 "worker" of process 10: sleeping`.
fn heading(Origin { thread, labels }: &Origin) -> String {
    let who = match thread.as_ref().map(|thread| (thread.task, &thread.name)) {
        Some((Some(task), name)) => format!("thread {} \"{name}\" of process {}", task.tid, task.pid),
        Some((None, name)) => format!("threads \"{name}\""),
        None => "stack".into(),
    };
    let others = labels.iter().filter(|(key, _)| &***key != "state" && !OF_PROCESSES.contains(&&***key));
    let state = labels.get("state").map(ToString::to_string);
    let details: Vec<_> =
        state.into_iter().chain(others.map(|(key, value)| format!("{key}={value}"))).collect();
    if details.is_empty() { who } else { format!("{who}: {}", details.join(", ")) }
}

/// Each of a frame's functions, with its source line or else its binary.
fn lines(location: &Location) -> impl Iterator<Item = String> {
    location.names().enumerate().map(|(index, name)| {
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
