//! The sampler of other processes' heaps: the preloaded library where it is, and uprobes elsewhere.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::budget::ProbeBudget;
use super::library::Preload;
use super::placement::{FORWARDING_WAIT_NANOSECONDS, ProbePlacer};
use super::record::{pid_of, weigh, weigh_collected};
use super::recorded::{Binding, RecordedSampler};
use super::recorded_frames::RecordedFrames;
use super::uprobes::{CATEGORY_BLOCK, CATEGORY_FRAMES, CATEGORY_FREE, HeapTracer, TEMPORARY};
use super::{DENSE_INTERVAL, Settings, report_losses};
use crate::pipeline::{Change, Event, Free, Language, Processes, RawSample, Stack, Task, Time, ViewId};
use crate::sources::live::ebpf::assemble::split;
use crate::sources::live::ebpf::object::Record;
use crate::sources::live::runtimes::RuntimeTable;
use crate::sources::live::sampling::{LiveError, Report, Reports, Sampler, Setup, Start};
use crate::sources::live::uprobes::{PlacerThread, returns};

/// An interpreter's frames are read just before their block is recorded, so unclaimed ones are dropped after this.
const FRAMES_LAST_NANOSECONDS: u64 = 10_000_000_000;

const BUDGET_INTERVAL: Duration = Duration::from_millis(40);

pub(super) struct ProbedSampler {
    recorded: Option<RecordedSampler>,
    tracer: Option<HeapTracer>,
    placer: PlacerThread<ProbePlacer>,
    warnings: Receiver<String>,
    view: ViewId,
    interval: u64,
    runtimes: RuntimeTable,
    /// The generation of `runtimes` up to which processes with managed frames have been passed on.
    generation: u64,
    /// The language of the latest process that was found to have managed frames.
    language: &'static Language,
    /// What the library has recorded, until the frames that were read for it are sure to have come.
    waiting: Reports,
    frames: FxHashMap<u64, RawSample>,
    /// What the probes have sampled, until it is known whether the library has counted it too.
    probed: Vec<RawSample>,
    /// The processes whose own `malloc` forwards its calls to the library, and when that was found.
    forwarding: FxHashMap<u32, Time>,
    /// What the placer is still to be told, each when the events before it have come.
    bindings: VecDeque<(Time, u32, Binding)>,
    /// When the placer was last asked to place postponed probes.
    reminded: Time,
    /// With a budget: when the placer is to check it next, and the answer to the latest check.
    budget_check: Option<(Time, Receiver<Vec<u64>>)>,
}

impl ProbedSampler {
    pub(super) fn open(
        setup: &Setup<'_>,
        preload: Option<Arc<Preload>>,
        view: ViewId,
        settings: &Settings,
    ) -> Result<Self, LiveError> {
        let (interval, budget) = (settings.interval(), settings.uprobe_overhead.map(ProbeBudget::new));
        let has_budget = budget.is_some() && setup.kernel.is_some();
        let opened = setup.kernel.map(|_| HeapTracer::open(setup.plan, interval, interval < DENSE_INTERVAL));
        let (tracer, prober) = opened.transpose().map_err(LiveError::Ebpf)?.unzip();
        let recorded = preload.as_ref().map(|it| RecordedSampler::new(it.buffer.clone(), view, interval));
        let mut recorded = recorded.map(|recorded| match setup.plan.scope.pids() {
            [pid] if setup.polls_proc => recorded.polling(*pid, None),
            _ => recorded,
        });
        if let Some(recorded) = &mut recorded {
            recorded.bindings = Some(Vec::new());
            recorded.frames = tracer.is_none().then(|| RecordedFrames::new(setup.plan.runtimes.clone()));
        }
        let (sent, warnings) = mpsc::channel();
        let placer = ProbePlacer::new(prober, preload, &setup.plan.scope.processes(), budget, sent);
        if tracer.is_none() && placer.needs_probes() {
            return Err(LiveError::needs_ebpf(LiveError::ATTACHED_HEAP));
        }
        Ok(Self {
            recorded,
            tracer,
            placer: PlacerThread::spawn(placer).map_err(LiveError::Heap)?,
            warnings,
            view,
            interval,
            runtimes: setup.plan.runtimes.clone(),
            generation: 0,
            language: Language::OTHER,
            waiting: Reports::new(),
            frames: FxHashMap::default(),
            probed: Vec::new(),
            forwarding: FxHashMap::default(),
            bindings: VecDeque::new(),
            reminded: Time(0),
            budget_check: has_budget.then(|| (Time(0), mpsc::channel().1)),
        })
    }

