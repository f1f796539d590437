//! The settings of a live profile, and the choice of a backend for them.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::calls::{self, Tracepoint};
use super::open::{CustomOpen, open_samplers};
use super::processes::selection::{Selection, Selector};
use super::processes::{Labeller, Tracker, kernel};
use super::runtimes::RuntimeTable;
use super::sampling::{LiveError, Plan, Scope, Setup, Target, perf_scope};
use super::waiting::Limits;
use super::{CommandLines, ContainerLabels, Dump, Enricher, LiveSource, Mode, Pacing, heap, launch};
use crate::linux::bpf::Kernel;
use crate::linux::cpus::{self, ChosenCpus};
use crate::linux::procfs;
use crate::pipeline::{Budget, Event, MAX_STACK_BYTES, Time, View};
use crate::runtimes::Runtime;
use crate::sources::{Counter, IoOptions};

/// The kernel's timers fire at most this often.
const MAX_RATE: u32 = 100_000;
const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(99).unwrap();
const DEFAULT_STACK_BYTES: usize = 1 << 20;
/// From this many nanoseconds between samples on, most brief processes get none.
const SPARSE_PERIOD: u64 = 10_000_000;

const WITHOUT_EBPF: &str = "sampling with plain perf events, which cut deep stacks; cannot use eBPF";
const NO_KERNEL_STACKS: &str =
    "there are no kernel stacks: they take root, or kernel.perf_event_paranoid at 1 or less";

/// How samples are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// eBPF if it can be used, and else perf events, with a warning.
    #[default]
    Auto,
    /// eBPF, which needs Linux 5.10 with BTF, and root or `CAP_BPF` and `CAP_PERFMON`.
    Ebpf,
    /// Plain perf events, which copy less than 64 KiB of stack and miss very brief threads.
    Perf,
}

type Opened<T> = Result<T, LiveError>;

/// Opens a [`LiveSource`].
#[derive(Clone, Default)]
#[must_use]
pub struct Live {
    modes: BTreeSet<Mode>,
    /// Those beside the ones that [`Mode::Scheduler`] always reads.
    pub(super) counters: Vec<Counter>,
    pub(super) io: IoOptions,
    pub(crate) heap: heap::Settings,
    pub(super) calls: calls::Settings,
    kernel_stacks: bool,
    enricher: Option<Arc<dyn Enricher>>,
    /// By default it depends on whether the enricher was replaced.
    command_lines: Option<CommandLines>,
    selection: Selection,
    runtimes: Vec<&'static dyn Runtime>,
    backend: Backend,
    rate: Option<NonZeroU32>,
    wall_rate: Option<NonZeroU32>,
    /// By default it depends on whether a rate was given.
    pacing: Option<Pacing>,
    pub(super) limits: Limits,
    stack_bytes: Option<usize>,
    cpus: ChosenCpus,
    pub(super) delay: Duration,
    pub(super) duration: Option<Duration>,
    pub(super) custom_open: Option<Arc<CustomOpen>>,
}

