//! The `.reel` capture: events as protobuf records in checksummed zstd frames.
//! `docs/capture-format.md` is its specification.

mod decode;
mod delta;
mod encode;
mod file_call;
mod frames;
mod function_calls;
mod managed;
mod names;
mod scheduling;
mod unwound;
mod wire;

pub(crate) use decode::Decoder;
pub(crate) use encode::Encoder;
pub(crate) use frames::MAGIC;
use frames::{FrameReader, FrameWriter};

/// The most bytes in one record.
const MAX_RECORD_BYTES: usize = 4 << 20;
/// The most bytes that one frame unpacks to.
const MAX_FRAME_BYTES: usize = 16 << 20;
/// Longer runs of bytes are split over several records.
const CHUNK_BYTES: usize = 1 << 20;
/// The most bytes in one unwind section.
const MAX_BLOB_BYTES: usize = 1 << 30;
/// How many earlier stacks a reader keeps, and how large they may be together.
const MAX_SLOTS: usize = 1024;
const MAX_SLOT_BYTES: usize = 32 << 20;

/// Why the rest of a capture cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReelError {
    #[error("it ends early")]
    Cut,
    #[error("it has format version {0}, which this stackreel cannot read; a newer one may")]
    Version(u32),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a record is malformed: {0}")]
    Record(#[from] prost::DecodeError),
    #[error(transparent)]
    Io(std::io::Error),
}

impl From<std::io::Error> for ReelError {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == std::io::ErrorKind::UnexpectedEof { Self::Cut } else { Self::Io(error) }
    }
}

/// The view, module, text or location that a record refers to.
fn numbered<T: Clone>(all: &[T], number: impl TryInto<usize>) -> Result<T, ReelError> {
    let found = number.try_into().ok().and_then(|index| all.get(index));
    found.cloned().ok_or(ReelError::Invalid("a record refers to one that does not precede it"))
}
