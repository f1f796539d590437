//! The sans-IO driver: events go in, needs come out, and sinks are fed on the way.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::aggregation::Aggregation;
use super::profile::ProfileBuilder;
use super::waits::{BusyThreads, Waits};
use super::{
    Accumulation, Aggregator, Answer, Catalog, Change, Event, Filter, Frame, MAX_DEPTH, MergeError, Need,
    Processes, Profile, RawSample, Run, RuntimeAddress, Sink, Site, Stack, SymbolizedSample, Symbolizer,
    Task, Time, Unwinder, Unwound, UnwoundSample, View, ViewId,
};

/// Why the pipeline refused an event. It goes on with the next one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// The source broke the rules of [`Event`].
    #[error("the source delivered {0}")]
    Protocol(&'static str),
    /// A recording does not fit the ones before it.
    #[error(transparent)]
    Merge(#[from] MergeError),
    /// The filter goes by the time of day, which a recording does not have.
    #[error(
        "the recording does not say at what time of day it began; give times since its start, such as 1.5s"
    )]
    NoTimeOfDay,
    /// The sink failed.
    #[error(transparent)]
    Sink(#[from] io::Error),
}

/// What lasts for one recording.
#[derive(Default)]
struct Recording {
    run: Run,
    now: Time,
    /// Each with its count of lost samples.
    views: Vec<(View, u64)>,
    /// Where in the profile each view goes, and how many views earlier recordings brought.
    tables: Vec<usize>,
    earlier_views: usize,
    /// Views are known by their place, so none can be declared after one that was refused.
    has_refused_view: bool,
    warnings: Vec<String>,
    processes: Processes,
    catalog: Catalog,
    waits: Waits,
    busy_threads: BusyThreads,
}

impl Recording {
    fn declare(&mut self, view: &View, profile: &mut ProfileBuilder) -> Result<(), PipelineError> {
        if self.has_refused_view {
            return Err(PipelineError::Protocol("a view after one that was refused"));
        }
        if view.default_value >= view.values.len() {
            return Err(PipelineError::Protocol("a view without its default value"));
        }
        self.tables.push(profile.add_view(view, self.earlier_views, &self.tables)?);
        self.views.push((view.clone(), 0));
        self.busy_threads.declare(view);
        Ok(())
    }

    fn view(&mut self, id: ViewId) -> Result<&mut (View, u64), PipelineError> {
        let view = self.views.get_mut(id.0 as usize);
        view.ok_or(PipelineError::Protocol("samples of a view that it had not declared"))
    }

    /// Adds this recording's sums to `profile`, with their names.
    fn export(&self, symbolizer: &dyn Symbolizer, aggregator: &Aggregation, profile: &mut ProfileBuilder) {
        let Self { run, catalog, tables, .. } = self;
        profile.add_run(run, self.now.0.saturating_sub(run.time.0), &self.warnings);
        self.views.iter().zip(tables).for_each(|((_, lost), table)| profile.add_lost(*table, *lost));
        profile.add_busy_threads(self.busy_threads.threads());
        let stacks = catalog.export(symbolizer, profile);
        let origin_of = |id| {
            let mut origin = catalog.origin(id);
            origin.labels.extend(run.labels.clone());
            origin
        };
        profile.files.absorb(aggregator.files.export(origin_of, &stacks));
        profile.latencies.add(&aggregator.latencies, &stacks);
        profile.add_sums(aggregator, tables, origin_of, stacks, aggregator.memory_history());
    }
}