impl Live {
    /// 99 samples a second on every CPU, with up to 1 MiB of stack, until the target ends.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a mode. With none, time on the CPU is measured.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.modes.insert(mode);
        self
    }

    /// Has [`Mode::Scheduler`] read this counter too, beside cycles, instructions and cache misses.
    pub fn counter(mut self, counter: Counter) -> Self {
        self.counters.push(counter);
        self
    }

    /// Says which calls [`Mode::Io`] traces, and in how much detail.
    pub fn io(self, io: IoOptions) -> Self {
        Self { io, ..self }
    }

    /// Adds [`Mode::Calls`], and has it time the calls of `function`. The name needs only as many of its scopes as
    /// tell it apart, and stands for all its overloads.
    pub fn calls(mut self, function: &str) -> Self {
        self.calls.functions.insert(function.trim().into());
        self.mode(Mode::Calls)
    }

    /// Has [`Mode::Calls`] keep each call apart that takes this long. Those of 1 ms or more always are, while
    /// quicker ones may be summed, which hides them from [`slower_than`](crate::Builder::slower_than).
    pub fn slow_call(mut self, duration: Duration) -> Self {
        self.calls.slow_call = Some(duration);
        self
    }

    /// Has [`Mode::Calls`] look for debug files here and below too, to find functions in stripped binaries.
    pub fn symbol_path(mut self, folder: impl AsRef<Path>) -> Self {
        self.calls.symbol_paths.push(folder.as_ref().into());
        self
    }

    /// Adds [`Mode::Tracepoints`], and has it count the hits of `tracepoint` by stack.
    pub fn tracepoint(mut self, tracepoint: Tracepoint) -> Self {
        self.calls.tracepoints.insert(tracepoint);
        self.mode(Mode::Tracepoints)
    }

    pub(crate) fn chosen_modes(&self) -> impl Iterator<Item = Mode> {
        self.modes.iter().copied().chain(self.modes.is_empty().then_some(Mode::OnCpu))
    }

    /// The views that a run will have.
    pub fn views(&self) -> Vec<View> {
        self.chosen_modes().flat_map(|mode| (mode.spec().views)(mode, self)).collect()
    }

    /// The nanoseconds between samples at first.
    pub(super) fn period(&self) -> u64 {
        1_000_000_000 / u64::from(self.rate.unwrap_or(DEFAULT_RATE).get())
    }

    pub(super) fn wall_period(&self) -> Option<u64> {
        self.wall_rate.map(|rate| 1_000_000_000 / u64::from(rate.get()))
    }

    /// Has [`Mode::Heap`] take a sample every this many bytes on average, 512 KiB by default. At 1 it
    /// records every allocation.
    pub fn heap_interval(mut self, bytes: NonZeroU32) -> Self {
        self.heap.interval = Some(bytes);
        self
    }

    /// The [`uprobe_overhead`](Self::uprobe_overhead) of a watch and of the agent.
    pub const UNATTENDED_UPROBE_OVERHEAD: f64 = 2.0;

    /// Has [`Mode::Heap`] remove the uprobes of a program once they cost more than this percentage of its CPU time.
    /// Its heap is missing from then on, as a warning says. By default they stay, whatever they cost.
    pub fn uprobe_overhead(mut self, percent: f64) -> Self {
        self.heap.uprobe_overhead = Some(percent);
        self
    }

    /// Chooses how samples are taken.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Takes this many samples for each second on a CPU.
    pub fn sample_rate(self, rate: NonZeroU32) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// Has [`Mode::Wall`] look at the threads this often a second, whatever the sample rate is or becomes.
    pub fn wall_rate(self, rate: NonZeroU32) -> Self {
        Self { wall_rate: Some(rate), ..self }
    }

    /// Has samplers keep to a budget, from the rates that they begin with. By default those that read
    /// threads from outside do, unless a rate was given.
    pub fn pacing(self, pacing: Pacing) -> Self {
        Self { pacing: Some(pacing), ..self }
    }

    pub(super) fn chosen_pacing(&self) -> Pacing {
        let has_rate = self.rate.or(self.wall_rate).is_some();
        self.pacing.unwrap_or(if has_rate { Pacing::Fixed } else { Pacing::Outside(Budget::default()) })
    }

    /// Has [`Mode::Wall`] look at no more threads than this at a time, chosen at random and weighed
    /// to stand for the rest; 0 is all. By default only threads with managed frames have a limit, of 25.
    pub fn max_threads_per_sample(mut self, threads: usize) -> Self {
        self.limits.threads = Some(threads);
        self
    }

    /// The same for each process's parked tasks; 50 by default.
    pub fn max_tasks_per_sample(mut self, tasks: usize) -> Self {
        self.limits.tasks = Some(tasks);
        self
    }

    /// Copies at most this much stack for one sample, up to [`MAX_STACK_BYTES`].
    pub fn stack_bytes(self, stack_bytes: usize) -> Self {
        Self { stack_bytes: Some(stack_bytes), ..self }
    }

    /// Whether samples have the kernel's frames too, above those of user space.
    pub fn kernel_stacks(self, kernel_stacks: bool) -> Self {
        Self { kernel_stacks, ..self }
    }

    /// Replaces [`ContainerLabels`], and the label `command` too unless [`command_lines`](Self::command_lines)
    /// asks for that. With `()`, processes get no labels.
    pub fn enricher(self, enricher: impl Enricher + 'static) -> Self {
        Self { enricher: Some(Arc::new(enricher)), ..self }
    }

    /// Says how much of a process's command line its label `command` has.
    pub fn command_lines(self, command_lines: CommandLines) -> Self {
        Self { command_lines: Some(command_lines), ..self }
    }

    pub(crate) fn chosen_command_lines(&self) -> CommandLines {
        let default = if self.enricher.is_some() { CommandLines::Omitted } else { CommandLines::Redacted };
        self.command_lines.unwrap_or(default)
    }

    /// Keeps only the samples of the processes that this selector matches, or that of another call. Modes that
    /// use probes, such as [`Mode::Heap`], still put them on all targets.
    pub fn include(mut self, selector: Selector) -> Self {
        self.selection.included.push(selector);
        self
    }

    /// Drops the samples of the processes that this selector matches, even if they are included.
    pub fn exclude(mut self, selector: Selector) -> Self {
        self.selection.excluded.push(selector);
        self
    }

    /// Samples only on those of these CPUs that are online.
    pub fn cpus(self, cpus: impl IntoIterator<Item = u32>) -> Self {
        Self { cpus: ChosenCpus(Some(cpus.into_iter().collect())), ..self }
    }

    /// Takes no samples for this long at first.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Ends this long after the delay, if the target has not ended by then.
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// These settings with no delay, and with `modes` whose samplers `open` adds.
    pub(crate) fn with_custom_open(&self, modes: &[Mode], open: Arc<CustomOpen>) -> Self {
        let modes = modes.iter().copied().collect();
        Self { modes, delay: Duration::ZERO, custom_open: Some(open), ..self.clone() }
    }

    /// Reads the processes that run `runtime` too, beside those of the built-in runtimes.
    pub fn runtime(mut self, runtime: &'static dyn Runtime) -> Self {
        self.runtimes.push(runtime);
        self
    }

    /// Begins to sample what is already running.
    pub fn attach(&self, target: Target) -> Result<LiveSource, LiveError> {
        check_proc()?;
        let scope = Scope::of(target)?;
        let programs: Vec<_> = scope.pids().iter().map(|pid| format!("/proc/{pid}/exe").into()).collect();
        self.open(scope, &programs)
    }

    /// Starts `command`, and samples it from its first instruction, with all its descendants.
    /// If sampling cannot begin, the command does not run.
    pub fn launch(&self, mut command: Command) -> Result<(LiveSource, Child), LiveError> {
        check_proc()?;
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into();
        let mut live = self.clone();
        if self.modes.contains(&Mode::Calls) || self.modes.contains(&Mode::Tracepoints) {
            live.calls.launch = Some(calls::Launch::of(&command));
        }
        if self.modes.contains(&Mode::Heap) {
            let stack_bytes = self.stack_bytes.unwrap_or(DEFAULT_STACK_BYTES);
            live.heap.preload(&mut command, stack_bytes.min(MAX_STACK_BYTES))?;
        }
        let program = super::program::binary_of(&command);
        launch::spawn_gated(command, |pid| {
            let mut source = live.open(Scope::Launched(pid, name), program.as_slice())?;
            program.iter().for_each(|path| source.expect_program(path));
            Ok(source)
        })
    }

    /// Begins to sample this process's heap, whatever the modes, through its
    /// [`SamplingAllocator`](crate::SamplingAllocator). It needs no privileges and no perf events.
    ///
    /// A process has one such source at a time. A forked child is not sampled until it opens its own.
    pub fn own_heap(&self) -> Result<LiveSource, LiveError> {
        check_proc()?;
        let heap = self.heap.of_own_process();
        let live = Self { modes: [Mode::Heap].into(), heap, backend: Backend::Perf, ..self.clone() };
        live.kernel_stacks(false)
            .open(Scope::Processes { named: vec![std::process::id()], with_children: false }, &[])
    }

    /// Gets ready to take the stacks of all of `target`'s threads. Modes, rates and times play no part.
    pub fn dump(&self, target: Target) -> Result<Dump, LiveError> {
        check_proc()?;
        let plan = self.plan(Scope::of(target)?)?;
        let with_ebpf = self.try_ebpf(|kernel| Dump::new(self, plan.clone(), Some(kernel)))?;
        with_ebpf.or_else(|_| Dump::new(self, plan, None))
    }

    /// A table of the live processes, whose state at `epoch` is appended to `events`.
    pub(super) fn tracker(&self, plan: &Plan, epoch: (Time, SystemTime), events: &mut Vec<Event>) -> Tracker {
        if plan.kernel_stacks {
            kernel::describe(epoch.0, events);
        }
        let enricher = self.enricher.clone().unwrap_or(Arc::new(ContainerLabels));
        let labeller = Labeller::new(enricher, self.chosen_command_lines());
        let mut tracker = Tracker::new(plan.runtimes.clone(), plan.scope.clone(), labeller, epoch, events);
        (tracker.selection, tracker.labels_lazily) = (self.selection.clone(), plan.is_sparse);
        tracker.read_all_jit_files(epoch.0, events);
        tracker
    }

    fn plan(&self, scope: Scope) -> Result<Plan, LiveError> {
        let stack_bytes = self.stack_bytes.unwrap_or(DEFAULT_STACK_BYTES);
        if stack_bytes > MAX_STACK_BYTES {
            return Err(LiveError::StackTooLarge(stack_bytes));
        }
        let (chosen, online) = (self.cpus.clone(), cpus::online_cpus().map_err(LiveError::PerfEvents)?);
        let cpus: Vec<_> = online.iter().copied().filter(|cpu| chosen.contains(*cpu)).collect();
        if cpus.is_empty() {
            return Err(LiveError::NoCpus);
        }
        let (period, runtimes) =
            (period(self.rate.unwrap_or(DEFAULT_RATE))?, RuntimeTable::new(&self.runtimes));
        let kernel_stacks = self.kernel_stacks;
        Ok(Plan {
            scope,
            chosen,
            cpus,
            online,
            period,
            stack_bytes,
            kernel_stacks,
            is_sparse: false,
            runtimes,
        })
    }

    /// Runs `open` with eBPF. The inner error means to go on without it, and has the cause if it was tried.
    fn try_ebpf<T>(&self, open: impl FnOnce(&Kernel) -> Opened<T>) -> Opened<Result<T, Option<io::Error>>> {
        if self.backend == Backend::Perf {
            return Ok(Err(None));
        }
        match Kernel::inspect().map_err(LiveError::Ebpf).and_then(|kernel| open(&kernel)) {
            Err(LiveError::Ebpf(cause)) if self.backend == Backend::Auto => Ok(Err(Some(cause))),
            opened => opened.map(Ok),
        }
    }

    /// `programs` are the executables that the targets are known to run.
    fn open(&self, scope: Scope, programs: &[PathBuf]) -> Result<LiveSource, LiveError> {
        let mut plan = self.plan(scope)?;
        if self.modes.contains(&Mode::Wall) {
            programs.iter().for_each(|path| plan.runtimes.preload_task_layouts(path));
        }
        let refusal = match self.try_ebpf(|kernel| self.open_with(&plan, Some(kernel), Vec::new()))? {
            Ok(source) => return Ok(source),
            Err(refusal) => refusal,
        };
        let mut warnings = Vec::new();
        // The heap's recorder copies stacks by itself.
        if let Some(cause) = refusal.as_ref().filter(|_| self.chosen_modes().ne([Mode::Heap])) {
            warnings.push(format!("{WITHOUT_EBPF}: {cause}"));
        }
        if plan.kernel_stacks && perf_scope::is_user_only(&plan) {
            plan.kernel_stacks = false;
            warnings.push(NO_KERNEL_STACKS.into());
        }
        self.open_with(&plan, None, warnings).map_err(|error| match (error, refusal) {
            (LiveError::NeedsEbpf(what, _), Some(cause)) => LiveError::NeedsEbpf(what, cause),
            (error, _) => error,
        })
    }

    fn open_with(&self, plan: &Plan, kernel: Option<&Kernel>, warnings: Vec<String>) -> Opened<LiveSource> {
        // A selection needs the labels of a brief process, which may be gone by its first sample.
        let is_sparse = kernel.is_some()
            && self.selection.is_empty()
            && matches!(plan.scope, Scope::All)
            && plan.period >= SPARSE_PERIOD
            && self.chosen_modes().eq([Mode::OnCpu]);
        let plan = &Plan { is_sparse, ..plan.clone() };
        let mut setup =
            Setup { plan, kernel, views: self.views(), samplers: Vec::new(), warnings, polls_proc: false };
        let side_band = open_samplers(self, &mut setup)?;
        LiveSource::new(self, setup, side_band)
    }
}

fn check_proc() -> Result<(), LiveError> {
    if procfs::is_ours() { Ok(()) } else { Err(LiveError::ForeignProc) }
}

/// The nanoseconds between samples at `rate`, if the kernel allows it.
pub(super) fn period(rate: NonZeroU32) -> Result<u64, LiveError> {
    let setting = procfs::kernel_setting("perf_event_max_sample_rate").and_then(|most| most.try_into().ok());
    let most = setting.unwrap_or(MAX_RATE).min(MAX_RATE);
    if rate.get() > most {
        return Err(LiveError::RateTooHigh(rate.get(), most));
    }
    Ok(1_000_000_000 / u64::from(rate.get()))
}
