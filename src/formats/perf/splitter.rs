//! Splits perf.data's records out of bytes that come in any pieces, and unpacks compressed ones.

use std::io::{self, Read};

use zstd::stream::raw::{Decoder, Operation};

use super::{Damage, Fields, Header, file};

/// The most that one compressed record, itself under 64 KiB, may unpack to.
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
const READ_STEP_BYTES: usize = 128 << 10;
const UNPACK_STEP_BYTES: usize = 256 << 10;

/// The records that are compressed, or are followed by a payload that their size does not count.
const SPECIAL_KINDS: [u32; 4] =
    [file::RECORD_TRACING_DATA, file::RECORD_AUXTRACE, file::RECORD_COMPRESSED, file::RECORD_COMPRESSED_2];

/// A record's header, what follows that, and where in the file it is.
type Split<'a> = (Header, &'a [u8], u64);

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// How many have been used, and how many filled.
    used: usize,
    filled: usize,
}

impl Buffer {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.used..self.filled]
    }

    /// Room for `length` bytes after the rest.
    fn room(&mut self, length: usize) -> &mut [u8] {
        self.bytes.copy_within(self.used..self.filled, 0);
        self.filled -= std::mem::take(&mut self.used);
        self.bytes.resize(self.bytes.len().max(self.filled + length), 0);
        &mut self.bytes[self.filled..][..length]
    }

    /// The header of the next record, if all of that is here.
    fn peek(&self, big_endian: bool, offset: u64) -> Result<Option<Header>, Damage> {
        match Header::parse(self.rest(), big_endian) {
            Some(header) if header.size < Header::BYTES => {
                Err(Damage::new(offset, format!("a record claims to have {} bytes", header.size)))
            }
            header => Ok(header.filter(|header| header.size <= self.rest().len())),
        }
    }

    fn take(&mut self, header: Header) -> &[u8] {
        self.used += header.size;
        &self.bytes[self.used - header.size + Header::BYTES..self.used]
    }
}

#[derive(Default)]
pub(crate) struct Splitter {
    big_endian: bool,
    plain: Buffer,
    /// The offset in the file of the latest record, and of the next.
    offset: u64,
    next_offset: u64,
    /// What is left of a payload that follows its record, uncounted in its size.
    to_skip: u64,
    /// All compressed records form one zstd stream, in which records may straddle them.
    zstd: Option<Decoder<'static>>,
    packed: Buffer,
    unpacked: Buffer,
    /// How many bytes the latest compressed record has unpacked to, until it is exhausted.
    unpacking: Option<u64>,
}

impl Splitter {
    /// For records of which the first is at `offset` in its file.
    pub(crate) fn new(big_endian: bool, offset: u64) -> Self {
        Self { big_endian, offset, next_offset: offset, ..Self::default() }
    }

    /// Reads once from `input`, and returns the number of bytes.
    pub(crate) fn read_from(&mut self, input: &mut impl Read) -> io::Result<usize> {
        input.read(self.plain.room(READ_STEP_BYTES)).inspect(|length| self.plain.filled += length)
    }

    /// The next record, or `None` if more bytes are needed.
    pub(crate) fn next(&mut self) -> Result<Option<Split<'_>>, Damage> {
        loop {
            if let Some(header) = self.unpacked.peek(self.big_endian, self.offset)? {
                return Ok(Some((header, self.unpacked.take(header), self.offset)));
            }
            if let Some(given) = self.unpacking {
                self.unpack(given).map_err(|cause| Damage::new(self.offset, cause))?;
                continue;
            }
            let skipped = self.to_skip.min(self.plain.rest().len() as u64);
            self.plain.used += skipped as usize;
            (self.to_skip, self.next_offset) = (self.to_skip - skipped, self.next_offset + skipped);

            let Some(header) = self.plain.peek(self.big_endian, self.next_offset)? else { return Ok(None) };
            (self.offset, self.next_offset) = (self.next_offset, self.next_offset + header.size as u64);
            if !SPECIAL_KINDS.contains(&header.kind) {
                return Ok(Some((header, self.plain.take(header), self.offset)));
            }
            self.take_special(header)
                .ok_or_else(|| Damage::new(self.offset, "a record is too short for its kind"))?;
        }
    }

    fn take_special(&mut self, header: Header) -> Option<()> {
        let mut fields = Fields { rest: self.plain.take(header), big_endian: self.big_endian };
        match header.kind {
            file::RECORD_TRACING_DATA => self.to_skip = u64::from(fields.u32()?).next_multiple_of(8),
            file::RECORD_AUXTRACE => self.to_skip = fields.u64()?,
            kind => {
                let length =
                    if kind == file::RECORD_COMPRESSED_2 { fields.u64()? } else { fields.rest.len() as u64 };
                let bytes = fields.bytes(length)?;
                self.packed.room(bytes.len()).copy_from_slice(bytes);
                self.packed.filled += bytes.len();
                self.unpacking = Some(0);
            }
        }
        Some(())
    }

    fn unpack(&mut self, given: u64) -> Result<(), String> {
        let failed = |error| format!("a compressed record does not unpack: {error}");
        let zstd = match &mut self.zstd {
            Some(zstd) => zstd,
            None => self.zstd.insert(Decoder::new().map_err(failed)?),
        };
        let room = self.unpacked.room(UNPACK_STEP_BYTES);
        let status = zstd.run_on_buffers(self.packed.rest(), room).map_err(failed)?;
        let (read, written) = (status.bytes_read, status.bytes_written as u64);
        self.packed.used += read;
        self.unpacked.filled += status.bytes_written;
        self.unpacking = Some(given + written).filter(|_| read > 0 || written > 0);
        if given + written > MAX_UNPACKED_BYTES {
            return Err("a compressed record unpacks to over the limit of 256 MiB".into());
        }
        Ok(())
    }

    /// After the last bytes: whether they ended with a record.
    pub(crate) fn finish(&self) -> Result<(), Damage> {
        let is_whole = self.plain.rest().is_empty() && self.unpacked.rest().is_empty() && self.to_skip == 0;
        // A payload, or a packed record, belongs to the record that was last taken.
        let offset = if self.plain.rest().is_empty() { self.offset } else { self.next_offset };
        if is_whole { Ok(()) } else { Err(Damage::new(offset, "it ends within a record")) }
    }
}
