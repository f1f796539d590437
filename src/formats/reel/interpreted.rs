//! The Python frames of a sample, on the wire.

use std::io;
use std::sync::Arc;

use prost::Message;

use super::ReelError;
use crate::pipeline::{Caller, Interpreted, InterpretedFrame, Location, MAX_DEPTH, RuntimeAddress};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    /// For each: 0 if the next one called it, 1 if native code did, or else where its loop's state is.
    #[prost(uint64, repeated, tag = "2")]
    callers: Vec<u64>,
    #[prost(bool, tag = "3")]
    cut: bool,
    #[prost(uint64, tag = "4")]
    interpreter: u64,
    /// The start and the end of each.
    #[prost(uint64, repeated, tag = "5")]
    loops: Vec<u64>,
    #[prost(string, optional, tag = "6")]
    thread: Option<String>,
    #[prost(bool, tag = "7")]
    apart: bool,
}

pub(super) fn encode(
    interpreted: &Interpreted,
    mut number: impl FnMut(&Arc<Location>) -> io::Result<u64>,
) -> io::Result<Record> {
    let Interpreted { frames, is_cut, is_apart, interpreter, loops, thread } = interpreted;
    let callers = frames.iter().map(|frame| match frame.caller {
        Caller::Interpreted => 0,
        Caller::Unplaced => 1,
        Caller::Native(state) => state.max(2),
    });
    Ok(Record {
        locations: frames.iter().map(|frame| number(&frame.location)).collect::<io::Result<_>>()?,
        callers: callers.collect(),
        cut: *is_cut,
        apart: *is_apart,
        interpreter: interpreter.0,
        loops: loops.iter().filter(|it| !it.is_empty()).flat_map(|it| [it.start, it.end]).collect(),
        thread: thread.as_deref().map(Into::into),
    })
}

pub(super) fn decode(
    record: Record,
    location: impl Fn(u64) -> Result<Arc<Location>, ReelError>,
) -> Result<Interpreted, ReelError> {
    if record.locations.len() > MAX_DEPTH || record.locations.len() != record.callers.len() {
        return Err(ReelError::Invalid("a sample's Python frames do not add up"));
    }
    let frames = record.locations.into_iter().zip(record.callers).map(|(number, caller)| {
        let caller = match caller {
            0 => Caller::Interpreted,
            1 => Caller::Unplaced,
            state => Caller::Native(state),
        };
        Ok(InterpretedFrame { location: location(number)?, caller })
    });
    let loops = record.loops.as_chunks().0;
    Ok(Interpreted {
        frames: frames.collect::<Result<_, ReelError>>()?,
        is_cut: record.cut,
        is_apart: record.apart,
        interpreter: RuntimeAddress(record.interpreter),
        loops: [0, 1].map(|index| loops.get(index).map_or(0..0, |&[start, end]| start..end)),
        thread: record.thread.map(Into::into),
    })
}
