//! The sampler of timed calls, or of one tracepoint.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use aya::programs::ProgramFd;
use rustc_hash::FxHashSet;

use super::batches::Batches;
use super::cost::{CostMeter, MAX_PERCENT, Usage};
use super::placement::CallPlacer;
use super::probes::Functions;
use super::search::{Search, Wanted};
use super::tracer::{Program, Tracer, role};
use super::{Settings, Tracepoint, lookup};
use crate::host::LocalSymbols;
use crate::linux::clock::now;
use crate::linux::cpus::ChosenCpus;
use crate::linux::perf::{self, EventTarget, PerfEvent};
use crate::linux::tracefs::Tracefs;
use crate::pipeline::{Change, Event, ProbeStatus, Processes, Task, Time, ViewId};
use crate::sources::live::sampling::{LiveError, Plan, Report, Reports, Sampler, Start};
use crate::sources::live::uprobes::{PlacerThread, Uprobes};
use crate::symbolize::spelling;

/// A name that has not been found after this long gets a warning, since the run may go on for hours.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often the placer looks for programs that are waiting to write a probed file.
const WRITER_PERIOD: Duration = Duration::from_millis(40);
/// A cookie has room for more, but each name is sought in every file.
const MAX_NAMES: usize = 256;

const LATE: &str = "some processes began, or loaded a library, before uprobes could be placed in them, so what they \
                    did in those milliseconds is missing";
const STRAYS: &str = "tail calls are no longer followed, since other callers of those functions made their probes \
                      too costly";

/// What the placer's thread has to say.
enum Notice {
    Warning(String),
    CpuTime(u64),
}

/// The uprobes of a sampler.
struct Probes {
    placer: PlacerThread<CallPlacer>,
    names: Vec<Arc<str>>,
    notices: (Sender<Notice>, Receiver<Notice>),
    /// When to warn of the names that have not been found, if that is still to be done.
    reminder: Option<Time>,
    writers_due: Time,
}

pub(super) struct CallSampler {
    view: ViewId,
    tracer: Tracer,
    batches: Batches,
    probes: Option<Probes>,
    /// It keeps a kernel tracepoint's program attached.
    _tracepoint: Option<PerfEvent>,
    cpus: ChosenCpus,
    /// The hits in this span of time are reported.
    recorded: std::ops::Range<Time>,
    timing: Option<Timing>,
}

/// What only timed calls need.
struct Timing {
    meter: CostMeter,
    /// Whether the placer has been asked for the CPU time that ends a span.
    is_measuring: bool,
    has_warned_of_cost: bool,
    /// The names of which a call has ended at a tail call.
    cut_short: FxHashSet<u16>,
    has_declared_names: bool,
}

fn cannot_probe(name: &str, cause: String) -> LiveError {
    LiveError::Probe { name: name.into(), cause }
}

impl Probes {
    fn open(plan: &Plan, search: Search, program: ProgramFd, settings: &Settings) -> Result<Self, LiveError> {
        let names = search.wanted.iter().map(|it| match it {
            Wanted::Function(name) => name.clone(),
            Wanted::Usdt(tracepoint) => tracepoint.to_string().into(),
        });
        let names: Vec<Arc<str>> = names.collect();
        let uprobes = Uprobes::find().map_err(|cause| cannot_probe(&names.join(", "), cause.into()))?;
        let mut placer = CallPlacer::new(search, uprobes, program);
        let begun = placer.begin(&plan.scope.processes(), settings.launch.as_ref());
        begun.map_err(|(name, cause)| cannot_probe(&names[name], cause))?;
        let placer = PlacerThread::spawn(placer).map_err(LiveError::PerfEvents)?;
        Ok(Self {
            placer,
            names,
            notices: mpsc::channel(),
            reminder: Some(now().after(PATIENCE)),
            writers_due: Time(0),
        })
    }

    fn remind(&mut self, now: Time) {
        if self.reminder.take_if(|due| *due <= now).is_some() {
            let (names, notices) = (self.names.clone(), self.notices.0.clone());
            self.placer.ask(move |placer| {
                for (index, name) in names.iter().enumerate() {
                    let warning =
                        placer.failure(index).map(|it| format!("still waiting for {name}: so far, {it}"));
                    warning.into_iter().for_each(|it| drop(notices.send(Notice::Warning(it))));
                }
            });
        }
    }
}

impl CallSampler {
    fn new(plan: &Plan, view: ViewId, tracer: Tracer, batches: Batches) -> Self {
        let (cpus, recorded) = (plan.chosen.clone(), Time(0)..Time(0));
        Self { view, tracer, batches, probes: None, _tracepoint: None, cpus, recorded, timing: None }
    }