/// Runs events through an unwinder, a symbolizer and an aggregator.
///
/// Give it each event with [`handle`](Self::handle), and each need that
/// [`poll_need`](Self::poll_need) returns its [`answer`](Self::answer). An event that needs an
/// answer is held back, with all that follow it, so the result never depends on how long answers
/// take. [`Profiler`](crate::Profiler) runs this loop for you.
pub struct Pipeline {
    unwinder: Box<dyn Unwinder>,
    symbolizer: Box<dyn Symbolizer>,
    aggregator: Aggregation,
    filter: Filter,
    recording: Option<Recording>,
    finished: ProfileBuilder,
    held: VecDeque<Event>,
    needs: VecDeque<Need>,
    unanswered: usize,
    /// Whether the first held event is a sample whose need is still unanswered.
    unwinder_waits: bool,
    frames: Vec<Frame>,
}

impl Pipeline {
    /// A pipeline of these stages.
    pub fn new(
        unwinder: Box<dyn Unwinder>,
        symbolizer: Box<dyn Symbolizer>,
        aggregator: Box<dyn Aggregator>,
    ) -> Self {
        Self {
            unwinder,
            symbolizer,
            aggregator: Aggregation::new(aggregator),
            filter: Filter::default(),
            recording: None,
            finished: ProfileBuilder::default(),
            held: VecDeque::new(),
            needs: VecDeque::new(),
            unanswered: 0,
            unwinder_waits: false,
            frames: Vec::new(),
        }
    }

    /// Keeps only the samples that `filter` does.
    #[must_use]
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Takes the source's next event.
    pub fn handle(&mut self, mut event: Event, sink: &mut dyn Sink) -> Result<(), PipelineError> {
        if !self.held.is_empty() || !self.try_event(&mut event, sink)? {
            self.held.push_back(event);
        }
        Ok(())
    }

    /// The next thing to find out.
    pub fn poll_need(&mut self) -> Option<Need> {
        let need = self.needs.pop_front().or_else(|| self.symbolizer.poll_need(false))?;
        self.unanswered += 1;
        Some(need)
    }

    /// Takes the answer to a need, with the resolver's warnings, and goes on with held events.
    /// If some of them are refused, it goes on all the same, and returns the first error.
    pub fn answer(
        &mut self,
        answer: Answer,
        warnings: Vec<String>,
        sink: &mut dyn Sink,
    ) -> Result<(), PipelineError> {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.unwinder_waits &=
            matches!(answer, Answer::Names(..) | Answer::Ranges(..)) && self.unanswered > 0;
        let answer = match (answer, &mut self.recording) {
            (Answer::LockSymbols(module, symbols), Some(recording)) => {
                recording.waits.add_symbols(module.id, symbols);
                None
            }
            (answer, _) => Some(Event::Answer(answer)),
        };
        let mut result = Ok(());
        for mut event in warnings.into_iter().map(Event::Warning).chain(answer) {
            result = result.and(self.try_event(&mut event, sink).map(drop));
        }
        while !self.unwinder_waits
            && let Some(mut event) = self.held.pop_front()
        {
            let taken = self.try_event(&mut event, sink);
            if let Ok(false) = taken {
                self.held.push_front(event);
                break;
            }
            result = result.and(taken.map(drop));
        }
        result
    }

    /// Whether events are waiting for an answer. A driver should then answer before it reads on.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether [`profile`](Self::profile) would lack nothing. If not, there are needs to answer.
    pub fn settle(&mut self) -> bool {
        self.needs.extend(std::iter::from_fn(|| self.symbolizer.poll_need(true)));
        self.needs.is_empty() && self.unanswered == 0
    }

    /// The time of the open recording's latest event, or `None` between recordings.
    pub fn now(&self) -> Option<Time> {
        self.recording.as_ref().map(|recording| recording.now)
    }

    /// The samples of `lock-holders` that are kept back in case a release comes, as they would be without one.
    pub(crate) fn unreleased(&self) -> Vec<RawSample> {
        self.recording.as_ref().map(|it| it.waits.unreleased(it.now)).unwrap_or_default()
    }

    /// The profile of all events so far, with the names that are known now.
    pub fn profile(&self) -> Profile {
        let mut profile = self.finished.clone();
        if let Some(recording) = &self.recording {
            recording.export(&*self.symbolizer, &self.aggregator, &mut profile);
        }
        profile.filtered(&self.filter)
    }

