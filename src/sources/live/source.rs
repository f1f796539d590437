//! The loop of a live recording: wait, drain the rings, and release what is complete.

use std::io;
use std::mem::MaybeUninit;
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::event::{Timespec, epoll};

use super::Live;
use super::empty::EmptyRun;
use super::options::period;
use super::pacer::Pacer;
use super::processes::{SideBand, Tracker};
use super::runtimes::RuntimeTable;
use super::sampling::{Lifetime, LiveError, Report, Reports, Sampler, Setup, Start};
use crate::linux::clock::now;
use crate::linux::cpus::Hotplug;
use crate::pipeline::{BoxError, Control, Event, Flow, Processes, Run, Source, Time};

/// The rings are drained at least this often, and at most that often.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// While a sampler polls on a timer, up to this many events are batched for 50 ms, since waking the
/// pipeline's thread costs as much as one poll.
const MAX_BATCHED: usize = 512;

/// For the same reason, the events of a [sparse](super::sampling::Plan::is_sparse) run are batched for this long.
const SPARSE_BATCH: Duration = Duration::from_millis(250);

const HOTPLUG: &str =
    "a CPU came online during the run, and up to a second of its time is not in the profile";

/// Samples of running programs; see [`Live`](crate::sources::Live).
///
/// Sampling is under way from the moment that it is opened, so it should be read soon.
pub struct LiveSource {
    samplers: Vec<Box<dyn Sampler>>,
    side_band: SideBand,
    wake_ups: OwnedFd,
    hotplug: Hotplug,
    tracker: Tracker,
    /// `None` if the run does not explain its empty views.
    empty: Option<EmptyRun>,
    lifetime: Option<Lifetime>,
    subject: String,
    /// Events that the next read begins with.
    ready: Vec<Event>,
    /// Reports that are held back, since a ring may still deliver earlier ones.
    pending: Reports,
    period: u64,
    pacer: Option<Pacer>,
    begins: Time,
    ends: Option<Time>,
    drained: Time,
    ticked: Time,
    is_sparse: bool,
    is_sampling: bool,
    is_paused: bool,
    is_stopped: bool,
    /// When the last read delivered events, unless the next is to in any case.
    delivered: Option<Time>,
}

fn until(time: Time) -> Duration {
    Duration::from_nanos(time.0.saturating_sub(now().0))
}

/// Edge-triggered, since the BPF ring counts as readable whenever it holds a single sample.
fn wake_ups(samplers: &[Box<dyn Sampler>], side_band: &SideBand) -> io::Result<OwnedFd> {
    let wake_ups = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    for ring in samplers.iter().flat_map(|it| it.descriptors()).chain(side_band.events.rings.descriptors()) {
        epoll::add(&wake_ups, ring, epoll::EventData::new_u64(0), flags)?;
    }
    Ok(wake_ups)
}

impl LiveSource {
    pub(super) fn new(options: &Live, setup: Setup<'_>, side_band: SideBand) -> Result<Self, LiveError> {
        let pacer = Pacer::new(options.chosen_pacing(), &setup);
        let Setup { plan, kernel, views, mut samplers, warnings, .. } = setup;
        let (subject, lifetime) = (plan.scope.subject(), plan.scope.lifetime());
        let mut found = Vec::new();
        let tracker = options.tracker(plan, (now(), SystemTime::now()), &mut found);
        // What the runtimes that were found need is loaded now, so that it takes nothing from the run's time.
        samplers.iter_mut().for_each(|it| it.observe(&[], &tracker.processes));

        let begins = now().after(options.delay);
        let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let wall_time = Time(0).after(since_1970).after(options.delay).0;
        let name = match kernel {
            Some(_) => "ebpf",
            None if options.heap.is_own() => "allocator",
            None => "perf",
        };
        let arch = std::env::consts::ARCH.into();
        let run = Run { subject: subject.clone(), wall_time, arch, ..Run::new(name, begins) };
        let mut empty = options.custom_open.is_none().then(|| EmptyRun::new(plan, options));
        empty.iter_mut().for_each(|it| it.observe(&found));
        let views = views.into_iter().map(|view| Event::View(Box::new(view)));
        let header = [Event::Start(Box::new(run))].into_iter().chain(views);
        let mut source = Self {
            wake_ups: wake_ups(&samplers, &side_band).map_err(LiveError::PerfEvents)?,
            hotplug: Hotplug::new(&plan.online),
            empty,
            samplers,
            side_band,
            tracker,
            lifetime,
            subject,
            ready: header.chain(warnings.into_iter().map(Event::Warning)).chain(found).collect(),
            pending: Reports::new(),
            period: plan.period,
            pacer,
            begins,
            ends: options.duration.map(|duration| begins.after(duration)),
            drained: Time(0),
            ticked: begins,
            is_sparse: plan.is_sparse,
            is_sampling: false,
            is_paused: false,
            is_stopped: false,
            delivered: None,
        };
        source.start_or_stop().map_err(LiveError::PerfEvents)?;
        Ok(source)
    }

