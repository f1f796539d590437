//! The samplers that run BPF programs. They copy exactly the live stack, and follow targets through
//! `fork` in the kernel, so the briefest process is seen too.

mod assemble;
mod cpu;
mod heap;
mod io;
mod iterator;
mod layout;
mod lives;
mod machine;
mod object;
mod python;
mod raw;
mod ring;
mod scheduler;
mod skipped;
mod threads;
mod version;
mod waits;

pub(super) use cpu::CpuSampler;
pub(super) use heap::{HeapTracer, Probe, Prober, Seen};
pub use io::IoOptions;
pub(super) use io::IoSampler;
pub(super) use iterator::Among;
pub(super) use lives::LifeTracer;
pub(super) use object::Kernel;
pub(super) use scheduler::{MAX_COUNTERS, SchedulerSampler};
pub(super) use threads::ThreadTable;
pub use version::KernelVersion;
pub(super) use waits::{Blocked, Ended, Topic, WaitTracer, Waker};