    /// As [`profile`](Self::profile), but with less copying.
    pub fn into_profile(self) -> Profile {
        if self.recording.is_some() {
            return self.profile();
        }
        drop((self.unwinder, self.symbolizer));
        self.finished.filtered(&self.filter)
    }

    /// Ends an interval: returns the [`profile`](Self::profile) so far, and begins the next with no
    /// sums but the gauges'. Whatever only ended processes needed is forgotten, so memory stays flat in a
    /// run without end, and the ids and sites of earlier samples lose their meaning.
    pub fn cut(&mut self) -> Profile {
        let profile = self.profile();
        self.finished = ProfileBuilder::default();
        let Some(recording) = &mut self.recording else { return profile };
        let Recording { run, now, views, tables, processes, catalog, .. } = recording;
        if run.wall_time != 0 {
            run.wall_time = run.wall_time.saturating_add(now.0.saturating_sub(run.time.0));
        }
        run.time = run.time.max(*now);
        tables.clear();
        for (view, lost) in views.iter_mut() {
            *lost = 0;
            tables.extend(self.finished.add_view(view, 0, tables));
        }

        let is_gauge = |ViewId(id)| {
            views.get(id as usize).is_some_and(|(view, _)| view.accumulation == Accumulation::Gauge)
        };
        let (earlier, symbolizer) = (catalog.renew(processes), &mut *self.symbolizer);
        self.aggregator.begin_interval(is_gauge, catalog, |next, ids| next.carry(&earlier, ids, symbolizer));

        let is_needed = |id| catalog.module(id).is_some();
        self.unwinder.retain(&is_needed);
        self.symbolizer.retain(&is_needed);
        recording.waits.retain(is_needed);
        recording.busy_threads.begin_interval();
        (recording.earlier_views, recording.warnings) = Default::default();
        profile
    }

    /// Processes `event`, or returns `false` if it has to wait.
    fn try_event(&mut self, event: &mut Event, sink: &mut dyn Sink) -> Result<bool, PipelineError> {
        if let Some(Recording { waits, now, .. }) = &mut self.recording
            && !matches!(event, Event::Sample(_))
        {
            let unreleased = waits.expire(event, *now);
            self.add_settled(unreleased, sink)?;
        }
        match event {
            Event::Sample(sample) if sample.futex.is_some() => return self.try_futex(sample, sink),
            Event::Start(_) if self.recording.is_some() => {
                return Err(PipelineError::Protocol("a start inside a recording"));
            }
            Event::Start(run) => {
                if !self.filter.begin(run) {
                    return Err(PipelineError::NoTimeOfDay);
                }
                let (run, earlier_views) = ((**run).clone(), self.finished.views());
                self.recording = Some(Recording { run, earlier_views, ..Recording::default() });
            }
            Event::End(_) if !self.settle() => return Ok(false),
            _ => {}
        }
        let Some(recording) = &mut self.recording else {
            return Err(PipelineError::Protocol("an event outside a recording"));
        };
        recording.now = recording.now.max(event.time().unwrap_or_default());
        if let Event::Sample(sample) = &*event {
            return self.try_sample(sample, event, sink);
        }
        // Frees after the filter's end are ignored, so that the heap is shown as it was at that time.
        if matches!(event, Event::Freed(free) | Event::Released(free) if self.filter.has_ended(free.time, recording.run.time))
        {
            return Ok(true);
        }
        if let Event::Task(change) = event {
            recording.processes.apply(change);
            recording.busy_threads.observe(change);
            change.ends_process =
                matches!(change.change, Change::Exited) && !recording.processes.is_running(change.task.pid);
        }
        let event = &*event;
        self.unwinder.observe(event);
        match event {
            Event::View(view) => {
                let declared = recording.declare(view, &mut self.finished);
                recording.has_refused_view = declared.is_err();
                declared?;
            }
            Event::Task(change) => {
                if let Change::Mapped(mapping) = &change.change {
                    recording.catalog.add_mapping(mapping);
                }
                recording.catalog.generated.apply(change);
            }
            Event::Lost(loss) => {
                for view in self.aggregator.views_fed_by(loss.view) {
                    let (_, lost) = recording.view(view)?;
                    *lost = lost.saturating_add(loss.samples);
                }
            }
            Event::Tick(now) => {
                recording.processes.expire(*now);
                let is_known = |pid| pid == Task::KERNEL.pid || recording.processes.contains(pid);
                recording.catalog.generated.retain(is_known);
            }
            Event::Looked(time) if self.filter.admits_time(*time, recording.run.time) => {
                self.finished.add_look()
            }
            Event::Scheduled(span) => self.finished.add_scheduling(span, &self.filter),
            Event::Warning(text) => recording.warnings.push(text.clone()),
            _ => {}
        }
        // Sinks hear of the end first, and can let go of memory before the profile takes it.
        let told = sink.event(event);
        self.aggregator.observe(event);
        let mut fits = Ok(());
        if let Event::End(_) = event {
            fits = self.finished.check_overlap(&recording.tables, recording.earlier_views);
            if fits.is_ok() {
                recording.export(&*self.symbolizer, &self.aggregator, &mut self.finished);
            }
            self.aggregator.clear();
            self.recording = None;
        }
        self.symbolizer.observe(event);
        fits?;
        Ok(told.map(|()| true)?)
    }