    /// A block whose free cannot be seen any more counts as freed, since it would else show as a leak.
    fn check_budget(&mut self, now: Time, reports: &mut Reports) {
        let Some((_, answer)) = self.budget_check.as_ref().filter(|(due, _)| *due <= now) else { return };
        let blocks = answer.try_recv();
        if blocks == Err(mpsc::TryRecvError::Empty) {
            return;
        }
        let frees =
            blocks.into_iter().flatten().map(|block| Event::Freed(Free::new(now, pid_of(block), block)));
        reports.extend(frees.map(|free| (now, Report::Event(free))));
        let (sender, answer) = mpsc::channel();
        self.budget_check = Some((now.after(BUDGET_INTERVAL), answer));
        self.placer.ask(move |placer| drop(sender.send(placer.keep_to_budget())));
    }

    fn tell_bindings(&mut self, until: Time) {
        while let Some((_, pid, binding)) = self.bindings.pop_front_if(|(time, ..)| *time <= until) {
            self.placer.ask(move |placer| placer.bind(pid, binding));
        }
    }

    /// Takes what the library has found out about how processes call their allocators.
    fn take_bindings(&mut self) {
        let found = self.recorded.iter_mut().flat_map(|it| &mut it.bindings).flat_map(|it| it.drain(..));
        for (time, pid, binding) in found {
            self.forwarding.extend((binding == Binding::Forwards).then_some((pid, time)));
            self.bindings.push_back((time, pid, binding));
        }
    }

    /// Drains the probes' ring, and returns the time before which nothing more will come; `None` without probes.
    fn drain_probes(&mut self, now: Time, reports: &mut Reports) -> Option<Time> {
        let tracer = self.tracer.as_mut()?;
        let complete = tracer.object.drain(now, |record| match record {
            Record::Own(_, bytes) => {
                let Some(([_, time, block], _)) = split::<[u64; 3]>(bytes) else { return };
                let (block, is_temporary) = (block & !TEMPORARY, block & TEMPORARY != 0);
                let free = Free { time: Time(time), pid: pid_of(block), block, is_temporary };
                reports.push((Time(time), Report::Event(Event::Freed(free))));
            }
            Record::Sample(taken) if taken.category == CATEGORY_FRAMES => {
                self.frames.insert(taken.payload[0], taken.into_sample(self.view, &[]));
            }
            // It is of a collected heap, and so of no block.
            Record::Sample(taken) if taken.payload[0] == 0 => {
                let [_, bytes, size, ..] = taken.payload;
                let sample = taken.into_sample(self.view, &weigh_collected(bytes, size, self.interval));
                reports.push((sample.time, Report::Sample(sample)));
            }
            Record::Sample(taken) => {
                let [block, size, is_at_ret, ..] = taken.payload;
                let mut sample = taken.into_sample(self.view, &weigh(size, self.interval, block));
                if let Stack::Raw(snapshot) = &mut sample.stack {
                    if is_at_ret != 0 {
                        returns::step_out(snapshot);
                    }
                    snapshot.is_after_call = true;
                }
                self.probed.push(RawSample { block: Some(block), ..sample });
            }
        });
        let lost = [CATEGORY_BLOCK, CATEGORY_FREE].map(|it| tracer.object.lost.take(it));
        report_losses(lost, complete, self.view, reports);
        if tracer.object.lost.take(CATEGORY_FRAMES) > 0 {
            let name = self.language.name();
            let text = format!(
                "allocations came faster than {name}'s frames could be read, so some stacks lack them"
            );
            reports.push((complete, Report::Warning(text)));
        }
        Some(complete)
    }

