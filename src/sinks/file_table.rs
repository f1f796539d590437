//! The tables of the files and the calls that cost the most.

use std::io::{self, BufWriter, Write};

use super::names::printable;
use crate::pipeline::{FileKey, FileSummary, Profile, Rank, Selection, Sink, ValueType, View};

/// Writes the view `io` as two tables, of files and of calls, with percentiles of their durations.
pub struct FileTable<W> {
    output: W,
    rank: Rank,
    rows: usize,
}

impl<W: Write> FileTable<W> {
    /// A sink that lists the 50 files and calls that are the most frequent to `output`.
    pub fn new(output: W) -> Self {
        Self { output, rank: Rank::Calls, rows: 50 }
    }

    /// Puts other files and calls first.
    #[must_use]
    pub fn rank(self, rank: Rank) -> Self {
        Self { rank, ..self }
    }

    /// Lists at most this many of each.
    #[must_use]
    pub fn rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }
}

fn time(nanoseconds: u64) -> String {
    ValueType::new("duration", "nanoseconds").amount(nanoseconds.into())
}

fn size(bytes: u64) -> String {
    ValueType::new("bytes", "bytes").amount(bytes.into())
}

impl<W: Write + Send> Sink for FileTable<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let (files, lost) = (profile.files(), Selection::of_view(View::IO).column(profile)?.table.lost);
        let mut calls = files.top(FileKey::Call, self.rank, usize::MAX);
        let total = |of: fn(&FileSummary) -> u64| calls.iter().map(of).fold(0, u64::saturating_add);
        let mut output = BufWriter::new(&mut self.output);
        let (bytes, nanoseconds) = (size(total(|it| it.bytes)), time(total(|it| it.nanoseconds)));
        let (count, errors) = (total(|it| it.calls), total(|it| it.errors));
        write!(output, "io: {count} calls, {errors} failed, {lost} lost; {bytes} moved in {nanoseconds}")?;
        if files.dropped_rows() > 0 {
            write!(output, "; {} rows dropped, whose calls are in the sums", files.dropped_rows())?;
        }
        if files.pooled() > 0 {
            write!(output, "; {} calls on too many files count under [other]", files.pooled())?;
        }
        writeln!(output)?;

        calls.truncate(self.rows);
        for (title, rows) in [("file", files.top(FileKey::Path, self.rank, self.rows)), ("call", calls)] {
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
}
