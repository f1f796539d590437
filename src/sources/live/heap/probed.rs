//! The sampler of other processes' heaps: the preloaded library where it is, and uprobes elsewhere.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use rustc_hash::FxHashMap;

use super::library::Preload;
use super::placement::{FORWARDING_WAIT_NANOSECONDS, ProbePlacer};
use super::record::{pid_of, weigh};
use super::recorded::{Binding, RecordedSampler};
use super::uprobes::{HeapTracer, ProbeEvent};
use super::{DENSE_INTERVAL, Losses, warning};
use crate::pipeline::{Change, Event, Free, Processes, RawSample, Task, Time, ViewId};
use crate::sources::live::runtimes::RuntimeTable;
use crate::sources::live::sampling::{LiveError, Report, Reports, Sampler, Setup, SideRings};

/// Probes that wait to be removed hold descriptors. Past this many they go before new ones are placed.
const MAX_UNNEEDED_PROBES: usize = 512;
/// An interpreter's frames are read just before their block is recorded, so unclaimed ones are dropped after this.
const FRAMES_LAST_NANOSECONDS: u64 = 10_000_000_000;

const LOST_FRAMES: &str =
    "allocations came faster than Python's frames could be read, so some stacks lack them";

type Job = Box<dyn FnOnce(&mut ProbePlacer) + Send>;

pub(super) struct ProbedSampler {
    recorded: Option<RecordedSampler>,
    tracer: Option<HeapTracer>,
    jobs: Sender<Job>,
    warnings: Receiver<String>,
    view: ViewId,
    interval: u64,
    runtimes: RuntimeTable,
    /// The generation of `runtimes` up to which processes with managed frames have been passed on.
    generation: u64,
    losses: Losses,
    has_lost_frames: bool,
    /// What the library has recorded, until the frames that were read for it are sure to have come.
    waiting: Reports,
    frames: FxHashMap<u64, RawSample>,
    /// What the probes have sampled, until it is known whether the library has counted it too.
    probed: Reports,
    /// The processes whose own `malloc` forwards its calls to the library, and when that was found.
    forwarding: FxHashMap<u32, Time>,
    /// What the placer is still to be told, each when the events before it have come.
    bindings: VecDeque<(Time, u32, Binding)>,
    /// When the placer was last asked to place postponed probes.
    reminded: Time,
}

/// Does the jobs, and between them removes unneeded probes. The rest go when the sampler does.
fn work(mut placer: ProbePlacer, jobs: &Receiver<Job>) {
    loop {
        let urgent = (placer.unneeded.len() <= MAX_UNNEEDED_PROBES).then(|| jobs.try_recv().ok()).flatten();
        if urgent.is_none() && placer.unneeded.pop().is_some() {
            continue;
        }
        match urgent.or_else(|| jobs.recv().ok()) {
            Some(job) => job(&mut placer),
            None => return,
        }
    }
}

impl ProbedSampler {
    pub(super) fn open(
        setup: &Setup<'_>,
        preload: Option<Arc<Preload>>,
        view: ViewId,
        interval: u64,
    ) -> Result<Self, LiveError> {
        let opened = setup.kernel.map(|_| HeapTracer::open(setup.plan, interval, interval < DENSE_INTERVAL));
        let (tracer, prober) = opened.transpose().map_err(LiveError::Ebpf)?.unzip();
        let recorded = preload.as_ref().map(|it| RecordedSampler::new(it.buffer.clone(), view, interval));
        let mut recorded = recorded.map(|recorded| match setup.plan.scope.pids() {
            [pid] if setup.polls_proc => recorded.polling(*pid, None),
            _ => recorded,
        });
        recorded.iter_mut().for_each(|it| it.bindings = Some(Vec::new()));
        let ((jobs, received), (sent, warnings)) = (mpsc::channel(), mpsc::channel());
        let placer = ProbePlacer::new(prober, preload, &setup.plan.scope.processes(), sent);
        if tracer.is_none() && placer.needs_probes() {
            return Err(LiveError::needs_ebpf("profiling the heap of a running program"));
        }
        let thread = thread::Builder::new().name("stackreel-probe".into());
        thread.spawn(move || work(placer, &received)).map_err(LiveError::Heap)?;
        Ok(Self {
            recorded,
            tracer,
            jobs,
            warnings,
            view,
            interval,
            runtimes: setup.plan.runtimes.clone(),
            generation: 0,
            losses: Losses::default(),
            has_lost_frames: false,
            waiting: Reports::new(),
            frames: FxHashMap::default(),
            probed: Reports::new(),
            forwarding: FxHashMap::default(),
            bindings: VecDeque::new(),
            reminded: Time(0),
        })
    }