    fn try_sample(
        &mut self,
        raw: &RawSample,
        event: &Event,
        sink: &mut dyn Sink,
    ) -> Result<bool, PipelineError> {
        let Some(recording) = &mut self.recording else { return Ok(true) };
        if recording.view(raw.view)?.0.values.len() != raw.values.len() {
            return Err(PipelineError::Protocol("a sample whose values do not match its view"));
        }
        let Recording { processes, views, run, busy_threads, .. } = recording;
        let name = raw.managed.as_ref().and_then(|it| it.thread.as_ref());
        let name = name.or_else(|| processes.thread_name(raw.task?));
        let process_labels = raw.task.and_then(|task| processes.labels(task.pid));
        let (thread_name, labels) =
            (name.map(Arc::as_ref), [Some(&run.labels), Some(&raw.labels), process_labels.map(Arc::as_ref)]);
        if !self.filter.admits(raw, thread_name, run.time)
            || !self.filter.meets_conditions(raw, thread_name, &labels)
        {
            busy_threads.add(raw, &views[raw.view.0 as usize].0);
            return Ok(true);
        }
        let (name, process_labels) = (name.cloned(), process_labels.cloned());
        if !self.unwind(raw) {
            return Ok(false);
        }
        let Some(Recording { processes, catalog, views, busy_threads, .. }) = &mut self.recording else {
            return Ok(true);
        };
        busy_threads.add(raw, &views[raw.view.0 as usize].0);
        let (frames, name, process_labels) = (&self.frames, name.as_ref(), process_labels.as_ref());
        let thread_name = name.map(Arc::as_ref);
        let symbolized = SymbolizedSample {
            view: raw.view,
            origin: catalog.add_origin(raw.task, name, &raw.labels, process_labels),
            stack: catalog.add_stack(frames, &mut *self.symbolizer),
            count: raw.count,
            values: raw.values.clone(),
        };
        let ids = (symbolized.origin, symbolized.stack);
        self.aggregator.add_sample(raw, symbolized, catalog);

        let view = &views[raw.view.0 as usize].0;
        let process_labels = process_labels.map(Arc::as_ref);
        let sample =
            UnwoundSample { raw, view, thread_name, frames, process_labels, catalog, processes, ids };
        sink.sample(&sample)?;
        sink.event(event)?;
        Ok(true)
    }

