//! An assembly's [PE file](https://learn.microsoft.com/en-us/windows/win32/debug/pe-format), whose parts are found by
//! their relative virtual addresses (RVAs).

use std::cell::OnceCell;
use std::sync::Arc;

use crate::pipeline::{Bytes, Contents};
use crate::runtimes::Memory;

/// A file is read in blocks, as they are needed. Reading all of a large one would hold the source's thread up.
const BLOCK_BYTES: u64 = 32 << 10;
/// The format's own limit.
const MAX_SECTIONS: u32 = 96;
const DEBUG_DIRECTORY: u64 = 6;
const CLI_DIRECTORY: u64 = 14;
const CLI_HEADER_BYTES: u32 = 72;

/// An RVA and a size.
pub(super) type Directory = [u32; 2];

pub(super) enum Storage {
    /// The file itself, which outlives the process, and those of its blocks that have been read.
    File(Arc<dyn Contents>, Vec<OnceCell<Option<Bytes>>>),
    /// At this address in the process.
    Process(u64),
}

struct Section {
    address: u32,
    size: u32,
    /// Where it is in the storage.
    offset: u32,
}

pub(super) struct Image {
    storage: Storage,
    sections: Vec<Section>,
    pub metadata: u64,
    pub debug: Directory,
    /// 0 if it has no precompiled code.
    pub ready_to_run: u64,
}

impl Storage {
    pub(super) fn of_file(file: Arc<dyn Contents>) -> Self {
        let blocks = (0..file.size().div_ceil(BLOCK_BYTES)).map(|_| OnceCell::new()).collect();
        Self::File(file, blocks)
    }

    fn read(&self, process: &dyn Memory, mut offset: u64, mut to: &mut [u8]) -> Option<()> {
        let (file, blocks) = match self {
            Self::File(file, blocks) => (file, blocks),
            Self::Process(base) => return process.read(base + offset, to),
        };
        while !to.is_empty() {
            let (start, within) = (offset - offset % BLOCK_BYTES, (offset % BLOCK_BYTES) as usize);
            let read = || file.read(start..file.size().min(start + BLOCK_BYTES)).ok();
            let block = blocks.get((offset / BLOCK_BYTES) as usize)?.get_or_init(read).as_deref()?;
            let part = to.split_off_mut(..to.len().min(BLOCK_BYTES as usize - within))?;
            part.copy_from_slice(block.as_ref().get(within..within + part.len())?);
            offset += part.len() as u64;
        }
        Some(())
    }
}

impl Image {
    pub(super) fn parse(storage: Storage, process: &dyn Memory) -> Option<Self> {
        let (sections, [debug, [cli, _]]) = headers(&|at: u64, to: &mut [u8]| storage.read(process, at, to))?;
        let mut image = Self { storage, sections, metadata: 0, debug, ready_to_run: 0 };
        // The runtime maps an image as the file is, or else each section at its RVA.
        let header = image.cli_header(process, cli).or_else(|| {
            matches!(image.storage, Storage::Process(_)).then_some(())?;
            image.sections.iter_mut().for_each(|it| it.offset = it.address);
            image.cli_header(process, cli)
        });
        [image.metadata, image.ready_to_run] = header?.map(u64::from);
        Some(image)
    }

    /// The RVAs of the metadata and of the ReadyToRun header. See ECMA-335 II.25.3.3.
    fn cli_header(&self, process: &dyn Memory, address: u32) -> Option<[u32; 2]> {
        let view: &dyn Memory = &self.view(process);
        let [size, _, metadata, .., native, _] = view.numbers::<18>(address.into())?;
        (size == CLI_HEADER_BYTES && view.number(metadata.into(), 4)?.to_le_bytes() == *b"BSJB")
            .then_some([metadata, native])
    }

    /// Its contents, by RVA.
    pub(super) fn view(&self, process: &dyn Memory) -> impl Memory {
        move |address: u64, to: &mut [u8]| {
            let within = |section: &Section| {
                let distance = address.checked_sub(section.address.into())?;
                (distance + to.len() as u64 <= section.size.into())
                    .then(|| u64::from(section.offset) + distance)
            };
            self.storage.read(process, self.sections.iter().find_map(within)?, to)
        }
    }

    /// The RVA of what is at `offset` in its storage.
    pub(super) fn address_of(&self, offset: u64) -> Option<u32> {
        self.sections.iter().find_map(|section| {
            let distance = u32::try_from(offset.checked_sub(section.offset.into())?).ok()?;
            section.address.checked_add(distance).filter(|_| distance < section.size)
        })
    }
}

/// The sections, and the debug and CLI directories.
fn headers(file: &dyn Memory) -> Option<(Vec<Section>, [Directory; 2])> {
    file.number(0, 2).filter(|it| it.to_le_bytes() == *b"MZ\0\0")?;
    let header = u64::from(file.number(0x3c, 4)?);
    file.number(header, 4).filter(|it| it.to_le_bytes() == *b"PE\0\0")?;
    let optional = header + 24;
    let directories = match file.number(optional, 2)? {
        0x10b => optional + 96,
        0x20b => optional + 112,
        _ => return None,
    };
    let first = optional + u64::from(file.number(header + 20, 2)?);
    let sections = (0..file.number(header + 6, 2).filter(|it| *it <= MAX_SECTIONS)?).map(|index| {
        let [_, _, _, address, size, offset] = file.numbers(first + 40 * u64::from(index))?;
        Some(Section { address, size, offset })
    });
    let directory = |index| file.numbers(directories + 8 * index);
    Some((sections.collect::<Option<_>>()?, [directory(DEBUG_DIRECTORY)?, directory(CLI_DIRECTORY)?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_blocks_that_are_needed_are_read() {
        let file: Vec<_> = (0..4 * BLOCK_BYTES - 1).map(|it| (it / BLOCK_BYTES) as u8).collect();
        let (storage, nothing) = (Storage::of_file(Arc::new(file)), |_: u64, _: &mut [u8]| None);
        let mut bytes = [0; 2];
        assert_eq!((storage.read(&nothing, 3 * BLOCK_BYTES - 1, &mut bytes), bytes), (Some(()), [2, 3]));
        assert_eq!(storage.read(&nothing, 4 * BLOCK_BYTES - 2, &mut bytes), None);
        let Storage::File(_, blocks) = storage else { unreachable!() };
        assert_eq!(Vec::from_iter(blocks.iter().map(|it| it.get().is_some())), [false, false, true, true]);
    }
}
