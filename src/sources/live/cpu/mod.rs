//! The mode `--profile`: samples of the time on a CPU, or of another perf event.

mod ebpf;
mod perf;
mod skipped;
mod steal;

pub(crate) use ebpf::CpuSampler;
pub(crate) use perf::PerfSampler;
