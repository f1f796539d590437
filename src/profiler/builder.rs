//! Puts a run together from any stages.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::flight_recorder::{FlightRecorder, NoNames};
use super::handle::{Handle, Shared};
use super::interim::Outcome;
use super::pipeline_thread::{Overrides, PipelineThread};
use super::queue::InputQueue;
use super::resolver_threads::ResolverThreads;
use super::sinks::Sinks;
use super::{Profiler, RunError, source_thread, threads};
use crate::host::LocalResolver;
use crate::pipeline::{
    Aggregator, Filter, LabelValue, Pipeline, Profile, Resolver, Sink, SlowCalls, Source, Sums, Symbolizer,
    Time, UnwindMethod, Unwinder, Window,
};
use crate::symbolize::NameTable;
use crate::unwind::NativeUnwinder;

/// The stages and settings of a run. Each stage has a standard that can be replaced by itself.
#[must_use]
pub struct Builder {
    source: Box<dyn Source>,
    unwinder: Box<dyn Unwinder>,
    symbolizer: Box<dyn Symbolizer>,
    aggregator: Box<dyn Aggregator>,
    resolver: Arc<dyn Resolver>,
    sinks: Vec<Box<dyn Sink>>,
    /// The places in `sinks` of the monitors.
    monitors: Vec<usize>,
    overrides: Overrides,
    filter: Filter,
    interval: Option<Duration>,
    keep_last: Option<Duration>,
}

impl Profiler {
    /// Begins to set up a run that reads `source`.
    pub fn builder(source: impl Source + 'static) -> Builder {
        Builder {
            source: Box::new(source),
            unwinder: Box::new(NativeUnwinder::default()),
            symbolizer: Box::new(NameTable::default()),
            aggregator: Box::new(Sums::default()),
            resolver: Arc::new(LocalResolver::default()),
            sinks: Vec::new(),
            monitors: Vec::new(),
            overrides: Overrides::default(),
            filter: Filter::default(),
            interval: None,
            keep_last: None,
        }
    }
}

impl Builder {
    /// Replaces [`NativeUnwinder`].
    pub fn unwinder(self, unwinder: impl Unwinder + 'static) -> Self {
        Self { unwinder: Box::new(unwinder), ..self }
    }

    /// Replaces [`NameTable`].
    pub fn symbolizer(self, symbolizer: impl Symbolizer + 'static) -> Self {
        Self { symbolizer: Box::new(symbolizer), ..self }
    }

    /// Replaces [`Sums`].
    pub fn aggregator(self, aggregator: impl Aggregator + 'static) -> Self {
        Self { aggregator: Box::new(aggregator), ..self }
    }

    /// Replaces [`LocalResolver`].
    pub fn resolver(self, resolver: impl Resolver + 'static) -> Self {
        self.shared_resolver(Arc::new(resolver))
    }

    pub(super) fn shared_resolver(self, resolver: Arc<dyn Resolver>) -> Self {
        Self { resolver, ..self }
    }

    /// Adds a sink. One that fails gets nothing more, and the others go on.
    pub fn sink(mut self, sink: impl Sink + 'static) -> Self {
        self.sinks.push(Box::new(sink));
        self
    }

    /// Adds a sink that sees each event when it happens, even with [`keep_last`](Self::keep_last).
    pub fn monitor(mut self, sink: impl Sink + 'static) -> Self {
        self.monitors.push(self.sinks.len());
        self.sink(sink)
    }

    /// Adds free text, by convention `key=value`, that the outputs carry along.
    pub fn tag(mut self, tag: &str) -> Self {
        self.overrides.tags.push(tag.into());
        self
    }

