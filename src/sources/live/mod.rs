//! The live source: a sampler, the kernel's side band and `/proc`, merged into one order.
#![expect(clippy::disallowed_methods, reason = "the edge at which clocks are read and commands started")]

pub(crate) mod calls;
mod cpu;
mod dump;
pub(crate) mod ebpf;
mod empty;
pub(crate) mod heap;
mod io;
mod launch;
mod modes;
mod open;
mod options;
mod pacer;
pub(crate) mod processes;
mod program;
pub(crate) mod resident;
pub(crate) mod runtimes;
pub(crate) mod sampling;
mod scheduler;
mod source;
pub(crate) mod threads;
mod uprobes;
pub(crate) mod waiting;

pub use calls::{NotATracepoint, Tracepoint};
pub use dump::Dump;
use empty::EmptyRun;
pub use io::{IoOptions, Syscalls, UnknownCall};
pub use modes::Mode;
use modes::ModeSpec;
pub use options::{Backend, Live};
pub use pacer::Pacing;
pub use processes::command::CommandLines;
pub use processes::labels::{ContainerLabels, Enricher};
pub use processes::selection::Selector;
pub use processes::service::ServiceLabels;
pub use sampling::{LiveError, Target};
pub use source::LiveSource;
