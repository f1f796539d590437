//! The mode `--calls`, which times the calls of functions, and the tracepoints of `--event`.
//!
//! A name is looked up in each file that a target maps (`search`), the places where its calls begin and end are
//! found in the code (`code`, `exits`), and each process gets uprobes there (`placement`). A BPF program reports every call
//! (`tracer`), and quick ones are summed before they become samples (`batches`). A tracepoint's hit is treated as a
//! call that takes no time.

mod batches;
mod binary;
mod code;
mod cost;
mod exits;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod libraries;
mod lookup;
mod noreturn;
mod placement;
mod probes;
mod sampler;
mod search;
mod tracepoint;
mod tracer;

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexSet;
pub(super) use libraries::Launch;
use sampler::CallSampler;
pub use tracepoint::{NotATracepoint, Tracepoint};

use super::ModeSpec;
use super::sampling::LiveError;
use crate::pipeline::View;

/// A call that takes this long is a sample of its own, with its own stack.
const SLOW_CALL: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub functions: IndexSet<String>,
    pub tracepoints: IndexSet<Tracepoint>,
    pub slow_call: Option<Duration>,
    pub symbol_paths: Vec<PathBuf>,
    pub(super) launch: Option<Launch>,
}

impl Settings {
    fn slow_nanoseconds(&self) -> u64 {
        self.slow_call.unwrap_or(SLOW_CALL).min(SLOW_CALL).as_nanos() as u64
    }
}

pub(super) static CALLS: ModeSpec = ModeSpec {
    views: |_, _| vec![View::calls()],
    open: |_, options, setup| {
        setup.kernel.ok_or_else(|| LiveError::needs_ebpf("timing calls"))?;
        setup.add(CallSampler::of_functions(setup.plan, setup.view(View::CALLS), &options.calls)?);
        Ok(())
    },
    works_without_perf: |_| false,
    why_empty: |_, _| Some("no call began and returned in that time".into()),
};

pub(super) static TRACEPOINTS: ModeSpec = ModeSpec {
    views: |_, options| options.calls.tracepoints.iter().map(Tracepoint::view).collect(),
    open: |_, options, setup| {
        setup.kernel.ok_or_else(|| LiveError::needs_ebpf("counting tracepoints"))?;
        for tracepoint in &options.calls.tracepoints {
            let view = setup.view(&tracepoint.to_string());
            setup.add(CallSampler::of_tracepoint(setup.plan, view, tracepoint, &options.calls)?);
        }
        Ok(())
    },
    works_without_perf: |_| false,
    why_empty: |_, _| Some("no target passed it".into()),
};
