//! Opens perf.data: a file, a pipe, or the folder of `perf record --threads`.

mod jit;
mod modules;
mod order;
mod reader;
mod stacks;
mod translate;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::{Input, ReplayError};
use crate::formats::perf::file::{FileIndex, FileStart, PIPE_HEADER_BYTES};
use crate::formats::perf::{Damage, Metadata};
use crate::host::HeldFile;
use crate::pipeline::Contents;
pub(super) use reader::PerfData;
use reader::damaged;

impl PerfData {
    /// `input` begins after the header.
    pub(super) fn pipe(name: String, start: FileStart, input: Input) -> Self {
        Self::new(name, Metadata::new(start.big_endian), vec![(input, PIPE_HEADER_BYTES)])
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
            damage.map(|Damage { offset, cause }| {
                format!(
                    "{name} is damaged at byte {offset}, so build ids or event names may be missing: {cause}"
                )
            }),
            lacks_parts.then(|| {
                format!("{name} is from `perf record --threads`; replay its whole folder to get the samples")
            }),
        ];
        source.part_names = part_names;
        source.warnings.extend(warnings.into_iter().flatten());
        Ok(source)
    }

    /// The recording is at `path`, beside which JIT compilers' lists are sought first.
    pub(super) fn at(mut self, path: Option<&Path>) -> Self {
        self.jits.recording = path.map(Path::to_owned);
        self.translator.modules.written =
            path.and_then(|path| Some(HeldFile::locate(path).ok()?.identity.modified));
        self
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
