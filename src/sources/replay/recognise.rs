//! Detects the format of a recording from its first bytes.

use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use super::folded::Folded;
use super::perf_data::PerfData;
use super::pprof::Pprof;
use super::reel::Reel;
use super::{Input, ReplayError, UNKNOWN_BINARY, pprof};
use crate::formats::perf::file::{FileStart, PIPE_HEADER_BYTES};
use crate::formats::reel;
use crate::host::HeldFile;
use crate::pipeline::{Contents, Language, Source};

const SNIFFED_BYTES: u64 = 512;
/// The most that a gzipped input may unpack to.
const MAX_GUNZIPPED_BYTES: u64 = 4 << 30;
/// The longest run of one byte. No real profile has one, but a gzip bomb does.
const MAX_RUN_BYTES: usize = 32 << 20;
/// A perf.data file says at its end what its records mean. If it comes through a pipe, it is kept
/// in memory up to this size, and in a temporary file past it.
const MAX_HELD_BYTES: u64 = 16 << 20;

/// Where an input comes from.
pub(super) enum InputKind<'a> {
    Stream,
    Gzip,
    /// A regular file, with the other files of its perf.data folder if it has one.
    File(&'a Path, Option<Vec<(String, Input)>>),
}

pub(super) fn recognise(
    name: String,
    mut input: Input,
    kind: InputKind<'_>,
    languages: &[&'static Language],
) -> Result<Box<dyn Source>, ReplayError> {
    let failed = |cause| ReplayError::Io { name: name.clone(), cause };
    let mut begins = Vec::new();
    input.by_ref().take(SNIFFED_BYTES).read_to_end(&mut begins).map_err(failed)?;
    let mut whole = Cursor::new(begins.clone()).chain(input);

    if begins.is_empty() {
        Err(ReplayError::Empty { name })
    } else if begins.starts_with(&reel::MAGIC[..5]) {
        Ok(Box::new(Reel::new(name, BufReader::with_capacity(128 << 10, whole), languages)))
    } else if let Some(start) = FileStart::parse(&begins) {
        let place = if let InputKind::File(path, _) = kind { Some(path) } else { None };
        let (file, parts): (Arc<dyn Contents>, _) = match kind {
            _ if start.is_pipe => {
                whole.get_mut().0.set_position(PIPE_HEADER_BYTES);
                return Ok(Box::new(PerfData::pipe(name, start, Box::new(whole)).at(place)));
            }
            InputKind::File(path, parts) => (Arc::new(HeldFile::growing(path).map_err(failed)?), parts),
            InputKind::Stream | InputKind::Gzip => (spool(whole).map_err(failed)?, None),
        };
        Ok(Box::new(PerfData::file(name, start, file, parts)?.at(place)))
    } else if begins.starts_with(b"\x1f\x8b") && !matches!(kind, InputKind::Gzip) {
        let unpacked =
            RunLimited { input: flate2::read::MultiGzDecoder::new(whole), run: 0 }.take(MAX_GUNZIPPED_BYTES);
        let unpacked = SizeLimited(unpacked, "it unpacks to over the limit of 4 GiB");
        recognise(name, Box::new(unpacked), InputKind::Gzip, languages)
    } else if is_text(&begins) {
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(whole);
        Ok(Box::new(Folded::new(name, text)))
    } else if begins[0] >> 3 > 15 || !matches!(begins[0] & 7, 0 | 2) {
        // The first byte is no key of a pprof field, so there is no need to read a large file of another
        // kind.
        Err(ReplayError::unknown(&name, UNKNOWN_BINARY))
    } else {
        let mut bytes = Vec::new();
        SizeLimited(whole.take(pprof::MAX_BYTES), "as pprof, it is over the limit of 256 MiB")
            .read_to_end(&mut bytes)
            .map_err(failed)?;
        Ok(Box::new(Pprof::new(name, bytes)?))
    }
}

/// pprof has no magic number, but it is full of bytes below 9, which text never has.
fn is_text(begins: &[u8]) -> bool {
    begins.starts_with(b"\xff\xfe") || begins.starts_with(b"\xfe\xff") || begins.iter().all(|byte| *byte > 8)
}

fn spool(mut input: impl Read) -> io::Result<Arc<dyn Contents>> {
    let mut bytes = Vec::new();
    if (input.by_ref().take(MAX_HELD_BYTES).read_to_end(&mut bytes)? as u64) < MAX_HELD_BYTES {
        return Ok(Arc::new(bytes));
    }
    let mut file = tempfile::NamedTempFile::new()?;
    io::copy(&mut Cursor::new(bytes).chain(input), &mut file)?;
    Ok(Arc::new(HeldFile::growing(file.path())?))
}

/// A reader that fails at its limit, where [`io::Take`] would report the end of the input.
struct SizeLimited<R>(io::Take<R>, &'static str);

impl<R: Read> Read for SizeLimited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 { Err(io::Error::other(self.1)) } else { self.0.read(buffer) }
    }
}

/// A reader that fails after [`MAX_RUN_BYTES`] of one repeated byte.
struct RunLimited<R> {
    input: R,
    run: usize,
}

impl<R: Read> Read for RunLimited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let is_run = length == 0 || buffer[1..length] == buffer[..length - 1];
        self.run = if is_run { self.run + length } else { 0 };
        match self.run {
            ..=MAX_RUN_BYTES => Ok(length),
            _ => Err(io::Error::other("it unpacks to a run of one byte over the limit of 32 MiB")),
        }
    }
}