    /// Settles whether a sample with a futex is of a lock, and processes the samples that it amounts to.
    fn try_futex(&mut self, raw: &mut RawSample, sink: &mut dyn Sink) -> Result<bool, PipelineError> {
        if !self.unwind(raw) {
            return Ok(false);
        }
        let Some(recording) = &mut self.recording else { return Ok(true) };
        recording.view(raw.view)?;
        let Recording { processes, catalog, views, waits, .. } = recording;
        let (view, space) =
            (&views[raw.view.0 as usize].0, processes.space(raw.task.unwrap_or_default().pid));
        let frames = self.frames.get(raw.kernel.len()..).unwrap_or_default();
        match waits.settle(raw, view, frames, space, catalog) {
            Ok(samples) => self.add_settled(samples, sink).map(|()| true),
            Err(need) => {
                self.wait_for(need);
                Ok(false)
            }
        }
    }

    /// These samples have been unwound before, so none of them has to wait.
    fn add_settled(&mut self, samples: Vec<RawSample>, sink: &mut dyn Sink) -> Result<(), PipelineError> {
        samples.into_iter().try_for_each(|sample| self.try_event(&mut Event::Sample(sample), sink).map(drop))
    }

    fn wait_for(&mut self, need: Need) {
        self.needs.push_back(need);
        self.unwinder_waits = true;
    }

    /// Puts the sample's frames into `self.frames`, or returns `false` if it has to wait.
    fn unwind(&mut self, raw: &RawSample) -> bool {
        let Some(Recording { processes, catalog, .. }) = &mut self.recording else { return true };
        let (frames, pid) = (&mut self.frames, raw.task.unwrap_or_default().pid);
        let (space, kernel) = (processes.space(pid), processes.space(Task::KERNEL.pid));
        frames.clear();
        frames.extend(raw.kernel.iter().zip(0..).map(|(&address, depth)| {
            let inside_call = address.0.wrapping_sub(u64::from(depth > 0));
            Frame::new(address, catalog.kernel_site(RuntimeAddress(inside_call), raw.time, kernel))
        }));
        let mut unwound = match &raw.stack {
            Stack::Absent => Unwound::Whole,
            Stack::Unwound(stack) => stack.append_frames(space, catalog, frames),
            Stack::Named(given) => {
                let sites = given.iter().map(|location| catalog.add_given(location));
                frames.extend(sites.map(|site| Frame::new(RuntimeAddress(0), site)));
                Unwound::Whole
            }
            _ => self.unwinder.unwind_sample(raw, space, frames),
        };
        if let Some(managed) = raw.managed.as_ref().filter(|_| !matches!(unwound, Unwound::Waiting(_))) {
            catalog.interpreters.extend(space.find(managed.interpreter).map(|it| it.module.id));
            let native = (raw.kernel.len(), matches!(unwound, Unwound::Truncated));
            let is_cut = managed.merge(frames, native, |location| catalog.add_given(location));
            unwound = if is_cut { Unwound::Truncated } else { unwound };
        }
        if let Some(leaf) = raw.leaf_frame() {
            frames.insert(raw.kernel.len(), Frame::new(RuntimeAddress(0), catalog.add_call(leaf)));
        }
        match unwound {
            Unwound::Waiting(need) => {
                self.wait_for(need);
                return false;
            }
            Unwound::Whole if frames.len() <= MAX_DEPTH => {}
            Unwound::Whole | Unwound::Truncated => {
                frames.truncate(MAX_DEPTH);
                frames.push(Frame::new(RuntimeAddress(0), Site::Truncated));
            }
        }

        // A return address outside every mapping may be any word of the stack, such as part of a key.
        let callers = frames.iter_mut().skip(raw.kernel.len() + usize::from(raw.leaf_frame().is_some()) + 1);
        callers.filter(|it| it.site == Site::Unknown).for_each(|it| it.address = RuntimeAddress(0));
        catalog.place_generated(pid, raw.time, space, frames);
        true
    }
}
