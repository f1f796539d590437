//! The sampler that a watch adds. It lists the targets, traces their thread creations and deaths, and
//! dumps all their threads for each report.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::lifecycle::LifecycleTracer;
use super::targets::{TargetEvent, TargetState};
use crate::linux::clock::now;
use crate::linux::procfs::{self, Stat};
use crate::pipeline::{Change, Event, Location, Processes, RawSample, Stack, Task, Time, View, ViewId};
use crate::sources::live::runtimes::all_keep_profiles;
use crate::sources::live::sampling::{
    LiveError, PeriodicTask, Report, Reports, Sampler, Scope, Setup, Start,
};
use crate::sources::live::waiting::{ThreadDump, open_waits};
use crate::sources::live::{Live, Mode, heap, resident};

const LISTING_INTERVAL: Duration = Duration::from_millis(10);
/// Stands for the stacks that started the threads which were there at the beginning.
const EARLIER: &str = "[before the watch]";
const TAKES_EBPF: &str = "takes eBPF, and so root, or CAP_BPF and CAP_PERFMON";

struct WatchSampler {
    monitor: Sender<TargetEvent>,
    lifecycle: Option<LifecycleTracer>,
    dump: Option<ThreadDump>,
    threads_view: ViewId,
    creations_view: ViewId,
    is_own: bool,
    listing: PeriodicTask,
    threads: Vec<Task>,
    /// One of `threads` for each process, as the monitor was last told.
    tasks: Vec<Task>,
    /// Threads that ran before the watch, until they have their sample in `threadcreate`.
    earlier: Vec<Task>,
    is_dump_due: bool,
    /// The end of the latest dump, which waits for a later drain to release it.
    dumped: Option<Time>,
}

/// Opens the samplers of memory, of waits and of the watch. One that fails costs only its own views.
pub(super) fn open(
    options: &Live,
    setup: &mut Setup<'_>,
    monitor: Sender<TargetEvent>,
) -> Result<(), LiveError> {
    let (plan, kernel, is_own) = (setup.plan, setup.kernel, options.heap.is_own());
    let has_own_profiles = all_keep_profiles(plan.scope.pids());
    let mut gaps = Vec::new();
    let mut tolerate = |views: &[&'static str], error: LiveError| match error {
        // The run is opened again without eBPF.
        LiveError::Ebpf(_) if kernel.is_some() => Err(error),
        _ if has_own_profiles => Ok(()),
        _ => {
            let cause = match error {
                // Its reason is not known here. If eBPF was tried, a warning has said why it failed.
                LiveError::NeedsEbpf(what, _) => format!("{what} {TAKES_EBPF}"),
                _ => error.to_string(),
            };
            gaps.extend(views.iter().map(|view| (*view, cause.clone())));
            Ok(())
        }
    };
    // It comes first, since without privileges the waits' rings take all the memory that may still be locked.
    if !is_own && let Err(error) = resident::open(options, setup) {
        let LiveError::PerfEvents(cause) = error else { return Err(error) };
        setup.warnings.push(LiveError::PerfEvents(cause).to_string());
        resident::open_alone(setup);
    }
    // Such a runtime keeps its own records of waits, by task.
    if options.chosen_modes().any(|mode| mode == Mode::OffCpu) && !has_own_profiles {
        open_waits(setup, View::OFF_CPU).or_else(|it| tolerate(&[View::BLOCK, View::MUTEX], it))?;
    }
    match heap::open_native(setup, &options.heap) {
        Err(error) if !is_own => tolerate(&[View::HEAP, View::ALLOCS], error)?,
        opened => opened?,
    }

    let [creations_view, threads_view] = [0, 1].map(|it| ViewId(setup.views.len() as u32 + it));
    let [.., creations] = View::of_go();
    setup.views.extend([creations, View { counted: false, ..View::threads() }]);
    let dump = ThreadDump::open(plan, kernel)
        .map(Some)
        .or_else(|it| tolerate(&[View::THREADS], it).map(|()| None))?;
    let lifecycle =
        kernel.map(|_| LifecycleTracer::open(plan, creations_view)).transpose().map_err(LiveError::Ebpf)?;
    if is_own {
        let cause = "a process that watches itself records only its heap and its threads";
        gaps.extend([View::BLOCK, View::MUTEX, View::THREAD_CREATE].map(|view| (view, cause.into())));
    } else if lifecycle.is_none() && !has_own_profiles {
        gaps.push((View::THREAD_CREATE, format!("it {TAKES_EBPF}")));
    }

    let named = plan.scope.pids().to_vec();
    let tasks: Vec<_> = named.iter().copied().map(Task::leader).collect();
    let _ = monitor.send(TargetEvent::Opened(Box::new(TargetState {
        named,
        is_attached: !matches!(plan.scope, Scope::Launched(..)),
        native_gaps: gaps,
        tasks: tasks.clone(),
        deaths: lifecycle.as_ref().map(|_| Vec::new()),
        ..TargetState::default()
    })));
    setup.add(WatchSampler {
        monitor,
        tasks,
        lifecycle,
        dump,
        threads_view,
        creations_view,
        is_own,
        listing: PeriodicTask::every(LISTING_INTERVAL),
        threads: Vec::new(),
        earlier: Vec::new(),
        is_dump_due: false,
        dumped: None,
    });
    Ok(())
}