    /// Gives every sample a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.overrides.labels.insert(key.into(), LabelValue::Text(value.into()));
        self
    }

    /// Unwinds by this method, whatever a recording was made with. Of captures, only raw ones allow another.
    pub fn unwind(mut self, method: UnwindMethod) -> Self {
        self.overrides.unwind = Some(method);
        self
    }

    /// Keeps only the samples that `filter` does.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Keeps only the timed calls that took longer than `threshold`, and of other views only what happened inside
    /// those. Up to 128 MiB of events are held back until their calls have ended, so sinks get them late.
    pub fn slower_than(self, threshold: Duration) -> Self {
        Self { source: Box::new(SlowCalls::new(self.source, threshold)), ..self }
    }

    /// Cuts a live run into intervals of this length, with no gap between them; see [`Pipeline::cut`]. The
    /// sinks get a profile for each, and a snapshot or the run's result holds only the latest. A format that
    /// lists samples lists those that were taken in the interval.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    /// Makes the run a flight recorder: it keeps only this much of its latest part, so its memory does not grow
    /// with time. The sinks get that part when the run ends, and their copies at each [`Handle::write_outputs`].
    ///
    /// Views of memory also keep what was taken earlier and is still in use. Snapshots and copies are made with the
    /// standard symbolizer and aggregator, since a replaced one can serve only once.
    pub fn keep_last(self, length: Duration) -> Self {
        Self { keep_last: Some(length), ..self }
    }

    /// Starts the run on threads of its own.
    pub fn start(self) -> io::Result<Profiler> {
        let (requests, received) = mpsc::channel();
        let shared = Arc::new(Shared::new(requests, InputQueue::new(self.source.can_wait())));
        let Self { unwinder, symbolizer, aggregator, filter, .. } = self;
        let sinks = self.sinks.into_iter().enumerate();
        let (sinks, outputs) =
            sinks.partition(|(place, _)| self.keep_last.is_none() || self.monitors.contains(place));
        let (pipeline, recorder) = match self.keep_last {
            None => (Pipeline::new(unwinder, symbolizer, aggregator).filter(filter), None),
            Some(length) => {
                let recorder = FlightRecorder {
                    window: Window::new(length),
                    outputs,
                    symbolizer,
                    aggregator,
                    resolver: self.resolver.clone(),
                    filter,
                    next_forgetting: Time(0),
                };
                (Pipeline::new(unwinder, Box::new(NoNames), Box::new(Sums::default())), Some(recorder))
            }
        };
        let worker = PipelineThread {
            pipeline,
            sinks: Sinks::new(sinks, recorder, shared.clone()),
            resolvers: ResolverThreads::new(self.resolver, shared.clone()),
            overrides: self.overrides,
            replaced_unwind: None,
            shared: shared.clone(),
        };
        let for_source = shared.clone();
        let read = move || source_thread::read(self.source, self.interval, &received, &for_source.inputs);
        threads::spawn("stackreel-read", threads::STACK_BYTES, read)?;
        let pipeline =
            threads::spawn("stackreel-pipe", threads::STACK_BYTES, move || worker.run(replay_last));
        // Else the source would be read for ever.
        let pipeline = pipeline.inspect_err(|_| shared.end())?;
        Ok(Profiler { handle: Handle(shared), pipeline: Some(pipeline) })
    }

    /// Runs until the source ends.
    pub fn run(self) -> Result<Profile, RunError> {
        self.start().map_err(|error| RunError::before_any_event(error.into()))?.wait()
    }
}

/// Runs `builder` into `sinks`, each of which comes with its place in another run.
pub(super) fn replay(builder: Builder, sinks: Vec<(usize, Box<dyn Sink>)>) -> Outcome {
    let (places, sinks): (Vec<_>, _) = sinks.into_iter().unzip();
    match (Builder { sinks, ..builder }).run() {
        Ok(profile) => Outcome { profile, completed_sinks: places, causes: Vec::new() },
        Err(RunError { causes, profile, completed_sinks }) => {
            let completed_sinks = completed_sinks.iter().map(|it| places[*it]).collect();
            Outcome { profile: *profile, completed_sinks, causes }
        }
    }
}

fn replay_last(recorder: FlightRecorder) -> Outcome {
    let FlightRecorder { window, outputs, symbolizer, aggregator, resolver, filter, .. } = recorder;
    let standard = Profiler::builder(window.recording());
    drop(window);
    replay(Builder { symbolizer, aggregator, resolver, filter, ..standard }, outputs)
}
