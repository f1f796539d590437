//! The sampler that a watch adds: who the targets are, where they start threads, how they end, and
//! when a report is due, where all their threads are.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use super::lifecycle::LifecycleTracer;
use super::{Bulletin, end_of_census};
use crate::linux::clock::now;
use crate::linux::procfs;
use crate::linux::procfs::Stat;
use crate::pipeline::{Event, Location, Processes, RawSample, Stack, Task, Time, View, ViewId};
use crate::sources::live::go::are_all_go;
use crate::sources::live::sampling::{
    Hint, LiveError, Opening, PeriodicTask, Report, Reports, Sampler, Scope, SideRings,
};
use crate::sources::live::waiting::ThreadDump;
use crate::sources::live::{Live, Mode};

const LISTING_INTERVAL: Duration = Duration::from_millis(10);
/// Stands for the stacks that started the threads which were there at the beginning.
const EARLIER: &str = "[before the watch]";

struct Lookout {
    bulletin: Bulletin,
    lives: Option<LifecycleTracer>,
    census: Option<ThreadDump>,
    threads_view: ViewId,
    creations_view: ViewId,
    is_own: bool,
    listing: PeriodicTask,
    threads: Vec<Task>,
    earlier: Vec<Task>,
    is_census_due: bool,
    /// The end of the latest census, which waits for a later drain to release it.
    counted: Option<Time>,
}

/// Opens `modes`, and the lookout. What cannot be measured costs only its own views.
pub(crate) fn open(
    opening: &mut Opening<'_>,
    options: &Live,
    modes: impl Iterator<Item = Mode>,
    bulletin: &Bulletin,
) -> Result<(), LiveError> {
    let (plan, kernel, is_own) = (opening.plan, opening.kernel, options.heap.is_own());
    let is_go = are_all_go(plan.scope.pids());
    let mut lacks = Vec::new();
    let mut tolerate = |views: &[&'static str], error: LiveError| match error {
        // The run is opened again without eBPF.
        LiveError::Ebpf(_) if kernel.is_some() => Err(error),
        _ if is_go => Ok(()),
        _ => {
            lacks.extend(views.iter().map(|view| (*view, error.to_string())));
            Ok(())
        }
    };
    for mode in modes {
        match mode {
            Mode::Heap if is_own => mode.open(options, opening)?,
            Mode::Heap => {
                mode.open(options, opening).or_else(|it| tolerate(&[View::HEAP, View::ALLOCS], it))?
            }
            // Go's runtime has its own records of those, by goroutine.
            _ if is_go => {}
            // One sampler has both views.
            _ => mode.open(options, opening).or_else(|it| tolerate(&[View::BLOCK, View::MUTEX], it))?,
        }
    }

    let [creations_view, threads_view] = [0, 1].map(|it| ViewId(opening.views.len() as u32 + it));
    let [.., creations] = View::of_go();
    opening.views.extend([creations, View { counted: false, ..View::threads() }]);
    let census = ThreadDump::open(plan, kernel)
        .map(Some)
        .or_else(|it| tolerate(&[View::THREADS], it).map(|()| None))?;
    let lives =
        kernel.map(|_| LifecycleTracer::open(plan, creations_view)).transpose().map_err(LiveError::Ebpf)?;
    if is_own {
        let cause = "a process that watches itself records only its heap and its threads";
        lacks.extend([View::BLOCK, View::MUTEX, View::THREAD_CREATE].map(|view| (view, cause.into())));
    } else if lives.is_none() && !is_go {
        lacks.push((View::THREAD_CREATE, "it takes eBPF, and so root, or CAP_BPF and CAP_PERFMON".into()));
    }

    let mut news = bulletin.read();
    (news.native_lacks, news.deaths) = (lacks, lives.as_ref().map(|_| Vec::new()));
    news.is_attached = !matches!(plan.scope, Scope::Launched(..));
    news.named = plan.scope.pids().to_vec();
    news.tasks = news.named.iter().copied().map(Task::leader).collect();
    opening.samplers.push(Box::new(Lookout {
        bulletin: bulletin.clone(),
        lives,
        census,
        threads_view,
        creations_view,
        is_own,
        listing: PeriodicTask::every(LISTING_INTERVAL),
        threads: Vec::new(),
        earlier: Vec::new(),
        is_census_due: false,
        counted: None,
    }));
    Ok(())
}

impl Lookout {
    /// Nothing tells of this process's threads, and those of the profiler are no part of the program.
    fn list_own_threads(&mut self, time: Time, reports: &mut Reports) {
        self.threads.clear();
        for task in procfs::threads(std::process::id()) {
            if let Some(Stat { name, .. }) = Stat::of(task).filter(|it| !it.name.starts_with("stackreel-")) {
                reports.push((time, Report::Named { task, name: name.into(), by_exec: false }));
                self.threads.push(task);
            }
        }
    }
}

impl Sampler for Lookout {
    fn start(&mut self, _: u64, threads: &[Task], _: &dyn SideRings) -> io::Result<()> {
        self.earlier =
            threads.iter().copied().filter(|it| it.tid != it.pid && self.lives.is_some()).collect();
        Ok(())
    }

    fn stop(&mut self) {}

    fn flush(&mut self) {
        self.is_census_due = true;
    }

    fn look(&mut self, _: Time, threads: &dyn Fn() -> Vec<Task>) {
        self.listing.run(false, || {
            self.threads = threads();
            let mut tasks = self.threads.clone();
            tasks.sort_unstable_by_key(|task| (task.pid, task.tid != task.pid));
            tasks.dedup_by_key(|task| task.pid);
            self.bulletin.read().tasks = tasks;
        });
    }

    fn hint(&mut self, pid: u32, hint: &Hint) {
        self.lives.iter_mut().for_each(|it| it.hint(pid, hint));
        self.census.iter_mut().for_each(|it| it.hint(pid, hint));
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.lives.iter().map(LifecycleTracer::descriptor).collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.counted.or(self.is_census_due.then(now))
    }

    fn drain(&mut self, time: Time, targets: &Processes, reports: &mut Reports) -> Time {
        for task in self.earlier.drain(..) {
            let stack = Stack::Named(vec![Arc::new(Location::named(EARLIER))]);
            let sample = RawSample::new(self.creations_view, time, &[1], stack);
            reports.push((time, Report::Sample(RawSample { task: Some(Task::leader(task.pid)), ..sample })));
        }
        self.counted = None;
        if std::mem::take(&mut self.is_census_due) {
            if self.is_own {
                self.list_own_threads(time, reports);
            }
            self.census.iter_mut().for_each(|it| it.take(&self.threads, targets, self.threads_view, reports));
            let end = *self.counted.insert(now());
            reports.push((end, Report::Event(Event::Sample(end_of_census(self.threads_view, end)))));
        }
        let mut news = self.bulletin.read();
        let Some((lives, deaths)) = self.lives.as_mut().zip(news.deaths.as_mut()) else { return time };
        lives.drain(time, reports, deaths)
    }
}