    /// The name of the program that is profiled; empty if there are several.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// The events that the next read would begin with: at first, the start and the views.
    pub(crate) fn take_ready(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.ready)
    }

    /// The processes that are followed, as of the latest read.
    pub(crate) fn targets(&self) -> &Processes {
        &self.tracker.processes
    }

    pub(crate) fn runtimes(&self) -> &RuntimeTable {
        &self.tracker.instances.table
    }

    /// Prepares the samplers for the runtime of the executable at `path`, which is about to be run.
    pub(super) fn expect_program(&mut self, path: &Path) {
        self.runtimes().expect_program(path);
        self.samplers.iter_mut().for_each(|it| it.observe(&[], &self.tracker.processes));
    }

    /// Starts or stops the samplers, according to the delay, a pause or a stop.
    fn start_or_stop(&mut self) -> io::Result<()> {
        let should_sample = !self.is_paused && !self.is_stopped && now() >= self.begins;
        if should_sample && !self.is_sampling {
            self.start(|_| true)?;
            self.resume_pacing();
        } else if self.is_sampling && !should_sample {
            self.stop();
        }
        Ok(())
    }

    fn start(&mut self, is_due: impl Fn(&dyn Sampler) -> bool) -> io::Result<()> {
        // Threads born since the last read need events of their own.
        self.drain();
        self.is_sampling = true;
        self.empty.iter_mut().for_each(|it| it.begin(&self.tracker.processes));
        let (threads, end) = (&self.tracker.threads(), self.within_run(Time(u64::MAX)));
        let start = Start { period: self.period, threads, side_rings: &self.side_band.events.rings, end };
        let mut due = self.samplers.iter_mut().filter(|it| is_due(&***it));
        due.try_for_each(|it| it.start(start)).inspect_err(|_| self.stop())
    }

    /// A new period does not reach events that were inherited, so all are made anew.
    fn set_period(&mut self, period: u64) -> io::Result<()> {
        self.period = period;
        self.restart(|it| it.has_rate())?;
        self.pace_from(period);
        Ok(())
    }

    fn restart(&mut self, is_due: fn(&dyn Sampler) -> bool) -> io::Result<()> {
        if !self.is_sampling {
            return Ok(());
        }
        self.samplers.iter_mut().filter(|it| is_due(&***it)).for_each(|it| it.stop());
        self.start(is_due)
    }

    /// Extends the side band and the samplers to the CPUs that have come online.
    fn follow_cpus(&mut self) -> io::Result<()> {
        let arrivals = self.hotplug.arrivals(now());
        if arrivals.is_empty() {
            return Ok(());
        }
        self.side_band.reopen(&arrivals, &self.tracker.threads())?;
        self.pending.push((now(), Report::Gap(HOTPLUG)));
        self.restart(|it| it.is_per_cpu())?;
        self.resume_pacing();
        self.wake_ups = wake_ups(&self.samplers, &self.side_band)?;
        Ok(())
    }

    fn resume_pacing(&mut self) {
        self.pace_from(self.pacer.as_ref().map_or(self.period, Pacer::period));
    }

    fn pace_from(&mut self, period: u64) {
        if let Some(pacer) = &mut self.pacer {
            pacer.resume(period);
            self.samplers.iter_mut().for_each(|it| it.pace(period));
        }
    }

    /// Changes the rate to keep to the budget, if there is one and a step is due.
    fn adapt(&mut self) -> io::Result<()> {
        let Some(pacer) = self.pacer.as_mut().filter(|_| self.is_sampling) else { return Ok(()) };
        let in_kernel = || self.samplers.iter().map(|it| it.cost()).sum();
        let Some(wanted) = pacer.step(&self.tracker.processes, in_kernel) else { return Ok(()) };
        if !pacer.moves_timers {
            self.samplers.iter_mut().for_each(|it| it.pace(wanted));
            return Ok(());
        }
        // The kernel may allow less than the shortest period asks.
        let rate = NonZeroU32::new((1_000_000_000 / wanted) as u32);
        self.set_period(if rate.is_none_or(|rate| period(rate).is_ok()) { wanted } else { self.period })
    }

    fn stop(&mut self) {
        if std::mem::take(&mut self.is_sampling) {
            self.samplers.iter_mut().for_each(|it| it.stop());
        }
    }

    fn is_ending(&self) -> bool {
        (self.lifetime.as_ref())
            .is_some_and(|lifetime| !lifetime.pids().any(|pid| self.tracker.processes.is_running(pid)))
    }

    /// Whether the events that are ready may be batched with those of a later read.
    fn may_batch(&self) -> bool {
        let Some(delivered) = self.delivered else { return false };
        let due = delivered.after(LONGEST_WAIT);
        let looks_sooner =
            self.samplers.iter().any(|it| it.deadline().is_some_and(|next| next.max(now()) < due));
        let is_early = looks_sooner || (self.is_sparse && now() < delivered.after(SPARSE_BATCH));
        is_early && self.ready.len() < MAX_BATCHED && !self.is_stopped && !self.is_ending()
    }

    fn wait(&self) {
        let deadlines = [Some(self.begins).filter(|_| !self.is_sampling && !self.is_paused), self.ends];
        let longest = if self.is_ending() { SHORTEST_WAIT } else { LONGEST_WAIT };
        let of_pacer =
            self.pacer.as_ref().filter(|it| it.moves_timers && self.is_sampling).and_then(Pacer::due);
        let of_samplers = self.samplers.iter().map(|it| it.deadline()).chain([of_pacer]);
        let timeout =
            deadlines.into_iter().chain(of_samplers).flatten().map(until).fold(longest, Duration::min);

        let mut woken = [MaybeUninit::uninit(); 64];
        let _ = epoll::wait(&self.wake_ups, &mut woken, Timespec::try_from(timeout).ok().as_ref());
        // On a machine that starts programs all the time, the side band would never let this thread rest. The sleep
        // comes last so that a longer wait costs only one wake-up.
        std::thread::sleep(until(self.drained.after(SHORTEST_WAIT)));
    }

    /// The time is read first, so that every mapping and fork from before it is in a ring by the drain.
    fn drain(&mut self) {
        self.drained = now();
        let targets = &self.tracker.processes;
        let each = self.samplers.iter_mut().map(|it| it.drain(self.drained, targets, &mut self.pending));
        let complete = each.fold(self.drained, Time::min);
        self.side_band.drain(&mut self.pending);
        let complete = self.within_run(complete);
        self.release(complete);

        let mut look =
            || self.samplers.iter_mut().for_each(|it| it.look(complete, &|| self.tracker.threads()));
        match &mut self.pacer {
            Some(pacer) => pacer.time(look),
            None => look(),
        }
        if complete >= self.ticked.after(LONGEST_WAIT) {
            self.ticked = complete;
            self.ready.push(Event::Tick(complete));
        }
    }

    fn release(&mut self, until: Time) {
        let earlier = self.ready.len();
        self.tracker.release(&mut self.pending, until, &mut self.ready);
        for (pid, is_skipped) in self.tracker.selection.changes.drain(..) {
            self.samplers.iter_mut().for_each(|it| it.skip_process(pid, is_skipped));
        }
        self.empty.iter_mut().for_each(|it| it.observe(&self.ready[earlier..]));
        self.pacer.iter_mut().for_each(|pacer| pacer.count(&self.ready[earlier..]));
        self.samplers.iter_mut().for_each(|it| it.observe(&self.ready[earlier..], &self.tracker.processes));
    }

    /// Limits `time` to the run's end, past which the samplers go on if this thread is late to stop them.
    fn within_run(&self, time: Time) -> Time {
        self.ends.map_or(time, |ends| time.min(ends))
    }

    fn finish(&mut self) {
        self.stop();
        self.drain();
        let end = self.within_run(now());
        for sampler in &mut self.samplers {
            sampler.finish(end, &self.tracker.processes, &mut self.pending);
        }
        let earlier = self.ready.len();
        self.tracker.release(&mut self.pending, Time(end.0 + 1), &mut self.ready);
        if let Some(empty) = &mut self.empty {
            empty.observe(&self.ready[earlier..]);
            self.ready.extend(empty.explain(self.begins..end).into_iter().map(Event::Warning));
        }
        self.tracker.read_all_jit_files(end, &mut self.ready);
        self.ready.push(Event::End(end));
    }
}

