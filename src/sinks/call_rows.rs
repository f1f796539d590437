//! Streams file calls, one a line, as CSV or as JSON.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use serde_derive::Serialize;

use super::common::names::printable;
use crate::pipeline::{Event, Profile, Sink, UnwoundSample};

/// The names of [`Row`]'s fields. They are spelled out so that a recording with no calls gets a header too.
const HEADER: &str =
    "durationToPrevNs,durationNs,comm,pid,tid,call,result,errno,bytes,path,secondPath,flags,time";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    duration_to_prev_ns: i64,
    duration_ns: i64,
    comm: Option<Cow<'a, str>>,
    pid: Option<u32>,
    tid: Option<u32>,
    call: Option<Cow<'a, str>>,
    result: i64,
    errno: Option<Cow<'a, str>>,
    bytes: i64,
    path: Option<Cow<'a, str>>,
    second_path: Option<Cow<'a, str>>,
    flags: Option<Cow<'a, str>>,
    time: u64,
}

enum Writer<W: Write> {
    Csv { output: Box<csv::Writer<W>>, has_header: bool },
    Json(BufWriter<W>),
}

/// Writes a row for each file call of a recording that
/// [lists them](crate::sources::IoOptions::each_call), as soon as it has ended.
pub struct CallRows<W: Write>(Writer<W>);

impl<W: Write> CallRows<W> {
    /// A sink that writes CSV with a header to `output`. Control characters are replaced, and a cell that a
    /// spreadsheet would run as a formula is escaped.
    pub fn csv(output: W) -> Self {
        let output =
            csv::WriterBuilder::new().has_headers(false).buffer_capacity(64 << 10).from_writer(output);
        Self(Writer::Csv { output: Box::new(output), has_header: false })
    }

    /// A sink that writes a JSON object for each call to `output`, with its texts as they are.
    pub fn json_lines(output: W) -> Self {
        Self(Writer::Json(BufWriter::with_capacity(64 << 10, output)))
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Writer::Csv { output, has_header } => {
                if !std::mem::replace(has_header, true) {
                    output.write_record(HEADER.split(','))?;
                }
                output.flush()
            }
            Writer::Json(output) => output.flush(),
        }
    }
}

/// Guards against [CSV injection](https://owasp.org/www-community/attacks/CSV_Injection): a spreadsheet takes
/// a cell that begins with an apostrophe as text.
fn escape_formula(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

impl<W: Write + Send> Sink for CallRows<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        if matches!(event, Event::Start(_) | Event::Tick(_) | Event::End(_)) { self.flush() } else { Ok(()) }
    }

    fn sample(&mut self, UnwoundSample { raw, thread_name, .. }: &UnwoundSample<'_>) -> io::Result<()> {
        let Some(call) = &raw.file_call else { return Ok(()) };
        let (Some(result), &[_, duration_ns, bytes, duration_to_prev_ns]) = (call.result, &*raw.values)
        else {
            return Ok(());
        };
        let text: fn(&str) -> Cow<'_, str> = match self.0 {
            Writer::Csv { .. } => escape_formula,
            Writer::Json(_) => |text| text.into(),
        };
        let row = Row {
            duration_to_prev_ns,
            duration_ns,
            comm: thread_name.map(text),
            pid: raw.task.map(|task| task.pid),
            tid: raw.task.map(|task| task.tid),
            call: Some(text(&call.name)),
            result,
            errno: call.error.as_deref().map(text),
            bytes,
            path: call.path.as_deref().map(text),
            second_path: call.second_path.as_deref().map(text),
            flags: call.flags.as_deref().map(text),
            time: raw.time.0,
        };
        match &mut self.0 {
            Writer::Csv { output, .. } => Ok(output.serialize(row)?),
            Writer::Json(output) => {
                serde_json::to_writer(&mut *output, &row)?;
                output.write_all(b"\n")
            }
        }
    }

    fn profile(&mut self, _: &Profile) -> io::Result<()> {
        self.flush()
    }
}
