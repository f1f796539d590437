//! The pipeline's thread: it feeds the pipeline its inputs, and hands its needs to the resolver's threads.

use std::io;
use std::sync::Arc;

use super::RunError;
use super::flight_recorder::FlightRecorder;
use super::handle::Shared;
use super::interim::{Interim, InterimData, InterimRequest, Outcome};
use super::queue::Input;
use super::resolver_threads::ResolverThreads;
use super::sinks::Sinks;
use super::source_thread::Request;
use crate::pipeline::{BoxError, Event, Labels, Pipeline, Profile, Sink, Stack, UnwindMethod};

const LACKS_TABLES: &str =
    "a capture made by frame pointers lacks the tables and names of the frames that it skipped";

const UNWOUND_ALREADY: &str = "the capture's stacks are unwound already, and cannot be unwound in another way; \
                               record with --raw-capture for that";

/// What the builder adds to each recording's start.
#[derive(Default)]
pub(super) struct Overrides {
    pub tags: Vec<String>,
    pub labels: Labels,
    pub unwind: Option<UnwindMethod>,
}

pub(super) struct PipelineThread {
    pub pipeline: Pipeline,
    pub sinks: Sinks,
    pub resolvers: ResolverThreads,
    pub overrides: Overrides,
    /// The method of the open recording, if another one is asked for and no sample has been unwound by that yet.
    pub replaced_unwind: Option<UnwindMethod>,
    pub shared: Arc<Shared>,
}

/// Marks the run as over, however its thread ends.
struct EndGuard(Arc<Shared>);

impl Drop for EndGuard {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl PipelineThread {
    /// `replay_last` writes what a flight recorder holds in the end.
    pub(super) fn run(mut self, replay_last: fn(FlightRecorder) -> Outcome) -> Result<Profile, RunError> {
        let _guard = EndGuard(self.shared.clone());
        let tid = rustix::thread::gettid().as_raw_pid() as u32;
        let _ = self.shared.requests.send(Request::PipelineThread(tid));
        let read = self.read_all();
        self.shared.inputs.close();
        let Self { pipeline, mut sinks, resolvers, .. } = self;
        drop(resolvers);
        let Outcome { profile, mut completed_sinks, causes: failures } = match sinks.recorder.take() {
            Some(mut recorder) => {
                drop(pipeline);
                recorder.outputs.retain(|_| read.is_ok());
                replay_last(recorder)
            }
            None => {
                Outcome { profile: pipeline.into_profile(), completed_sinks: Vec::new(), causes: Vec::new() }
            }
        };
        if read.is_ok() && sinks.profile(&profile).is_ok() {
            completed_sinks.extend(sinks.working());
            completed_sinks.sort_unstable();
        }
        let causes: Vec<_> = read.err().into_iter().chain(sinks.failures).chain(failures).collect();
        if causes.is_empty() {
            Ok(profile)
        } else {
            Err(RunError { causes, profile: Box::new(profile), completed_sinks })
        }
    }

    fn read_all(&mut self) -> Result<(), BoxError> {
        loop {
            match self.shared.inputs.receive(true) {
                Input::Answer(answer, warnings) => self.pipeline.answer(answer, warnings, &mut self.sinks)?,
                Input::Events(events) => {
                    events.into_iter().try_for_each(|it| self.handle(it))?;
                    let recorder = self.sinks.recorder.as_mut().zip(self.pipeline.now());
                    if recorder.is_some_and(|(recorder, now)| recorder.forget_ended(now)) {
                        self.pipeline.cut();
                    }
                }
                Input::Interim(InterimRequest { wants_copies, reply }) => {
                    drop(reply.send(self.interim(wants_copies)?))
                }
                Input::Cut => {
                    self.await_names()?;
                    self.sinks.profile(&self.pipeline.cut())?;
                }
                Input::Done(result) => {
                    if let Some(now) = self.pipeline.now() {
                        self.handle(Event::End(now))?;
                    }
                    return result;
                }
            }
            self.ask()?;
        }
    }

    fn interim(&mut self, wants_copies: bool) -> Result<Interim, BoxError> {
        self.await_names()?;
        let copies = if wants_copies { self.sinks.numbered_copies() } else { Default::default() };
        let data = match &self.sinks.recorder {
            Some(recorder) => InterimData::Kept {
                recording: Box::new(recorder.window.recording().ending_with(self.pipeline.unreleased())),
                filter: Box::new(recorder.filter.clone()),
                resolver: recorder.resolver.clone(),
            },
            None => {
                InterimData::Summed { profile: Box::new(self.pipeline.profile()), now: self.pipeline.now() }
            }
        };
        Ok(Interim { data, copies })
    }

    fn handle(&mut self, mut event: Event) -> Result<(), BoxError> {
        match &mut event {
            Event::Start(run) => {
                self.replaced_unwind =
                    self.overrides.unwind.is_some_and(|it| it != run.unwind).then_some(run.unwind);
                run.tags.extend_from_slice(&self.overrides.tags);
                run.labels.extend(self.overrides.labels.clone());
                run.unwind = self.overrides.unwind.unwrap_or(run.unwind);
            }
            Event::Sample(sample) if self.replaced_unwind.is_some() => {
                if matches!(sample.stack, Stack::Unwound(_)) {
                    return Err(UNWOUND_ALREADY.into());
                }
                let recorded = self.replaced_unwind.take_if(|_| matches!(sample.stack, Stack::Raw(_)));
                if recorded == Some(UnwindMethod::FramePointers) {
                    self.pipeline.handle(Event::Warning(LACKS_TABLES.into()), &mut self.sinks)?;
                }
            }
            _ => {}
        }
        self.pipeline.handle(event, &mut self.sinks)?;
        while self.pipeline.is_holding() {
            self.ask()?;
            if let Input::Answer(answer, warnings) = self.shared.inputs.receive(false) {
                self.pipeline.answer(answer, warnings, &mut self.sinks)?;
            }
        }
        Ok(())
    }

    /// Waits for the names of a snapshot or an interval, but not so long that the source would lose samples.
    fn await_names(&mut self) -> Result<(), BoxError> {
        while !self.pipeline.settle() {
            self.ask()?;
            let Some(Input::Answer(answer, warnings)) = self.shared.inputs.receive_in_time() else { break };
            self.pipeline.answer(answer, warnings, &mut self.sinks)?;
        }
        Ok(())
    }

    fn ask(&mut self) -> io::Result<()> {
        std::iter::from_fn(|| self.pipeline.poll_need()).try_for_each(|need| self.resolvers.ask(need))
    }
}
