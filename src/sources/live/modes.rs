//! The table of modes. Each mode's folder has all the rest, as a [`ModeSpec`].

use super::sampling::{LiveError, Setup};
use super::{EmptyRun, Live, calls, cpu, heap, io, resident, scheduler, waiting};
use crate::linux::perf::Counter;
use crate::pipeline::View;

/// Something that a live source measures. Modes combine freely, and their views come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Time on the CPU: the view `on-cpu`.
    OnCpu,
    /// Time from switch-out to switch-in: the view `off-cpu`, with the labels `state`, `wait`, `waker` and
    /// `waker_tid`.
    OffCpu,
    /// Each thread's time, running or not: the view `wall`, with the labels `state` and `wait`.
    Wall,
    /// Waits for contended locks: the views `mutex` and `lock-holders`, with the label `lock`.
    Locks,
    /// File calls: the view `io`, and [`Profile::files`](crate::Profile::files). It takes eBPF.
    Io,
    /// Allocations and frees: the views `heap`, `allocs`, `peak` and `temporary`. A launched command preloads a
    /// library, and needs no privileges. Programs that are running already, or static, take eBPF.
    Heap,
    /// Resident memory by the stack that first touched it, for any allocator: the view `resident`.
    Resident,
    /// Samples on another event than time: a view of its name, whose values are numbers of events.
    Event(Counter),
    /// No view, but [`Profile::scheduling`](crate::Profile::scheduling). It takes eBPF.
    Scheduler,
    /// The calls of the functions of [`Live::calls`]: the view `calls`, and
    /// [`Profile::latencies`](crate::Profile::latencies). It takes eBPF.
    Calls,
    /// The hits of each [`Live::tracepoint`], in a view of its name. It takes eBPF.
    Tracepoints,
}

impl Mode {
    pub(crate) fn spec(self) -> &'static ModeSpec {
        match self {
            Self::OnCpu | Self::Event(_) => &cpu::MODE,
            Self::OffCpu => &waiting::OFF_CPU,
            Self::Wall => &waiting::WALL,
            Self::Locks => &waiting::LOCKS,
            Self::Io => &io::MODE,
            Self::Heap => &heap::MODE,
            Self::Resident => &resident::MODE,
            Self::Scheduler => &scheduler::MODE,
            Self::Calls => &calls::CALLS,
            Self::Tracepoints => &calls::TRACEPOINTS,
        }
    }
}

/// What the live source needs to know of a mode.
pub(crate) struct ModeSpec {
    pub views: fn(Mode, &Live) -> Vec<View>,
    /// Adds its samplers. After [`LiveError::Ebpf`], the run may be set up again without eBPF.
    pub open: fn(Mode, &Live, &mut Setup<'_>) -> Result<(), LiveError>,
    /// Whether polling `/proc` is enough for it where perf events are refused.
    pub works_without_perf: fn(&Setup<'_>) -> bool,
    /// Why one of its views would have no samples. `None` for a view that never has any of its own.
    pub(super) why_empty: fn(&View, &EmptyRun) -> Option<String>,
}
