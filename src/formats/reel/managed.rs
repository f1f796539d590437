//! The managed frames of a sample and their language, on the wire.

use std::io;
use std::sync::Arc;

use prost::Message;

use super::ReelError;
use crate::pipeline::{
    Anchor, FramePosition, Language, Location, MAX_DEPTH, ManagedFrame, ManagedStack, RuntimeAddress,
    WalkedCode, WalkedFrame,
};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    /// Each frame's anchor: 0 for `Caller`, 1 for `Loop`, and else the address in `Stack`.
    #[prost(uint64, repeated, tag = "2")]
    callers: Vec<u64>,
    #[prost(bool, tag = "3")]
    cut: bool,
    #[prost(uint64, tag = "4")]
    interpreter: u64,
    /// The start and the end of each range of the interpreter loop's code.
    #[prost(uint64, repeated, tag = "5")]
    loops: Vec<u64>,
    #[prost(string, optional, tag = "6")]
    thread: Option<String>,
    #[prost(bool, tag = "7")]
    apart: bool,
    #[prost(string, optional, tag = "8")]
    language: Option<String>,
    #[prost(message, optional, tag = "9")]
    walked: Option<Walked>,
}

#[derive(Clone, PartialEq, Message)]
struct Walked {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
    /// Six numbers a frame: its location plus 1, its stack pointer and address, and its caller's stack
    /// pointer, address and frame pointer. What is absent is 0.
    #[prost(uint64, repeated, tag = "3")]
    frames: Vec<u64>,
}

impl Walked {
    fn encode(
        walked: &WalkedCode,
        mut number: impl FnMut(&Arc<Location>) -> io::Result<u64>,
    ) -> io::Result<Self> {
        let mut frames = Vec::new();
        for WalkedFrame { position, location, caller } in walked.frames() {
            let location = location.as_ref().map(&mut number).transpose()?.map_or(0, |it| it + 1);
            frames.extend([location, position.stack_pointer, position.address.0]);
            frames.extend(
                caller.map_or([0; 3], |it| [it.stack_pointer, it.address.0, it.frame_pointer.unwrap_or(0)]),
            );
        }
        Ok(Self { start: walked.code().start, end: walked.code().end, frames })
    }

    fn decode(
        self,
        location: impl Fn(u64) -> Result<Arc<Location>, ReelError>,
    ) -> Result<WalkedCode, ReelError> {
        let (frames, []) = self.frames.as_chunks() else {
            return Err(ReelError::Invalid("a sample's frames of generated code do not add up"));
        };
        let position = |stack_pointer, address, frame_pointer: u64| FramePosition {
            stack_pointer,
            address: RuntimeAddress(address),
            frame_pointer: (frame_pointer != 0).then_some(frame_pointer),
        };
        let frames = frames.iter().map(|&[number, sp, pc, caller_sp, caller_pc, caller_fp]| {
            Ok(WalkedFrame {
                position: position(sp, pc, 0),
                location: number.checked_sub(1).map(&location).transpose()?,
                caller: (caller_pc != 0).then(|| position(caller_sp, caller_pc, caller_fp)),
            })
        });
        Ok(WalkedCode::new(self.start..self.end, frames.collect::<Result<_, ReelError>>()?))
    }
}

/// The language of a record that has no `language` field, as in version 1.
const DEFAULT_LANGUAGE: &str = "Python";

pub(super) fn encode_language(language: &Language) -> Option<String> {
    (language.name() != DEFAULT_LANGUAGE).then(|| language.name().into())
}

pub(super) fn decode_language(name: Option<&str>, known: &[&'static Language]) -> &'static Language {
    known.iter().find(|it| it.name() == name.unwrap_or(DEFAULT_LANGUAGE)).copied().unwrap_or(Language::OTHER)
}

pub(super) fn encode(
    managed: &ManagedStack,
    mut number: impl FnMut(&Arc<Location>) -> io::Result<u64>,
) -> io::Result<Record> {
    let ManagedStack { language, frames, is_cut, has_stale_native_stack, interpreter, loops, thread, walked } =
        managed;
    let callers = frames.iter().map(|frame| match frame.anchor {
        Anchor::Caller => 0,
        Anchor::Loop => 1,
        Anchor::Stack(state) => state.max(2),
    });
    Ok(Record {
        locations: frames.iter().map(|frame| number(&frame.location)).collect::<io::Result<_>>()?,
        callers: callers.collect(),
        cut: *is_cut,
        language: encode_language(language),
        apart: *has_stale_native_stack,
        interpreter: interpreter.0,
        loops: loops.iter().filter(|it| !it.is_empty()).flat_map(|it| [it.start, it.end]).collect(),
        thread: thread.as_deref().map(Into::into),
        walked: walked.as_ref().map(|it| Walked::encode(it, number)).transpose()?,
    })
}

pub(super) fn decode(
    record: Record,
    languages: &[&'static Language],
    location: impl Fn(u64) -> Result<Arc<Location>, ReelError>,
) -> Result<ManagedStack, ReelError> {
    if record.locations.len() > MAX_DEPTH || record.locations.len() != record.callers.len() {
        return Err(ReelError::Invalid("a sample's managed frames do not add up"));
    }
    let frames = record.locations.into_iter().zip(record.callers).map(|(number, caller)| {
        let anchor = match caller {
            0 => Anchor::Caller,
            1 => Anchor::Loop,
            state => Anchor::Stack(state),
        };
        Ok(ManagedFrame { location: location(number)?, anchor })
    });
    let loops = record.loops.as_chunks().0;
    Ok(ManagedStack {
        frames: frames.collect::<Result<_, ReelError>>()?,
        is_cut: record.cut,
        language: decode_language(record.language.as_deref(), languages),
        has_stale_native_stack: record.apart,
        interpreter: RuntimeAddress(record.interpreter),
        loops: [0, 1].map(|index| loops.get(index).map_or(0..0, |&[start, end]| start..end)),
        thread: record.thread.map(Into::into),
        walked: record.walked.map(|it| it.decode(&location)).transpose()?,
    })
}
