//! A module's machine code, fetched a block at a time where it has no unwind tables.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::pipeline::{CODE_BLOCK_BYTES, FileOffset, Module, Need, Segment};

/// The offset of a block that has not been asked for yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Missing(FileOffset);

impl Missing {
    pub(super) fn need(self, module: &Arc<Module>) -> Need {
        Need::Code(module.clone(), self.0)
    }
}

#[derive(Default)]
pub(super) struct Code {
    pub segments: Vec<Segment>,
    pub blocks: FxHashMap<FileOffset, Arc<[u8]>>,
}

impl Code {
    /// Keeps a block, and says whether it replaces one that could not be read before.
    pub(super) fn add(&mut self, offset: FileOffset, block: Arc<[u8]>) -> bool {
        let is_longer = self.blocks.get(&offset).is_none_or(|known| known.len() < block.len());
        is_longer && self.blocks.insert(offset, block).is_some()
    }

    /// Fills `buffer` from `offset` on, as far as there is code.
    pub(super) fn read<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> Result<&'a [u8], Missing> {
        let left_in =
            |it: &Segment| it.size.checked_sub(offset.checked_sub(it.offset.0)?).filter(|left| *left > 0);
        let wanted = self.segments.iter().find_map(left_in).unwrap_or(0).min(buffer.len() as u64) as usize;
        let mut filled = 0;
        while filled < wanted {
            let at = offset.wrapping_add(filled as u64);
            let (start, within) = (FileOffset(at - at % CODE_BLOCK_BYTES), at % CODE_BLOCK_BYTES);
            let block = self.blocks.get(&start).ok_or(Missing(start))?;
            let bytes = block.get(within as usize..).unwrap_or_default();
            let length = bytes.len().min(wanted - filled);
            if length == 0 {
                break;
            }
            buffer[filled..][..length].copy_from_slice(&bytes[..length]);
            filled += length;
        }
        Ok(&buffer[..filled])
    }
}
