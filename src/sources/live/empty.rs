//! Says what was seen in a run that has no samples, and why there are none.

use rustc_hash::FxHashMap;

use super::sampling::{Plan, Scope};
use crate::linux::{clock, procfs};
use crate::pipeline::{Change, Event, Processes, Time, View};

pub(super) struct EmptyRun {
    plan: Plan,
    /// Each view, and whether it has had a sample, be it a lost one.
    views: Vec<(View, bool)>,
    processes: usize,
    /// The CPU time that each process had used when sampling began; none before that.
    clocks: Option<FxHashMap<u32, u64>>,
}

impl EmptyRun {
    pub(super) fn new(plan: &Plan, views: &[View]) -> Self {
        let views = views.iter().map(|view| (view.clone(), false)).collect();
        Self { plan: plan.clone(), views, processes: 0, clocks: None }
    }

    pub(super) fn begin(&mut self, targets: &Processes) {
        self.clocks.get_or_insert_with(|| {
            let leaders = targets.running().filter(|task| task.pid == task.tid).map(|task| task.pid);
            let pids = leaders.chain(self.plan.scope.pids().iter().copied());
            pids.filter_map(|pid| Some((pid, clock::process_cpu_time(pid)?))).collect()
        });
    }

    pub(super) fn observe(&mut self, events: &[Event]) {
        for event in events {
            let view = match event {
                Event::Sample(sample) => sample.view,
                Event::Lost(loss) => loss.view,
                Event::Task(event) => {
                    let is_forked =
                        matches!(event.change, Change::BornOf(parent) if parent.pid != event.task.pid);
                    self.processes += usize::from(is_forked || matches!(event.change, Change::Found));
                    continue;
                }
                _ => continue,
            };
            self.views.get_mut(view.0 as usize).into_iter().for_each(|(_, has_any)| *has_any = true);
        }
    }

    /// A warning for the first view if that is empty, since outputs show it, and for the others if all are.
    pub(super) fn explain(&self, span: std::ops::Range<Time>) -> Vec<String> {
        // The heap's levels are made of the samples of its allocations.
        let sampled = self.views.iter().filter(|(view, _)| ![View::HEAP, View::PEAK].contains(&&*view.name));
        let shown = if sampled.clone().any(|(_, has_any)| *has_any) { 1 } else { usize::MAX };
        let seconds = span.end.0.saturating_sub(span.start.0) as f64 / 1e9;
        let seen = match (&self.plan.scope, self.processes) {
            (Scope::Thread(task), _) => format!("thread {}", task.tid),
            (Scope::All, _) => "all processes".into(),
            (_, 1) => "1 process".into(),
            (_, count) => format!("{count} processes"),
        };
        let explain = |(view, _): &(View, _)| {
            format!(
                "{} has no samples after {seconds:.2} s of {seen}: {}{}",
                view.name,
                self.cause(view),
                self.left_out()
            )
        };
        sampled.take(shown).filter(|(_, has_any)| !has_any).map(explain).collect()
    }

    fn cause(&self, view: &View) -> String {
        let cause = match &*view.name {
            _ if self.clocks.is_none() => "the run ended before the delay did",
            _ if self.processes == 0 && matches!(self.plan.scope, Scope::Cgroup(_)) => "the cgroup is empty",
            View::ON_CPU => return self.cause_on_cpu(view.period),
            View::OFF_CPU => "no thread left the CPU",
            View::WALL => "the run ended before the first look at the threads",
            View::MUTEX => "no thread waited for a lock",
            View::IO => "none of the file calls that are traced was made",
            View::ALLOCS if view.period > 1 => {
                return format!(
                    "an allocation is sampled once in {} bytes, and fewer were allocated with malloc; \
                     --heap-interval 1 records all",
                    view.period
                );
            }
            View::ALLOCS => "nothing was allocated with malloc",
            _ => "the event was too rare",
        };
        cause.into()
    }

    fn cause_on_cpu(&self, period: u64) -> String {
        let clocks = self.clocks.iter().flatten().filter(|_| !matches!(self.plan.scope, Scope::Thread(_)));
        let used = clocks.filter_map(|(pid, before)| clock::process_cpu_time(*pid)?.checked_sub(*before));
        let (used, milliseconds) = (used.reduce(|a, b| a + b), |nanoseconds| nanoseconds as f64 / 1e6);
        let rate = format!("a sample is taken for every {:.1} ms on a CPU", milliseconds(period));
        let cause = match used {
            _ if self.plan.chosen.0.is_some() => "only the CPUs of --cpus were sampled",
            Some(used) if used > 10 * period => {
                "that time was in the kernel or in very brief threads, which only the eBPF source sees, as root"
            }
            _ => "to see where the time is spent waiting, use --wall or --offcpu",
        };
        match used {
            Some(used) => format!("the target ran for {:.1} ms, and {rate}; {cause}", milliseconds(used)),
            None => format!("{rate}; {cause}"),
        }
    }

    fn left_out(&self) -> String {
        let Scope::Processes { named, with_children: false } = &self.plan.scope else { return String::new() };
        match named.iter().copied().flat_map(procfs::children_of_process).count() {
            0 => String::new(),
            children => format!("; of its children, --no-children left out {children}"),
        }
    }
}
