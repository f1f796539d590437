//! Takes all stack memory and machine code out of the events that go into a capture.
//!
//! The events replay to the same profile. They still have the names of functions and threads, paths,
//! labels, and the addresses of code.

use std::io::{self, Write};
use std::sync::Arc;

use crate::formats::reel::Encoder;
use crate::pipeline::{
    Answer, Event, ManagedStack, RawSample, Stack, UnwindTables, UnwoundSample, UnwoundStack,
};

/// The sample with its unwound stack in place of registers and memory, unless it had nothing to unwind.
pub(super) fn sample(sample: &UnwoundSample<'_>) -> Option<RawSample> {
    let UnwoundSample { raw, frames, catalog, processes, .. } = *sample;
    if matches!(raw.stack, Stack::Absent | Stack::Named(_) | Stack::Unwound(_)) {
        return None;
    }
    let space = processes.space(raw.task.unwrap_or_default().pid);
    let given = raw.kernel.len() + usize::from(raw.leaf_frame().is_some());
    let stack = Stack::Unwound(UnwoundStack::of(frames.get(given..).unwrap_or_default(), space, catalog));
    // Managed frames are in the unwound stack, so only what they say of the thread remains.
    let managed = raw.managed.as_deref().map(|it| {
        let (interpreter, thread) = (it.interpreter, it.thread.clone());
        Arc::new(ManagedStack { interpreter, thread, ..ManagedStack::new(it.language) })
    });
    Some(RawSample { stack, managed, ..raw.clone() })
}

/// Encodes an event that [`sample`] did not replace, without unwind tables and machine code.
pub(super) fn encode(event: &Event, encoder: &mut Encoder<impl Write>) -> io::Result<()> {
    match event {
        Event::Sample(RawSample { stack: Stack::Raw(_), .. }) => {
            Err(io::Error::other("a sample came without its frames; only a raw capture takes those"))
        }
        // The segments are kept, so that a debug file alone can name the frames later.
        Event::Answer(Answer::Tables(module, Some(tables))) => {
            let (arch, segments) = (tables.arch, tables.segments.clone());
            let tables = UnwindTables { arch, segments, ..UnwindTables::default() };
            encoder.encode(&Event::Answer(Answer::Tables(module.clone(), Some(Arc::new(tables)))))
        }
        Event::Answer(Answer::Code(..)) => Ok(()),
        _ => encoder.encode(event),
    }
}
