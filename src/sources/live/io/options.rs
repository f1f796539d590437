//! Which file calls are traced, and in how much detail.

use bytemuck::Zeroable;
use regex::Regex;

use super::calls::{CALLS, COLUMNS, NONE, TRACEPOINTS};
use super::layout::{CALLS_PER_ABI, Call, Config, IS_TRACED, Needle, SETS};
use crate::pipeline::{CallFilter, FileCall, Filter, PatternError};

/// With more sets, a CPU's hot batches would be spread over too many cache lines.
const MAX_SETS_PER_CPU: usize = 4096;

/// The settings of [`Mode::Io`](crate::sources::Mode::Io); see [`Live::io`](crate::sources::Live::io).
///
/// Its filters act in the kernel, so a call that they turn away costs little.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct IoOptions {
    included: Vec<Regex>,
    excluded: Vec<Regex>,
    comm: String,
    pub(super) path: String,
    pub(super) omits_stacks: bool,
    lists_calls: bool,
    pub(super) ring_bytes: Option<u64>,
}

impl IoOptions {
    /// The sums of all file calls, with stacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Traces only the calls for which this or another such expression finds a match in
    /// `sys_enter_NAME` or `sys_exit_NAME`.
    pub fn include(mut self, pattern: &str) -> Result<Self, PatternError> {
        self.included.push(Regex::new(pattern).map_err(PatternError)?);
        Ok(self)
    }

    /// Leaves out the calls that match in that way, even if they are included.
    pub fn exclude(mut self, pattern: &str) -> Result<Self, PatternError> {
        self.excluded.push(Regex::new(pattern).map_err(PatternError)?);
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
        let traced = numbered().filter(|(_, name, call)| call.traits & IS_TRACED != 0 && self.wants(name));
        traced.map(|(_, name, _)| name).collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    /// The filter that keeps of a replay what these options would have traced.
    pub fn filter(&self) -> Filter {
        let unwanted = CALLS.iter().map(|(name, ..)| *name).filter(|name| !self.wants(name)).collect();
        Filter::new().calls(CallFilter { unwanted, comm: self.comm.clone(), path: self.path.clone() })
    }

    fn wants(&self, name: &str) -> bool {
        let other = TRACEPOINTS.iter().find(|(call, _)| *call == name).map(|(_, tracepoint)| *tracepoint);
        let both = |name| [format!("sys_enter_{name}"), format!("sys_exit_{name}")];
        let texts: Vec<_> = other.into_iter().chain([name]).flat_map(both).collect();
        let matches = |all: &[Regex]| all.iter().any(|it| texts.iter().any(|text| it.is_match(text)));
        (self.included.is_empty() || matches(&self.included)) && !matches(&self.excluded)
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
            ..Config::zeroed()
        };
        for (index, name, call) in numbered() {
            let unwanted = if self.wants(name) { 0 } else { IS_TRACED };
            config.calls[index] = Call { traits: call.traits & !unwanted, ..call };
        }
        for cpu in skipped {
            config.skipped_cpus.get_mut(cpu as usize / 64).into_iter().for_each(|it| *it |= 1 << (cpu % 64));
        }
        config
    }
}

/// This machine's calls, each with its index in the programs' table.
pub(super) fn numbered() -> impl Iterator<Item = (usize, &'static str, Call)> {
    COLUMNS.iter().enumerate().flat_map(|(abi, &column)| {
        let present = CALLS.iter().filter(move |(_, numbers, _)| numbers[column] != NONE);
        present.map(move |(name, numbers, call)| {
            (abi * CALLS_PER_ABI + usize::from(numbers[column]), *name, *call)
        })
    })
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
    fn no_two_calls_of_an_architecture_have_one_number() {
        for column in 0..3 {
            let numbers = CALLS.iter().map(|(_, numbers, _)| numbers[column]).filter(|it| *it != NONE);
            let mut numbers: Vec<_> = numbers.collect();
            numbers.sort_unstable();
            assert!(
                numbers.is_sorted_by(|a, b| a < b) && usize::from(numbers[numbers.len() - 1]) < CALLS_PER_ABI
            );
        }
    }

    /// The generic numbers are those of aarch64. Headers that are older than a call lack it.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_numbers_are_those_of_the_kernels_headers() {
        for (column, header) in
            ["asm/unistd_64.h", "asm-generic/unistd.h", "asm/unistd_32.h"].iter().enumerate()
        {
            let mut command = std::process::Command::new("cc");
            command.args([
                "-E",
                "-dM",
                "-D__ARCH_WANT_NEW_STAT",
                "-D__ARCH_WANT_RENAMEAT",
                "-include",
                header,
            ]);
            let macros =
                String::from_utf8(command.args(["-xc", "/dev/null"]).output().unwrap().stdout).unwrap();
            let value =
                |name: &str| macros.lines().find_map(|it| it.strip_prefix(&format!("#define {name} ")));
            let mut checked = 0;
            for (name, numbers, _) in CALLS.iter().filter(|(_, numbers, _)| numbers[column] != NONE) {
                let Some(number) = value(&format!("__NR_{name}")) else { continue };
                assert_eq!(
                    value(number).unwrap_or(number),
                    numbers[column].to_string(),
                    "{name} in {header}"
                );
                checked += 1;
            }
            assert!(checked > 90, "{header} has only {checked} of them");
        }
    }

    #[test]
    fn a_call_is_chosen_by_either_tracepoint_and_exclusion_wins() {
        let calls = |options: IoOptions| options.calls().collect::<Vec<_>>();
        let only = |pattern| IoOptions::new().include(pattern).unwrap();
        assert_eq!(calls(only("exit_read$").include("enter_newfstat$").unwrap()), ["fstat", "read"]);
        assert_eq!(calls(only("_writev?$").exclude("exit_writev").unwrap()), ["write"]);
        assert!(calls(only("pivot_root")).is_empty());
    }
}
