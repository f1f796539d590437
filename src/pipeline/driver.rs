//! The sans-IO driver: events go in, needs come out, and sinks are fed on the way.

use std::collections::VecDeque;
use std::sync::Arc;

use super::aggregation::Aggregation;
use super::profile::ProfileBuilder;
use super::recording::Recording;
use super::waits::Settled;
use super::{
    Accumulation, Aggregator, Answer, Change, Event, Filter, Frame, Need, PipelineError, Profile, RawSample,
    Run, Sink, SymbolizedSample, Symbolizer, TaskEvent, Time, Unwinder, UnwoundSample, ViewId, frames,
};

const OUTSIDE: PipelineError = PipelineError::Protocol("an event outside a recording");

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
        run.advance(*now);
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
        match event {
            Event::Sample(sample) if sample.futex.is_some() => return self.try_futex(sample, sink),
            Event::Sample(_) => return self.try_sample(event, false, sink),
            _ => {}
        }
        if let Some(Recording { waits, now, .. }) = &mut self.recording {
            let unreleased = waits.expire(event, *now);
            self.add_settled(unreleased, sink)?;
        }
        match event {
            Event::Start(run) => self.begin(run)?,
            Event::End(_) if !self.settle() => return Ok(false),
            _ => {}
        }
        let recording = self.recording.as_mut().ok_or(OUTSIDE)?;
        recording.now = recording.now.max(event.time().unwrap_or_default());
        if self.filter.has_ended(event.time().unwrap_or(recording.now), recording.start) {
            // Nothing is freed after the filter's end, so that memory is shown as it was at that time.
            match event {
                Event::Freed(_) | Event::Released(_) | Event::FreedAll(_) => return Ok(true),
                // This replaces the process too, but leaves its memory in use.
                Event::Task(TaskEvent { change: change @ Change::Exec(_), .. }) => *change = Change::Found,
                _ => {}
            }
        }
        match event {
            Event::View(view) => recording.declare(view, &mut self.finished)?,
            Event::Task(change) => recording.apply(change),
            Event::Lost(loss) => {
                for view in self.aggregator.views_fed_by(loss.view) {
                    let (_, lost) = recording.view(view)?;
                    *lost = lost.saturating_add(loss.samples);
                }
            }
            Event::Tick(now) => recording.expire(*now),
            Event::Looked(time) if self.filter.admits_time(*time, recording.start) => {
                self.finished.add_look()
            }
            Event::Scheduled(span) => self.finished.add_scheduling(span, &self.filter),
            Event::Warning(text) => recording.warnings.push(text.clone()),
            _ => {}
        }
        self.unwinder.observe(event);
        // Sinks hear of the end first, and can let go of memory before the profile takes it.
        let told = sink.event(event);
        self.aggregator.observe(event);
        let ended = if let Event::End(_) = event { self.end() } else { Ok(()) };
        self.symbolizer.observe(event);
        ended?;
        Ok(told.map(|()| true)?)
    }

    fn begin(&mut self, run: &Run) -> Result<(), PipelineError> {
        if self.recording.is_some() {
            return Err(PipelineError::Protocol("a start inside a recording"));
        }
        if !self.filter.begin(run) {
            return Err(PipelineError::NoTimeOfDay);
        }
        self.recording = Some(Recording::new(run.clone(), self.finished.views()));
        Ok(())
    }

    /// Adds the open recording to those that are finished, unless it does not fit them.
    fn end(&mut self) -> Result<(), PipelineError> {
        let recording = self.recording.take().ok_or(OUTSIDE)?;
        let fits = self.finished.check_overlap(&recording.tables, recording.earlier_views);
        if fits.is_ok() {
            recording.export(&*self.symbolizer, &self.aggregator, &mut self.finished);
        }
        self.aggregator.clear();
        Ok(fits?)
    }

    /// Processes the sample in `event`. If it `is_unwound`, `self.frames` are its frames already.
    fn try_sample(
        &mut self,
        event: &Event,
        is_unwound: bool,
        sink: &mut dyn Sink,
    ) -> Result<bool, PipelineError> {
        let (Event::Sample(raw), Some(recording)) = (event, &mut self.recording) else { return Err(OUTSIDE) };
        recording.now = recording.now.max(raw.time);
        if recording.view(raw.view)?.0.values.len() != raw.values.len() {
            return Err(PipelineError::Protocol("a sample whose values do not match its view"));
        }
        let Recording { processes, catalog, views, run, start, busy_threads, .. } = recording;
        let (view, frames) = (&views[raw.view.0 as usize].0, &mut self.frames);
        let name = raw.managed.as_ref().and_then(|it| it.thread.as_ref());
        let name = name.or_else(|| processes.thread_name(raw.task?));
        let of_process = raw.task.and_then(|task| processes.labels(task.pid));
        let (thread_name, process_labels) = (name.map(Arc::as_ref), of_process.map(Arc::as_ref));
        let labels = [Some(&run.labels), Some(&raw.labels), process_labels];
        if !self.filter.admits(raw, thread_name, *start)
            || !self.filter.meets_conditions(raw, thread_name, &labels)
        {
            busy_threads.add(raw, view);
            return Ok(true);
        }
        if !is_unwound && let Err(need) = frames::gather(raw, &mut *self.unwinder, processes, catalog, frames)
        {
            return Ok(self.wait_for(need));
        }
        busy_threads.add(raw, view);
        let origin = catalog.add_origin(raw.task, name, &raw.labels, of_process);
        let stack = catalog.add_stack(frames, &mut *self.symbolizer);
        let symbolized =
            SymbolizedSample { view: raw.view, origin, stack, count: raw.count, values: raw.values.clone() };
        self.aggregator.add_sample(raw, symbolized, catalog);

        let ids = (origin, stack);
        sink.sample(&UnwoundSample {
            raw,
            view,
            thread_name,
            frames,
            process_labels,
            catalog,
            processes,
            ids,
        })?;
        sink.event(event)?;
        Ok(true)
    }

    /// Settles whether a sample with a futex is of a lock, and processes the samples that it amounts to.
    fn try_futex(&mut self, raw: &mut RawSample, sink: &mut dyn Sink) -> Result<bool, PipelineError> {
        let recording = self.recording.as_mut().ok_or(OUTSIDE)?;
        recording.view(raw.view)?;
        let Recording { processes, catalog, views, waits, .. } = recording;
        let (view, space) =
            (&views[raw.view.0 as usize].0, processes.space(raw.task.unwrap_or_default().pid));
        let settled = frames::gather(raw, &mut *self.unwinder, processes, catalog, &mut self.frames)
            .and_then(|()| {
                let user_frames = self.frames.get(raw.kernel.len()..).unwrap_or_default();
                waits.settle(raw, view, user_frames, space, catalog)
            });
        match settled {
            Ok(Settled { own, of_holders }) => {
                own.map_or(Ok(true), |own| self.try_sample(&Event::Sample(own), true, sink))?;
                self.add_settled(of_holders, sink).map(|()| true)
            }
            Err(need) => Ok(self.wait_for(need)),
        }
    }

    /// Processes samples of `lock-holders`. Their stacks have been unwound before, so none of them has to wait.
    fn add_settled(&mut self, samples: Vec<RawSample>, sink: &mut dyn Sink) -> Result<(), PipelineError> {
        samples
            .into_iter()
            .try_for_each(|sample| self.try_sample(&Event::Sample(sample), false, sink).map(drop))
    }

    /// Returns `false`, as an event does that has to wait.
    fn wait_for(&mut self, need: Need) -> bool {
        self.needs.push_back(need);
        self.unwinder_waits = true;
        false
    }
}
