//! Reads folded stacks: `root;…;leaf value`, one to a line.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::named::with_symbols;
use super::{BATCH_BYTES, ReplayError};
use crate::pipeline::{
    BoxError, Event, Flow, FrameKind, Location, MAX_DEPTH, RawSample, Run, Source, Stack, Symbol, Time,
    ValueType, View, ViewId,
};

const MAX_LINE_BYTES: u64 = 16 << 20;

/// Turns CRLF and a lone CR into LF. Lines that ran together would pass for one deep stack.
struct LineEnds<R> {
    input: R,
    follows_return: bool,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (length, mut kept) = (self.input.read(buffer)?, 0);
            if length == 0 || !(self.follows_return || buffer[..length].contains(&b'\r')) {
                return Ok(length);
            }
            for index in 0..length {
                let byte = buffer[index];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!self.follows_return || byte != b'\n');
                self.follows_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

pub(super) struct Folded<R> {
    name: String,
    input: BufReader<LineEnds<R>>,
    line: u64,
    stacks: u64,
    /// How many stacks' last names end in a number.
    numbered: u64,
    /// What rounding has taken from the values so far, once any has had a fraction.
    remainder: Option<f64>,
    frames: IndexMap<Box<str>, Arc<Location>, FxBuildHasher>,
    /// For each depth, the place in `frames` of the latest frame there. Lines are mostly sorted, so it is a good guess.
    latest: Vec<usize>,
}

impl<R: Read> Folded<R> {
    pub(super) fn new(name: String, input: R) -> Self {
        let input = BufReader::with_capacity(128 << 10, LineEnds { input, follows_return: false });
        Self {
            name,
            input,
            line: 0,
            stacks: 0,
            numbered: 0,
            remainder: None,
            frames: IndexMap::default(),
            latest: Vec::new(),
        }
    }

    fn refuse(&self, cause: String) -> ReplayError {
        let name = self.name.clone();
        match self.stacks {
            0 => ReplayError::Unknown {
                name,
                detail: format!("as folded stacks, its line {} {cause}", self.line),
            },
            _ => ReplayError::Line { name, line: self.line, cause },
        }
    }

    /// Fractions are carried on to the next line, so that the total stays true.
    fn value(&mut self, text: &str) -> Option<i64> {
        if let Ok(whole) = text.parse() {
            return Some(whole);
        }
        let value = text.parse().ok().filter(|value: &f64| value.abs() < i64::MAX as f64)?;
        if value.fract() == 0.0 {
            return Some(value as i64);
        }
        let due = value + self.remainder.unwrap_or(0.0);
        self.remainder = Some(due - due.round());
        Some(due.round() as i64)
    }

    /// The innermost frames of `stack`, innermost first.
    fn frames(&mut self, stack: &str) -> Vec<Arc<Location>> {
        let separators = || memchr::memchr_iter(b';', stack.as_bytes());
        let count = separators().count() + 1;
        let names = separators()
            .chain([stack.len()])
            .scan(0, |start, end| Some(&stack[std::mem::replace(start, end + 1)..end]));
        let depth = count.min(MAX_DEPTH + 1);
        self.latest.resize(depth, 0);
        for (name, place) in names.skip(count - depth).zip(&mut self.latest) {
            if self.frames.get_index(*place).is_none_or(|(guess, _)| **guess != *name) {
                *place = self.frames.get_index_of(name).unwrap_or_else(|| {
                    let location = with_symbols(Location::new(FrameKind::Native), vec![Symbol::new(name)]);
                    self.frames.insert_full(name.into(), Arc::new(location)).0
                });
            }
        }
        self.latest.iter().rev().map(|place| self.frames[*place].clone()).collect()
    }

    fn sample(&mut self, line: &str) -> Result<RawSample, ReplayError> {
        let (stack, last) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
        let Some(value) = self.value(last).filter(|_| !stack.is_empty()) else {
            let cause = format!(
                "ends in {:?}, not in a blank and a number such as 1234 or 0.5",
                format!("{last:.40}")
            );
            return Err(self.refuse(cause));
        };
        let stack = stack.trim_end();
        self.numbered += u64::from(
            memchr::memrchr(b' ', stack.as_bytes()).is_some_and(|at| stack[at + 1..].parse::<u64>().is_ok()),
        );

        Ok(RawSample::new(ViewId(0), Time(0), &[value], Stack::Named(self.frames(stack))))
    }

    fn finish(&self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let name = &self.name;
        if self.stacks == 0 {
            return Err(ReplayError::Empty { name: name.clone() }.into());
        }
        let warnings = [
            self.remainder.map(|_| {
                format!("{name} has fractions; each value was rounded up or down, and the total kept")
            }),
            (self.numbered == self.stacks && self.stacks > 2).then(|| {
                format!("every line of {name} ends in two numbers; the first was taken as part of a name")
            }),
        ];
        events.extend(warnings.into_iter().flatten().map(Event::Warning).chain([Event::End(Time(0))]));
        Ok(Flow::Done)
    }
}

impl<R: Read + Send> Source for Folded<R> {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let (mut given, mut bytes) = (0, Vec::new());
        while given < BATCH_BYTES {
            bytes.clear();
            let read = self.input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes);
            self.line += 1;
            match read.map_err(|cause| ReplayError::Io { name: self.name.clone(), cause })? as u64 {
                0 => return self.finish(events),
                1..=MAX_LINE_BYTES => {}
                _ => return Err(self.refuse("is over the limit of 16 MiB".into()).into()),
            }
            let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(&bytes);
            // Files that were joined each bring their byte order mark.
            let line = text.trim_start_matches('\u{feff}').trim();
            if line.is_empty() || (line.starts_with('#') && !line.contains(';')) {
                continue;
            }
            let sample = Event::Sample(self.sample(line)?);
            if self.stacks == 0 {
                let view = View { counted: false, ..View::new(View::CONVERTED, ValueType::samples()) };
                events.extend([
                    Event::Start(Box::new(Run::new("folded", Time(0)))),
                    Event::View(Box::new(view)),
                ]);
            }
            self.stacks += 1;
            given += sample.footprint();
            events.push(sample);
        }
        Ok(Flow::More)
    }
}