impl Source for LiveSource {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        if (self.ready.is_empty() && !self.is_stopped) || self.may_batch() {
            self.wait();
        }
        self.is_stopped |= self.ends.is_some_and(|ends| now() >= ends);
        let is_batching = self.may_batch();
        self.is_stopped |= !is_batching && self.lifetime.as_mut().is_some_and(Lifetime::is_over);
        // What has been recorded is worth keeping, so a failure ends the run as a stop does.
        if let Err(error) = self.follow_cpus().and_then(|()| self.start_or_stop()).and_then(|()| self.adapt())
        {
            self.ready
                .push(Event::Warning(format!("sampling ended early: {}", LiveError::PerfEvents(error))));
            self.is_stopped = true;
        }
        let is_over = self.is_stopped && !self.samplers.iter_mut().any(|it| it.has_backlog());
        if self.is_stopped && !is_over {
            self.ends = Some(self.within_run(now()));
        }
        match is_over {
            true => self.finish(),
            false => self.drain(),
        }
        if !is_batching || !self.may_batch() {
            events.append(&mut self.ready);
            self.delivered = Some(now());
        }
        Ok(if is_over { Flow::Done } else { Flow::More })
    }

    fn set_pipeline_thread(&mut self, tid: u32) {
        self.pacer.iter_mut().for_each(|pacer| pacer.pipeline_thread = Some(tid));
    }

    fn control(&mut self, control: Control) -> Result<bool, BoxError> {
        self.delivered = None;
        match control {
            Control::Pause => self.is_paused = true,
            Control::Resume => self.is_paused = false,
            Control::Stop => self.is_stopped = true,
            Control::Flush => {
                self.tracker.flush();
                for sampler in &mut self.samplers {
                    if self.is_sampling || sampler.has_backlog() {
                        sampler.flush();
                    }
                }
            }
            Control::SampleRate(rate) => self.set_period(period(rate)?).map_err(LiveError::PerfEvents)?,
            Control::Adapt(is_on) => {
                let Some(pacer) = &mut self.pacer else { return Ok(false) };
                pacer.is_on = is_on;
                pacer.resume(pacer.period());
            }
        }
        self.start_or_stop().map_err(LiveError::PerfEvents)?;
        Ok(true)
    }
}
