//! Streams system calls as rows of a [Parquet](https://parquet.apache.org/docs/file-format/) file.

use std::io::{self, Write};
use std::sync::Arc;

use indexmap::IndexSet;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rustc_hash::FxBuildHasher;

use crate::pipeline::{Profile, Sink, UnwoundSample};

/// The names are [ior's](https://github.com/snonux/ior/blob/main/docs/parquet-querying.md) where it has the
/// column, and as there an absent text is empty.
const SCHEMA: &str = "message calls {
    required int64 seq;
    required int64 time_ns;
    required int64 gap_ns;
    required int64 latency_ns;
    required binary comm (STRING);
    required int64 pid;
    required int64 tid;
    required binary syscall (STRING);
    required binary family (STRING);
    required int64 ret;
    required boolean is_error;
    required binary errno (STRING);
    required int64 bytes;
    required binary file (STRING);
    required binary second_file (STRING);
    required binary flags (STRING);
}";
const COLUMNS: usize = 16;

/// A row group is written once it has so many rows, or so many bytes of distinct texts.
const GROUP_ROWS: usize = 65_536;
const GROUP_TEXT_BYTES: usize = 4 << 20;
/// The library takes a column's values in slices. Short ones keep the copies small.
const SLICE: usize = 1024;

/// The rows that are still to be written.
#[derive(Default)]
struct RowGroup {
    /// In the order of the schema. A text is its index in `texts`, and a boolean is 0 or 1.
    columns: [Vec<i64>; COLUMNS],
    texts: IndexSet<Box<str>, FxBuildHasher>,
    text_bytes: usize,
}

impl RowGroup {
    fn text(&mut self, text: Option<&str>) -> i64 {
        let text = text.unwrap_or_default();
        let index = self.texts.get_index_of(text).unwrap_or_else(|| {
            self.text_bytes += text.len();
            self.texts.insert_full(text.into()).0
        });
        index as i64
    }

    fn is_full(&self) -> bool {
        self.columns[0].len() >= GROUP_ROWS || self.text_bytes >= GROUP_TEXT_BYTES
    }

    fn write(self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<(), ParquetError> {
        if self.columns[0].is_empty() {
            return Ok(());
        }
        let texts: Vec<ByteArray> = self.texts.iter().map(|text| (**text).into()).collect();
        let mut group = file.next_row_group()?;
        for values in self.columns {
            let Some(mut column) = group.next_column()? else { break };
            for values in values.chunks(SLICE) {
                match column.untyped() {
                    ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(values, None, None),
                    ColumnWriter::BoolColumnWriter(writer) => {
                        writer.write_batch(&values.iter().map(|it| *it != 0).collect::<Vec<_>>(), None, None)
                    }
                    ColumnWriter::ByteArrayColumnWriter(writer) => {
                        let values: Vec<_> = values.iter().map(|it| texts[*it as usize].clone()).collect();
                        writer.write_batch(&values, None, None)
                    }
                    _ => unreachable!("the schema has no other types"),
                }?;
            }
            column.close()?;
        }
        group.close().map(drop)
    }
}

/// Writes a Parquet row for each system call of a recording that
/// [lists them](crate::sources::IoOptions::each_call). It holds only one row group in memory.
///
/// The file is complete with the first profile, and takes no rows after it.
pub struct CallParquet<W: Write + Send> {
    /// Until the file has begun.
    output: Option<W>,
    file: Option<SerializedFileWriter<W>>,
    group: RowGroup,
    rows: i64,
}

impl<W: Write + Send> CallParquet<W> {
    /// A sink that writes to `output`, which need not be able to seek.
    pub fn new(output: W) -> Self {
        Self { output: Some(output), file: None, group: RowGroup::default(), rows: 0 }
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        if let Some(output) = self.output.take() {
            // The index and the statistics of each page would stay in memory until the end.
            let properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(ZstdLevel::default()))
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_offset_index_disabled(true);
            // Numbers that seldom repeat gain nothing from a dictionary.
            let properties =
                ["seq", "time_ns", "gap_ns", "latency_ns"].into_iter().fold(properties, |properties, it| {
                    properties.set_column_dictionary_enabled(it.into(), false)
                });
            let schema = Arc::new(parse_message_type(SCHEMA)?);
            self.file = Some(SerializedFileWriter::new(output, schema, Arc::new(properties.build()))?);
        }
        let group = std::mem::take(&mut self.group);
        match &mut self.file {
            Some(file) => group.write(file),
            None if group.columns[0].is_empty() => Ok(()),
            None => Err(ParquetError::General("a file holds only one profile's rows".into())),
        }
    }
}

/// Keeps the kind of an error of the output, so that a closed pipe is known as one.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        error => io::Error::other(error),
    }
}

impl<W: Write + Send> Sink for CallParquet<W> {
    fn sample(&mut self, UnwoundSample { raw, thread_name, .. }: &UnwoundSample<'_>) -> io::Result<()> {
        let Some(call) = &raw.file_call else { return Ok(()) };
        let (Some(result), &[_, latency, bytes, gap]) = (call.result, &*raw.values) else { return Ok(()) };
        let (pid, tid) = raw.task.map_or((0, 0), |task| (task.pid, task.tid));
        self.rows += 1;
        let group = &mut self.group;
        let row: [i64; COLUMNS] = [
            self.rows,
            raw.time.0 as i64,
            gap,
            latency,
            group.text(*thread_name),
            pid.into(),
            tid.into(),
            group.text(Some(&*call.name)),
            group.text(call.family.map(Into::into)),
            result,
            call.error.is_some().into(),
            group.text(call.error.as_deref()),
            bytes,
            group.text(call.path.as_deref()),
            group.text(call.second_path.as_deref()),
            group.text(call.flags.as_deref()),
        ];
        group.columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        if group.is_full() { self.write_group().map_err(to_io) } else { Ok(()) }
    }

    fn profile(&mut self, _: &Profile) -> io::Result<()> {
        self.write_group().map_err(to_io)?;
        self.file.take().map_or(Ok(()), |file| file.close().map(drop).map_err(to_io))
    }
}
