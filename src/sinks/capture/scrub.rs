//! Takes all stack memory and machine code out of the events that go into a capture.

use std::io;
use std::sync::Arc;

use crate::pipeline::{
    Answer, Event, ManagedStack, Profile, RawSample, Sink, Stack, UnwindTables, UnwoundSample, UnwoundStack,
};

/// Gives a sink events with unwound stacks in place of registers and stack memory, and with neither unwind
/// tables nor machine code. A [`Capture`](super::Capture) does this by itself.
///
/// The events replay to the same profile. They still have the names of functions and threads, paths,
/// labels, and the addresses of code.
pub struct Scrubbed<S> {
    capture: S,
    /// The stack of the sample whose event comes next.
    steps: Option<UnwoundStack>,
}

impl<S> Scrubbed<S> {
    /// A sink that feeds `capture`.
    pub fn new(capture: S) -> Self {
        Self { capture, steps: None }
    }
}

/// Managed frames are among the steps, so only what is said of the thread remains of them.
fn unwound(raw: &RawSample, steps: UnwoundStack) -> RawSample {
    let managed = raw.managed.as_deref().map(|ManagedStack { language, interpreter, thread, .. }| {
        Arc::new(ManagedStack {
            interpreter: *interpreter,
            thread: thread.clone(),
            ..ManagedStack::new(language)
        })
    });
    RawSample { stack: Stack::Unwound(steps), managed, ..raw.clone() }
}

impl<S: Sink> Sink for Scrubbed<S> {
    fn sample(
        &mut self,
        UnwoundSample { raw, frames, catalog, processes, .. }: &UnwoundSample<'_>,
    ) -> io::Result<()> {
        if matches!(raw.stack, Stack::Absent | Stack::Named(_) | Stack::Unwound(_)) {
            return Ok(());
        }
        let space = processes.space(raw.task.unwrap_or_default().pid);
        let given = raw.kernel.len() + usize::from(raw.file_call.is_some());
        self.steps = Some(UnwoundStack::of(frames.get(given..).unwrap_or_default(), space, catalog));
        Ok(())
    }

    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(raw) => match self.steps.take() {
                Some(steps) => return self.capture.event(&Event::Sample(unwound(raw, steps))),
                None if matches!(raw.stack, Stack::Raw(_)) => {
                    return Err(io::Error::other(
                        "a sample came without its frames; only a raw capture takes those",
                    ));
                }
                None => {}
            },
            // The segments are kept, so that a debug file alone can name the frames later.
            Event::Answer(Answer::Tables(module, Some(tables))) => {
                let (arch, segments) = (tables.arch, tables.segments.clone());
                let tables = UnwindTables { arch, segments, ..UnwindTables::default() };
                return self
                    .capture
                    .event(&Event::Answer(Answer::Tables(module.clone(), Some(Arc::new(tables)))));
            }
            Event::Answer(Answer::Code(..)) => return Ok(()),
            _ => {}
        }
        self.capture.event(event)
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        self.capture.profile(profile)
    }
}