impl WatchSampler {
    /// A process that watches itself has no side band, so its threads come from `/proc`, without the profiler's.
    fn list_own_threads(&mut self, time: Time, reports: &mut Reports) {
        self.threads.clear();
        for task in procfs::threads(std::process::id()) {
            if let Some(Stat { name, .. }) = Stat::of(task).filter(|it| !it.name.starts_with("stackreel-")) {
                reports.push((time, Report::Changed(task, Change::Named(name.into()))));
                self.threads.push(task);
            }
        }
    }
}

impl Sampler for WatchSampler {
    fn start(&mut self, Start { threads, .. }: Start<'_>) -> io::Result<()> {
        self.earlier =
            threads.iter().copied().filter(|it| it.tid != it.pid && self.lifecycle.is_some()).collect();
        Ok(())
    }

    fn flush(&mut self) {
        self.is_dump_due = true;
    }

    fn look(&mut self, _: Time, threads: &dyn Fn() -> Vec<Task>) {
        self.listing.run(false, || {
            self.threads = threads();
            let mut tasks = self.threads.clone();
            tasks.sort_unstable_by_key(|task| (task.pid, task.tid != task.pid));
            tasks.dedup_by_key(|task| task.pid);
            if tasks != self.tasks {
                self.tasks.clone_from(&tasks);
                let _ = self.monitor.send(TargetEvent::Running(tasks));
            }
        });
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.lifecycle.iter().map(LifecycleTracer::descriptor).collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.dumped.or(self.is_dump_due.then(now))
    }

    fn drain(&mut self, time: Time, targets: &Processes, reports: &mut Reports) -> Time {
        for task in self.earlier.drain(..) {
            let stack = Stack::Named(vec![Arc::new(Location::named(EARLIER))]);
            let sample = RawSample::new(self.creations_view, time, &[1], stack);
            reports.push((time, Report::Sample(RawSample { task: Some(Task::leader(task.pid)), ..sample })));
        }
        self.dumped = None;
        if std::mem::take(&mut self.is_dump_due) {
            if self.is_own {
                self.list_own_threads(time, reports);
            }
            self.dump.iter_mut().for_each(|it| it.take(&self.threads, targets, self.threads_view, reports));
            let end = *self.dumped.insert(now());
            reports.push((end, Report::Event(Event::GaugeRead(self.threads_view))));
        }
        let on_death = |death| drop(self.monitor.send(TargetEvent::Died(death)));
        self.lifecycle.as_mut().map_or(time, |it| it.drain(time, reports, on_death))
    }
}
