//! The events that a CPU or the kernel can count, by the names that `perf list` gives them.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use perf_event_open_sys::bindings as sys;

use crate::pipeline::{ValueType, View};

const HARDWARE: &[(&str, u32)] = &[
    ("cycles", sys::PERF_COUNT_HW_CPU_CYCLES),
    ("cpu-cycles", sys::PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", sys::PERF_COUNT_HW_INSTRUCTIONS),
    ("cache-references", sys::PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", sys::PERF_COUNT_HW_CACHE_MISSES),
    ("branches", sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-instructions", sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses", sys::PERF_COUNT_HW_BRANCH_MISSES),
    ("bus-cycles", sys::PERF_COUNT_HW_BUS_CYCLES),
    ("ref-cycles", sys::PERF_COUNT_HW_REF_CPU_CYCLES),
    ("stalled-cycles-frontend", sys::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    ("stalled-cycles-backend", sys::PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
];

/// The second byte is the operation, 0 for a read, and the third is set for misses.
const MISSES: u32 = sys::PERF_COUNT_HW_CACHE_RESULT_MISS << 16;
const CACHE: &[(&str, u32)] = &[
    ("L1-dcache-loads", sys::PERF_COUNT_HW_CACHE_L1D),
    ("L1-dcache-load-misses", sys::PERF_COUNT_HW_CACHE_L1D | MISSES),
    ("L1-icache-load-misses", sys::PERF_COUNT_HW_CACHE_L1I | MISSES),
    ("LLC-loads", sys::PERF_COUNT_HW_CACHE_LL),
    ("LLC-load-misses", sys::PERF_COUNT_HW_CACHE_LL | MISSES),
    ("dTLB-load-misses", sys::PERF_COUNT_HW_CACHE_DTLB | MISSES),
    ("iTLB-load-misses", sys::PERF_COUNT_HW_CACHE_ITLB | MISSES),
];

const SOFTWARE: &[(&str, u32)] = &[
    ("cpu-clock", sys::PERF_COUNT_SW_CPU_CLOCK),
    ("page-faults", sys::PERF_COUNT_SW_PAGE_FAULTS),
    ("faults", sys::PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("context-switches", sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cs", sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cpu-migrations", sys::PERF_COUNT_SW_CPU_MIGRATIONS),
    ("alignment-faults", sys::PERF_COUNT_SW_ALIGNMENT_FAULTS),
    ("emulation-faults", sys::PERF_COUNT_SW_EMULATION_FAULTS),
];

/// A perf event. It is parsed from its name, such as `page-faults` or `cycles`, or from `r` and the
/// hexadecimal number that it has on one kind of CPU.
///
/// [perf's modifiers](https://man7.org/linux/man-pages/man1/perf-list.1.html) may follow: `:u` counts only in user
/// space, and `:k` only in the kernel. Those for precision and for guests (`p`, `P`, `h`, `H`, `G`) change nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Counter {
    name: Option<&'static str>,
    pub(crate) kind: u32,
    pub(crate) config: u64,
    pub(crate) excludes_user: bool,
    pub(crate) excludes_kernel: bool,
}

/// No event has this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("choose one of {}, or rHEX for a CPU's own number; :u or :k may follow", Counter::named().join(", "))]
#[non_exhaustive]
pub struct UnknownCounter;

impl Counter {
    fn new(name: Option<&'static str>, kind: u32, config: u64) -> Self {
        Self { name, kind, config, excludes_user: false, excludes_kernel: false }
    }

    fn named() -> impl Iterator<Item = Self> {
        let kinds = [
            (sys::PERF_TYPE_SOFTWARE, SOFTWARE),
            (sys::PERF_TYPE_HARDWARE, HARDWARE),
            (sys::PERF_TYPE_HW_CACHE, CACHE),
        ];
        kinds.into_iter().flat_map(|(kind, names)| {
            names.iter().map(move |&(name, config)| Self::new(Some(name), kind, config.into()))
        })
    }

    /// The view of the samples that it triggers.
    pub(crate) fn view(self) -> View {
        let name = self.to_string();
        let is_clock = self.name == Some("cpu-clock");
        View::new(&name, ValueType::new(&name, if is_clock { "nanoseconds" } else { "count" }))
    }
}

impl FromStr for Counter {
    type Err = UnknownCounter;

    fn from_str(text: &str) -> Result<Self, UnknownCounter> {
        let (text, modifiers) = text.trim().split_once(':').unwrap_or((text.trim(), ""));
        let config = text.strip_prefix('r').and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let named = Self::named().find(|it| it.name.is_some_and(|name| name.eq_ignore_ascii_case(text)));
        let counter = named.or(config.map(|config| Self::new(None, sys::PERF_TYPE_RAW, config)));
        let counter =
            counter.filter(|_| modifiers.chars().all(|it| "ukpPhHG".contains(it))).ok_or(UnknownCounter)?;
        let (in_user, in_kernel) = (modifiers.contains('u'), modifiers.contains('k'));
        Ok(Self { excludes_user: in_kernel && !in_user, excludes_kernel: in_user && !in_kernel, ..counter })
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let modifier = match (self.excludes_user, self.excludes_kernel) {
            (true, _) => ":k",
            (_, true) => ":u",
            _ => "",
        };
        match self.name {
            Some(name) => f.pad(&format!("{name}{modifier}")),
            None => write!(f, "r{:x}{modifier}", self.config),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_have_the_numbers_that_perf_gives_them() {
        let parsed = |name: &str| name.parse().map(|it: Counter| (it.kind, it.config, it.to_string())).ok();
        assert_eq!(parsed(" llc-load-misses"), Some((3, 0x10002, "LLC-load-misses".into())));
        assert_eq!(parsed("ref-cycles"), Some((0, 9, "ref-cycles".into())));
        assert_eq!(parsed("r01C2"), Some((4, 0x1c2, "r1c2".into())));
        assert_eq!(parsed("cycles:upp"), Some((0, 0, "cycles:u".into())));
        assert_eq!(parsed("cycles:uk"), parsed("cycles"));
        assert_eq!([parsed("r"), parsed("cycle"), parsed("cycles:x")], [None, None, None]);
    }
}
