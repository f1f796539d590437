//! Which system calls are traced, and in how much detail.

use std::collections::BTreeSet;

use bytemuck::Zeroable;
use regex::Regex;

use super::layout::{Config, Needle, SETS};
use super::selection::{CallSelection, Syscalls};
use super::{calls, sockets};
use crate::pipeline::{CallFilter, FileCall, Filter, PatternError};

/// With more sets, a CPU's hot batches would be spread over too many cache lines.
const MAX_SETS_PER_CPU: usize = 4096;

/// The settings of [`Mode::Io`](crate::sources::Mode::Io); see [`Live::io`](crate::sources::Live::io).
///
/// Its filters act in the kernel, so a call that they turn away costs little.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct IoOptions {
    selection: CallSelection,
    comm: String,
    pub(super) path: String,
    pub(super) omits_stacks: bool,
    lists_calls: bool,
    pub(super) ring_bytes: Option<u64>,
}

impl IoOptions {
    /// The sums of all file calls, with stacks. These are the families `FS` and `AIO`, the calls that send,
    /// receive and splice, and `mmap` of a file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Traces these calls, and the others that are chosen in this way, in place of the file calls.
    pub fn trace(mut self, calls: impl Into<Syscalls>) -> Self {
        self.selection.traced.push(calls.into());
        self
    }

    /// Leaves these calls out, however they were chosen.
    pub fn skip(mut self, calls: impl Into<Syscalls>) -> Self {
        self.selection.skipped.push(calls.into());
        self
    }

    /// With [`each_call`](Self::each_call), lists only one in `rate` of these calls, or none if it is 0. The
    /// sums still have all of them. A call's own rate comes before its family's.
    pub fn sample(mut self, calls: impl Into<Syscalls>, rate: u32) -> Self {
        self.selection.rates.push((calls.into(), rate));
        self
    }

    /// Traces only the calls for which this or another such expression finds a match in
    /// `sys_enter_NAME` or `sys_exit_NAME`. Without [`trace`](Self::trace), they may be of any family.
    pub fn include(mut self, pattern: &str) -> Result<Self, PatternError> {
        self.selection.included.push(Regex::new(pattern).map_err(PatternError)?);
        Ok(self)
    }

    /// Leaves out the calls that match in that way, even if they are included.
    pub fn exclude(mut self, pattern: &str) -> Result<Self, PatternError> {
        self.selection.excluded.push(Regex::new(pattern).map_err(PatternError)?);
        Ok(self)
    }

    /// Traces only the threads with `part` in their name.
    pub fn comm(self, part: &str) -> Self {
        Self { comm: part.into(), ..self }
    }

    /// Traces only the calls with `part` in one of their paths.
    pub fn path(self, part: &str) -> Self {
        Self { path: part.into(), ..self }
    }

    /// Whether to take the stacks that make the calls.
    pub fn stacks(self, takes_stacks: bool) -> Self {
        Self { omits_stacks: !takes_stacks, ..self }
    }

    /// Whether each call is a sample of its own, with its [result](crate::pipeline::FileCall::result),
    /// for as long as they are read fast enough. Else like calls are summed in the kernel.
    pub fn each_call(self, lists_calls: bool) -> Self {
        Self { lists_calls, ..self }
    }

    /// The size of the ring to the kernel. It is rounded up to a power of two, from 64 KiB to 1 GiB.
    pub fn ring_bytes(self, ring_bytes: u64) -> Self {
        Self { ring_bytes: Some(ring_bytes.clamp(64 << 10, 1 << 30)), ..self }
    }

    /// The names of the calls that are traced on this machine.
    pub fn calls(&self) -> impl Iterator<Item = &'static str> {
        let traced = calls::numbered().into_iter().filter(|call| self.selection.traces(call));
        traced.map(|call| call.name).collect::<BTreeSet<_>>().into_iter()
    }

    /// The filter that applies these options to a replay. If they choose no calls, it keeps all families.
    pub fn filter(&self) -> Filter {
        let unwanted =
            calls::all().filter(|call| !self.selection.admits(call)).map(|call| call.name).collect();
        Filter::new().calls(CallFilter { unwanted, comm: self.comm.clone(), path: self.path.clone() })
    }

    /// What the programs are to do on a machine whose CPUs are numbered below `cpus`.
    pub(super) fn config(&self, cpus: usize, skipped: impl Iterator<Item = u32>) -> Config {
        let mut config = Config {
            comm: needle(&self.comm),
            path: needle(&self.path),
            classes: std::array::from_fn(|number| FileCall::class_of(number as u64)),
            sets_per_cpu: (SETS / cpus.next_power_of_two()).clamp(1, MAX_SETS_PER_CPU) as u32,
            takes_stacks: (!self.omits_stacks).into(),
            lists_calls: self.lists_calls.into(),
            wants_addresses: sockets::may_be_in_address(&self.path).into(),
            ..Config::zeroed()
        };
        for (entry, call) in config.calls.iter_mut().zip(calls::numbered()) {
            *entry = self.selection.entry(&call);
        }
        for cpu in skipped {
            config.skipped_cpus.get_mut(cpu as usize / 64).into_iter().for_each(|it| *it |= 1 << (cpu % 64));
        }
        config
    }
}

/// The bit masks with which BPF searches for `text`. It takes the last 64 bytes, which say most about a path,
/// and nothing up to a U+FFFD, which stands for unknown bytes.
fn needle(text: &str) -> Needle {
    let text = text.rsplit(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    let mut needle = Needle::zeroed();
    for (place, byte) in text.as_bytes()[text.len().saturating_sub(64)..].iter().enumerate() {
        needle.last = 1 << place;
        needle.masks[usize::from(*byte)] |= needle.last;
    }
    needle
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_chosen_by_either_tracepoint_and_exclusion_wins() {
        let calls = |options: IoOptions| options.calls().collect::<Vec<_>>();
        let only = |pattern| IoOptions::new().include(pattern).unwrap();
        assert_eq!(calls(only("exit_read$").include("enter_newfstat$").unwrap()), ["fstat", "read"]);
        assert_eq!(calls(only("enter_writev?$").exclude("exit_writev").unwrap()), ["write"]);
        assert!(calls(only("_nothing")).is_empty());
    }
}
