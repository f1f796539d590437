//! The container: a header, then zstd frames that each hold whole records.

use std::io::{self, BufRead, Read, Write};

use prost::Message;
use zstd::zstd_safe::DCtx;

use super::wire::{Kind, Record};
use super::{MAX_FRAME_BYTES, MAX_RECORD_BYTES, ReelError};

/// A zstd skippable frame of eight bytes, so that `zstd -d` unpacks a capture. The version follows.
pub(crate) const MAGIC: &[u8; 12] = b"\x5e\x2a\x4d\x18\x08\0\0\0REEL";
/// Each version only adds records and fields to the one before, so one decoder reads all.
const VERSION: u32 = 3;

const ZSTD_MAGIC: [u8; 4] = 0xFD2F_B528_u32.to_le_bytes();
const ZSTD_CHECKSUM_FLAG: u8 = 1 << 2;
const ZSTD_LEVEL: i32 = 3;

/// A frame is ended once it holds this much.
const FULL_FRAME_BYTES: usize = 4 << 20;

pub(super) struct FrameWriter<W> {
    output: W,
    /// `None` until the first frame ends.
    compressor: Option<zstd::bulk::Compressor<'static>>,
    /// The open frame.
    records: Vec<u8>,
    /// What the output has not got yet: the header at first, and the frames that have ended.
    unwritten: Vec<u8>,
}

impl<W: Write> FrameWriter<W> {
    pub(super) fn new(output: W) -> Self {
        let unwritten = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        Self { output, compressor: None, records: Vec::new(), unwritten }
    }

    pub(super) fn put(&mut self, kind: Kind) -> io::Result<()> {
        let record = Record { kind: Some(kind) };
        if record.encoded_len() > MAX_RECORD_BYTES {
            return Err(io::Error::other("a record would be over the limit of 4 MiB"));
        }
        record.encode_length_delimited(&mut self.records)?;
        if self.records.len() >= FULL_FRAME_BYTES { self.flush() } else { Ok(()) }
    }

    /// Compresses the records so far. The next [`flush`](Self::flush) writes them.
    pub(super) fn end_frame(&mut self) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            None => {
                let compressor = self.compressor.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?);
                compressor.include_checksum(true)?;
                compressor
            }
        };
        self.unwritten.extend(compressor.compress(&self.records)?);
        self.records.clear();
        Ok(())
    }

    /// Hands all records so far to the output.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.end_frame()?;
        self.output.write_all(&std::mem::take(&mut self.unwritten))?;
        self.output.flush()
    }
}

pub(crate) struct FrameReader<R> {
    /// Its limit counts down from `u64::MAX`, which gives the offset.
    input: io::Take<R>,
    context: DCtx<'static>,
    /// Where in the input the current frame begins.
    pub frame_start: u64,
    records: Vec<u8>,
    /// How much of `records` has been read.
    position: usize,
}

impl<R: BufRead> FrameReader<R> {
    pub(crate) fn new(input: R) -> Self {
        let input = input.take(u64::MAX);
        Self { input, context: DCtx::create(), frame_start: 0, records: Vec::new(), position: 0 }
    }

    pub(super) fn next(&mut self) -> Result<Option<Kind>, ReelError> {
        while self.position == self.records.len() {
            self.frame_start = u64::MAX - self.input.limit();
            if self.input.fill_buf()?.is_empty() {
                return Ok(None);
            }
            self.read_frame()?;
        }
        let mut rest = &self.records[self.position..];
        let length = prost::decode_length_delimiter(&mut rest)?;
        if length > MAX_RECORD_BYTES {
            return Err(ReelError::Invalid("a record is over the limit of 4 MiB"));
        }
        let (record, rest) =
            rest.split_at_checked(length).ok_or(ReelError::Invalid("a record runs past its frame"))?;
        self.position = self.records.len() - rest.len();
        Record::decode(record)?.kind.ok_or(ReelError::Invalid("a record is of no known kind")).map(Some)
    }

    /// Unpacks a whole frame, so that its checksum is verified before any record is used.
    fn read_frame(&mut self) -> Result<(), ReelError> {
        (self.position, self.records) = (0, Vec::new());
        let mut begins = [0; 5];
        self.input.read_exact(&mut begins)?;
        let mut input = begins.chain(&mut self.input);
        // Captures may be joined with `cat`, so a header can come between any two frames.
        if self.frame_start == 0 || MAGIC.starts_with(&begins) {
            let (mut magic, mut version) = ([0; MAGIC.len()], [0; 4]);
            input.read_exact(&mut magic)?;
            input.read_exact(&mut version)?;
            return match u32::from_le_bytes(version) {
                _ if magic != *MAGIC => Err(ReelError::Invalid("it lacks the header of a capture")),
                1..=VERSION => Ok(()),
                other => Err(ReelError::Version(other)),
            };
        }
        if begins[..4] != ZSTD_MAGIC || begins[4] & ZSTD_CHECKSUM_FLAG == 0 {
            return Err(ReelError::Invalid("no frame with a checksum begins there"));
        }
        let frame = zstd::Decoder::with_context(input, &mut self.context).single_frame();
        let mut records = Vec::new();
        if frame.take(MAX_FRAME_BYTES as u64 + 1).read_to_end(&mut records)? > MAX_FRAME_BYTES {
            return Err(ReelError::Invalid("a frame unpacks to over the limit of 16 MiB"));
        }
        self.records = records;
        Ok(())
    }
}