    pub(super) fn of_functions(plan: &Plan, view: ViewId, settings: &Settings) -> Result<Self, LiveError> {
        if let Some(name) = settings.functions.get_index(MAX_NAMES) {
            return Err(cannot_probe(name, format!("at most {MAX_NAMES} functions can be timed at once")));
        }
        let (slow, functions) = (settings.slow_nanoseconds(), Functions::default());
        let opened = Tracer::open(plan, Program::Call, settings.functions.len(), slow);
        let (tracer, program) = opened.map_err(LiveError::Ebpf)?;
        let wanted = settings.functions.iter().map(|name| Wanted::Function(name.as_str().into())).collect();
        let search = Search::new(wanted, functions.clone(), LocalSymbols::new(&settings.symbol_paths));
        let probes = Some(Probes::open(plan, search, program, settings)?);
        let (is_measuring, has_warned_of_cost, cut_short, has_declared_names) = Default::default();
        let meter = CostMeter::new(now());
        let timing = Some(Timing { meter, is_measuring, has_warned_of_cost, cut_short, has_declared_names });
        Ok(Self {
            probes,
            timing,
            ..Self::new(plan, view, tracer, Batches::new(view, Some(functions), slow))
        })
    }

    pub(super) fn of_tracepoint(
        plan: &Plan,
        view: ViewId,
        tracepoint: &Tracepoint,
        settings: &Settings,
    ) -> Result<Self, LiveError> {
        let failed = |cause| cannot_probe(&tracepoint.to_string(), cause);
        let id = (!tracepoint.is_usdt).then(|| kernel_id(tracepoint)).transpose().map_err(failed)?;
        let program = if tracepoint.is_usdt { Program::Usdt } else { Program::Tracepoint };
        let (tracer, program) = Tracer::open(plan, program, 1, u64::MAX).map_err(LiveError::Ebpf)?;
        let sampler = Self::new(plan, view, tracer, Batches::new(view, None, u64::MAX));
        let Some(id) = id else {
            let wanted = vec![Wanted::Usdt(tracepoint.clone())];
            let search = Search::new(wanted, Functions::default(), LocalSymbols::new(&[]));
            return Ok(Self { probes: Some(Probes::open(plan, search, program, settings)?), ..sampler });
        };
        // The program runs at every hit, whichever thread the event is for.
        let own = EventTarget::Thread(std::process::id());
        let event = PerfEvent::open(perf::Settings::tracepoint(id), own, PerfEvent::ANY_CPU);
        let event = event.and_then(|event| event.run(program.as_fd()).map(|()| event));
        Ok(Self { _tracepoint: Some(event.map_err(|error| failed(error.to_string()))?), ..sampler })
    }

    fn judge_cost(&mut self, time: Time, cpu_time: u64, reports: &mut Reports) {
        let (Some(timing), Some(probes)) = (&mut self.timing, &self.probes) else { return };
        let counts: Vec<_> = (0..probes.names.len()).map(|name| self.tracer.counts(name)).collect();
        let (hits, strays) = (counts.iter().map(|it| it.hits).sum(), counts.iter().map(|it| it.strays).sum());
        timing.is_measuring = false;
        let Some(cost) = timing.meter.excess(Usage { time, hits, strays, cpu_time }) else {
            return;
        };
        if cost.of_strays > MAX_PERCENT {
            probes.placer.ask(CallPlacer::stop_following_tail_calls);
            reports.push((time, Report::Warning(STRAYS.into())));
        } else if !std::mem::replace(&mut timing.has_warned_of_cost, true) {
            let busiest =
                probes.names.iter().zip(&counts).max_by_key(|(_, it)| it.hits).map_or("", |it| it.0);
            let text = format!(
                "{busiest} is called so often that the probes cost over {MAX_PERCENT}% of the target's time, about \
                 {:.0}%; that overhead is in the latencies too, so time a function that is called less often",
                cost.of_all
            );
            reports.push((time, Report::Warning(text)));
        }
    }
}

/// The number by which perf knows a kernel tracepoint.
fn kernel_id(Tracepoint { group, name, .. }: &Tracepoint) -> Result<u64, String> {
    let tracefs =
        Tracefs::open().map_err(|error| format!("tracefs cannot be read, which takes root: {error}"))?;
    tracefs.id_of(group, name).ok_or_else(|| {
        let all = tracefs.tracepoints();
        let near = spelling::near_misses(&all, |it| it.rsplit(':').next().unwrap_or(it), name);
        let near =
            if near.is_empty() { String::new() } else { format!("near names are {}; ", lookup::list(near)) };
        format!("the kernel has no such tracepoint; {near}a program's probe would be usdt:{group}:{name}")
    })
}