    fn ask(&self, job: impl FnOnce(&mut ProbePlacer) + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }

    fn tell_bindings(&mut self, until: Time) {
        while let Some((_, pid, binding)) = self.bindings.pop_front_if(|(time, ..)| *time <= until) {
            self.ask(move |placer| placer.bind(pid, binding));
        }
    }

    /// Drains the probes, and hands on what the library recorded before they are complete. That has
    /// been read up to `recorded`.
    fn join(&mut self, now: Time, recorded: Time, reports: &mut Reports) -> Time {
        for found @ (time, pid, binding) in
            self.recorded.iter_mut().flat_map(|it| &mut it.bindings).flat_map(|it| it.drain(..))
        {
            self.forwarding.extend((binding == Binding::Forwards).then_some((pid, time)));
            self.bindings.push_back(found);
        }
        let Some(tracer) = &mut self.tracer else {
            reports.append(&mut self.waiting);
            return now;
        };
        let complete = tracer.drain(now, self.view, |seen| match seen {
            ProbeEvent::Allocated { block, size, sample } => {
                let values = weigh(size, self.interval, block)[..].into();
                self.probed
                    .push((sample.time, Report::Sample(RawSample { values, block: Some(block), ..sample })));
            }
            ProbeEvent::Freed { block, time } => {
                reports.push((time, Report::Event(Event::Freed(Free::new(time, pid_of(block), block)))));
            }
            ProbeEvent::Frames { block, sample } => drop(self.frames.insert(block, sample)),
        });
        let is_counted_twice = |report: &Report| matches!(report, Report::Sample(it) if it.task.is_some_and(|task| self.forwarding.contains_key(&task.pid)));
        let settled = self.probed.extract_if(.., |(time, _)| *time <= recorded);
        reports.extend(settled.filter(|(_, report)| !is_counted_twice(report)));
        let [blocks, frees, frames] = tracer.lost();
        self.losses.report([blocks, frees], complete, self.view, reports);
        if frames > 0 && !std::mem::replace(&mut self.has_lost_frames, true) {
            reports.push(warning(complete, LOST_FRAMES));
        }
        for (time, mut report) in self.waiting.extract_if(.., |(time, _)| *time <= complete) {
            if let Report::Claimed(sample) = &mut report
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
    fn start(&mut self, period: u64, threads: &[Task], side_band: &dyn SideRings) -> io::Result<()> {
        self.recorded.iter_mut().try_for_each(|it| it.start(period, threads, side_band))?;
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
            let begins_or_ends = match event.change {
                Change::Exec(_) => true,
                Change::BornOf(parent) => parent.pid != pid,
                Change::Exited => !targets.is_running(pid),
                _ => false,
            };
            if begins_or_ends && self.forwarding.get(&pid).is_some_and(|found| *found < event.time) {
                self.forwarding.remove(&pid);
            }
            let matters = match &event.change {
                Change::Exec(_) | Change::Mapped(_) => true,
                Change::BornOf(parent) => parent.pid != pid,
                Change::Exited => {
                    ended.extend((!targets.is_running(pid)).then_some(pid));
                    pid == tid
                }
                _ => false,
            };
            if let Some(event) = matters.then(|| event.clone()) {
                self.ask(|placer| placer.change(event));
            }
        }
        ended.into_iter().for_each(|pid| self.ask(move |placer| placer.end(pid)));
        for pid in self.runtimes.managed_since(&mut self.generation) {
            self.ask(move |it| it.interpret(pid));
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.tracer.iter().map(AsFd::as_fd).collect()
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
            self.ask(move |placer| placer.place_overdue(earlier));
        }
        self.frames.retain(|_, read| read.time.0 + FRAMES_LAST_NANOSECONDS > complete.0);
        reports.extend(self.warnings.try_iter().map(|text| warning(complete, &text)));
        complete
    }

    fn finish(&mut self, end: Time, targets: &Processes, reports: &mut Reports) {
        self.recorded.iter_mut().for_each(|it| it.finish(end, targets, &mut self.waiting));
        self.join(end, end, reports);
        self.tell_bindings(end);
        reports.append(&mut self.waiting);
        let (done, is_done) = mpsc::channel::<()>();
        self.ask(move |placer| {
            placer.finish(end);
            drop(done);
        });
        let _ = is_done.recv();
        reports.extend(self.warnings.try_iter().map(|text| warning(end, &text)));
    }
}