    /// Drains the probes, and gives the library's samples the managed frames that a probe read for them.
    /// The library's buffer has been read up to `recorded`.
    fn join(&mut self, now: Time, recorded: Time, reports: &mut Reports) -> Time {
        self.take_bindings();
        let Some(complete) = self.drain_probes(now, reports) else {
            reports.append(&mut self.waiting);
            return now;
        };
        let is_counted_once =
            |it: &RawSample| !self.forwarding.contains_key(&it.task.unwrap_or_default().pid);
        let settled = self.probed.extract_if(.., |it| it.time <= recorded).filter(is_counted_once);
        reports.extend(settled.map(|sample| (sample.time, Report::Sample(sample))));
        for (time, mut report) in self.waiting.extract_if(.., |(time, _)| *time <= complete) {
            if let Report::Untrusted(sample) = &mut report
                && let Some(read) = sample.block.and_then(|block| self.frames.remove(&block))
            {
                (sample.managed, sample.labels) = (read.managed, read.labels);
            }
            reports.push((time, report));
        }
        complete
    }
}

impl Sampler for ProbedSampler {
    fn start(&mut self, start: Start<'_>) -> io::Result<()> {
        self.recorded.iter_mut().try_for_each(|it| it.start(start))?;
        self.tracer.iter_mut().try_for_each(|it| it.set_sampling(true))
    }

    fn stop(&mut self) {
        self.recorded.iter_mut().for_each(Sampler::stop);
        self.tracer.iter_mut().for_each(|it| drop(it.set_sampling(false)));
    }

    fn flush(&mut self) {
        self.recorded.iter_mut().for_each(Sampler::flush);
    }

    fn has_backlog(&mut self) -> bool {
        self.recorded.as_mut().is_some_and(Sampler::has_backlog)
    }

    fn observe(&mut self, events: &[Event], targets: &Processes) {
        let mut ended = Vec::new();
        for event in events {
            if !self.bindings.is_empty() {
                self.tell_bindings(event.time().unwrap_or_default());
            }
            let Event::Task(event) = event else { continue };
            let Task { pid, tid } = event.task;
            let (begins_or_ends, concerns_probes) = match event.change {
                Change::Exec(_) => (true, true),
                Change::Mapped(_) => (false, true),
                Change::BornOf(_) if event.change.is_fork(event.task) => (true, true),
                Change::Exited => (!targets.is_running(pid), pid == tid),
                _ => continue,
            };
            if begins_or_ends && self.forwarding.get(&pid).is_some_and(|found| *found < event.time) {
                self.forwarding.remove(&pid);
            }
            ended.extend((begins_or_ends && matches!(event.change, Change::Exited)).then_some(pid));
            if let Some(event) = concerns_probes.then(|| event.clone()) {
                let is_runtime = matches!(&event.change, Change::Mapped(it) if self.runtimes.is_runtime(it));
                self.placer.ask(move |placer| placer.change(event, is_runtime));
            }
        }
        ended.into_iter().for_each(|pid| self.placer.ask(move |placer| placer.end(pid)));
        for (pid, language) in self.runtimes.managed_since(&mut self.generation) {
            self.language = language;
            self.placer.ask(move |it| it.set_language(pid, language));
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.tracer.iter().map(|it| it.object.as_fd()).collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.recorded.as_ref()?.deadline()
    }

    fn drain(&mut self, now: Time, targets: &Processes, reports: &mut Reports) -> Time {
        let recorded = self.recorded.as_mut().map_or(now, |it| it.drain(now, targets, &mut self.waiting));
        let complete = self.join(now, recorded, reports).min(recorded);
        if self.recorded.is_some() && complete.0 > self.reminded.0 + FORWARDING_WAIT_NANOSECONDS {
            let earlier = std::mem::replace(&mut self.reminded, complete);
            self.tell_bindings(earlier);
            self.placer.ask(move |placer| placer.place_overdue(earlier));
        }
        self.check_budget(now, reports);
        self.frames.retain(|_, read| read.time.0 + FRAMES_LAST_NANOSECONDS > complete.0);
        reports.extend(self.warnings.try_iter().map(|text| (complete, Report::Warning(text))));
        complete
    }

    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        self.recorded.iter_mut().for_each(|it| it.finish(end, targets, &mut self.waiting));
        self.join(end, end, reports);
        self.tell_bindings(end);
        reports.append(&mut self.waiting);
        self.placer.call(move |placer| placer.finish(end));
        reports.extend(self.warnings.try_iter().map(|text| (end, Report::Warning(text))));
    }
}
