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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Counter {
    name: Option<&'static str>,
    pub(crate) kind: u32,
    pub(crate) config: u64,
}

/// No event has this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("choose one of {}, or rHEX for a CPU's own number", Counter::named().join(", "))]
#[non_exhaustive]
pub struct UnknownCounter;

impl Counter {
    fn named() -> impl Iterator<Item = Self> {
        let kinds = [
            (sys::PERF_TYPE_SOFTWARE, SOFTWARE),
            (sys::PERF_TYPE_HARDWARE, HARDWARE),
            (sys::PERF_TYPE_HW_CACHE, CACHE),
        ];
        kinds.into_iter().flat_map(|(kind, names)| {
            names.iter().map(move |&(name, config)| Self { name: Some(name), kind, config: config.into() })
        })
    }

    /// The view of the samples that it triggers.
    pub(crate) fn view(self) -> View {
        let name = self.to_string();
        View::new(&name, ValueType::new(&name, if name == "cpu-clock" { "nanoseconds" } else { "count" }))
    }
}

impl FromStr for Counter {
    type Err = UnknownCounter;

    fn from_str(text: &str) -> Result<Self, UnknownCounter> {
        let text = text.trim();
        let named = Self::named().find(|it| it.name.is_some_and(|name| name.eq_ignore_ascii_case(text)));
        let config = text.strip_prefix('r').and_then(|digits| u64::from_str_radix(digits, 16).ok());
        named
            .or(config.map(|config| Self { name: None, kind: sys::PERF_TYPE_RAW, config }))
            .ok_or(UnknownCounter)
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => name.fmt(f),
            None => write!(f, "r{:x}", self.config),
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
        assert_eq!([parsed("r"), parsed("cycle")], [None, None]);
    }
}
