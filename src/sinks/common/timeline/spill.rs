//! A log of records that takes little memory however long it gets, because most of it is in a temporary file.
#![expect(clippy::disallowed_types, reason = "the edge at which samples wait for their output")]

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;

/// Records are compressed and written once they take this much.
const BLOCK_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
struct Block {
    offset: u64,
    packed_bytes: usize,
    bytes: usize,
}

/// A clone shares the blocks that were written, and goes on by itself.
#[derive(Clone, Default)]
pub(super) struct SpillLog {
    /// Where the file goes, if not in the system's temporary folder.
    folder: Option<PathBuf>,
    /// It has no name, so nothing is left of it even after `kill -9`. A short log has none.
    file: Option<Arc<Mutex<File>>>,
    blocks: Vec<Block>,
    /// The records after those of `blocks`.
    latest: Vec<u8>,
}

impl SpillLog {
    pub(super) fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, ..Self::default() }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.folder.take());
    }

    pub(super) fn push(&mut self, record: &impl Message) -> io::Result<()> {
        record.encode_length_delimited(&mut self.latest)?;
        if self.latest.len() < BLOCK_BYTES {
            return Ok(());
        }
        let folder = self.folder.clone().unwrap_or_else(std::env::temp_dir);
        self.write_block(&folder).map_err(|cause| {
            let text =
                format!("cannot keep the samples in a temporary file in {}: {cause}", folder.display());
            io::Error::new(cause.kind(), text)
        })
    }

    fn write_block(&mut self, folder: &Path) -> io::Result<()> {
        let packed = zstd::bulk::compress(&self.latest, 1)?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Arc::new(Mutex::new(tempfile::tempfile_in(folder)?))),
        };
        let mut file = file.lock();
        let offset = file.stream_position()?;
        file.write_all(&packed)?;
        self.blocks.push(Block { offset, packed_bytes: packed.len(), bytes: self.latest.len() });
        self.latest.clear();
        Ok(())
    }

    /// Calls `visit` with each record, in their order.
    pub(super) fn for_each<M: Message + Default>(
        &self,
        mut visit: impl FnMut(M) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut visit_all = |mut records: &[u8]| -> io::Result<()> {
            while !records.is_empty() {
                visit(M::decode_length_delimited(&mut records)?)?;
            }
            Ok(())
        };
        for (file, block) in self.file.iter().cycle().zip(&self.blocks) {
            let mut packed = vec![0; block.packed_bytes];
            file.lock().read_exact_at(&mut packed, block.offset)?;
            visit_all(&zstd::bulk::decompress(&packed, block.bytes)?)?;
        }
        visit_all(&self.latest)
    }
}
