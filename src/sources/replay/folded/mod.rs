//! Reads folded stacks: `root;…;leaf value`, one to a line.

mod deferred;
mod frames;
mod line_ends;

use std::io::{self, BufRead, BufReader, Read};

use deferred::{DeferredLines, Number};
use frames::Frames;
use line_ends::LineEnds;

use super::BATCH_BYTES;
use crate::pipeline::{
    BoxError, Event, Flow, Location, RawSample, Run, Source, Stack, Time, ValueType, Values, View, ViewId,
};
use crate::sources::ReplayError;

const MAX_LINE_BYTES: u64 = 16 << 20;
/// How much more of blanks and comments than of stacks a file may have. Gigabytes of them pack to little.
const MAX_FILLER_BYTES: i64 = 1 << 20;

pub(super) struct Folded<R> {
    input: BufReader<LineEnds<R>>,
    parser: Parser,
}

#[derive(Default)]
struct Parser {
    name: String,
    line: u64,
    stacks: u64,
    /// The bytes of blanks and comments so far, less those of stacks.
    filler: i64,
    /// Whether any line was more than a number. A list of numbers is no profile.
    is_profile: bool,
    has_started: bool,
    /// What one sample weighs, or 0. austin states it, since its values are times and not counts.
    period: u64,
    /// Once a line is held, all after it are.
    held: Option<DeferredLines>,
    /// What is left of the held lines, after the input's end.
    released: Option<std::vec::IntoIter<(Box<str>, Values)>>,
    frames: Frames,
}

impl<R: Read> Folded<R> {
    pub(super) fn new(name: String, input: R) -> Self {
        let input = BufReader::with_capacity(128 << 10, LineEnds::new(input));
        Self { input, parser: Parser { name, ..Parser::default() } }
    }
}

impl Parser {
    fn refuse(&self, cause: String) -> ReplayError {
        let (name, line) = (self.name.clone(), self.line);
        match self.stacks {
            0 => ReplayError::unknown(&name, &format!("as folded stacks, its line {line} {cause}")),
            _ => ReplayError::Line { name, line, cause },
        }
    }

    fn sample(&mut self, stack: &str, values: &[i64]) -> Event {
        let frames =
            if ["", Location::NO_STACK].contains(&stack) { Vec::new() } else { self.frames.of(stack) };
        Event::Sample(RawSample::new(ViewId(0), Time(0), values, Stack::Named(frames)))
    }

    /// Begins a recording. If there was one, the two merge as those of two files would.
    fn start(&mut self, values: Vec<ValueType>, events: &mut Vec<Event>) {
        let (view, period) = (View::new(View::CONVERTED, ValueType::samples()), self.period);
        let view = View { counted: false, period, default_value: values.len() - 1, values, ..view };
        events.extend(std::mem::replace(&mut self.has_started, true).then_some(Event::End(Time(0))));
        events.extend([Event::Start(Box::new(Run::new(Run::FOLDED, Time(0)))), Event::View(Box::new(view))]);
    }

    /// Returns `false` at the input's end.
    fn read_line(&mut self, input: &mut impl BufRead, bytes: &mut Vec<u8>) -> Result<bool, ReplayError> {
        bytes.clear();
        let read = read_until_newline(input.take(MAX_LINE_BYTES + 1), bytes);
        self.line += 1;
        match read.map_err(|cause| ReplayError::Io { name: self.name.clone(), cause })? as u64 {
            0 => Ok(false),
            1..=MAX_LINE_BYTES => Ok(true),
            _ => Err(self.refuse("is over the limit of 16 MiB".into())),
        }
    }

    /// Takes in a line, and returns its sample unless it has none or that is held.
    fn take(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<Option<Event>, ReplayError> {
        let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(bytes);
        // Files that were joined each bring their byte order mark.
        let text = text.trim_start_matches('\u{feff}');
        let line = Some(text.trim()).filter(|it| !it.starts_with('#') || it.contains(';')).unwrap_or("");
        self.filler += bytes.len() as i64 - 2 * line.len() as i64;
        if self.filler > MAX_FILLER_BYTES {
            return Err(
                self.refuse("passes the limit of 1 MiB more of blanks and comments than of stacks".into())
            );
        }
        if line.is_empty() {
            match text.trim_end().split_once(": ") {
                Some(("# interval", microseconds)) => self.period = microseconds.parse().unwrap_or(0),
                Some(("# mode", "memory")) => self.period = 0,
                _ => {}
            }
            return Ok(None);
        }
        // py-spy counts the samples that have no Python frame on a line of a blank and a number.
        self.is_profile = self.is_profile || text.trim_end().contains(char::is_whitespace);
        let (stack, last) = split(line);
        let Some(value) = Number::parse(last) else {
            let last = format!("{last:.40}");
            return Err(
                self.refuse(format!("ends in {last:?}, not in a blank and a number such as 1234 or 0.5"))
            );
        };
        self.stacks += 1;
        let may_have_two = self.stacks == 1 && deferred::first_count(stack).is_some();
        let Some(value) = value.whole().filter(|_| self.held.is_none() && !may_have_two) else {
            self.held.get_or_insert_default().add(stack, value);
            return Ok(None);
        };
        if !self.has_started {
            self.start(vec![ValueType::samples()], events);
        }
        Ok(Some(self.sample(stack, &[value])))
    }

    /// At the input's end, lets the held lines go.
    fn release(&mut self, events: &mut Vec<Event>) -> Result<(), ReplayError> {
        let name = self.name.clone();
        if self.stacks == 0 {
            return Err(ReplayError::Empty { name });
        } else if !self.is_profile {
            return Err(ReplayError::unknown(&name, "it has only numbers, and no stacks"));
        }
        let mut lines = Vec::new();
        if let Some(held) = self.held.take() {
            let values;
            (values, lines) = held.finish(!self.has_started);
            let warning = (values.len() == 2).then(|| {
                format!(
                    "every line of {name} ends in two counts, as difffolded writes them; \
                     the second is shown, and the first with --value before"
                )
            });
            self.start(values, events);
            events.extend(warning.map(Event::Warning));
        }
        self.released = Some(lines.into_iter());
        Ok(())
    }
}

/// As [`BufRead::read_until`], whose search is several times slower than memchr's.
fn read_until_newline(mut input: impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        let buffer = match input.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            buffer => buffer?,
        };
        let end = memchr::memchr(b'\n', buffer).map(|it| it + 1);
        let length = end.unwrap_or(buffer.len());
        line.extend_from_slice(&buffer[..length]);
        input.consume(length);
        if end.is_some() || length == 0 {
            return Ok(line.len());
        }
    }
}

/// A line's stack, and its last word.
fn split(line: &str) -> (&str, &str) {
    line.rsplit_once(char::is_whitespace).map_or(("", line), |(stack, last)| (stack.trim_end(), last))
}

impl<R: Read + Send> Source for Folded<R> {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let (parser, mut given, mut bytes) = (&mut self.parser, 0, Vec::new());
        while given < BATCH_BYTES {
            let sample = match parser.released.as_mut().map(Iterator::next) {
                Some(Some((stack, values))) => Some(parser.sample(&stack, &values)),
                Some(None) => {
                    events.push(Event::End(Time(0)));
                    return Ok(Flow::Done);
                }
                None if parser.read_line(&mut self.input, &mut bytes)? => parser.take(&bytes, events)?,
                None => parser.release(events).map(|()| None)?,
            };
            given += sample.as_ref().map_or(bytes.len(), Event::footprint);
            events.extend(sample);
        }
        Ok(Flow::More)
    }
}
