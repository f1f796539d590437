//! The flags that choose the modes and how they sample, and the live source that they describe.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;
use stackreel::sources::{Backend, CommandLines, Counter, Live, Mode, Tracepoint};

use super::overhead::OverheadFlags;
use super::processing::ProcessingFlags;
use super::target::TargetFlags;
use super::values::{self, Choices, CpuList, TimeLimit};

pub const BACKENDS: Choices<Backend> = &[
    ("auto", Backend::Auto, "eBPF where it is allowed, else perf"),
    ("ebpf", Backend::Ebpf, "eBPF, which takes root"),
    ("perf", Backend::Perf, "Plain perf events, which copy less than 64 KiB of stack"),
];
const LAUNCHED_RATE: NonZeroU32 = NonZeroU32::new(999).unwrap();
const WALL_RATE: NonZeroU32 = NonZeroU32::new(99).unwrap();
const ATTACHED_DURATION: Duration = Duration::from_secs(10);

// What `record`, `top` and `agent` all take.
#[derive(Args)]
pub struct LiveFlags {
    #[command(flatten, next_help_heading = "Target")]
    pub target: TargetFlags,
    #[command(flatten, next_help_heading = "Modes, which combine")]
    pub modes: ModeFlags,
    #[command(flatten, next_help_heading = "Sampling")]
    pub sampling: SamplingFlags,
    #[command(flatten)]
    pub processing: ProcessingFlags,
}

#[derive(Args)]
pub struct ModeFlags {
    /// Sample time on the CPU (the default)
    #[arg(long)]
    pub profile: bool,
    /// Measure time off the CPU: asleep, on a disk or preempted
    #[arg(long)]
    pub offcpu: bool,
    /// Sample each thread's time, running or not
    #[arg(long)]
    pub wall: bool,
    /// Measure waits for contended locks, and who held them
    #[arg(long)]
    pub locks: bool,
    /// Trace file calls, with their stacks; `stackreel io` has filters and more outputs
    #[arg(long)]
    pub io: bool,
    /// Sample allocations: what is live at the end, what was allocated, what was live at the peak, and what was
    /// temporary
    #[arg(long)]
    pub heap: bool,
    /// Show resident memory by the stack that first touched it, for any allocator or runtime
    #[arg(long)]
    pub memory: bool,
    /// Time each call of this C, C++, Rust or Go function: its latency by caller, and the slowest calls; repeats
    #[arg(long, value_name = "FUNCTION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub calls: Vec<String>,
    /// Sample on this perf event, such as page-faults or cycles:u, or count the hits of a tracepoint, such as
    /// sched:sched_switch or usdt:python:gc__start; repeats
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', value_parser = event)]
    event: Vec<EventName>,
    /// Measure time slices, run-queue latency, switches and the CPU's counters for each process
    #[arg(long)]
    pub pmu: bool,
    /// With --pmu, count this perf event too; repeats
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "pmu")]
    pub pmu_counter: Vec<Counter>,
}

impl ModeFlags {
    /// Whether a mode puts probes or a library into the targets.
    pub fn changes_targets(&self) -> bool {
        let is_usdt = |event: &EventName| matches!(event, EventName::Tracepoint(it) if it.to_string().starts_with("usdt:"));
        self.heap || !self.calls.is_empty() || self.event.iter().any(is_usdt)
    }
}

#[derive(Clone)]
enum EventName {
    Counter(Counter),
    Tracepoint(Tracepoint),
}

fn event(text: &str) -> Result<EventName, String> {
    text.parse().map(EventName::Counter).or_else(|as_counter| {
        let has_wrong_modifier =
            text.split_once(':').is_some_and(|(name, _)| name.parse::<Counter>().is_ok());
        match text.parse() {
            _ if has_wrong_modifier => Err(format!("{as_counter}")),
            Ok(tracepoint) => Ok(EventName::Tracepoint(tracepoint)),
            Err(as_tracepoint) => Err(format!("{as_counter}; {as_tracepoint}")),
        }
    })
}

