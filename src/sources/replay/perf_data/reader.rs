//! Splits the inputs of a perf.data recording into records, and emits their events in time order.

use std::io;

use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::jit::JitSymbols;
use super::order::ReorderQueue;
use super::translate::{Item, Translator};
use crate::formats::perf::{Damage, Metadata, Splitter, file};
use crate::pipeline::{BoxError, Event, Flow, Source};
use crate::sources::replay::{BATCH_BYTES, Input, ReplayError};

/// Each file of a folder is one CPU's ring buffer. Its records are out of order only when an interrupt writes
/// one in the middle of another, so this window is enough.
const MAX_DISORDER_NANOSECONDS: u64 = 1_000_000;

/// Stops a decompression bomb made of records that yield no samples.
const MAX_RECORDS_WITHOUT_A_SAMPLE: u32 = 1 << 22;

/// One stream of records: the recording's own, or that of a file in its folder.
struct Stream {
    input: Input,
    splitter: Splitter,
    newest: u64,
    records_since_sample: u32,
    has_ended: bool,
}

#[derive(Default)]
pub(in crate::sources::replay) struct PerfData {
    name: String,
    /// `None` once it has been read to its end, or to damage.
    inputs: Vec<Option<Stream>>,
    pub(super) jits: JitSymbols,
    pub(super) translator: Translator,
    queue: ReorderQueue<Item>,
    damage: Option<Damage>,
    /// How many records made no sense and were skipped, and where the first was.
    malformed: (u64, Option<Damage>),
    /// The names of the inputs after the first, since an offset alone does not say which is meant.
    pub(super) part_names: Vec<String>,
    pub(super) warnings: Vec<String>,
}

pub(super) fn damaged(name: &str, Damage { offset, cause }: Damage) -> ReplayError {
    ReplayError::Damaged { name: name.into(), offset, cause }
}

impl PerfData {
    /// Each of `inputs` comes with the offset of its first record.
    pub(super) fn new(name: String, metadata: Metadata, inputs: Vec<(Input, u64)>) -> Self {
        let stream = |(input, offset)| {
            let splitter = Splitter::new(metadata.big_endian, offset);
            Some(Stream { input, splitter, newest: 0, records_since_sample: 0, has_ended: false })
        };
        let inputs = inputs.into_iter().map(stream).collect();
        Self { name, inputs, translator: Translator::new(metadata), ..Self::default() }
    }

    fn read_more(&mut self, index: usize) -> Result<(), ReplayError> {
        let Some(stream) = &mut self.inputs[index] else { return Ok(()) };
        match stream.splitter.read_from(&mut stream.input) {
            Ok(length) => stream.has_ended |= length == 0,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(ReplayError::Io { name: self.name.clone(), cause }),
        }
        Ok(())
    }

    /// Appends one batch of events. Damage is an error only if it came before any sample.
    fn step(&mut self, events: &mut Vec<Event>) -> Result<Flow, ReplayError> {
        loop {
            let open = self.inputs.iter().enumerate();
            let behind = open.filter_map(|(index, input)| Some((input.as_ref()?.newest, index))).min();
            match behind {
                None => match self.damage.take_if(|_| self.translator.first_sample.is_none()) {
                    Some(damage) => return Err(damaged(&self.name, damage)),
                    None => self.queue.complete = u64::MAX,
                },
                Some((newest, _)) if self.inputs.len() > 1 => {
                    self.queue.complete = newest.saturating_sub(MAX_DISORDER_NANOSECONDS);
                }
                Some(_) => {}
            }
            // A recording's start is stated first, and is the time of its first sample.
            let can_begin =
                self.translator.first_sample.is_some() || behind.is_none() || self.queue.is_full();
            if can_begin && self.queue.is_due() {
                let mut given = 0;
                while given < BATCH_BYTES
                    && let Some((time, item, bytes)) = self.queue.pop()
                {
                    self.translator.release(time, item, events);
                    given += bytes;
                }
                return Ok(Flow::More);
            }
            match behind {
                Some((_, input)) if self.split(input) => {}
                Some((_, input)) => self.read_more(input)?,
                None => return self.finish(events).map(|()| Flow::Done),
            }
        }
    }

    /// Queues records up to the end of a round, and returns `false` if it ran out of bytes.
    fn split(&mut self, index: usize) -> bool {
        let is_folder = self.inputs.len() > 1;
        let Some(input) = &mut self.inputs[index] else { return true };
        let part = index.checked_sub(1).and_then(|part| self.part_names.get(part));
        let locate = |damage: Damage| match part {
            Some(part) => Damage::new(damage.offset, format!("in {part}, {}", damage.cause)),
            None => damage,
        };
        let result = loop {
            let (header, bytes, offset) = match input.splitter.next() {
                Ok(Some(record)) => record,
                Ok(None) if input.has_ended => break input.splitter.finish(),
                Ok(None) => return false,
                Err(damage) => break Err(damage),
            };
            let is_round = header.kind == file::RECORD_FINISHED_ROUND;
            if is_round && !is_folder {
                self.queue.end_round();
            }
            let time = self.translator.queue(header, bytes, &mut self.queue);
            let is_sample = time.is_some() && header.kind == PERF_RECORD_SAMPLE;
            input.records_since_sample = if is_sample { 0 } else { input.records_since_sample + 1 };
            if input.records_since_sample > MAX_RECORDS_WITHOUT_A_SAMPLE {
                let cause = "over the limit of 4,194,304 records in a row are no samples";
                break Err(Damage::new(offset, cause));
            }
            match time {
                Some(time) => input.newest = input.newest.max(time),
                None => {
                    let cause = "its fields overrun it, or its event is not described";
                    self.malformed.0 += 1;
                    self.malformed.1.get_or_insert_with(|| locate(Damage::new(offset, cause)));
                }
            }
            if is_round || is_folder || self.queue.is_full() {
                return true;
            }
        };
        self.inputs[index] = None;
        self.damage = self.damage.take().or(result.err().map(locate));
        true
    }

    fn finish(&mut self, events: &mut Vec<Event>) -> Result<(), ReplayError> {
        let (name, (skipped, first_skipped), late) = (&self.name, &self.malformed, self.queue.late);
        if self.translator.metadata.events.is_empty() {
            return Err(damaged(name, Damage::new(file::PIPE_HEADER_BYTES, "it describes no events")));
        }
        let warnings = [
            self.damage.take().map(|it| format!("{name} was read only up to byte {}: {}", it.offset, it.cause)),
            first_skipped.as_ref().map(|Damage { offset, cause }| format!("{name} has {skipped} malformed records, which were skipped; the first is at byte {offset}: {cause}")),
            (late > 0).then(|| format!("{late} records of {name} were too far out of order to sort, so some frames may be wrong")),
        ];
        self.warnings.extend(warnings.into_iter().flatten());
        self.translator.finish(name, std::mem::take(&mut self.warnings), events);
        Ok(())
    }
}

impl Source for PerfData {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let first = events.len();
        let flow = self.step(events)?;
        let is_monotonic = self.translator.metadata.events.iter().any(|event| event.is_monotonic);
        self.jits.add_routines(events, first, is_monotonic);
        Ok(flow)
    }
}
