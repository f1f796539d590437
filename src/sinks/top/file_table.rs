//! The tables of the files and the calls that cost the most.

use std::io::{self, BufWriter, Write};

use crate::pipeline::{FileKey, FileSummary, Profile, Rank, Selection, ValueType, View};
use crate::sinks::common::names::printable;
use crate::sinks::common::shares::time;

fn size(bytes: u64) -> String {
    ValueType::new("bytes", "bytes").amount(bytes.into())
}

/// Writes the view `io` as two tables of the first `rows` files and calls, with percentiles of their durations.
pub(super) fn write(profile: &Profile, rank: Rank, rows: usize, output: impl Write) -> io::Result<()> {
    let (files, lost) = (profile.files(), Selection::of_view(View::IO).column(profile)?.table.lost);
    let mut calls = files.top(FileKey::Call, rank, usize::MAX);
    let total = |of: fn(&FileSummary) -> u64| calls.iter().map(of).fold(0, u64::saturating_add);
    let mut output = BufWriter::new(output);
    let (bytes, nanoseconds) = (size(total(|it| it.bytes)), time(total(|it| it.nanoseconds)));
    let (count, errors) = (total(|it| it.calls), total(|it| it.errors));
    write!(output, "io: {count} calls, {errors} failed, {lost} lost")?;
    if count > 0 {
        let bytes = if total(|it| it.bytes) == 0 { "no bytes" } else { &bytes };
        write!(output, "; {bytes} moved in {nanoseconds}")?;
    }
    if files.dropped_rows() > 0 {
        write!(output, "; {} rows dropped, whose calls are in the sums", files.dropped_rows())?;
    }
    if files.pooled() > 0 {
        write!(output, "; {} calls on too many files count under [other]", files.pooled())?;
    }
    writeln!(output)?;

    calls.truncate(rows);
    for (title, rows) in [("file", files.top(FileKey::Path, rank, rows)), ("call", calls)] {
        let mut line = |cells: [String; 7], name: &str| {
            cells.iter().try_for_each(|cell| write!(output, "{cell:>10} "))?;
            writeln!(output, " {}", printable(name))
        };
        if !rows.is_empty() {
            line(["calls", "failed", "bytes", "time", "p50", "p90", "p99"].map(Into::into), title)?;
        }
        for FileSummary { path, call, calls, errors, bytes, nanoseconds, latency } in rows {
            let [p50, p90, p99] = latency.map(time);
            let cells =
                [calls.to_string(), errors.to_string(), size(bytes), time(nanoseconds), p50, p90, p99];
            line(cells, path.or(call).as_deref().unwrap_or("[no file]"))?;
        }
    }
    output.flush()
}
