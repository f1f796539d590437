//! The unwound stacks of a capture.

use std::io;
use std::sync::Arc;

use prost::Message;

use super::ReelError;
use crate::pipeline::{Location, MAX_DEPTH, RuntimeAddress, UnwoundFrame, UnwoundStack};

/// The kind of each frame, and its address or the number of its location.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(bytes, tag = "1")]
    kinds: Vec<u8>,
    #[prost(uint64, repeated, tag = "2")]
    numbers: Vec<u64>,
}

pub(super) fn encode(
    stack: &UnwoundStack,
    mut number: impl FnMut(&Arc<Location>) -> io::Result<u64>,
) -> io::Result<Record> {
    let each = stack.0.iter().map(|frame| match frame {
        UnwoundFrame::At(address) => Ok((0, address.0)),
        UnwoundFrame::After(address) => Ok((1, address.0)),
        UnwoundFrame::Given(location) => Ok((2, number(location)?)),
        UnwoundFrame::Unknown => Ok((3, 0)),
        UnwoundFrame::Cut => Ok((4, 0)),
    });
    let (kinds, numbers) = each.collect::<io::Result<(Vec<u8>, _)>>()?;
    Ok(Record { kinds, numbers })
}

pub(super) fn decode(
    Record { kinds, numbers }: Record,
    location: impl Fn(u64) -> Result<Arc<Location>, ReelError>,
) -> Result<UnwoundStack, ReelError> {
    if kinds.len() != numbers.len() || kinds.len() > MAX_DEPTH + 1 {
        return Err(ReelError::Invalid("an unwound stack is malformed, or over the limit of 65,536 frames"));
    }
    let each = kinds.into_iter().zip(numbers).map(|(kind, number)| match kind {
        0 => Ok(UnwoundFrame::At(RuntimeAddress(number))),
        1 => Ok(UnwoundFrame::After(RuntimeAddress(number))),
        2 => location(number).map(UnwoundFrame::Given),
        3 => Ok(UnwoundFrame::Unknown),
        4 => Ok(UnwoundFrame::Cut),
        _ => Err(ReelError::Invalid("a frame is of an unknown kind")),
    });
    each.collect::<Result<_, _>>().map(UnwoundStack)
}
