//! Reads perf.data: a file, a pipe, or the folder of `perf record --threads`.
//!
//! [`Reader`] is sans-IO, and [`PerfData`] feeds it.

mod jit;
mod modules;
mod order;
mod reader;
mod stacks;
mod translate;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::BATCH_BYTES;
use crate::formats::perf::file::{FileIndex, FileStart, PIPE_HEADER_BYTES};
use crate::formats::perf::{Damage, Metadata};
use crate::host::{HeldFile, kernel};
use crate::pipeline::{BoxError, Contents, Event, Flow, Source};
use crate::sources::ReplayError;
use jit::JitSymbols;
use modules::{Host, Modules};
use reader::{Reader, Step};

type Input = Box<dyn Read + Send>;

pub(super) struct PerfData {
    name: String,
    reader: Reader,
    inputs: Vec<Input>,
    jits: JitSymbols,
}

impl PerfData {
    /// `input` begins after the header.
    pub(super) fn pipe(name: String, start: FileStart, input: Input) -> Self {
        let mut metadata = Metadata::default();
        metadata.big_endian = start.big_endian;
        Self::new(name, metadata, vec![(input, PIPE_HEADER_BYTES)])
    }

    /// `parts` are the files `data.N` of its folder, with their names.
    pub(super) fn file(
        name: String,
        start: FileStart,
        file: Arc<dyn Contents>,
        parts: Option<Vec<(String, Input)>>,
    ) -> Result<Self, ReplayError> {
        let index = FileIndex::read(&*file, start.big_endian).map_err(|damage| damaged(&name, damage))?;
        let FileIndex { metadata, records, is_unfinished, is_of_folder, damage } = index;
        let (part_names, parts): (Vec<_>, Vec<_>) = parts.into_iter().flatten().unzip();
        let lacks_parts = is_of_folder && parts.is_empty();
        let inputs = [(Box::new(Section(file, records.clone())) as Input, records.start)];
        let inputs = inputs.into_iter().chain(parts.into_iter().map(|part| (part, 0)));
        let mut source = Self::new(name.clone(), metadata, inputs.collect());
        let warnings = [
            is_unfinished.then(|| {
                format!("{name} is unfinished, as when perf is killed; it was read as far as it goes")
            }),
            damage.map(|it| {
                format!(
                    "{name} is damaged at byte {}, so build ids or event names may be missing: {}",
                    it.offset, it.cause
                )
            }),
            lacks_parts.then(|| {
                format!("{name} is from `perf record --threads`; replay its whole folder to get the samples")
            }),
        ];
        source.reader.part_names = part_names;
        source.reader.warnings.extend(warnings.into_iter().flatten());
        Ok(source)
    }

    /// The recording is at `path`, beside which JIT compilers' lists are sought first.
    pub(super) fn at(mut self, path: Option<&Path>) -> Self {
        self.jits.recording = path.map(Path::to_owned);
        self.reader.modules().written =
            path.and_then(|path| Some(HeldFile::locate(path).ok()?.identity.modified));
        self
    }

    fn new(name: String, metadata: Metadata, inputs: Vec<(Input, u64)>) -> Self {
        let (inputs, offsets): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        Self {
            reader: Reader::new(
                name.clone(),
                metadata,
                Modules::new(Host {
                    is_running: kernel::is_running,
                    release: kernel::release(),
                    booted: kernel::booted(),
                }),
                &offsets,
            ),
            jits: JitSymbols::default(),
            name,
            inputs,
        }
    }

    fn step(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        loop {
            match self.reader.step(events, BATCH_BYTES).map_err(|damage| damaged(&self.name, damage))? {
                Step::Emitted => return Ok(Flow::More),
                Step::Done => return Ok(Flow::Done),
                Step::NeedsInput(input) => {
                    match self.reader.feed(input, |room| self.inputs[input].read(room)) {
                        Ok(()) => {}
                        Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                        Err(cause) => return Err(ReplayError::Io { name: self.name.clone(), cause }.into()),
                    }
                }
            }
        }
    }
}

fn damaged(name: &str, Damage { offset, cause }: Damage) -> ReplayError {
    ReplayError::Damaged { name: name.into(), offset, cause }
}

impl Source for PerfData {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let first = events.len();
        let flow = self.step(events)?;
        let is_monotonic = self.reader.metadata().events.iter().any(|event| event.is_monotonic);
        self.jits.add_routines(events, first, is_monotonic);
        Ok(flow)
    }
}

/// What is left of a file's records.
struct Section(Arc<dyn Contents>, std::ops::Range<u64>);

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, left) = self;
        let length = (left.end - left.start).min(buffer.len() as u64);
        file.read_into(left.start, &mut buffer[..length as usize])?;
        left.start += length;
        Ok(length as usize)
    }
}
