//! Takes all memory and machine code out of what a capture is given.

use std::io;
use std::sync::Arc;

use crate::pipeline::{
    Answer, Event, Interpreted, Processes, Profile, RawSample, Sink, Stack, Steps, UnwindTables,
    UnwoundSample,
};

/// Gives a [`Capture`](super::Capture), or a [`FileSink`](crate::sinks::FileSink) of one, unwound
/// stacks in place of registers and stack memory, and neither unwind tables nor machine code.
///
/// The capture replays to the same profile. It still has the names of functions and threads, paths,
/// labels, and the addresses of code.
pub struct Scrubbed<S> {
    capture: S,
    processes: Processes,
    /// The stack of the sample whose event comes next.
    steps: Option<Steps>,
}

impl<S: Sink> Scrubbed<S> {
    /// A sink that feeds `capture`.
    pub fn new(capture: S) -> Self {
        Self { capture, processes: Processes::default(), steps: None }
    }
}

/// Python's frames are among the steps, so only what is said of the thread remains.
fn without_frames(interpreted: &Arc<Interpreted>) -> Arc<Interpreted> {
    let Interpreted { interpreter, thread, .. } = &**interpreted;
    Arc::new(Interpreted { interpreter: *interpreter, thread: thread.clone(), ..Interpreted::default() })
}

impl<S: Sink> Sink for Scrubbed<S> {
    fn sample(&mut self, UnwoundSample { raw, frames, catalog, .. }: &UnwoundSample<'_>) -> io::Result<()> {
        let space = self.processes.space(raw.task.unwrap_or_default().pid);
        let given = raw.kernel.len() + usize::from(raw.file_call.is_some());
        self.steps = Some(Steps::of(frames.get(given..).unwrap_or_default(), space, catalog));
        Ok(())
    }

    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Start(_) => self.processes = Processes::default(),
            Event::Task(change) => self.processes.apply(change),
            Event::Tick(now) => self.processes.expire(*now),
            Event::Sample(raw) if !matches!(raw.stack, Stack::Absent | Stack::Named(_)) => {
                let steps =
                    self.steps.take().ok_or_else(|| io::Error::other("a sample came without its frames"))?;
                let interpreted = raw.interpreted.as_ref().map(without_frames);
                let sample = RawSample { stack: Stack::Unwound(steps), interpreted, ..raw.clone() };
                return self.capture.event(&Event::Sample(sample));
            }
            // With the segments, a debug file alone can name the frames later.
            Event::Answer(Answer::Tables(module, Some(tables))) => {
                let tables = UnwindTables { segments: tables.segments.clone(), ..UnwindTables::default() };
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
