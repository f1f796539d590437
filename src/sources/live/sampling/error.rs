//! Why a live profile cannot begin, and what to do about it.

use std::io;
use std::path::PathBuf;

use crate::linux::perf::Counter;
use crate::linux::procfs;

/// Why a live source cannot be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LiveError {
    /// No process or thread has this id.
    #[error("there is no process or thread {0}")]
    NoSuchTask(u32),
    /// A process was asked for, but this id is that of one of the threads of the second.
    #[error("{0} is a thread of process {1}; give the process's id, or profile {0} as a thread")]
    NotAProcess(u32, u32),
    /// This process's memory map is closed to this user.
    #[error("not allowed to inspect process {0}; run as its owner or as root, or with CAP_SYS_PTRACE")]
    NotAllowed(u32),
    /// This process's memory is closed to this user.
    #[error("not allowed to read the memory of process {0}; {advice}", advice = ptrace_advice())]
    Unreadable(u32),
    /// The path is not that of a cgroup.
    #[error("cannot profile the cgroup {}: {cause}", path.display())]
    #[non_exhaustive]
    Cgroup {
        /// The path that was given.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// The command could not be started.
    #[error("cannot run {}: {cause}", program.display())]
    #[non_exhaustive]
    Launch {
        /// Its program.
        program: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The rate is over the second, the most that the kernel allows.
    #[error(
        "a sample rate of {0} Hz is over this kernel's limit of {1} Hz; lower it, or raise \
         kernel.perf_event_max_sample_rate with sysctl, up to 100000"
    )]
    RateTooHigh(u32, u32),
    /// More stack is to be copied than a sample can hold.
    #[error("{0} bytes of stack are over the limit of 16 MiB for one sample")]
    StackTooLarge(usize),
    /// None of the CPUs to sample is online.
    #[error("none of the CPUs that were asked for is online")]
    NoCpus,
    /// `/proc` is missing, or belongs to another PID namespace.
    #[error("/proc does not show this PID namespace; mount it with `mount -t proc proc /proc`")]
    ForeignProc,
    /// The heap cannot be profiled.
    #[error("cannot profile the heap: {0}")]
    Heap(io::Error),
    /// A function or a tracepoint cannot be probed.
    #[error("cannot probe {name}: {cause}")]
    #[non_exhaustive]
    Probe {
        /// As it was asked for.
        name: String,
        /// Why not, and what to do about it.
        cause: String,
    },
    /// The eBPF source cannot be used.
    #[error("cannot use eBPF: {0}")]
    Ebpf(io::Error),
    /// The machine cannot sample on this event.
    #[error(
        "this machine cannot sample on {0}; virtual machines mostly lack the CPU's counters, but have events such as page-faults"
    )]
    NoCounter(Counter),
    /// More than six counters are to be read at each switch.
    #[error("at most 6 counters can be read with the scheduler's metrics")]
    TooManyCounters,
    /// The first takes eBPF, which cannot be used for the second reason.
    #[error("{0} takes eBPF, which cannot be used: {1}{instead}", instead = instead_of(.0))]
    NeedsEbpf(&'static str, io::Error),
    /// perf events cannot be used.
    #[error("cannot open perf events: {0}{advice}", advice = advice(.0))]
    PerfEvents(io::Error),
}

impl LiveError {
    pub(crate) const ATTACHED_HEAP: &str = "profiling the heap of a running program";

    /// Its reason is replaced if eBPF was tried.
    pub(crate) fn needs_ebpf(what: &'static str) -> Self {
        Self::NeedsEbpf(what, io::Error::other("the source is set to perf"))
    }
}

fn instead_of(what: &str) -> &'static str {
    if what == LiveError::ATTACHED_HEAP { "; --memory works without it" } else { "" }
}

fn ptrace_advice() -> &'static str {
    match procfs::kernel_setting("yama/ptrace_scope") {
        Some(1) => {
            "Yama lets a user read only their descendants, so start it under stackreel, run as root or \
                    with CAP_SYS_PTRACE, or `sudo sysctl kernel.yama.ptrace_scope=0`"
        }
        Some(2) => "kernel.yama.ptrace_scope is 2, so run as root or with CAP_SYS_PTRACE",
        Some(3..) => "kernel.yama.ptrace_scope is 3, which forbids it to everyone until the next boot",
        _ => "run as its owner or as root, or with CAP_SYS_PTRACE",
    }
}

fn advice(error: &io::Error) -> String {
    match (error.raw_os_error(), procfs::kernel_setting("perf_event_paranoid")) {
        (Some(libc::EMFILE), _) => "; each thread takes two for each CPU, so raise `ulimit -n`".into(),
        (Some(libc::ENOSYS), _) | (_, None) => "; this kernel or sandbox does not offer them".into(),
        (Some(libc::EACCES), Some(level @ 3..)) => format!(
            "; kernel.perf_event_paranoid is {level}, so run as root, or let users profile their own \
             programs with `sudo sysctl kernel.perf_event_paranoid=2`"
        ),
        (Some(libc::EACCES), _) => {
            "; other users' programs and whole machines take root, or CAP_PERFMON and CAP_SYS_PTRACE".into()
        }
        (Some(libc::EPERM), _) => {
            "; in a container, add the capabilities PERFMON and BPF, or let seccomp allow perf_event_open"
                .into()
        }
        _ => String::new(),
    }
}