impl Sampler for CallSampler {
    fn start(&mut self, _: Start<'_>) -> io::Result<()> {
        self.recorded = now()..Time(u64::MAX);
        Ok(())
    }

    fn stop(&mut self) {
        self.recorded.end = now();
    }

    fn observe(&mut self, events: &[Event], targets: &Processes) {
        let Some(Probes { placer, .. }) = &self.probes else { return };
        for event in events {
            let Event::Task(event) = event else { continue };
            let pid = event.task.pid;
            match event.change {
                _ if event.task == Task::KERNEL => {}
                Change::BornOf(parent) if parent.pid == pid => {}
                Change::BornOf(_) | Change::Exec(_) | Change::Mapped(_) => {
                    let event = event.clone();
                    placer.ask(move |placer| placer.change(event));
                }
                Change::Exited if !targets.is_running(pid) => placer.ask(move |placer| placer.end(pid)),
                _ => {}
            }
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.tracer.as_fd()]
    }

    fn drain(&mut self, now: Time, _: &Processes, reports: &mut Reports) -> Time {
        let complete = self.tracer.drain(now, |hit, stack| {
            if self.recorded.contains(&Time(hit.time)) && self.cpus.contains(hit.cpu) {
                if let Some(timing) =
                    self.timing.as_mut().filter(|_| hit.details.cookie.roles & role::LEAVES != 0)
                {
                    timing.cut_short.insert(hit.details.cookie.name);
                }
                self.batches.add(hit, stack, reports);
            }
        });
        self.batches.flush(reports);
        self.tracer.object.report_lost(0, self.view, reports);
        let Some(probes) = &mut self.probes else { return complete };
        probes.remind(now);
        if probes.writers_due <= now {
            probes.writers_due = now.after(WRITER_PERIOD);
            probes.placer.ask(CallPlacer::yield_to_writers);
            probes.placer.ask(CallPlacer::drop_unused_leases);
        }
        let mut cpu_time = None;
        for notice in probes.notices.1.try_iter() {
            match notice {
                Notice::Warning(text) => reports.push((complete, Report::Warning(text))),
                Notice::CpuTime(used) => cpu_time = Some(used),
            }
        }
        if let Some(timing) = &mut self.timing {
            if !std::mem::replace(&mut timing.has_declared_names, true) {
                let statuses =
                    probes.names.iter().map(|name| Event::Probed(Box::new(ProbeStatus::new(name))));
                reports.extend(statuses.map(|event| (complete, Report::Event(event))));
            }
            if timing.meter.is_due(now) && !std::mem::replace(&mut timing.is_measuring, true) {
                let notices = probes.notices.0.clone();
                probes.placer.ask(move |placer| drop(notices.send(Notice::CpuTime(placer.cpu_time()))));
            }
        }
        cpu_time.into_iter().for_each(|used| self.judge_cost(now, used, reports));
        complete
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        let cpu_time = self.probes.as_ref().and_then(|it| it.placer.call(CallPlacer::cpu_time));
        cpu_time.into_iter().for_each(|used| self.judge_cost(end, used, reports));
        let Some(Probes { placer, names, .. }) = &self.probes else { return };
        let mut warnings = Vec::from_iter(placer.call(|it| it.was_late.then(|| LATE.to_string())).flatten());
        for (index, name) in names.iter().enumerate() {
            let counts = self.tracer.counts(index);
            let failures = placer.call(move |it| (it.failure(index), it.partial_failure(index)));
            let (failure, partial) = failures.unwrap_or_default();
            warnings.extend(partial.map(|cause| format!("{name} was not probed everywhere: {cause}")));
            let Some(timing) = &self.timing else {
                warnings.extend(failure.map(|cause| cannot_probe(name, cause).to_string()));
                continue;
            };
            if timing.cut_short.contains(&(index as u16)) {
                warnings.push(format!(
                    "some calls of {name} end in a tail call that could not be followed, and are timed only up to it"
                ));
            }
            let unfinished = counts.entered.saturating_sub(counts.ended);
            let status = ProbeStatus { unfinished, failure, ..ProbeStatus::new(name) };
            reports.push((end, Report::Event(Event::Probed(Box::new(status)))));
        }
        reports.extend(warnings.into_iter().map(|text| (end, Report::Warning(text))));
    }
}
