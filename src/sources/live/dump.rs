//! Every thread's stack at one moment, as a recording of its own.

use std::time::SystemTime;

use super::Live;
use super::runtimes::dump::add_views;
use super::sampling::{LiveError, Plan, Report, Reports};
use super::waiting::ThreadDump;
use crate::linux::bpf::Kernel;
use crate::linux::clock::now;
use crate::pipeline::{Event, RawSample, Run, Time, View, ViewId};

const NO_KERNEL_STACKS: &str = "there are no kernel stacks: they take eBPF, and so root";

/// Takes all of a target's stacks, as often as it is asked to, without stopping any thread; see
/// [`Live::dump`](super::Live::dump).
///
/// ```no_run
/// use stackreel::Profiler;
/// use stackreel::sinks::Stacks;
/// use stackreel::sources::{Live, Target};
///
/// let mut dump = Live::new().dump(Target::Processes(vec![4242]))?;
/// Profiler::builder(dump.take()).sink(Stacks::new(std::io::stdout())).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Dump {
    plan: Plan,
    source: &'static str,
    options: Live,
    lacks_kernel_stacks: bool,
    threads: ThreadDump,
    runtime_views: Vec<String>,
}

impl Dump {
    pub(super) fn new(options: &Live, mut plan: Plan, kernel: Option<&Kernel>) -> Result<Self, LiveError> {
        let lacks_kernel_stacks = kernel.is_none() && std::mem::take(&mut plan.kernel_stacks);
        let source = if kernel.is_some() { "ebpf" } else { "procfs" };
        let (threads, runtime_views) = (ThreadDump::open(&plan, kernel)?, vec![View::GOROUTINE.into()]);
        Ok(Self { plan, source, options: options.clone(), lacks_kernel_stacks, threads, runtime_views })
    }

    /// Reads these of [`View::of_go`] from Go processes, and not just `goroutine`.
    #[must_use]
    pub fn go_views(self, names: &[&str]) -> Self {
        Self { runtime_views: names.iter().copied().map(String::from).collect(), ..self }
    }

    /// A recording with the view `threads`: a sample for each thread, with the label `state`.
    /// If a target is a Go process, it has Go's views too.
    pub fn take(&mut self) -> Vec<Event> {
        let (scope, epoch) = (&self.plan.scope, (now(), SystemTime::now()));
        let wall_time = epoch.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let arch = std::env::consts::ARCH.into();
        let run = Run { subject: scope.subject(), wall_time, arch, ..Run::new(self.source, epoch.0) };
        let mut events = vec![Event::Start(Box::new(run)), Event::View(Box::new(View::threads()))];
        events.extend(self.lacks_kernel_stacks.then(|| Event::Warning(NO_KERNEL_STACKS.into())));
        let mut tracker = self.options.tracker(&self.plan, epoch, &mut events);

        self.plan.runtimes.load_task_layouts();
        let mut reports = Reports::new();
        self.threads.take(&tracker.threads(), &tracker.processes, ViewId(0), &mut reports);
        // The code of a running thread may be replaced before it is read, so V8's and .NET's readers may name it only
        // if they have seen it before. They are shown the first sample, and the second is kept.
        let needs_preview = |sample: &RawSample| {
            sample.cpu.is_some()
                && sample.task.is_some_and(|it| self.plan.runtimes.is_on_native_stack(it.pid))
        };
        if reports.iter().any(|(_, report)| matches!(report, Report::ReusedStack(_, it) if needs_preview(it)))
        {
            reports = Reports::from_iter(reports.into_iter().filter_map(|(time, report)| match report {
                Report::ReusedStack(_, sample) if needs_preview(&sample) => {
                    Some((time, Report::Preview(sample)))
                }
                Report::ReusedStack(..) | Report::Sample(_) => None,
                other => Some((time, other)),
            }));
            tracker.release(&mut reports, Time(now().0 + 1), &mut events);
            self.threads.take(&tracker.threads(), &tracker.processes, ViewId(0), &mut reports);
        }
        let end = now();
        tracker.release(&mut reports, Time(end.0 + 1), &mut events);
        add_views(&self.plan.runtimes, &self.runtime_views, end, &tracker.processes, &mut events);
        events.push(Event::End(end));
        events
    }
}