#[derive(Args)]
pub struct SamplingFlags {
    /// Samples a second [default: 999 for the CPU time of a command, else 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::rate)]
    pub sample_rate: Option<NonZeroU32>,
    #[command(flatten)]
    pub overhead: OverheadFlags,
    /// 10s, 1m30s, 500ms, seconds, or forever [default: a command's life, else 10s]
    #[arg(short, long, value_name = "TIME", value_parser = values::time_limit)]
    pub duration: Option<TimeLimit>,
    /// Take no samples for this long at first
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub delay: Option<Duration>,
    /// Sample only on these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", value_parser = values::cpus)]
    pub cpus: Option<CpuList>,
    #[command(flatten)]
    pub collection: CollectionFlags,
    /// The mean number of bytes between samples of the heap; 1 records all [default: 512KiB]
    #[arg(long, value_name = "BYTES", value_parser = values::heap_interval, requires = "heap")]
    pub heap_interval: Option<NonZeroU32>,
    /// Add the kernel's frames to the stacks
    #[arg(long)]
    pub kernel_stacks: bool,
    /// Accepted for perf's sake: stacks are always recorded
    #[arg(short = 'g')]
    with_stacks: bool,
    /// Accepted for perf's sake: stacks are always whole, unless --unwind fp is given
    #[arg(long, value_name = "METHOD")]
    call_graph: Option<String>,
    /// How to sample
    #[arg(long, default_value = "auto", value_parser = values::one_of(BACKENDS))]
    pub source: Backend,
    /// Run the command as this user
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pid", "tid", "cgroup", "all"])]
    pub user: Option<String>,
}

impl SamplingFlags {
    pub fn live(&self, modes: &ModeFlags, processing: &ProcessingFlags, is_launched: bool) -> Live {
        let mut live = self.collection.live().backend(self.source).kernel_stacks(self.kernel_stacks);
        for (is_chosen, mode) in [
            (modes.profile, Mode::OnCpu),
            (modes.heap, Mode::Heap),
            (modes.memory, Mode::Resident),
            (modes.io, Mode::Io),
            (modes.offcpu, Mode::OffCpu),
            (modes.wall, Mode::Wall),
            (modes.locks, Mode::Locks),
            (modes.pmu, Mode::Scheduler),
        ] {
            if is_chosen {
                live = live.mode(mode);
            }
        }
        live = modes.event.iter().fold(live, |live, event| match event {
            EventName::Counter(counter) => live.mode(Mode::Event(*counter)),
            EventName::Tracepoint(tracepoint) => live.tracepoint(tracepoint.clone()),
        });
        live = modes.calls.iter().map(String::as_str).fold(live, Live::calls);
        live = processing.symbol_path.iter().fold(live, Live::symbol_path);
        live = modes.pmu_counter.iter().copied().fold(live, Live::counter);
        live = self.heap_interval.into_iter().fold(live, Live::heap_interval);
        if let Some(rate) = self.sample_rate.or(is_launched.then_some(LAUNCHED_RATE)) {
            live = live.sample_rate(rate);
        }
        if self.sample_rate.is_none() {
            live = live.wall_rate(WALL_RATE);
        }
        if let Some(duration) = self.duration.map_or((!is_launched).then_some(ATTACHED_DURATION), |it| it.0) {
            live = live.duration(duration);
        }
        if let Some(cpus) = &self.cpus {
            live = live.cpus(cpus.0.iter().copied());
        }
        self.overhead.apply(live, self.sample_rate.is_some()).delay(self.delay.unwrap_or_default())
    }
}

// What is collected about a process, in every subcommand that looks at live ones.
#[derive(Args)]
pub struct CollectionFlags {
    /// The most stack to copy for one sample, up to 16MiB
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = values::stack_bytes)]
    pub stack_bytes: usize,
    /// Leave out the labels that name a process's command, cgroup, container and pod
    #[arg(long)]
    pub no_auto_labels: bool,
    /// Show every argument of a command, and so any password among them [default: only files, modules and main classes]
    #[arg(long)]
    pub full_command_lines: bool,
}

impl CollectionFlags {
    pub fn live(&self) -> Live {
        let command_lines = match (self.full_command_lines, self.no_auto_labels) {
            (true, _) => CommandLines::Full,
            (_, true) => CommandLines::Omitted,
            _ => CommandLines::Redacted,
        };
        let live = Live::new().stack_bytes(self.stack_bytes).command_lines(command_lines);
        if self.no_auto_labels { live.enricher(()) } else { live }
    }
}
