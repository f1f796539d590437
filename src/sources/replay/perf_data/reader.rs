//! The sans-IO reader of perf.data: it asks for bytes of one of its inputs, and emits events.

use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::modules::Modules;
use super::order::ReorderQueue;
use super::translate::{Item, Translator};
use crate::formats::perf::{Damage, Metadata, Splitter, file};
use crate::pipeline::Event;

/// Each file of a folder is one CPU's ring buffer. Its records are out of order only when an interrupt writes
/// one in the middle of another, so this window is enough.
const MAX_DISORDER_NANOSECONDS: u64 = 1_000_000;

/// Stops a decompression bomb made of records that yield no samples.
const MAX_RECORDS_WITHOUT_A_SAMPLE: u32 = 1 << 22;

pub(super) enum Step {
    /// Feed it bytes of this input, or none at its end.
    NeedsInput(usize),
    Emitted,
    Done,
}

struct Input {
    splitter: Splitter,
    newest: u64,
    records_since_sample: u32,
    has_ended: bool,
}

pub(super) struct Reader {
    name: String,
    /// `None` once it has been read to its end, or to damage.
    inputs: Vec<Option<Input>>,
    translator: Translator,
    queue: ReorderQueue<Item>,
    damage: Option<Damage>,
    /// How many records made no sense and were skipped, and where the first was.
    malformed: (u64, Option<Damage>),
    /// The names of the inputs after the first, since an offset alone does not say which is meant.
    pub part_names: Vec<String>,
    pub warnings: Vec<String>,
}

impl Reader {
    /// For inputs whose first records are at `offsets`.
    pub(super) fn new(name: String, metadata: Metadata, modules: Modules, offsets: &[u64]) -> Self {
        let input = |&offset| Input {
            splitter: Splitter::new(metadata.big_endian, offset),
            newest: 0,
            records_since_sample: 0,
            has_ended: false,
        };
        Self {
            name,
            inputs: offsets.iter().map(input).map(Some).collect(),
            translator: Translator::new(metadata, modules),
            queue: ReorderQueue::default(),
            damage: None,
            malformed: (0, None),
            part_names: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub(super) fn modules(&mut self) -> &mut Modules {
        &mut self.translator.modules
    }

    pub(super) fn metadata(&self) -> &Metadata {
        &self.translator.metadata
    }

    /// `fill` is given room for the input's next bytes, and says how many it put there.
    pub(super) fn feed<E>(
        &mut self,
        input: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<(), E> {
        if let Some(input) = &mut self.inputs[input] {
            input.has_ended |= input.splitter.feed(fill)? == 0;
        }
        Ok(())
    }

    /// Goes on until it needs input, has appended about `budget` bytes of events, or is done.
    /// It fails only if damage came before any sample.
    pub(super) fn step(&mut self, events: &mut Vec<Event>, budget: usize) -> Result<Step, Damage> {
        loop {
            let open = self
                .inputs
                .iter()
                .enumerate()
                .filter_map(|(index, input)| Some((input.as_ref()?.newest, index)));
            let behind = open.min();
            match behind {
                None if self.translator.first_sample.is_none() && self.damage.is_some() => {
                    return Err(self.damage.take().unwrap_or_else(|| unreachable!()));
                }
                None => self.queue.complete = u64::MAX,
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
                while given < budget
                    && let Some((time, item, bytes)) = self.queue.pop()
                {
                    self.translator.release(time, item, events);
                    given += bytes;
                }
                return Ok(Step::Emitted);
            }
            match behind {
                Some((_, input)) if self.split(input) => {}
                Some((_, input)) => return Ok(Step::NeedsInput(input)),
                None => return self.finish(events).map(|()| Step::Done),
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
                break Err(Damage::new(
                    offset,
                    "over the limit of 4,194,304 records in a row are no samples",
                ));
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

    fn finish(&mut self, events: &mut Vec<Event>) -> Result<(), Damage> {
        let (name, (skipped, first_skipped), late) = (&self.name, &self.malformed, self.queue.late);
        if self.translator.metadata.events.is_empty() {
            return Err(Damage::new(file::PIPE_HEADER_BYTES, "it describes no events"));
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
