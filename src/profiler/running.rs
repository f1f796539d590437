//! The pipeline's thread.

use std::io;
use std::sync::Arc;

use super::RunError;
use super::handle::Shared;
use super::mailbox::{Letter, Mail};
use super::reading::Request;
use super::resolving::Lanes;
use super::sinks::Sinks;
use crate::pipeline::{BoxError, Event, Labels, Pipeline, Profile, Sink, Stack, UnwindMethod};

const LACKS_TABLES: &str =
    "a capture made by frame pointers lacks the tables and names of the frames that it skipped";

#[derive(Debug, thiserror::Error)]
#[error(
    "the capture's stacks are unwound already, and cannot be unwound in another way; record with --raw-capture \
     for that"
)]
struct UnwoundAlready;

/// What the builder adds to each recording's start.
#[derive(Default)]
pub(super) struct Overrides {
    pub tags: Vec<String>,
    pub labels: Labels,
    pub unwind: Option<UnwindMethod>,
}

pub(super) struct Running {
    pub pipeline: Pipeline,
    pub sinks: Sinks,
    pub lanes: Lanes,
    pub overrides: Overrides,
    /// The method of the open recording, if another one is asked for and no sample has been unwound by that yet.
    pub replaced_unwind: Option<UnwindMethod>,
    pub shared: Arc<Shared>,
}

/// Marks the run as over, however its thread ends.
struct Ending(Arc<Shared>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Running {
    pub(super) fn run(mut self) -> Result<Profile, RunError> {
        let _ending = Ending(self.shared.clone());
        let tid = rustix::thread::gettid().as_raw_pid() as u32;
        let _ = self.shared.requests.send(Request::PipelineThread(tid));
        let read = self.read_all();
        self.shared.mailbox.close();
        let Self { pipeline, mut sinks, lanes, .. } = self;
        drop(lanes);
        let profile = pipeline.into_profile();
        let completed_sinks =
            if read.is_ok() && sinks.profile(&profile).is_ok() { sinks.working() } else { Vec::new() };
        let causes: Vec<_> = read.err().into_iter().chain(sinks.failures).collect();
        if causes.is_empty() {
            Ok(profile)
        } else {
            Err(RunError { causes, profile: Box::new(profile), completed_sinks })
        }
    }

    fn read_all(&mut self) -> Result<(), BoxError> {
        loop {
            match self.shared.mailbox.receive(true) {
                Mail::Answer(answer, warnings) => self.pipeline.answer(answer, warnings, &mut self.sinks)?,
                Mail::Letter(Letter::Events(events)) => {
                    events.into_iter().try_for_each(|it| self.handle(it))?
                }
                Mail::Letter(Letter::Snapshot(reply)) => {
                    self.await_names()?;
                    let _ = reply.send(self.pipeline.profile());
                }
                Mail::Letter(Letter::Cut) => {
                    self.await_names()?;
                    self.sinks.profile(&self.pipeline.cut())?;
                }
                Mail::Letter(Letter::Done(result)) => {
                    if let Some(now) = self.pipeline.now() {
                        self.handle(Event::End(now))?;
                    }
                    return result;
                }
            }
            self.ask()?;
        }
    }

    fn handle(&mut self, mut event: Event) -> Result<(), BoxError> {
        let mut warning = None;
        match &mut event {
            Event::Start(run) => {
                self.replaced_unwind =
                    self.overrides.unwind.is_some_and(|it| it != run.unwind).then_some(run.unwind);
                run.tags.extend_from_slice(&self.overrides.tags);
                run.labels.extend(self.overrides.labels.clone());
                run.unwind = self.overrides.unwind.unwrap_or(run.unwind);
            }
            Event::Sample(sample) if self.replaced_unwind.is_some() => match sample.stack {
                Stack::Unwound(_) => return Err(UnwoundAlready.into()),
                Stack::Raw(_) => {
                    let lacks_tables = self.replaced_unwind.take() == Some(UnwindMethod::FramePointers);
                    warning = lacks_tables.then_some(LACKS_TABLES);
                }
                _ => {}
            },
            _ => {}
        }
        for event in warning.map(|text| Event::Warning(text.into())).into_iter().chain([event]) {
            self.pipeline.handle(event, &mut self.sinks)?;
        }
        while self.pipeline.is_holding() {
            self.ask()?;
            if let Mail::Answer(answer, warnings) = self.shared.mailbox.receive(false) {
                self.pipeline.answer(answer, warnings, &mut self.sinks)?;
            }
        }
        Ok(())
    }

    /// For a profile in the midst of a run. A slow server costs it names, and the run no samples.
    fn await_names(&mut self) -> Result<(), BoxError> {
        while !self.pipeline.settle() {
            self.ask()?;
            let Some(Mail::Answer(answer, warnings)) = self.shared.mailbox.receive_in_time() else { break };
            self.pipeline.answer(answer, warnings, &mut self.sinks)?;
        }
        Ok(())
    }

    fn ask(&mut self) -> io::Result<()> {
        std::iter::from_fn(|| self.pipeline.poll_need()).try_for_each(|need| self.lanes.ask(need))
    }
}
