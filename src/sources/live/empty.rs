//! Says what was seen in a run that has no samples, and why there are none.

use rustc_hash::FxHashMap;

use super::sampling::{Plan, Scope};
use super::{Live, Mode};
use crate::linux::{clock, procfs};
use crate::pipeline::warning::{empty_view, is_unavailable_profile};
use crate::pipeline::{Change, Event, Processes, Time, View};

pub(super) struct EmptyRun {
    pub plan: Plan,
    /// Each view with its mode, and whether it has had a sample, even a lost one.
    views: Vec<(Mode, View, bool)>,
    processes: usize,
    /// Whether a target has a runtime that keeps its own profile of the heap, which could not be read.
    pub lacks_runtime_heap: bool,
    /// The CPU time that each process had used when sampling began; none before that.
    clocks: Option<FxHashMap<u32, u64>>,
}

impl EmptyRun {
    pub(super) fn new(plan: &Plan, options: &Live) -> Self {
        let views_of =
            |mode: Mode| (mode.spec().views)(mode, options).into_iter().map(move |it| (mode, it, false));
        let views = options.chosen_modes().flat_map(views_of).collect();
        Self { plan: plan.clone(), views, processes: 0, lacks_runtime_heap: false, clocks: None }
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
                    let is_forked = event.change.is_fork(event.task);
                    self.processes += usize::from(is_forked || matches!(event.change, Change::Found));
                    continue;
                }
                Event::Warning(text) => {
                    self.lacks_runtime_heap |= is_unavailable_profile(text, View::HEAP);
                    continue;
                }
                _ => continue,
            };
            self.views.get_mut(view.0 as usize).into_iter().for_each(|(.., has_any)| *has_any = true);
        }
    }

    /// A warning for the first view if that is empty, since outputs show it, and for the others if all are.
    pub(super) fn explain(&self, span: std::ops::Range<Time>) -> Vec<String> {
        let sampled = self.views.iter();
        let sampled = sampled
            .filter_map(|(mode, view, has_any)| Some((view, (mode.spec().why_empty)(view, self)?, *has_any)));
        let shown = if self.views.iter().any(|(.., has_any)| *has_any) { 1 } else { usize::MAX };
        let seconds = span.end.0.saturating_sub(span.start.0) as f64 / 1e9;
        let seen = match (&self.plan.scope, self.processes) {
            (Scope::Thread(task), _) => format!("thread {}", task.tid),
            (Scope::All, _) => "all processes".into(),
            (_, 1) => "1 process".into(),
            (_, count) => format!("{count} processes"),
        };
        let explain = |(view, cause, _): (&View, String, _)| {
            let cause = match self.plan.scope {
                _ if self.clocks.is_none() => "the run ended before the delay did",
                Scope::Cgroup(_) if self.processes == 0 => "the cgroup is empty",
                _ => &cause,
            };
            empty_view(&view.name, seconds, &seen, format_args!("{cause}{}", self.left_out()))
        };
        sampled.take(shown).filter(|(.., has_any)| !has_any).map(explain).collect()
    }

    /// The nanoseconds that the targets have run since sampling began, if their clocks can still be read.
    pub(super) fn cpu_time(&self) -> Option<u64> {
        let clocks = self.clocks.iter().flatten().filter(|_| !matches!(self.plan.scope, Scope::Thread(_)));
        let used = clocks.filter_map(|(pid, before)| clock::process_cpu_time(*pid)?.checked_sub(*before));
        used.reduce(|a, b| a + b)
    }

    fn left_out(&self) -> String {
        let Scope::Processes { named, with_children: false } = &self.plan.scope else { return String::new() };
        match named.iter().copied().flat_map(procfs::children_of_process).count() {
            0 => String::new(),
            children => format!("; of its children, --no-children left out {children}"),
        }
    }
}
